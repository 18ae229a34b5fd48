"""Throughput over time. A row is (samples, compute seconds, wall seconds, epoch) for consecutive steps."""

import itertools

import numpy as np
from numpy.typing import NDArray

from .summary import Span

_MAX_SPANS = 512
_INSTANT_SECONDS = 0.002


def of_epoch(spans: NDArray[np.float64], epoch: int) -> NDArray[np.float64]:
    """A sleep is shortened after a late wake-up. That time is moved back, or a span would seem too fast to be true."""
    samples, compute, wall = spans[spans[:, 2] > 0].T
    lost = np.minimum.accumulate(np.cumsum(wall - compute)[::-1])[::-1]
    return np.column_stack([samples, compute, compute + np.diff(lost.clip(0), prepend=0), np.full(len(wall), epoch)])


def joined(earlier: NDArray[np.float64], later: NDArray[np.float64]) -> NDArray[np.float64]:
    """Above the limit the shortest neighbours are merged, so that spans stay alike in length."""
    spans = np.vstack([earlier, later])
    while len(spans) > _MAX_SPANS:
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


def without_bursts(timeline: list[Span], queued_samples: float = 0) -> list[Span]:
    """Merges steps that were served from the prefetch queue into the span before, in which they were loaded.

    `queued_samples` is the most that all loaders hold. A faster stretch that outlasts them is real, and stays.
    """
    rows = [
        np.array([span.samples_per_second * wall, (span.au_percent or 0) / 100 * wall, wall, span.epoch])
        for span, wall in zip(timeline, np.diff([0, *(span.seconds for span in timeline)]), strict=True)
        if wall > 0
    ]
    epochs = (_absorb_bursts(list(own), queued_samples) for _, own in itertools.groupby(rows, lambda row: row[3]))
    return describe(np.array([row for epoch in epochs for row in epoch]).reshape(-1, 4), ranks=1)


def _absorb_bursts(rows: list[NDArray[np.float64]], queued_samples: float) -> list[NDArray[np.float64]]:
    def rate(row: NDArray[np.float64]) -> float:
        return row[0] / row[2]

    mean, kept, absorbed = rate(np.sum(rows, axis=0)), rows[:1], 0.0
    for row in rows[1:]:
        was_queued = rate(row) > 1.5 * max(mean, rate(kept[-1])) and absorbed < queued_samples
        if was_queued or any(each[2] < _INSTANT_SECONDS and rate(each) > 2 * mean for each in (kept[-1], row)):
            kept[-1][:3] += row[:3]
            absorbed += row[0]
        else:
            kept.append(row)
            absorbed = 0.0
    return kept
