"""Brings the ranks' records of a pass together. Rank 0 gets one short row a rank; all else is summed on the way."""

import numpy as np

from ..loaders.base import LATENCY_BUCKETS
from ..mpi.world import World
from ..results.figures import Pass, as_table
from ..results.ledger import MOST_SKIPPED_LISTED
from .steps import RankPass


def collect(world: World, record: RankPass, epoch: int, dataset_samples: int, evicted: float | None = None) -> Pass:
    """Only rank 0's result has the ranks' rows and the skipped samples."""
    tally, empty = record.tally, np.zeros(LATENCY_BUCKETS, np.int64)
    latencies = [empty if counts is None else counts for counts in (tally.open_latency, tally.read_latency)]
    # The digest goes in halves, since MPI does not promise that a sum wraps around.
    scalars = np.array([*divmod(record.digest, 2**32), tally.skipped_count], np.int64)
    counts = world.sum(np.concatenate([scalars, record.waits, *latencies], dtype=np.int64))
    high, low, skipped_count = counts[: len(scalars)].tolist()
    skipped = world.gather(tally.skipped[: -(-MOST_SKIPPED_LISTED // world.size)]) if skipped_count else []
    return Pass(
        epoch=epoch,
        steps=record.steps,
        dataset_samples=dataset_samples,
        ranks=as_table(world.rows(record.figures.row())),
        digest=((high << 32) + low) % 2**64,
        histograms=counts[len(scalars) :].reshape(-1, LATENCY_BUCKETS),
        spans=world.sum(np.array(record.spans)),
        skipped=[sample for samples in skipped for sample in samples],
        evicted_percent=evicted,
    )
