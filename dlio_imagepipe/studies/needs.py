"""What one run needs of a job that need not exist yet: its data, steps, checkpoints, memory and time."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ..benchmark.checks import check_counted_steps
from ..benchmark.data import planned_indexes
from ..benchmark.splits import Split
from ..checkpoint.folder import CheckpointFolder
from ..checkpoint.plan import bytes_of, layout_of, plan_for
from ..checkpoint.shard import shards_of
from ..checkpoint.writers import writer_for
from ..config.columns import share_read
from ..config.schema import Dataset, Workload
from ..core.errors import DataError
from ..dataset.generate import ensure
from ..dataset.generate.placement import place
from ..dataset.generate.writing import folders_of
from ..dataset.index import Index
from ..dataset.recipe import Recipe
from ..loaders.job import Job, check_global_batch
from ..storage import absolute, exists, storage_for


class JobSize(NamedTuple):
    ranks: int
    hosts: int
    host_memory: int
    rank_cores: float
    storage_rate: float  # bytes a second; infinite where it is not known

    @property
    def host_ranks(self) -> int:
        return -(-self.ranks // self.hosts)

    @property
    def memory(self) -> int:
        return self.hosts * self.host_memory


class Room(NamedTuple):
    """What is to be written below a folder."""

    folder: str
    bytes: int
    inodes: int


@dataclass(frozen=True)
class SplitSize:
    index: Index  # of a dataset that is not generated yet, it has only the names and a sample's shape
    samples: int
    stored_bytes: int
    sample_bytes: float  # what a run reads for each sample
    is_estimate: bool

    @classmethod
    def of(cls, index: Index) -> "SplitSize":
        sample_bytes = (index.sample_bytes or index.stored_bytes) / index.sample_count
        return cls(index, index.sample_count, index.stored_bytes, sample_bytes, index.stored_bytes_estimated)


@dataclass(eq=False)
class Data:
    folder: str
    splits: dict[Split, SplitSize]
    unwritten: Room | None = None
    seconds: float = 0.0  # to generate it
    node_local: bool = False


class CheckpointNeeds(NamedTuple):
    room: Room  # for all of them, since they stay until the run ends
    bytes: int  # of one checkpoint, as are the files
    files: int
    writes: int
    reads: int
    shrunk_by: float


@dataclass
class Needs:
    workload: Workload
    data: Data | None = None
    epochs: int = 0
    steps: dict[Split, int] = field(default_factory=dict)
    read_bytes: float = 0.0
    read_rate: float | None = None  # at which no accelerator waits
    checkpoints: CheckpointNeeds | None = None
    host_memory: int = 0
    seconds: float = 0.0

    def add_passes(self, split: Split, job: Job, size: JobSize, *, emulated: bool) -> None:
        """Of all epochs, or of all evaluations. The epochs come first."""
        assert self.data
        workload, found, global_batch = self.workload, self.data.splits[split], job.batch_size * job.shards
        train, evaluation = workload.train, workload.evaluation
        step_time = (train.computation_time if split == "train" else evaluation.eval_time).mean * emulated
        sample_bytes = 0.0 if workload.reader.data_loader == "synthetic" else found.sample_bytes
        sample_bytes *= share_read(workload.dataset) if self.data.unwritten else 1  # an index knows the columns read
        if split == "train":
            check_global_batch(found.index.root, found.samples, job.batch_size, job.shards)
            each = min(found.samples // global_batch, train.total_training_steps or found.samples)
            check_counted_steps(workload.metric, each)
            steps, step_bytes = each * train.epochs, global_batch * sample_bytes
            if train.duration and (least := max(step_time, step_bytes / size.storage_rate)):
                steps = min(steps, math.ceil(train.duration / least))
            self.epochs, read = -(-steps // each), steps * step_bytes
            self.read_rate = step_bytes / step_time if step_time and step_bytes else None
        else:
            due = _times_due(evaluation.eval_after_epoch, evaluation.epochs_between_evals, self.epochs)
            passes = due if workload.workflow.train else 1
            steps, read = passes * -(-found.samples // global_batch), passes * found.samples * sample_bytes
        self.steps[split] = steps
        self.read_bytes += read
        self.seconds += max(steps * step_time, read / size.storage_rate)
        spec = job.output_spec()
        delivered = (spec and math.prod(side or 0 for side in spec.shape) * spec.dtype.itemsize) or found.sample_bytes
        queued = delivered * job.batch_size * job.queue_batches * job.accelerators * size.host_ranks
        self.host_memory = max(self.host_memory, round(queued))

    def add_checkpoints(self, size: JobSize, own_rank: int | None) -> None:
        """Without `own_rank` this is not the job's host, so it may not see the files of kept checkpoints."""
        settings, training = self.workload.checkpoint, self.workload.workflow.train
        plan, folder = plan_for(self.workload.model, settings, size.ranks), absolute(settings.checkpoint_folder)
        writer = writer_for(settings, storage_for(folder))
        if not training:
            writes = settings.num_checkpoints_write
        elif every := settings.steps_between_checkpoints:
            writes = self.steps["train"] // every
        else:
            writes = _times_due(settings.checkpoint_after_epoch, settings.epochs_between_checkpoints, self.epochs)
        if not (training or writes):  # an earlier job must have left them
            kept = CheckpointFolder.kept(folder, plan.size, size.ranks, layout_of(plan, settings))
            if own_rank is not None:
                for number in range(len(kept.labels))[::-1][: settings.num_checkpoints_read]:
                    _check_present(writer.paths(kept.shards(number, plan.files(own_rank), own_rank)))
        reads = settings.num_checkpoints_read if writes or not training else 0
        alike, files_of = list(map(plan.first_alike, range(size.ranks))), cache(plan.files)
        files = subfolders = 0
        for rank, count in Counter(alike).items():
            paths = writer.paths(shards_of(files_of(rank), "", 0, rank))
            files += count * len(paths)
            subfolders += count * len(set(map(os.path.dirname, paths)) - {""})
        if writer.needs_snapshot or (settings.asynchronous and (training or writes)):
            own = {rank: bytes_of(files_of(rank)) for rank in set(alike)}
            sums, each = [0, *itertools.accumulate(map(own.__getitem__, alike))], size.host_ranks
            self.host_memory += max(sums[min(at + each, size.ranks)] - sums[at] for at in range(0, size.ranks, each))
        room = Room(folder, writes * plan.size, writes * (files + subfolders) + 2)  # with their folder and its manifest
        self.checkpoints = CheckpointNeeds(room, plan.size, files, writes, reads, plan.shrunk_by)
        writing, reading = (count * plan.size / size.storage_rate for count in (writes, reads))
        between = 0 if training else settings.time_between_checkpoints
        self.seconds += max(writes - 1, 0) * between
        self.seconds = max(self.seconds, writing) if settings.asynchronous else self.seconds + writing
        self.seconds += reading + max(reads - (not writes), 0) * between


