"""The step loop: one rank's timed pass over its shards."""

import math
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..dataset.plan import order_digest
from ..errors import DataError
from ..loaders.base import LATENCY_BUCKETS, Batch, Loader, Stream, Tally
from ..results.figures import SPANS_A_PASS, RankFigures
from ..results.histogram import bucket_of
from .accelerator import Accelerators
from .feed import Feed
from .usage import Meter, Usage, peak_rss_bytes
from .watchdog import Watchdog
from .world import World


@dataclass
class RankPass:
    """One rank's record of a pass. Its size does not depend on the number of steps."""

    spans: NDArray[np.float64]
    steps: int = 0
    digest: int = 0
    began: float = 0.0  # time.monotonic()
    figures: RankFigures = field(default_factory=RankFigures)
    waits: NDArray[np.int64] = field(default_factory=lambda: np.zeros(LATENCY_BUCKETS, np.int64))
    log: "array[float]" = field(default_factory=lambda: array("d"))  # a step's start, then its four parts' ends
    tally: Tally = field(default_factory=Tally)

    def step_times(self) -> NDArray[np.float64]:
        return np.array(self.log, np.float64).reshape(-1, 5)


@dataclass(frozen=True)
class StepLoop:
    world: World
    loader: Loader
    feed: Feed
    accelerators: Accelerators
    watchdog: Watchdog

    @property
    def shards(self) -> range:
        count = self.loader.job.shards // self.world.size
        return range(self.world.rank * count, (self.world.rank + 1) * count)

    def run(
        self,
        epoch: int,
        *,
        seconds: float | None = None,
        logged_steps: int = 0,
        advance: Callable[[int, int], None] = lambda done, total: None,
        checkpoint: Callable[[int], bool] | None = None,
    ) -> RankPass:
        """All ranks stop at the first step after `seconds`. `checkpoint(steps done)` tells whether it wrote one."""
        loader, steps = self.loader, self.loader.job.steps
        record = RankPass(np.zeros((min(steps, SPANS_A_PASS), 3)))
        loader.take_tally()
        self.feed.take_exposed_seconds()
        self.accelerators.settle()
        self.world.barrier()  # so that the meter does not count a long wait for a late rank
        meter = Meter(loader.worker_pids())
        with self.watchdog.loading(loader), ExitStack() as stack:
            self.world.barrier()
            record.began = start = time.monotonic()
            self.watchdog.waiting_for("batch")
            streams = [stack.enter_context(closing(self.feed.wrap(loader.stream(epoch, n)))) for n in self.shards]
            out_of_time = False
            while record.steps < steps and not out_of_time:
                start, out_of_time = self._step(record, streams, start, seconds, logged_steps, advance, checkpoint)
            record.figures.wall = start - record.began
            # Before the streams close, since workers may end with them.
            usage, record.figures.peak_rss = meter.used(loader.worker_pids()), peak_rss_bytes(loader.worker_pids())
            record.tally = loader.take_tally()
            self.watchdog.waiting_for("batch")
        self._add_counts(record.figures, record.tally, usage)
        return record

    def _step(
        self,
        record: RankPass,
        streams: Sequence[Stream],
        start: float,
        seconds: float | None,
        logged_steps: int,
        advance: Callable[[int, int], None],
        checkpoint: Callable[[int], bool] | None,
    ) -> tuple[float, bool]:
        """Returns the step's end, which is the next one's start, and whether time is up."""
        figures, steps = record.figures, self.loader.job.steps
        self.watchdog.waiting_for("batch")
        asked = time.monotonic() if record.steps else start
        ready = [stream.ready() for stream in streams]
        batches = [self._next(stream, record.steps) for stream in streams]
        fed = time.monotonic()
        self.accelerators.start(batches)
        self.watchdog.waiting_for(None)
        samples = self._count(record, batches, ready, fed - asked)  # while the accelerators compute
        advance(record.steps, steps)
        compute, idle = self.accelerators.finish()
        del batches
        computed = time.monotonic()
        out_of_time = self._synchronise(None if seconds is None else computed - record.began >= seconds)
        end = synchronised = time.monotonic()
        if checkpoint and checkpoint(record.steps + 1):
            end = time.monotonic()
        barrier = idle + synchronised - computed
        figures.compute += compute
        figures.barrier += barrier
        figures.checkpoint += end - synchronised
        if record.steps:
            figures.running += end - start
            figures.running_compute += compute
            figures.running_barrier += barrier
        else:
            figures.first_wait = fed - asked
            self.accelerators.settle()
        record.spans[record.steps * len(record.spans) // steps] += (samples, compute, end - start)
        if record.steps < logged_steps:
            record.log.extend((asked, fed, computed, synchronised, end))
        record.steps += 1
        return end, out_of_time

    def _next(self, stream: Stream, step: int) -> Batch:
        batch = next(stream, None)
        if batch is None:
            raise DataError(
                f"The loader {self.loader.name} ended after {step} of {self.loader.job.steps} steps. "
                "Every shard must deliver a batch for each step."
            )
        return batch

    def _count(self, record: RankPass, batches: Sequence[Batch], ready: Sequence[int | None], wait: float) -> int:
        job, figures = self.loader.job, record.figures
        for shard, batch in zip(self.shards, batches, strict=True):
            position = (record.steps * job.shards + shard) * job.batch_size
            record.digest = (record.digest + order_digest(batch.ids, position)) % 2**64
        samples = sum(len(batch.ids) for batch in batches)
        depths = [math.nan if depth is None else depth for depth in ready]
        figures.samples += samples
        figures.ready += sum(depths) / len(depths)
        figures.peak_ready = max(figures.peak_ready, *(depth or 0 for depth in ready))
        figures.wait += wait
        figures.peak_wait = max(figures.peak_wait, wait)
        record.waits[bucket_of(wait)] += 1
        return samples

    def _synchronise(self, out_of_time: bool | None) -> bool:
        self.watchdog.waiting_for("ranks")
        if out_of_time is None:
            self.world.barrier()
        else:
            out_of_time = self.world.any(out_of_time)
        self.watchdog.waiting_for(None)
        return bool(out_of_time)

    def _add_counts(self, figures: RankFigures, tally: Tally, usage: Usage) -> None:
        def number(count: float | None) -> float:
            return math.nan if count is None else count

        figures.bytes_read = number(tally.bytes_read) if self.loader.bytes_counted == "reads" else usage.rchar
        figures.storage_bytes = usage.storage_bytes
        figures.decoded_bytes = number(tally.decoded_bytes)
        figures.opens, figures.reads = number(tally.opens), number(tally.reads)
        figures.io, figures.io_cpu = number(tally.io_seconds), number(tally.io_cpu_seconds)
        figures.decode_cpu = number(tally.decode_cpu_seconds)
        figures.cpu, figures.queued = usage.cpu_seconds, usage.queued_seconds
        figures.skipped = tally.skipped_count
        figures.transfer = self.feed.take_exposed_seconds()
