"""The records of all ranks, brought together on rank 0. Their size grows with the ranks, and never with the steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..loaders.base import LATENCY_BUCKETS
from ..mpi.world import World
from ..storage.requests import RequestCounts
from . import histogram, timeline
from .rank import COLUMNS, RankRecord, as_table
from .summary import Requests

MAX_SKIPPED_LISTED = 1000


@dataclass(frozen=True)
class Totals:
    """Of one pass, or the sum of several."""

    steps: int
    ranks: np.recarray
    histograms: NDArray[np.int64]  # four rows: the steps' waits, opens, reads and first bytes
    spans: NDArray[np.float64]  # see `timeline`
    digest: int = 0  # this and `skipped` are of one pass only
    skipped: tuple[tuple[int, str], ...] = ()

    def __add__(self, later: "Totals") -> "Totals":
        ranks = self.ranks.copy()
        for name in COLUMNS:
            combine = np.maximum if name.startswith("peak_") or name in ("host", "cores") else np.add
            ranks[name] = combine(ranks[name], later.ranks[name])
        spans = timeline.joined(self.spans, later.spans)
        return Totals(self.steps + later.steps, ranks, self.histograms + later.histograms, spans)

    @property
    def wait_histogram(self) -> NDArray[np.int64]:
        return self.histograms[0]

    @property
    def first_byte_histogram(self) -> NDArray[np.int64]:
        return self.histograms[3]

    @property
    def host_of_rank(self) -> NDArray[np.intp]:
        """Positions in the summary's `hosts`."""
        return np.unique(self.ranks.host, return_inverse=True)[1]


def collect(world: World, record: RankRecord, epoch: int) -> Totals:
    """All ranks call it. Only rank 0 receives their rows and skipped samples; MPI sums the rest on the way."""
    tally, empty = record.tally, np.zeros(LATENCY_BUCKETS, np.int64)
    timed = (tally.open_latency, tally.read_latency, tally.first_byte_latency)
    latencies = [empty if counts is None else counts for counts in timed]
    # The digest goes in halves, since MPI does not promise that a sum wraps around.
    scalars = np.array([*divmod(record.digest, 2**32), tally.skipped_count], np.int64)
    counts = world.sum(np.concatenate([scalars, record.waits, *latencies], dtype=np.int64))
    high, low, skipped_count = counts[: len(scalars)].tolist()
    skipped = world.gather(tally.skipped[: -(-MAX_SKIPPED_LISTED // world.size)]) if skipped_count else []
    return Totals(
        steps=record.steps,
        ranks=as_table(world.rows(record.row())),
        histograms=counts[len(scalars) :].reshape(-1, LATENCY_BUCKETS),
        spans=timeline.of_epoch(world.sum(np.array(record.spans)), epoch),
        digest=((high << 32) + low) % 2**64,
        skipped=tuple(sample for samples in skipped for sample in samples),
    )


def collect_requests(world: World, *counts: RequestCounts) -> Requests:
    """All ranks call it, with the requests that they sent outside the loader."""
    buckets = np.zeros(LATENCY_BUCKETS, np.int64)
    for each in counts:
        buckets[list(each.first_byte_latency)] += np.fromiter(each.first_byte_latency.values(), np.int64)
    own = np.sum([(each.requests, each.retries, each.throttled, each.backoff_seconds) for each in counts], axis=0)
    return requests_of(world.sum(buckets), *map(world.total, own.tolist()))


def requests_of(
    first_byte: NDArray[np.int64], count: float, retries: float, throttled: float, backoff: float
) -> Requests:
    percentiles = [histogram.percentile(first_byte, percent) for percent in (50, 99) if first_byte.any()]
    return Requests(round(count), round(retries), round(throttled), float(backoff), *percentiles)
