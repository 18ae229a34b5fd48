"""Latency histograms with fixed buckets: ranks and epochs are merged by adding counts, never by averaging."""

import numpy as np
from numpy.typing import NDArray

from ..core.latency import LATENCY_BUCKETS_PER_OCTAVE
from .summary import Histogram


def _seconds(bucket: float) -> float:
    return 2 ** (bucket / LATENCY_BUCKETS_PER_OCTAVE) / 1e9


def percentile(counts: NDArray[np.int64], percent: int) -> float:
    """The middle of the bucket that holds the value of nearest rank."""
    place = -(-int(counts.sum()) * percent // 100)
    return _seconds(int(np.searchsorted(np.cumsum(counts), place)) + 0.5)


def describe(counts: NDArray[np.int64]) -> Histogram | None:
    buckets = [(_seconds(at), _seconds(at + 1), int(counts[at])) for at in np.flatnonzero(counts).tolist()]
    return Histogram(int(counts.sum()), percentile(counts, 50), percentile(counts, 99), buckets) if buckets else None
