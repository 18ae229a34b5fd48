"""No I/O: the plan's ids beside one resident batch, which shows what the rest of the harness can do."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from .base import LATENCY_BUCKETS, Batch, Concurrency, Loader, Stream, Tally
from .common.rebatching import IteratorStream, rebatch
from .job import Job
from .plan import blocks, planned_labels

_UNKNOWN_SIDE = 224
_PLANNED_SAMPLES = 1024  # at a time, so that planning costs a short step nothing


class SyntheticLoader(Loader):
    name = "synthetic"
    reads_storage = False
    can_skip = True
    can_read_direct = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        spec = job.output_spec()
        shape = [_UNKNOWN_SIDE if side is None else side for side in spec.shape] if spec else []
        self._data = np.zeros((job.batch_size, *shape), spec.dtype if spec else np.uint8)
        self._data.flags.writeable = False

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return 0

    @property
    def route(self) -> str:
        return "one resident batch of zeros; nothing is read"

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        return "reads"

    @property
    def concurrency(self) -> Concurrency:
        return Concurrency()

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        return IteratorStream(self._batches(epoch, shard, start_step))

    def take_tally(self) -> Tally:
        nothing = np.zeros(LATENCY_BUCKETS, np.int64)
        return Tally(0, 0, 0, nothing, nothing.copy(), 0.0, 0.0, 0.0, 0)

    def _batches(self, epoch: int, shard: int, start_step: int) -> Iterator[Batch]:
        planned = blocks(self.job, epoch, shard, start_step, max(_PLANNED_SAMPLES, self.job.batch_size))
        pieces = (Batch(block.ids, planned_labels(self.job, block), block.ids) for block in planned)
        for batch in rebatch(self.job, shard, start_step, pieces):
            yield Batch(self._data[: len(batch.ids)], batch.labels, batch.ids)
