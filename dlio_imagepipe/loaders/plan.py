"""The plan as Python sees it: which samples a shard reads, in which order. The engine computes it for every loader."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from .job import Job

_BLOCK_BYTES = 32 << 20


class Block(NamedTuple):
    """Consecutive samples of one shard's epoch."""

    ids: NDArray[np.int64]  # in the order of delivery
    spans: NDArray[np.int64]  # what to read, in order: rows of (file, first sample, count)
    sources: NDArray[np.int64]  # for each id, its place among the spans' samples laid end to end


def blocks(
    job: Job, epoch: int, shard: int, start_step: int = 0, samples: int | None = None
) -> Generator[Block, None, None]:
    """Blocks of `samples`, by default a batch. Sequential access rounds them up to whole shuffle windows."""
    plan = _engine.Plan(job, epoch, shard, start_step)
    while block := plan.next(samples or job.batch_size):
        yield Block(*block)


def order_digest(ids: NDArray[np.int64], first_position: int) -> int:
    """The sum modulo 2^64 of a hash of (global position, id)."""
    return _engine.order_digest(ids, first_position)


def block_samples(job: Job) -> int:
    """How many samples of a batch fit in about 32 MiB, and at least one."""
    mean_bytes = max(job.index.stored_bytes // job.index.sample_count, 1)
    return min(max(_BLOCK_BYTES // mean_bytes, 1), job.batch_size)


def bounded_blocks(job: Job, epoch: int, shard: int, start_step: int) -> Generator[Block, None, None]:
    """Blocks of a batch. Without decoding they hold about 32 MiB at most, since the samples may be huge."""
    return blocks(job, epoch, shard, start_step, job.batch_size if job.decode else block_samples(job))


def planned_labels(job: Job, block: Block) -> NDArray[np.int64]:
    """The labels that the index knows. A record's own label overrides a folder's, but not `sample_labels`."""
    index = job.index
    if index.sample_labels is not None:
        return np.asarray(index.sample_labels[block.ids], np.int64)
    files, file_of_span = np.unique(block.spans[:, 0], return_inverse=True)
    by_file = np.array([index.folder_label(file) for file in files.tolist()], np.int64)
    return np.repeat(by_file[file_of_span], block.spans[:, 2])[block.sources]


def path_of(job: Job, sample_id: int) -> str:
    return job.index.path(job.index.locate(int(sample_id))[0])
