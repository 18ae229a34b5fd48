"""One accelerator's DataLoader, whose persistent workers serve any streams that are open on it."""

import multiprocessing.process
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..base import Batch, Stream, Tally
from ..common.counting import add_tally
from ..common.planned import planned_blocks
from ..common.rebatching import IteratorStream, rebatch
from ..job import Job
from .workers import Blocks, Parcel, Task, WorkerContext, prepare_worker, unchanged

_CLOSING_SECONDS = 2.0


class _Lane:
    """One stream's share of the DataLoader."""

    def __init__(self, tasks: Iterator[Task]) -> None:
        self.tasks = tasks
        self.upcoming = deque(islice(tasks, 1))
        self.held = 0  # tasks that were handed out, and whose results the stream has not taken
        self.results: deque[Parcel | Exception] = deque()


class _Sampler:
    """Deals the tasks of all open streams to one set of workers."""

    def __init__(self, depth: int) -> None:
        self.lanes: list[_Lane] = []
        self.out: deque[tuple[_Lane, Task]] = deque()  # in the order in which results come
        self.roll_call = 0  # empty tasks to hand out instead
        self._depth = depth

    def __iter__(self) -> Iterator[Task | None]:
        if self.roll_call:
            yield from [None] * self.roll_call
            return
        while wanting := [lane for lane in self.lanes if lane.upcoming and len(lane.results) < self._depth]:
            lane = min(wanting, key=lambda lane: lane.held)
            lane.upcoming.extend(islice(lane.tasks, 1))
            self.out.append((lane, lane.upcoming.popleft()))
            lane.held += 1
            yield self.out[-1][1]

    def take_back(self) -> None:
        """A new pass drops the results that are due, so their tasks are dealt again."""
        while self.out:
            lane, task = self.out.pop()
            lane.upcoming.appendleft(task)
            lane.held -= 1


class WorkerPool:
    """The workers start at once. Call `await_workers` before the first stream."""

    def __init__(self, job: Job, workers: int, depth: int) -> None:
        self.job, self.workers, self.depth = job, workers, depth
        self._period = WorkerContext().RawValue("q", 0)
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
                next(self._roll_call)
        except BaseException:
            self._stop()
            raise
        self._sampler.roll_call = 0

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        with self._lock:
            period = self._period.value
            lane = _Lane(Task(period, epoch, block) for block in planned_blocks(self.job, epoch, shard, start_step))
            self._sampler.lanes.append(lane)
            with self._in_pass():
                pass  # which starts the reading
        return IteratorStream(self._batches(lane, shard, start_step), lambda: self._leave(lane))

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def worker_pids(self) -> list[int]:
        return [worker.pid for worker in self._context.workers if worker.pid and self._stop.alive]

    def close(self) -> None:
        self._closed = True
        self._stop()

    def disown(self) -> None:
        """In a forked child, whose exit would otherwise stop the parent's workers in three ways."""
        self._stop.detach()
        if self._data_loader._iterator is not None:
            self._data_loader._iterator._shutdown = True  # type: ignore[attr-defined]
        multiprocessing.process._children.difference_update(self._context.workers)  # type: ignore[attr-defined]

    def _start_workers(self) -> None:
        self._context = WorkerContext()
        self._data_loader = DataLoader(
            Blocks(self.job, self._period),
            batch_size=None,
            sampler=self._sampler,
            num_workers=self.workers,
            prefetch_factor=self.depth // self.workers,
            persistent_workers=True,
            collate_fn=unchanged,
            worker_init_fn=prepare_worker,
            multiprocessing_context=self._context,
            generator=torch.Generator(),  # or each pass would draw from the user's global random state
        )
        self._stop = weakref.finalize(self, _stop, self._data_loader, self._context)
        self._sampler.roll_call = self.workers
        try:
            self._roll_call = iter(self._data_loader)
        except BaseException:
            self._stop()
            raise

    @contextmanager
    def _in_pass(self) -> Iterator[Iterator[Any]]:
        """Ctrl-C can leave a DataLoader halfway through a message, so after it the workers are replaced."""
        interrupted, self._interrupted = self._interrupted, True
        if interrupted:
            self._stop()
            self._start_workers()
            self.await_workers()
        if interrupted or self._results is None or not self._sampler.out:
            self._sampler.take_back()
            self._results = iter(self._data_loader)
        yield self._results
        self._interrupted = False

    def _batches(self, lane: _Lane, shard: int, start_step: int) -> Iterator[Batch]:
        batches = rebatch(self.job, shard, start_step, self._pieces(lane))
        while not self._closed and (batch := next(batches, None)):
            yield batch

    def _pieces(self, lane: _Lane) -> Iterator[Batch]:
        while lane.held or lane.upcoming:
            with self._lock:
                while not lane.results:
                    self._receive()
                result = lane.results.popleft()
                lane.held -= 1
            if isinstance(result, Exception):
                raise result
            yield result.opened()

    def _receive(self) -> None:
        with self._in_pass() as results:
            result = next(results)
            self._sampler.out.popleft()[0].results.append(result)
        if isinstance(result, Parcel):
            add_tally(self._tally, result.tally)

    def _leave(self, lane: _Lane) -> None:
        with self._lock:
            if lane in self._sampler.lanes:
                self._sampler.lanes.remove(lane)
                lane.results = deque(maxlen=0)
                if not self._sampler.lanes:
                    self._period.value += 1
                    self._results = None


_POOLS: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()


def _disown_pools() -> None:
    for pool in _POOLS:
        pool.disown()


os.register_at_fork(after_in_child=_disown_pools)


def _stop(data_loader: Any, context: WorkerContext) -> None:
    """PyTorch alone would wait five seconds for each worker that is inside a read, and only once it is collected."""
    started = [worker for worker in context.workers if worker.pid]
    for worker in started:
        worker.terminate()
    for worker in started:
        worker.join(_CLOSING_SECONDS / len(started))
    if data_loader._iterator is not None:
        data_loader._iterator._shutdown_workers()
