"""A config's keys as the arguments of an `ImagePipe`, one pipe for each split."""

import resource
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from ..config.schema import Config, Workflow
from ..core.errors import DataError
from ..dataset.index import Index, eval_folder, training_classes
from ..mpi.world import World
from ..pipe import BenchmarkIndexing, ImagePipe
from ..transforms import from_config
from .data import locate, on_each_copy

Split = Literal["train", "eval"]


def splits_of(workflow: Workflow) -> list[Split]:
    wanted: dict[Split, bool] = {"train": workflow.train, "eval": workflow.evaluation}
    return [split for split in wanted if wanted[split]]


def index_of(config: Config, world: World) -> Index:
    """Of the training split, which is generated first if the workflow says so."""
    return make_pipe(config, world, locate(config, world), "train")._job.index


def indexes_of(config: Config, world: World) -> list[Index]:
    """Of each split that the workflow reads."""
    splits = splits_of(config.workload.workflow)
    root = locate(config, world) if splits else ""
    return [make_pipe(config, world, root, split)._job.index for split in splits]


def make_pipe(config: Config, world: World, root: str, split: Split, gpu: int | None = None) -> ImagePipe:
    """Indexed, but without a loader until `start_pipe`. Evaluation reads its files in order, and drops no sample."""
    dataset, reader, training = config.workload.dataset, config.workload.reader, split == "train"
    folder = root if training else _eval_folder(world, root)
    transforms = reader.transforms if training else reader.transforms_eval or reader.transforms
    files = dataset.num_files_train if training else dataset.num_files_eval
    indexing = partial(
        BenchmarkIndexing,
        reader_plugin=world.together(partial(_plugin, dataset.reader)) if dataset.reader else None,
        one_sample_a_file=dataset.num_samples_per_file == 1,
        keep_cold=reader.cache == "keep" and config.task != "inspect",
        # Opening every file warms the cache, so it is done only where that cannot change a figure.
        find_hidden_links=reader.cache == "evict" or config.verify,
        max_files=files if config.data is None else None,  # as in DLIO, `data_folder` may hold more than are used
    )

    def pipe_with(classes: Sequence[str] | None) -> ImagePipe:
        arguments: dict[str, Any] = {} if reader.loader else {"loader": reader.data_loader}
        return on_each_copy(
            world,
            dataset.node_local,
            lambda group: ImagePipe(
                folder,
                reader.batch_size if training else reader.batch_size_eval,
                format=None if dataset.reader else dataset.format,
                transforms=from_config(transforms) if reader.decode else (),
                seed=config.workload.train.seed,
                shuffle=training,
                rank=world.rank,
                world_size=world.size,
                drop_last=training,
                layout=reader.layout,
                dtype=reader.dtype if reader.decode else None,
                key=dataset.key,
                label_key=dataset.label_key,
                sample_axis=dataset.sample_axis,
                threads=reader.computation_threads,
                read_threads=reader.read_threads,
                prefetch=reader.prefetch_size,
                direct=reader.cache == "direct",
                decode=reader.decode,
                checksum=reader.checksum,
                on_error=reader.on_error,
                classes=classes,
                label_file=dataset.label_file,
                device=None if gpu is None else f"cuda:{gpu}",
                _benchmark=indexing(group),
                **arguments,
            ),
        )

    with world.watchdog.untimed("indexing", folder):
        pipe = pipe_with(dataset.classes)
        index = pipe._job.index
        if not (training or dataset.classes or dataset.label_file) and index.file_labels is not None:
            trained = world.first(lambda: training_classes(index.root))
            if set(index.classes) < set(trained):  # a class keeps its label, although others have no folder here
                pipe = pipe_with(trained)
    if dataset.node_local:
        _check_copies_agree(pipe._job.index, world)
    return pipe


def start_pipe(pipe: ImagePipe, config: Config, split: Split, cores: float) -> None:
    """Start its loader, with DLIO's settings that the library has no arguments for."""
    reader, train, index, training = config.workload.reader, config.workload.train, pipe._job.index, split == "train"
    if config.accelerators_per_rank > 1:  # they share this process's limit of open files, so raise it
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    pipe._start(
        config.accelerators_per_rank,
        _plugin(reader.loader) if reader.loader else None,
        cores=max(int(cores), 1),
        access=reader.access or ("sequential" if index.sample_count > index.file_count else "random"),
        shuffle_files=training and reader.file_shuffle,
        shuffle_samples=training and reader.sample_shuffle,
        shuffle_window=reader.shuffle_size,
        reshuffle=train.seed_change_epoch,
        max_steps=train.total_training_steps if training else None,
        handed_bytes=config.workload.dataset.record_length_bytes_resize or pipe._job.handed_bytes,
        preprocess_seconds=(reader.preprocess_time.mean, reader.preprocess_time.stdev),
        transfer_bytes=reader.transfer_size,
        trace=config.trace,
    )


def _plugin(target: dict[str, Any]) -> Callable[..., Any]:
    from ..config.plugins import instantiate_partial

    return instantiate_partial(target)


def _eval_folder(world: World, root: str) -> str:
    with world.watchdog.untimed("looking for the evaluation set in", root):
        if found := world.first(lambda: eval_folder(root)):
            return found
    raise DataError(
        f"{root} has no valid/ or val/ folder to evaluate on. Generate one with workload.dataset.num_files_eval=N, "
        "or set workload.workflow.evaluation=false."
    )


def _check_copies_agree(index: Index, world: World) -> None:
    last = index.names[index.file_count - 1]
    mine = f"{index.file_count:,} files with {index.sample_count:,} samples, the last {last},"
    first = world.first(lambda: mine)

    def compare() -> None:
        if mine != first:
            raise DataError(
                f"{world.rank_name} finds {mine} in {index.root}, but rank 0 finds {first} there. "
                "With dataset.node_local=true each host needs a whole copy of the same dataset."
            )

    world.together(compare)
