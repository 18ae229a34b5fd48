"""What is measured in one pass over a dataset: on one rank, and brought together on rank 0."""

import math
from dataclasses import astuple, dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

HISTOGRAMS = ("wait", "open", "read")
SPANS_A_PASS = 64
TIME_PARTS = ("compute", "wait", "barrier", "checkpoint", "other")


@dataclass
class RankFigures:
    """Times are seconds. NaN: this loader or kernel cannot tell."""

    wall: float = 0.0
    wait: float = 0.0
    compute: float = 0.0
    barrier: float = 0.0
    checkpoint: float = 0.0
    transfer: float = 0.0  # a part of `wait`
    first_wait: float = 0.0
    running: float = 0.0  # `wall` without the first step
    running_compute: float = 0.0
    running_barrier: float = 0.0
    running_checkpoint: float = 0.0
    samples: float = 0.0
    skipped: float = 0.0
    ready: float = 0.0  # batches that were waiting, summed over steps
    bytes_read: float = math.nan
    storage_bytes: float = math.nan
    stray_bytes: float = 0.0  # of `storage_bytes`, those that cannot be the dataset's
    decoded_bytes: float = math.nan
    opens: float = math.nan
    reads: float = math.nan
    io: float = math.nan
    io_cpu: float = math.nan
    decode_cpu: float = math.nan
    cpu: float = math.nan
    queued: float = math.nan
    throttled: float = 0.0  # by a cgroup's quota
    cores_busy: float = math.nan  # the mean core that the rank may use, with anyone's work
    peak_wait: float = 0.0
    peak_ready: float = 0.0
    peak_rss: float = math.nan

    def row(self) -> NDArray[np.float64]:
        return np.array(astuple(self), np.float64)


_ROW = np.dtype([(figure.name, np.float64) for figure in fields(RankFigures)])


def as_table(rows: NDArray[np.float64]) -> np.recarray:
    """A row a rank, with the columns of `RankFigures` as attributes."""
    return np.ascontiguousarray(rows).view(_ROW).reshape(-1).view(np.recarray)


def add_tables(first: np.recarray, second: np.recarray) -> np.recarray:
    total = first.copy()
    for name in _ROW.names or ():
        total[name] = (np.maximum if name.startswith("peak_") else np.add)(first[name], second[name])
    return total


@dataclass(frozen=True)
class Pass:
    """An epoch or an evaluation, of all ranks."""

    epoch: int  # from 1
    steps: int
    dataset_samples: int
    ranks: np.recarray
    digest: int
    histograms: NDArray[np.int64]  # a row for each of HISTOGRAMS
    spans: NDArray[np.float64]  # for each run of steps: samples, compute and wall, summed over ranks
    skipped: list[tuple[int, str]] = field(default_factory=list)
    evicted_percent: float | None = None

    @property
    def wall(self) -> float:
        return float(self.ranks.wall.max())


def known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def whole(value: float) -> int | None:
    return round(value) if math.isfinite(value) else None


def ratio(part: float, of: float) -> float | None:
    return known(part / of) if of else None


def utilisation(ranks: np.recarray) -> float | None:
    return ratio(100 * ranks.running_compute.sum(), ranks.running.sum()) or None


def time_parts(ranks: np.recarray) -> dict[str, float]:
    """Of the mean rank."""
    parts = {f"{name}_seconds": float(ranks[name].mean()) for name in ("wait", "compute", "barrier", "checkpoint")}
    return {**parts, "other_seconds": max(float(ranks.wall.mean()) - sum(parts.values()), 0.0)}


def running_parts(ranks: np.recarray) -> dict[str, float]:
    """Of the mean rank, over the steps that utilisation covers."""
    parts = {f"running_{name}_seconds": ranks[f"running_{name}"] for name in ("compute", "barrier", "checkpoint")}
    parts["running_wait_seconds"] = ranks.wait - ranks.first_wait
    parts["running_other_seconds"] = ranks.running - sum(parts.values())
    return {key: max(float(seconds.mean()), 0.0) for key, seconds in parts.items()}
