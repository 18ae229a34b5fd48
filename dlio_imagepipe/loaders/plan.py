"""The plan, for loaders that are fed from Python. The engine, which reads by the same code, computes it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from ..core.errors import DataError

if TYPE_CHECKING:
    from .job import Job


class Block(NamedTuple):
    """A stretch of one shard's epoch."""

    ids: NDArray[np.int64]  # in the order of delivery
    spans: NDArray[np.int64]  # what to read, in order: rows of (file, first sample, count)
    sources: NDArray[np.int64]  # for each id, its place among the spans' samples laid end to end


def blocks(job: "Job", epoch: int, shard: int, start_step: int = 0, samples: int | None = None) -> Iterator[Block]:
    """Blocks of `samples`, by default a batch. Sequential access rounds them up to whole shuffle windows."""
    plan = _engine.Plan(job, epoch, shard, start_step)
    while block := plan.next(samples or job.batch_size):
        yield Block(*block)


def draws(seed: int, epoch: int, ids: NDArray[np.int64], position: int) -> NDArray[np.float64]:
    """A row of uniform draws for each id, for the transform at this position in the list."""
    return _engine.draws(seed, epoch, ids, position)


def order_digest(ids: NDArray[np.int64], first_position: int) -> int:
    """The sum modulo 2^64 of a hash of (global position, id)."""
    return _engine.order_digest(ids, first_position)


def check_size(job: "Job") -> None:
    samples, global_batch = job.index.sample_count, job.batch_size * job.shards
    if samples == 0 or (job.drop_last and samples < global_batch):
        raise DataError(
            f"{job.index.root} holds {samples:,} samples, fewer than one global batch of {global_batch:,} "
            f"(batch size {job.batch_size:,} x {job.shards:,} shards). Use a smaller batch, fewer ranks or more data."
        )
