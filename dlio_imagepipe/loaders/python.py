"""The baseline: each format's usual library and Pillow, on a pool of threads. Both release the GIL while they work."""

from functools import partial

from .base import Concurrency, Stream
from .common.decoding import JPEG_CHECK_NOTE
from .common.fetching import Fetcher
from .common.prefetch import Prefetcher
from .common.rebatching import rebatch
from .common.threaded import ThreadedLoader, ThreadedStream
from .job import Job
from .plan import blocks


class PythonLoader(ThreadedLoader):
    name = "python"
    can_skip = True
    checks_images = True
    kind_of_workers = "Python threads"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.workers = _workers_per_accelerator(job)
        self.depth = job.prefetch or self.workers + 1  # the blocks of one shard that are begun and not yet taken

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return _workers_per_accelerator(job) * job.accelerators

    @property
    def route(self) -> str:
        work = f"the {self.job.index.reader.name} reader's library, Pillow and NumPy" if self.job.decode else "reads"
        work += "; imagecodecs for 16-bit colour and alpha" * bool(self.job.index.kept_image)
        return f"{self.kind_of_workers}: {work}" + (f"; {JPEG_CHECK_NOTE}" if self.job.decodes_images else "")

    @property
    def concurrency(self) -> Concurrency:
        job, total = self.job, self.workers * self.job.accelerators
        unit = job.group_unit[0] if job.access == "sequential" and job.group_unit else 1
        return Concurrency(total, total, self.depth, self.depth * -(-job.batch_size // unit) * unit, self._read_setting)

    def _start(self, epoch: int, shard: int, start_step: int) -> Stream:
        job = self.job
        fetchers = [Fetcher(job, self.counter) for _ in range(self.workers)]
        pieces = Prefetcher(
            blocks(job, epoch, shard, start_step), self.depth, fetchers, partial(Fetcher.load, epoch=epoch)
        )
        # In sequential access a piece is a shuffle window, not a batch.
        return ThreadedStream(rebatch(job, shard, start_step, pieces), [pieces], counts_batches=job.access == "random")


def _workers_per_accelerator(job: Job) -> int:
    return job.share_of(max(job.read_threads or 0, job.decode_threads or 0)) or job.cores_per_accelerator
