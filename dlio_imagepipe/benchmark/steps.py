"""The step loop: one rank's timed pass over its shards."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from ..config.schema import Metric
from ..core.errors import DataError
from ..core.usage import Meter, peak_rss_bytes
from ..loaders.assembly import Assembly
from ..loaders.base import Batch, Loader, Stream, Tally
from ..loaders.common.counting import add_requests
from ..loaders.plan import order_digest
from ..mpi.world import World
from ..results.cache_state import Watch
from ..results.rank import RankRecord
from ..storage.base import Witness
from ..storage.requests import READS
from .compute.accelerator import Accelerators, Emulated

# The largest overshoot of a sleep that the next step compensates. More counts as a stall of the host.
_MAX_CORRECTION_SECONDS = 0.02
# Several steps are recorded at once, since the first is slow: the loader's threads have displaced the CPU's caches.
_BATCHES_RECORDED_TOGETHER, _SAMPLES_RECORDED_TOGETHER = 16, 8192

# It takes the steps done, and when the last one began, got its data and ended. It tells whether it wrote a checkpoint.
CheckpointHook = Callable[[int, float, float, float], bool]


def _correction(step: int, slowest_overshoot: float, counted: range) -> float:
    """How much shorter the sleep after this step is, to make up for a late wake-up.

    Only the slowest rank's overshoot is made up for, never a wait for data. Nor is that of an excluded step, since
    the first counted step would gain from it.
    """
    return min(slowest_overshoot, _MAX_CORRECTION_SECONDS) if step + 1 != counted.start else 0.0


@dataclass(frozen=True)
class StepLoop:
    """Feeds a rank's accelerators from its loader, with a barrier after each step as in data-parallel training."""

    world: World
    assembly: Assembly
    accelerators: Accelerators
    witness: Witness
    metric: Metric = field(default_factory=Metric)

    @property
    def loader(self) -> Loader:
        return self.assembly.loader

    @property
    def counted_steps(self) -> range:
        return range(self.metric.exclude_start_steps, self.loader.job.steps - self.metric.exclude_end_steps)

    def run(
        self,
        epoch: int,
        *,
        seconds: float | None = None,
        logged_steps: int = 0,
        advance: Callable[[int, int], None] = lambda done, total: None,
        checkpoint: CheckpointHook | None = None,
    ) -> RankRecord:
        """All ranks stop at the first step after `seconds`."""
        loader, watchdog = self.loader, self.world.watchdog
        record = RankRecord(loader.job.steps, logged_steps, self.counted_steps)
        loader.take_tally()
        READS.start_timed_work()
        copy_wait_before = self._copy_wait_seconds()
        watch = Watch(self.witness, self.world.host)
        self.world.barrier()  # so that the meter does not count a long wait for a late rank
        meter = Meter(loader.worker_pids(), self.witness.fetched_bytes)
        with watchdog.loading(loader), self.world.step_barrier() as barrier_max, ExitStack() as stack:
            self.world.barrier()
            record.began = time.monotonic()
            watchdog.waiting = ("batch", record.began)
            opened = (self.assembly.stream(epoch, shard) for shard in self.assembly.shards)
            streams = [stack.enter_context(closing(stream)) for stream in opened]
            self._steps(record, streams, barrier_max, seconds, advance, checkpoint)
            # Before the streams close, since workers may end with them.
            usage = meter.used(loader.worker_pids())
            record.peak_rss = peak_rss_bytes(loader.worker_pids())
            tally = loader.take_tally()
            if loader.reads_storage and loader.job.storage.counts_requests:
                add_requests(tally)
            watchdog.waiting = ("batch", time.monotonic())
        record.add_counts(tally, usage, counted_at_reads=self.counted_reads(tally))
        record.least_fetched, record.most_fetched = watch.fetched(record.bytes_read, record.storage_bytes)
        record.transfer = self._copy_wait_seconds() - copy_wait_before
        return record

    def _copy_wait_seconds(self) -> float:
        return self.assembly.copier.tally.held_seconds if self.assembly.copier else 0.0

    def _steps(
        self,
        record: RankRecord,
        streams: Sequence[Stream],
        barrier_max: Callable[[float, float, float], Sequence[float]],
        seconds: float | None,
        advance: Callable[[int, int], None],
        checkpoint: CheckpointHook | None,
    ) -> None:
        """Between two steps only clocks are read, since code runs slowly after a sleep and 35 us would cost 1%.

        All bookkeeping is done while the accelerators compute a later step.
        """
        accelerators, watchdog, now = self.accelerators, self.world.watchdog, time.monotonic
        emulated = accelerators if isinstance(accelerators, Emulated) and accelerators.takes_time else None
        # A synthetic batch stands for data that is already there, so no step waits for it.
        last_prefetched = 0 if self.loader.reads_storage else record.planned_steps - 1
        start = began = record.began
        job = self.loader.job
        together = min(_BATCHES_RECORDED_TOGETHER, _SAMPLES_RECORDED_TOGETHER // job.batch_size) // len(streams)
        pending: list[tuple] = []
        prefetched, overshoot = None, 0.0
        for step in range(record.planned_steps):
            ready, batches = prefetched or self._take(streams, step)
            fed = now()
            accelerators.start(batches)

            watchdog.waiting = None
            if emulated and step:
                emulated.due -= _correction(step - 1, overshoot, record.counted)
            ids = [batch.ids for batch in batches]
            batches.clear()
            if len(pending) >= together:
                self._record(record, pending)
            advance(step, record.planned_steps)
            if step < last_prefetched:
                prefetched = self._take(streams, step + 1)

            compute, idle = accelerators.finish()
            computed = now()
            due = emulated.due if emulated else computed
            watchdog.waiting = ("ranks", computed)
            # The barrier. It tells when the slowest rank woke, and when it would have without overshoot.
            last_woke, last_due, elapsed = barrier_max(computed - start, due - start, computed - began)
            end = synchronised = now()
            if checkpoint:
                watchdog.waiting = None
                end = now() if checkpoint(step + 1, start, fed, end) else end
            # The correction is at most what this rank itself lost, which is less if it began the step late.
            overshoot = min(last_woke - last_due, synchronised - due)
            pending.append(((start, fed, computed, synchronised, end), due, compute, idle, overshoot, ids, ready))
            if seconds is not None and elapsed >= seconds:
                break
            start = end
            watchdog.waiting = ("batch", start)
        self._record(record, pending)

    def _take(self, streams: Sequence[Stream], step: int) -> tuple[list[int | None], list[Batch]]:
        """How many batches each stream had ready, and its next one."""
        ready, batches = [], []
        for stream in streams:
            ready.append(stream.ready())
            if (batch := next(stream, None)) is None:
                raise DataError(
                    f"The loader {self.loader.name} ended after {step} of {self.loader.job.steps} steps. "
                    "Every shard must deliver a batch for each step."
                )
            batches.append(batch)
        return ready, batches

    def _record(self, record: RankRecord, pending: list[tuple]) -> None:
        job = self.loader.job
        for times, due, compute, idle, slowest_overshoot, ids, ready in pending:
            computed, synchronised = times[2:4]
            for shard, of_shard, depth in zip(self.assembly.shards, ids, ready, strict=True):
                position = (record.steps * job.shards + shard) * job.batch_size
                record.digest = (record.digest + order_digest(of_shard, position)) % 2**64
                record.peak_ready = max(record.peak_ready, depth or 0)
            record.ready += math.nan if None in ready else sum(ready) / len(ready)
            # The next sleep is shortened by another rank's late wake-up, so that wait is no barrier time.
            correction = _correction(record.steps, slowest_overshoot, record.counted)
            repaid = min(correction - (computed - due), synchronised - computed)
            idle -= max(repaid, 0.0)
            record.add_step(times, compute, idle, sum(map(len, ids)))
        pending.clear()

    def counted_reads(self, tally: Tally) -> bool:
        """A plug-in reader that opens its files by itself is found out only once it has read."""
        return self.loader.bytes_counted == "reads" and tally.bytes_read is not None
