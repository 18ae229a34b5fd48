"""The baseline: each format's usual library and Pillow, on a pool of threads. Both release the GIL while they work."""

import queue
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import islice

from .base import Activity, Batch, Stream, Tally
from .common.counting import Counter
from .common.fetching import Fetcher
from .common.pool_loader import PoolLoader
from .common.rebatching import rebatch
from .job import Job
from .plan import Block, blocks

_CLOSING_SECONDS = 2.0

_Task = tuple["Future[Batch]", Block, int]


class PythonStream(Stream):
    """Owns its threads and open files, so that nothing is kept past the epoch's end."""

    def __init__(self, loader: "PythonLoader", epoch: int, shard: int, start_step: int) -> None:
        job = self._job = loader.job
        tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        pending: deque[Future[Batch]] = deque()
        self._pending = pending
        # Daemons, unlike an executor's threads: a read that hangs must not keep the process alive.
        for _ in range(loader.workers):
            fetcher = Fetcher(job, loader.counter)
            threading.Thread(target=_work, args=(tasks, fetcher), name="dlio-python", daemon=True).start()
        self._stop = weakref.finalize(self, _stop, tasks, pending, loader.workers)
        planned = blocks(job, epoch, shard, start_step)

        def submit(count: int) -> None:
            for block in islice(planned, count):
                pending.append(Future())
                tasks.put((pending[-1], block, epoch))

        def pieces() -> Iterator[Batch]:
            while pending:
                piece = pending[0].result()
                pending.popleft()
                submit(1)
                yield piece

        submit(loader.depth)
        self._batches = rebatch(job, shard, start_step, pieces())

    def __next__(self) -> Batch:
        if not self._stop.alive:
            raise StopIteration
        return next(self._batches)

    def ready(self) -> int | None:
        """In sequential access the threads work on windows, not batches."""
        return sum(future.done() for future in self._pending) if self._job.access == "random" else None

    def close(self) -> None:
        self._stop()


class PythonLoader(PoolLoader):
    name = "python"
    kind_of_workers = "Python threads"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.depth = job.prefetch or self.workers + 1
        self.counter = Counter(tracing=job.trace)
        self._streams: weakref.WeakSet[PythonStream] = weakref.WeakSet()

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        stream = PythonStream(self, epoch, shard, start_step)
        self._streams.add(stream)
        return stream

    def take_tally(self) -> Tally:
        return self.counter.take(saw_all_reads=self.bytes_counted == "reads")

    def oldest_activity(self) -> Activity | None:
        return self.counter.oldest_activity()

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()


def _work(tasks: "queue.SimpleQueue[_Task | None]", fetcher: Fetcher) -> None:
    with closing(fetcher):
        while task := tasks.get():
            future, block, epoch = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fetcher.load(block, epoch))
                except Exception as error:
                    future.set_exception(error)
            del task, future


def _stop(tasks: "queue.SimpleQueue[_Task | None]", pending: "deque[Future[Batch]]", threads: int) -> None:
    running = [future for future in pending if not future.cancel()]
    pending.clear()
    for _ in range(threads):
        tasks.put(None)
    wait(running, _CLOSING_SECONDS)
