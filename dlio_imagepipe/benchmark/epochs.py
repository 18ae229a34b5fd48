"""A run's epochs, and what happens between them: eviction, evaluation and checkpoints."""

import math
import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..config.schema import Workload
from ..core.usage import forget_peak_rss, process_age_seconds
from ..dataset.index import Index
from ..mpi.world import World
from ..results.rank import RankRecord
from ..results.summary import Evicted, Summary
from .compute.accelerator import Emulated
from .eviction import Evictor, flush_servers, remember_reads
from .gpu import RankGpu
from .recorder import Recorder
from .residency import is_resident
from .steps import CheckpointHook, StepLoop
from .synthetic import resident_step, synthetic_rate

if TYPE_CHECKING:
    from ..checkpoint.checkpointer import Checkpointer


@dataclass
class Epochs:
    """All ranks make the same calls. What is measured goes to the recorder."""

    world: World
    recorder: Recorder
    summary: Summary
    gpu: RankGpu
    workload: Workload
    evictor: Evictor
    train: StepLoop | None
    evaluation: StepLoop | None
    checkpointer: "Checkpointer | None"
    steps: int = 0
    seconds: float = 0.0  # of this rank's epochs
    compute_seconds: float = 0.0

    def run(self) -> None:
        result = self.summary.result
        self._record_gpu()
        self._measure_models()
        self.recorder.begin()
        forget_peak_rss()
        if self.train:
            self._epochs(self.train)
        elif self.evaluation:
            self._pass(self.evaluation, 1, "Evaluation")
        self._record_gpu()
        if self.checkpointer:
            self.summary.checkpoint = self.checkpointer.finish()
        if self.train and result.synthetic_samples_per_second is None:
            compute_seconds = self.world.total(self.compute_seconds) / self.world.size
            result.synthetic_samples_per_second = synthetic_rate(
                self.train, self.world.on_rank_0(lambda: compute_seconds / self.steps)
            )
        if loop := self.train or self.evaluation:
            self._refine_needed_bytes(loop.loader.job.index)

    def _refine_needed_bytes(self, index: Index) -> None:
        """It reads files' headers. Before the epochs, that would warm a cold dataset."""
        if not index.sample_bytes_estimated:
            return
        from ..dataset.index.describe import sample_bytes_by_many_files

        with self.world.watchdog.untimed("reading headers in", index.root):
            if sample_bytes := self.world.on_rank_0(lambda: sample_bytes_by_many_files(index)):
                needed = sample_bytes / index.sample_count
                self.summary.dataset = replace(self.summary.dataset, needed_bytes_per_sample=needed)

    def _record_gpu(self) -> None:
        loops = (self.train, self.evaluation)
        copiers = [loop.assembly.copier for loop in loops if loop and loop.loader.reads_storage]
        self.recorder.set_gpu(*self.gpu.figures(copier.tally for copier in copiers if copier))

    def _measure_models(self) -> None:
        """Time a real model's step, which replaces the preset's. Doing it first keeps compilation out of the epochs."""
        place = "CPU" if self.gpu.ordinal is None else "GPU"
        for loop, key in ((self.evaluation, "evaluation.eval_time"), (self.train, "train.computation_time")):
            if loop is None or isinstance(loop.accelerators, Emulated):
                continue
            seconds, rate = resident_step(loop)
            self.summary.result.synthetic_samples_per_second = rate if loop is self.train else None
            self.summary.notes.append(
                f"The model ran on the {place}. To emulate its step on a resident batch: workload.{key}={seconds:.4g}"
            )
            self.summary.setup.step_seconds, self.summary.setup.accelerator = seconds, place

    def _epochs(self, loop: StepLoop) -> None:
        settings = self.workload.train
        for epoch in range(1, settings.epochs + 1):
            self._epoch(loop, epoch)
            if self.checkpointer and self.checkpointer.schedule.due_after_epoch(epoch):
                self.checkpointer.write(f"epoch-{epoch}", epoch)
            if self.evaluation and self._evaluation_is_due(epoch):
                self._pass(self.evaluation, epoch, "Evaluation")
            if settings.duration is not None and self.world.any(self.seconds >= settings.duration):
                self.summary.notes.append(f"train.duration ended the run after {self.steps:,} steps.")
                return

    def _epoch(self, loop: StepLoop, epoch: int) -> None:
        settings = self.workload.train
        record = self._pass(
            loop,
            epoch,
            f"Epoch {epoch}/{settings.epochs}",
            seconds=None if settings.duration is None else settings.duration - self.seconds,
            checkpoint=partial(self._checkpoint_if_due, epoch) if self.checkpointer else None,
        )
        self.steps += record.steps
        self.seconds += record.wall
        self.compute_seconds += record.compute

    def _pass(
        self,
        loop: StepLoop,
        epoch: int,
        label: str,
        seconds: float | None = None,
        checkpoint: CheckpointHook | None = None,
    ) -> RankRecord:
        reader, index = self.workload.reader, loop.loader.job.index
        evicted = self.evictor.evict(index) if reader.cache == "evict" else Evicted()
        if reader.flush_command:  # after eviction, which may send dirty pages to the servers
            flush_servers(reader.flush_command, index, self.world)
        resident = self._is_resident(loop, evicted.percent)
        sampling = self.gpu.sampling_utilisation() if loop.loader.reads_storage else nullcontext()
        with self.world.console.progress(label) as advance, sampling:
            record = loop.run(
                epoch - 1,
                seconds=seconds,
                logged_steps=self.recorder.steps_wanted,
                advance=advance,
                checkpoint=checkpoint,
            )
        if loop is (self.train or self.evaluation) and not loop.counted_reads(record.tally):
            self.summary.setup.bytes_counted = "rchar" if record.tally.requests is None else "responses"
            if (route := loop.loader.full_route) != self.summary.setup.route:  # the engine could not parse a file
                self.summary.setup.route = route
                self.recorder.warn(f"The route has changed: {route}. A library's reads never bypass the page cache.")
        if resident:
            record.least_fetched, record.most_fetched = 0, 0 if "warm" in loop.witness.proves else math.inf
        if reader.cache == "evict":
            remember_reads(loop.loader.job, epoch - 1, loop.assembly.shards)
        if self.summary.result.startup_seconds is None:
            since_first_batch = time.monotonic() - record.began - record.first_wait
            self.summary.result.startup_seconds = process_age_seconds() - since_first_batch
        self.recorder.add(record, label, epoch, index.sample_count, evicted, training=loop is self.train)
        return record

    def _is_resident(self, loop: StepLoop, evicted: float | None) -> bool:
        """Whether the whole dataset is in the page cache, so that reads from storage must be of other files."""
        if self.workload.reader.cache == "keep" and loop.loader.reads_storage:
            return is_resident(loop.loader.job.index, self.world)
        return evicted == 0

    def _checkpoint_if_due(self, epoch: int, steps_of_epoch: int, start: float, fed: float, end: float) -> bool:
        assert self.checkpointer
        if steps_of_epoch > 1:  # the first step waits for empty queues to fill
            self.checkpointer.count_step(start, end - start, fed - start)
        if not self.checkpointer.schedule.due_after_step(step := self.steps + steps_of_epoch):
            return False
        self.checkpointer.write(f"step-{step}", epoch)
        return True

    def _evaluation_is_due(self, epoch: int) -> bool:
        settings = self.workload.evaluation
        since = epoch - settings.eval_after_epoch
        return since >= 0 and since % settings.epochs_between_evals == 0
