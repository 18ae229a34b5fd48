"""The base of the loaders that read with Python's readers, and whose streams have threads of their own."""

import os
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

from ..base import Activity, Batch, Loader, ReadSetting, Stream, Tally
from ..job import Job
from .counting import Counter
from .fetching import bytes_counted, fetches_by_library, transfer_bytes
from .prefetch import Prefetcher, join_all


class ThreadedStream(Stream):
    """Owns the stages that produce `batches`, so that no thread or open file outlasts the epoch."""

    def __init__(
        self,
        batches: Iterator[Batch],
        stages: list[Prefetcher[Any]],
        *,
        counts_batches: bool = True,
        source: Stream | None = None,
    ) -> None:
        """`counts_batches` says that each item of the last stage is one batch. `source` feeds the first stage."""
        self._batches = batches
        self._last_stage = stages[-1] if counts_batches else None
        self._stop = weakref.finalize(self, _stop, stages, source, os.getpid())  # at exit too

    def __next__(self) -> Batch:
        try:
            if self._stop.alive:
                return next(self._batches)
        except Exception:
            if self._stop.alive:  # otherwise another thread has closed the stream, and so caused the error
                raise
        raise StopIteration

    def ready(self) -> int | None:
        return self._last_stage.ready() if self._last_stage else None

    def close(self) -> None:
        self._stop()


def _stop(stages: list[Prefetcher[Any]], source: Stream | None, owner: int) -> None:
    if os.getpid() != owner:  # a forked child has none of the threads
        return
    for stage in stages:
        stage.stop()
    if source:
        source.close()  # before the join, since a thread may be waiting for its next batch
    join_all([thread for stage in stages for thread in stage.threads])


class ThreadedLoader(Loader):
    own_reader: str | None = None  # the name of DALI's or TensorFlow's reader, if that reads instead of ours

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.counter = Counter(tracing=job.trace)
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        return "rchar" if self.own_reader else bytes_counted(self.job)

    @property
    def transfer_bytes(self) -> int | None:
        return None if self.own_reader else transfer_bytes(self.job)

    @property
    def _read_setting(self) -> ReadSetting:
        return None if self.job.index.reader.has_global_lock and fetches_by_library(self.job) else "read_threads"

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        stream = self._start(epoch, shard, start_step)
        self._streams.add(stream)
        return stream

    def take_tally(self) -> Tally:
        return self.counter.take(saw_all_reads=self.bytes_counted == "reads")

    def oldest_activity(self) -> Activity | None:
        return self.counter.oldest_activity()

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()

    @abstractmethod
    def _start(self, epoch: int, shard: int, start_step: int) -> Stream: ...
