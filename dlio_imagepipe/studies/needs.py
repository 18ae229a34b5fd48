"""What one run needs of a job that need not exist yet: its data, steps, checkpoints, memory and time."""

import itertools
import math
import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ..benchmark import data
from ..benchmark.pipes import job_of
from ..benchmark.sizing import recipe_of
from ..benchmark.splits import Split, index_split, splits_of
from ..checkpoint.plan import bytes_of, plan_for
from ..checkpoint.shard import shards_of
from ..checkpoint.writers import writer_for
from ..config.columns import share_read
from ..config.schema import Config
from ..core.errors import ConfigError, DataError, StorageError
from ..dataset.generate import ensure
from ..dataset.generate.content import content_of
from ..dataset.generate.placement import place
from ..dataset.generate.writing import folders_of
from ..dataset.index import Index
from ..dataset.recipe import Recipe
from ..loaders.job import check_global_batch
from ..mpi.world import World
from ..readers.base import IMAGE_SPEC, SampleSpec
from ..storage import absolute, storage_for
from .trial import with_settings


class JobSize(NamedTuple):
    ranks: int
    hosts: int
    host_memory: int
    rank_cores: float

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
class Part:
    """A dataset's split. The index of one that is not generated yet has only its names and a sample's shape."""

    index: Index
    samples: int
    stored_bytes: int
    sample_bytes: float  # what a run reads for each sample
    is_estimate: bool


@dataclass(eq=False)
class Data:
    folder: str
    parts: dict[Split, Part]
    unwritten: Room | None = None
    seconds: float = 0.0  # to generate it
    node_local: bool = False


class CheckpointNeeds(NamedTuple):
    folder: str
    bytes: int  # of one checkpoint, as are the files and subfolders
    files: int
    subfolders: int
    writes: int
    reads: int
    host_memory: int
    shrunk_by: float

    @property
    def room(self) -> Room:
        """All stay until the run ends, in a folder with a manifest."""
        return Room(self.folder, self.writes * self.bytes, self.writes * (self.files + self.subfolders) + 2)


@dataclass
class Needs:
    data: Data | None = None
    epochs: int = 0
    steps: dict[Split, int] = field(default_factory=dict)
    read_bytes: float = 0.0
    read_rate: float | None = None  # at which no accelerator waits
    checkpoints: CheckpointNeeds | None = None
    host_memory: int = 0
    seconds: float = 0.0


