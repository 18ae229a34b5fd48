"""Throughput over time. Until it is described, a span of steps is a row of samples, compute, wall and epoch."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .summary import Span

_MOST_SPANS = 512
_INSTANT_SECONDS = 0.002


def of_epoch(spans: NDArray[np.float64], epoch: int) -> NDArray[np.float64]:
    """A step that repays a late wake-up gets that time back, or its rate would exceed what accelerators can take."""
    samples, compute, wall = spans[spans[:, 2] > 0].T
    lost = np.minimum.accumulate(np.cumsum(wall - compute)[::-1])[::-1]
    return np.column_stack([samples, compute, compute + np.diff(lost.clip(0), prepend=0), np.full(len(wall), epoch)])


def joined(earlier: NDArray[np.float64], later: NDArray[np.float64]) -> NDArray[np.float64]:
    """Above the limit the shortest neighbours are merged, so that spans stay alike in length."""
    spans = np.vstack([earlier, later])
    while len(spans) > _MOST_SPANS:
        at = int(np.argmin(spans[:-1, 2] + spans[1:, 2]))
        spans[at + 1, :3] += spans[at, :3]
        spans = np.delete(spans, at, axis=0)
    return spans


def describe(spans: NDArray[np.float64], ranks: int) -> list[Span]:
    """The rows are sums over all ranks."""
    ends = np.cumsum(spans[:, 2]) / ranks
    return [
        Span(int(epoch), end, samples / (wall / ranks), min(100 * compute / wall, 100.0) or None)
        for (samples, compute, wall, epoch), end in zip(spans.tolist(), ends.tolist(), strict=True)
    ]


@dataclass
class _Stretch:
    end: float
    seconds: float
    samples: float
    busy_percent_seconds: float
    absorbed_samples: float = 0.0

    @property
    def rate(self) -> float:
        return self.samples / self.seconds

    def absorb(self, later: "_Stretch") -> None:
        self.end = later.end
        self.seconds += later.seconds
        self.samples += later.samples
        self.busy_percent_seconds += later.busy_percent_seconds
        self.absorbed_samples += later.samples


def without_bursts(timeline: list[Span], queued_samples: float = 0) -> list[Span]:
    """A batch that was waiting was loaded earlier, so a burst joins the span before it.

    `queued_samples` is the most that all loaders hold. A faster stretch that outlasts them is real, and stays.
    """
    calm, start = [], 0.0
    for epoch, spans in itertools.groupby(timeline, lambda span: span.epoch):
        stretches = []
        for span in spans:
            if (seconds := span.seconds - start) > 0:
                start, busy = span.seconds, span.au_percent or 0
                stretches.append(_Stretch(span.seconds, seconds, span.samples_per_second * seconds, busy * seconds))
        calm += [
            Span(epoch, each.end, each.rate, min(each.busy_percent_seconds / each.seconds, 100.0) or None)
            for each in _absorb_bursts(stretches, queued_samples)
        ]
    return calm


def _absorb_bursts(stretches: list[_Stretch], queued_samples: float) -> list[_Stretch]:
    if not stretches:
        return []
    mean, kept = sum(each.samples for each in stretches) / sum(each.seconds for each in stretches), stretches[:1]
    for stretch in stretches[1:]:
        last = kept[-1]
        was_queued = stretch.rate > 1.5 * max(mean, last.rate) and last.absorbed_samples < queued_samples
        if was_queued or any(each.seconds < _INSTANT_SECONDS and each.rate > 2 * mean for each in (last, stretch)):
            last.absorb(stretch)
        else:
            kept.append(stretch)
    return kept
