"""Throughput over time, without the spikes of batches that were already waiting."""

import itertools
from dataclasses import dataclass
from typing import Any

Entry = dict[str, Any]  # of `timeline` in summary.json

_INSTANT_SECONDS = 0.002


@dataclass
class _Span:
    end: float
    seconds: float
    samples: float
    compute_seconds: float
    joined_samples: float = 0.0

    @property
    def rate(self) -> float:
        return self.samples / self.seconds

    def join(self, later: "_Span") -> None:
        self.end = later.end
        self.seconds += later.seconds
        self.samples += later.samples
        self.compute_seconds += later.compute_seconds
        self.joined_samples += later.samples


def without_bursts(timeline: list[Entry], queued_samples: float = 0) -> list[Entry]:
    """A batch that was waiting was loaded earlier, so a burst joins the span before it.

    `queued_samples` is the most that all loaders hold. A faster stretch that outlasts them is real, and stays.
    """
    entries, start = [], 0.0
    for epoch, own in itertools.groupby(timeline, lambda entry: entry["epoch"]):
        spans = []
        for entry in own:
            if (seconds := entry["seconds"] - start) > 0:
                busy = (entry["au_percent"] or 0) / 100
                spans.append(_Span(entry["seconds"], seconds, entry["samples_per_second"] * seconds, busy * seconds))
                start = entry["seconds"]
        entries += [
            {
                "epoch": epoch,
                "seconds": span.end,
                "samples_per_second": span.rate,
                "au_percent": min(100 * span.compute_seconds / span.seconds, 100.0) or None,
            }
            for span in _joined(spans, queued_samples)
        ]
    return entries


def _joined(spans: list[_Span], queued_samples: float) -> list[_Span]:
    if not spans:
        return []
    mean = sum(span.samples for span in spans) / sum(span.seconds for span in spans)

    def is_instant(span: _Span) -> bool:
        return span.seconds < _INSTANT_SECONDS and span.rate > 2 * mean

    kept = spans[:1]
    for span in spans[1:]:
        last = kept[-1]
        was_queued = span.rate > 1.5 * max(mean, last.rate) and last.joined_samples < queued_samples
        if was_queued or is_instant(span) or is_instant(last):
            last.join(span)
        else:
            kept.append(span)
    return kept