class Planner:
    """All ranks make the same calls. Runs that share a dataset get the same `Data`."""

    def __init__(self, size: JobSize, world: World, bytes_per_second: float) -> None:
        self.size, self._world, self._rate = size, world, bytes_per_second
        self._known: dict[object, Data] = {}

    def needs_of(self, config: Config) -> Needs:
        workflow = config.workload.workflow
        if config.task == "generate":
            return Needs(self.data_of(config))
        needs = Needs(self.data_of(config) if splits_of(workflow) else None)
        for split in splits_of(workflow):
            self._add_passes(needs, config, split)
        if needs.data and config.workload.reader.read_type == "memory":
            needs.host_memory += sum(needs.data.parts[split].stored_bytes for split in needs.steps)
        if workflow.checkpoint:
            self._add_checkpoints(needs, config)
        return needs

    def data_of(self, config: Config) -> Data:
        dataset, workflow, size = config.workload.dataset, config.workload.workflow, self.size
        recipe = None
        is_foreign = dataset.data_folder and (dataset.reader or not dataset.format) and not workflow.generate_data
        if config.data is None and not is_foreign:
            recipe = recipe_of(dataset, data.file_count(config, size.ranks * config.accelerators_per_rank, size.memory))
        root = config.data or self._find(config, recipe)
        if root is None:
            assert recipe
            key: object = recipe, dataset.data_folder
            if key not in self._known:
                self._known[key] = self._world.on_rank_0(lambda: self._unwritten(recipe, config))
            return self._known[key]
        splits: list[Split] = splits_of(workflow) if config.task != "generate" else ["train"]
        key = root, repr(dataset), config.workload.reader.on_error, config.workload.reader.cache, *splits
        if key not in self._known:
            indexes = {split: index_split(config, self._world, root, split) for split in splits}
            self._known[key] = Data(absolute(root), {split: _part_of(index) for split, index in indexes.items()})
        return self._known[key]

    def _find(self, config: Config, recipe: Recipe | None) -> str | None:
        """The folder of the dataset, or None if it has yet to be generated."""
        if recipe and config.workload.workflow.generate_data:
            return self._world.on_rank_0(lambda: ensure.find_dataset(recipe, config.workload.dataset.data_folder))
        sized = with_settings(config, dataset={"num_files_train": recipe.num_files_train}) if recipe else config
        try:
            return data.locate(sized, self._world, may_generate=False)
        except DataError as error:
            if recipe is None or isinstance(error, StorageError):
                raise
            return None

    def _unwritten(self, recipe: Recipe, config: Config) -> Data:
        dataset, size = config.workload.dataset, self.size
        total, target, content = ensure.estimated_bytes(recipe), place(recipe, dataset.data_folder), content_of(recipe)
        missing_bytes, missing_files = ensure.room_needed(recipe, target)
        if any(other.folder == target for other in self._known.values()):  # an earlier point will have taken it
            target = os.path.join(target, os.path.basename(place(recipe, None)))
        cores = max(int(size.rank_cores * (size.host_ranks if dataset.node_local else size.ranks)), 1)
        seconds = max(ensure.estimated_seconds(recipe, cores) * missing_bytes / total, missing_bytes / self._rate)
        spec = IMAGE_SPEC if recipe.content == "photo" else SampleSpec(content.dtype, content.file_shape(0))
        parts = {}
        folders: dict[Split, str] = {"train": "train", "eval": "valid"}
        for split, folder in folders.items():
            if files := len(names := recipe.names(folder)):
                index = Index(os.path.join(target, folder), names, recipe.reader(spec=spec))
                samples, stored = files * recipe.num_samples_per_file, total * files // recipe.file_count
                parts[split] = Part(index, samples, stored, stored / samples, is_estimate=True)
        room = Room(target, missing_bytes, missing_files + len(set(folders_of(recipe, target))) + 1)  # the manifest
        return Data(target, parts, room, seconds, dataset.node_local)

    def _add_passes(self, needs: Needs, config: Config, split: Split) -> None:
        assert needs.data
        workload, shards = config.workload, self.size.ranks * config.accelerators_per_rank
        reader, train, evaluation, training = workload.reader, workload.train, workload.evaluation, split == "train"
        if (part := needs.data.parts.get(split)) is None:
            raise ConfigError("Evaluation needs files of its own. Set workload.dataset.num_files_eval=N.")
        batch = reader.batch_size if training else reader.batch_size_eval
        step_time = (train.computation_time if training else evaluation.eval_time).mean * (config.compute == "emulated")
        sample_bytes = 0.0 if reader.data_loader == "synthetic" else part.sample_bytes
        sample_bytes *= share_read(workload.dataset) if needs.data.unwritten else 1  # an index knows them
        if training:
            check_global_batch(part.index.root, part.samples, batch, shards)
            each = min(part.samples // (batch * shards), train.total_training_steps or part.samples)
            steps, step_bytes = each * train.epochs, batch * shards * sample_bytes
            if train.duration and (least := max(step_time, step_bytes / self._rate)):
                steps = min(steps, math.ceil(train.duration / least))
            needs.epochs, read = -(-steps // each), steps * step_bytes
            needs.read_rate = step_bytes / step_time if step_time and step_bytes else None
        else:
            due = _times_due(evaluation.eval_after_epoch, evaluation.epochs_between_evals, needs.epochs)
            passes = due if workload.workflow.train else 1
            steps, read = passes * -(-part.samples // (batch * shards)), passes * part.samples * sample_bytes
        needs.steps[split] = steps
        needs.read_bytes += read
        needs.seconds += max(steps * step_time, read / self._rate)
        needs.host_memory = max(needs.host_memory, self._queue_bytes(config, part, training))

    def _queue_bytes(self, config: Config, part: Part, training: bool) -> int:
        """Of the batches that a host's accelerators have queued."""
        size = self.size
        job = job_of(config, part.index, training=training, ranks=size.ranks, cores=size.rank_cores, gpu=None)
        spec = job.output_spec()
        known = spec and math.prod(side or 0 for side in spec.shape) * spec.dtype.itemsize
        return round(
            (known or part.sample_bytes) * job.batch_size * job.queue_batches * job.accelerators * size.host_ranks
        )

    def _add_checkpoints(self, needs: Needs, config: Config) -> None:
        settings, training, size = config.workload.checkpoint, config.workload.workflow.train, self.size
        plan, folder = plan_for(config.workload.model, settings, size.ranks), absolute(settings.checkpoint_folder)
        writer = self._world.on_every_rank(lambda: writer_for(settings, storage_for(folder)))
        if not training:
            writes = settings.num_checkpoints_write
        elif every := settings.steps_between_checkpoints:
            writes = needs.steps["train"] // every
        else:
            writes = _times_due(settings.checkpoint_after_epoch, settings.epochs_between_checkpoints, needs.epochs)
        reads = settings.num_checkpoints_read if writes or not training else 0
        alike, files_of = list(map(plan.first_alike, range(size.ranks))), cache(plan.files)
        files = subfolders = held = 0
        for rank, count in Counter(alike).items():
            paths = writer.paths(shards_of(files_of(rank), "", 0, rank))
            files += count * len(paths)
            subfolders += count * len(set(map(os.path.dirname, paths)) - {""})
        if writer.needs_snapshot or (settings.asynchronous and (training or writes)):
            own = {rank: bytes_of(files_of(rank)) for rank in set(alike)}
            sums, each = [0, *itertools.accumulate(map(own.__getitem__, alike))], size.host_ranks
            held = max(sums[min(first + each, size.ranks)] - sums[first] for first in range(0, size.ranks, each))
        needs.checkpoints = CheckpointNeeds(folder, plan.size, files, subfolders, writes, reads, held, plan.shrunk_by)
        needs.host_memory += held
        writing, reading = (count * plan.size / self._rate for count in (writes, reads))
        between = 0 if training else settings.time_between_checkpoints
        needs.seconds += max(writes - 1, 0) * between
        needs.seconds = max(needs.seconds, writing) if settings.asynchronous else needs.seconds + writing
        needs.seconds += reading + max(reads - (not writes), 0) * between


def _part_of(index: Index) -> Part:
    sample_bytes = (index.sample_bytes or index.stored_bytes) / index.sample_count
    return Part(index, index.sample_count, index.stored_bytes, sample_bytes, index.stored_bytes_estimated)


def _times_due(first: int, every: int, epochs: int) -> int:
    """Epochs count from 1."""
    return len(range(first or every, epochs + 1, every))
