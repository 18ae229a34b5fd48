"""The C++ engine, handing out its batch buffers as NumPy arrays."""

import weakref
from dataclasses import replace
from typing import Literal

import numpy as np

from ... import _engine
from ...core.errors import ConfigError
from ...readers.layout import needs_library
from ..base import Activity, Batch, Concurrency, Loader, ReadSetting, Stream, Tally
from ..common.counting import Counter, add_tally
from ..job import Job
from .assist import Assistants


class NativeStream(Stream):
    def __init__(self, loader: "NativeLoader", stream: _engine.Stream) -> None:
        self._loader = loader  # kept alive, because dropping it stops the threads
        self._stream = stream

    def __next__(self) -> Batch:
        taken = self._stream.take()
        if taken is None:
            raise StopIteration
        data, dtype, shape, tags, labels_at = taken
        size = shape[0]
        return Batch(
            np.ndarray(shape, dtype, data),
            np.ndarray(size, np.int64, tags, labels_at),
            np.ndarray(size, np.int64, tags),
        )

    def ready(self) -> int:
        return self._stream.ready()

    def close(self) -> None:
        self._stream.close()


class NativeLoader(Loader):
    name = "native"
    uses_engine = True
    checks_images = True
    can_skip = True

    def __init__(self, job: Job, steps_per_call: int = 1) -> None:
        self._assistance = _assistance(job)
        self._only_locates = job.index.layouts is None and job.index.reader.described_lazily
        self.can_read_direct = self._assistance is None or self._only_locates
        super().__init__(job)
        if (store := job.storage.engine_settings()) is None:
            raise ConfigError(f"The engine cannot read {job.index.root}. Use the loader python.")
        self._pipeline = _engine.Pipeline(job, dict(store), steps_per_call)
        self.steps_per_call = steps_per_call
        self._cpu_seconds = (0.0, 0.0)
        self._counter = Counter(tracing=job.trace)  # counts what Python reads for the engine
        threads = job.share_of(job.decode_thread_count) * job.accelerators if self._assistance else 0
        self._assistants = Assistants(self._pipeline, job, self._counter, threads)
        self._stop = weakref.finalize(self, self._assistants.close)  # at exit too

    @property
    def _is_assisted(self) -> bool:
        """Where the engine's parser comes first, the library has a part only once it has been asked."""
        stands_by = self._only_locates and self.job.index.reader.engine_parser and not self._assistants.were_asked
        return bool(self._assistance and not stands_by)

    @property
    def route(self) -> str:
        work = "reads and decodes" if self.job.decode else "reads"
        if self._assistance and not self._is_assisted:
            return f"the engine {work}; {self.job.index.reader.library} stands by for files that it cannot parse"
        return f"the engine {work}" + (f"; {self._assistance}" if self._assistance else "")

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        reader = self.job.index.reader
        all_by_opener = reader.uses_opener and not self._only_locates and not self._counter.misses_reads
        return "reads" if all_by_opener or not self._is_assisted else "rchar"

    @property
    def transfer_bytes(self) -> int | None:
        return self._pipeline.transfer_bytes() if self.can_read_direct else None  # the engine does all the reading

    @property
    def concurrency(self) -> Concurrency:
        job, index = self.job, self.job.index
        speculative = self._pipeline.samples_read_ahead(index.stored_bytes / max(index.sample_count, 1))
        unit = job.group_unit if job.access == "sequential" else None
        if unit:
            speculative = unit[0] * max(self._pipeline.samples_read_ahead(unit[1]), 1 + job.shuffle_samples)
        queue = job.queue_batches * self.steps_per_call
        setting: ReadSetting = "read_threads"
        if self._is_assisted and not unit:  # Python reads, on a thread for each decode thread
            setting = None if index.reader.has_global_lock else "computation_threads"
        lookahead = queue * job.batch_size + speculative
        return Concurrency(job.read_thread_count, job.decode_thread_count, queue, lookahead, setting)

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        return NativeStream(self, self._pipeline.open(epoch, shard, start_step))

    def batch_pool(self) -> _engine.Pool:
        return self._pipeline.batch_pool()

    def take_tally(self) -> Tally:
        tally = Tally(**self._pipeline.take_tally())
        before, self._cpu_seconds = self._cpu_seconds, self._pipeline.cpu_seconds()
        tally.opens, tally.reads = (int(np.sum(counts)) for counts in (tally.open_latency, tally.read_latency))  # type: ignore[arg-type]
        tally.io_cpu_seconds = min(self._cpu_seconds[0] - before[0], tally.io_seconds or 0.0)
        tally.decode_cpu_seconds = self._cpu_seconds[1] - before[1]
        return self._with_assistance(tally) if self._is_assisted else tally

    def _with_assistance(self, tally: Tally) -> Tally:
        add_tally(tally, self._counter.take(saw_all_reads=self.bytes_counted == "reads"))
        tally.decode_cpu_seconds = None  # the library decodes too, on Python's threads
        if self.bytes_counted == "rchar":
            tally.bytes_read = None
        if self._counter.misses_reads:  # a part of the times would make slow storage look idle
            return replace(tally, opens=None, reads=None, io_seconds=None, io_cpu_seconds=None)
        return tally

    def oldest_activity(self) -> Activity | None:
        own = self._pipeline.oldest_activity()
        activities = [Activity(*own) if own else None, self._counter.oldest_activity()]
        return max(filter(None, activities), key=lambda activity: activity.seconds, default=None)

    def close(self) -> None:
        self._stop()


def _assistance(job: Job) -> str | None:
    """Says what the engine needs the reader's library for, or None if it reads these files alone."""
    index, reader = job.index, job.index.reader
    library = reader.library or f"the Python {reader.name} reader"
    if index.layouts is None:
        if not job.decode or reader.engine_parses:
            return None
        if reader.engine_parser:
            return f"{library} locates or reads the samples of files that the engine cannot parse"
        return f"{library} {'locates' if reader.described_lazily else 'reads'} each file's sample when due"
    if not needs_library(index.layouts.words, index.layouts.starts[:-1], decode=job.decode):
        return None
    return f"{library} reads files with: {', '.join(index.library_reasons) or 'no layout that the engine knows'}"
