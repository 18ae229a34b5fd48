"""One accelerator's DataLoader, whose persistent workers serve any streams that are open on it."""

import multiprocessing.process
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader

from ...storage import stores_in_use
from ..base import CLOSING_SECONDS, Batch, Stream, Tally
from ..common.counting import add_tally
from ..common.rebatching import IteratorStream, rebatch
from ..job import Job
from ..plan import bounded_blocks
from .workers import Blocks, SharedBlock, Task, WorkerContext, prepare_worker, unchanged


class _StreamTasks:
    """The tasks and results of one stream."""

    def __init__(self, tasks: Iterator[Task]) -> None:
        self.tasks = tasks
        self.upcoming = deque(islice(tasks, 1))
        self.untaken = 0  # tasks that were handed out, and whose results the stream has not taken
        self.results: deque[SharedBlock | Exception] = deque()


class _Sampler:
    """Hands the tasks of all open streams to one set of workers. The stream with the fewest in progress is next."""

    def __init__(self, depth: int) -> None:
        self.streams: list[_StreamTasks] = []
        self.in_flight: deque[tuple[_StreamTasks, Task]] = deque()  # in the order in which results come
        self.pings = 0  # while the workers start, each gets an empty task to answer
        self._depth = depth

    def __iter__(self) -> Iterator[Task | None]:
        if self.pings:
            yield from [None] * self.pings
            return
        while unfinished := [
            stream for stream in self.streams if stream.upcoming and len(stream.results) < self._depth
        ]:
            stream = min(unfinished, key=lambda stream: stream.untaken)
            stream.upcoming.extend(islice(stream.tasks, 1))
            self.in_flight.append((stream, stream.upcoming.popleft()))
            stream.untaken += 1
            yield self.in_flight[-1][1]

    def requeue(self) -> None:
        """A new pass over the DataLoader drops the results in flight, so their tasks are queued again."""
        while self.in_flight:
            stream, task = self.in_flight.pop()
            stream.upcoming.appendleft(task)
            stream.untaken -= 1


class WorkerPool:
    """The workers start at once. Call `await_workers` before the first stream."""

    def __init__(self, job: Job, workers: int, depth: int) -> None:
        self.job, self.workers, self.depth = job, workers, depth
        self._generation = WorkerContext().RawValue("q", 0)
        self._sampler = _Sampler(self.depth)
        self._lock = threading.RLock()
        self._tally = Tally()
        self._results: Iterator[Any] | None = None
        self._closed = self._interrupted = False
        self._start_workers()
        _POOLS.add(self)

    def await_workers(self) -> None:
        """Waits for an answer from each, so that no epoch pays for their imports."""
        try:
            for _ in range(self.workers):
                next(self._ping_answers)
        except BaseException:
            self._stop()
            raise
        self._sampler.pings = 0

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        with self._lock:
            generation = self._generation.value
            stream = _StreamTasks(
                Task(generation, epoch, block) for block in bounded_blocks(self.job, epoch, shard, start_step)
            )
            self._sampler.streams.append(stream)
            with self._data_loader_pass():
                pass  # entering starts the reading
        return IteratorStream(self._batches(stream, shard, start_step), lambda: self._close_stream(stream))

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def worker_pids(self) -> list[int]:
        return [worker.pid for worker in self._context.workers if worker.pid and self._stop.alive]

    def close(self) -> None:
        self._closed = True
        self._stop()

    def disown(self) -> None:
        """Called in a forked child. At its exit our finalizer, PyTorch and multiprocessing would stop the workers."""
        self._stop.detach()
        if self._data_loader._iterator is not None:
            self._data_loader._iterator._shutdown = True  # type: ignore[attr-defined]
        multiprocessing.process._children.difference_update(self._context.workers)  # type: ignore[attr-defined]

    def _start_workers(self) -> None:
        self._context = WorkerContext()
        self._data_loader = DataLoader(
            Blocks(self.job, self._generation),
            batch_size=None,
            sampler=self._sampler,
            num_workers=self.workers,
            prefetch_factor=self.depth // self.workers,
            persistent_workers=True,
            collate_fn=unchanged,
            worker_init_fn=partial(prepare_worker, stores_in_use()),
            multiprocessing_context=self._context,
            generator=torch.Generator(),  # or each pass would draw from the user's global random state
        )
        self._stop = weakref.finalize(self, _stop, self._data_loader, self._context)
        self._sampler.pings = self.workers
        try:
            self._ping_answers = iter(self._data_loader)
        except BaseException:
            self._stop()
            raise

    @contextmanager
    def _data_loader_pass(self) -> Iterator[Iterator[Any]]:
        """Gives the DataLoader's iterator, and starts a new pass if no task is in flight.

        Ctrl-C can leave a DataLoader halfway through a message, so after it the workers are replaced.
        """
        interrupted, self._interrupted = self._interrupted, True
        if interrupted:
            self._stop()
            self._start_workers()
            self.await_workers()
        if interrupted or self._results is None or not self._sampler.in_flight:
            self._sampler.requeue()
            self._results = iter(self._data_loader)
        yield self._results
        self._interrupted = False

    def _batches(self, stream: _StreamTasks, shard: int, start_step: int) -> Iterator[Batch]:
        batches = rebatch(self.job, shard, start_step, self._pieces(stream))
        while not self._closed and (batch := next(batches, None)):
            yield batch

    def _pieces(self, stream: _StreamTasks) -> Iterator[Batch]:
        while stream.untaken or stream.upcoming:
            with self._lock:
                while not stream.results:
                    self._receive()
                result = stream.results.popleft()
                stream.untaken -= 1
            if isinstance(result, Exception):
                raise result
            yield result.to_batch()

    def _receive(self) -> None:
        with self._data_loader_pass() as results:
            result = next(results)
            self._sampler.in_flight.popleft()[0].results.append(result)
        if isinstance(result, SharedBlock):
            add_tally(self._tally, result.tally)

    def _close_stream(self, stream: _StreamTasks) -> None:
        with self._lock:
            if stream in self._sampler.streams:
                self._sampler.streams.remove(stream)
                stream.results = deque(maxlen=0)
                if not self._sampler.streams:
                    self._generation.value += 1
                    self._results = None


_POOLS: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


def _disown_pools() -> None:
    for pool in _POOLS:
        pool.disown()


os.register_at_fork(after_in_child=_disown_pools)


def _stop(data_loader: Any, context: WorkerContext) -> None:
    """PyTorch would stop workers only at garbage collection, and wait five seconds for each that is inside a read."""
    started = [worker for worker in context.workers if worker.pid]
    for worker in started:
        worker.terminate()
    for worker in started:
        worker.join(CLOSING_SECONDS / len(started))
    if data_loader._iterator is not None:
        data_loader._iterator._shutdown_workers()
