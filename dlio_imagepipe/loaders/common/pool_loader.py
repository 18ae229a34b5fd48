"""What the loaders python and pytorch share: workers for each accelerator, which read and decode whole blocks."""

from typing import Literal

from ...readers.image import CHECK_NOTE
from ..base import Concurrency, Loader
from ..job import Job
from .fetching import bytes_counted, transfer_bytes


class PoolLoader(Loader):
    can_skip = True
    kind_of_workers: str
    depth: int  # blocks of one shard that are begun and not yet taken

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.workers = workers_per_accelerator(job)

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return workers_per_accelerator(job) * job.accelerators

    @property
    def route(self) -> str:
        work = f"the {self.job.index.reader.name} reader's library, Pillow and NumPy" if self.job.decode else "reads"
        spec = self.job.index.reader.spec
        return f"{self.kind_of_workers}: {work}" + (
            f"; {CHECK_NOTE}" if self.job.decode and spec and spec.encoded else ""
        )

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        return bytes_counted(self.job)

    @property
    def transfer_bytes(self) -> int | None:
        return transfer_bytes(self.job)

    @property
    def concurrency(self) -> Concurrency:
        total = self.workers * self.job.accelerators
        return Concurrency(total, total, self.depth, self.depth * self.job.batch_size)


def workers_per_accelerator(job: Job) -> int:
    return job.share_of(max(job.read_threads or 0, job.decode_threads or 0)) or job.cores_per_accelerator