def unwritten_data(recipe: Recipe, dataset: Dataset, size: JobSize, taken: Container[str]) -> Data:
    """`taken` are the folders in which the datasets of earlier points will be."""
    total, target = ensure.estimated_bytes(recipe), place(recipe, dataset.data_folder)
    missing_bytes, missing_files = ensure.room_needed(recipe, target)
    if target in taken:
        target = os.path.join(target, os.path.basename(place(recipe, None)))
    cores = max(int(size.rank_cores * (size.host_ranks if dataset.node_local else size.ranks)), 1)
    seconds = max(ensure.estimated_seconds(recipe, cores) * missing_bytes / total, missing_bytes / size.storage_rate)
    splits = {}
    for split, index in planned_indexes(recipe, target).items():
        samples, stored = index.file_count * recipe.num_samples_per_file, total * index.file_count // recipe.file_count
        splits[split] = SplitSize(index, samples, stored, stored / samples, is_estimate=True)
    room = Room(target, missing_bytes, missing_files + len(set(folders_of(recipe, target))) + 1)  # the manifest
    return Data(target, splits, room, seconds, dataset.node_local)


def _check_present(checkpoint_files: list[str]) -> None:
    for path in checkpoint_files:
        if not exists(path):
            raise DataError(f"The checkpoint {path} cannot be recovered: it is missing. Write the checkpoints again.")


def _times_due(first: int, every: int, epochs: int) -> int:
    """Epochs count from 1."""
    return len(range(first or every, epochs + 1, every))
