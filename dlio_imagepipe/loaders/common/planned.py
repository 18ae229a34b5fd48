"""What the plan and the index say of samples, without reading any."""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from ..job import Job
from ..plan import Block, blocks

_BLOCK_BYTES = 32 << 20


def block_samples(job: Job) -> int:
    """A batch, or less of it where samples are so large that whole batches must not be held."""
    mean_bytes = max(job.index.stored_bytes // job.index.sample_count, 1)
    return min(max(_BLOCK_BYTES // mean_bytes, 1), job.batch_size)


def planned_blocks(job: Job, epoch: int, shard: int, start_step: int) -> Generator[Block, None, None]:
    yield from blocks(job, epoch, shard, start_step, job.batch_size if job.decode else block_samples(job))


def planned_labels(job: Job, block: Block) -> NDArray[np.int64]:
    """A label inside a record overrides these, unless the index has `sample_labels`."""
    index = job.index
    if index.sample_labels is not None:
        return np.asarray(index.sample_labels[block.ids], np.int64)
    files, file_of_span = np.unique(block.spans[:, 0], return_inverse=True)
    by_file = np.array([index.folder_label(file) for file in files.tolist()], np.int64)
    return np.repeat(by_file[file_of_span], block.spans[:, 2])[block.sources]


def path_of(job: Job, sample_id: int) -> str:
    return job.index.path(job.index.locate(int(sample_id))[0])
