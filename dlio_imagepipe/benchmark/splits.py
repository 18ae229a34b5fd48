"""The splits that a config reads, and the index of each."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from ..config.schema import Config, Workflow
from ..core.errors import DataError
from ..core.group import Group
from ..dataset.index import Index, eval_folder, open_index, training_classes, with_hidden_links, with_kept_depth
from ..mpi.world import World
from ..readers.base import ReadOptions, dlio_records_key
from ..transforms import narrowing_warnings
from .data import locate, on_each_copy
from .pipes import plugin_of, transforms_of

Split = Literal["train", "eval"]


def splits_of(workflow: Workflow) -> list[Split]:
    wanted: dict[Split, bool] = {"train": workflow.train, "eval": workflow.evaluation}
    return [split for split in wanted if wanted[split]]


def index_of(config: Config, world: World) -> Index:
    """Of the training split, which is generated first if the workflow says so."""
    return index_split(config, world, locate(config, world), "train")


def indexes_of(config: Config, world: World) -> list[Index]:
    """Of each split that the workflow reads."""
    splits = splits_of(config.workload.workflow)
    root = locate(config, world) if splits else ""
    return [index_split(config, world, root, split) for split in splits]


def index_split(config: Config, world: World, root: str, split: Split) -> Index:
    dataset, reader, training = config.workload.dataset, config.workload.reader, split == "train"
    folder = root if training else _eval_folder(world, root)
    files = dataset.num_files_train if training else dataset.num_files_eval
    plugin = world.on_every_rank(partial(plugin_of, dataset.reader)) if dataset.reader else None

    def open_in(classes: Sequence[str] | None, group: Group) -> Index:
        index = open_index(
            folder,
            format=None if plugin else dataset.format,
            reader=plugin,
            options=ReadOptions(
                dataset.key or dlio_records_key(dataset.num_dset_per_record),
                dataset.label_key,
                dataset.sample_axis,
                reader.checksum,
            ),
            one_sample_a_file=dataset.num_samples_per_file == 1,
            classes=classes,
            label_file=dataset.label_file,
            skip_damaged=reader.on_error == "skip",
            group=group,
            keep_cold=reader.cache == "keep" and config.task != "inspect",
        )
        if dataset.keep_depth and reader.decode:
            index = with_kept_depth(index, group, skip_damaged=reader.on_error == "skip")
        # Opening every file warms the cache, so it is done only where that cannot change a figure.
        return with_hidden_links(index, group) if reader.cache == "evict" or config.verify else index

    with world.watchdog.untimed("indexing", folder):
        index = on_each_copy(world, dataset.node_local, partial(open_in, dataset.classes))
        if not (training or dataset.classes or dataset.label_file) and index.file_labels is not None:
            trained = world.on_rank_0(lambda: training_classes(index.root))
            if set(index.classes) < set(trained):  # a class keeps its label, although others have no folder here
                index = on_each_copy(world, dataset.node_local, partial(open_in, trained))
    if files and config.data is None:  # as in DLIO, `data_folder` may hold more than are used
        index = index.first_files(files)
    if dataset.node_local:
        _check_copies_agree(index, world)
    stored, dtype = index.decoded_spec.dtype if index.decoded_spec else None, reader.dtype if reader.decode else None
    return index.with_warnings(narrowing_warnings(stored, transforms_of(reader, training), dtype))


def _eval_folder(world: World, root: str) -> str:
    with world.watchdog.untimed("looking for the evaluation set in", root):
        if found := world.on_rank_0(lambda: eval_folder(root)):
            return found
    raise DataError(
        f"{root} has no valid/ or val/ folder to evaluate on. Generate one with workload.dataset.num_files_eval=N, "
        "or set workload.workflow.evaluation=false."
    )


def _check_copies_agree(index: Index, world: World) -> None:
    last = index.names[index.file_count - 1]
    mine = f"{index.file_count:,} files with {index.sample_count:,} samples, the last {last},"
    first = world.on_rank_0(lambda: mine)

    def compare() -> None:
        if mine != first:
            raise DataError(
                f"{world.rank_name} finds {mine} in {index.root}, but rank 0 finds {first} there. "
                "With dataset.node_local=true each host needs a whole copy of the same dataset."
            )

    world.on_every_rank(compare)
