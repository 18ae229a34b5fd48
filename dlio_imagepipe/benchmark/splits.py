"""The splits that a workload reads, and the index of each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from ..config.plugins import instantiate_partial
from ..config.schema import Reader, Workflow, Workload
from ..core.errors import DataError
from ..core.group import Group
from ..dataset.index import Index, eval_folder, open_index, training_classes, with_hidden_links, with_kept_depth
from ..mpi.world import World
from ..readers.base import ReadOptions, dlio_records_key
from ..transforms import Transform, from_config, narrowing_warnings

T = TypeVar("T")
Split = Literal["train", "eval"]


def splits_of(workflow: Workflow) -> list[Split]:
    wanted: dict[Split, bool] = {"train": workflow.train, "eval": workflow.evaluation}
    return [split for split in wanted if wanted[split]]


def transforms_of(reader: Reader, split: Split) -> tuple[Transform, ...]:
    entries = reader.transforms if split == "train" else reader.transforms_eval or reader.transforms
    return from_config(entries) if reader.decode else ()


def on_each_copy(world: World, node_local: bool, work: Callable[[Group], T]) -> T:
    """Run `work` in the group of ranks that share one copy of the dataset."""
    if not node_local:
        return work(world)

    def on_host() -> T:
        try:
            return work(world.host)
        except DataError as error:
            raise type(error)(f"{world.rank_name}: {error}") from error

    return world.on_every_rank(on_host)


def index_split(
    workload: Workload, world: World, root: str, split: Split, *, inspecting: bool = False, verify: bool = False
) -> Index:
    """An inspection covers all files of the folder, and lists the damaged ones instead of stopping at the first."""
    dataset, reader, training = workload.dataset, workload.reader, split == "train"
    skip_damaged = inspecting or reader.on_error == "skip"
    folder = root if training else _eval_folder(world, root)
    files = dataset.num_files_train if training else dataset.num_files_eval
    plugin = world.on_every_rank(partial(instantiate_partial, dataset.reader)) if dataset.reader else None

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
            skip_damaged=skip_damaged,
            group=group,
            keep_cold=reader.cache == "keep" and not inspecting,
        )
        if dataset.keep_depth and reader.decode:
            index = with_kept_depth(index, group, skip_damaged=skip_damaged)
        # Opening every file warms the cache, so it is done only where that cannot change a figure.
        return with_hidden_links(index, group) if reader.cache == "evict" or verify else index

    with world.watchdog.untimed("indexing", folder):
        index = on_each_copy(world, dataset.node_local, partial(open_in, dataset.classes))
        if not (training or dataset.classes or dataset.label_file) and index.file_labels is not None:
            trained = world.on_rank_0(lambda: training_classes(index.root))
            if set(index.classes) < set(trained):  # a class keeps its label, although others have no folder here
                index = on_each_copy(world, dataset.node_local, partial(open_in, trained))
    if files and not inspecting:  # as in DLIO, `data_folder` may hold more than are used
        index = index.first_files(files)
    if dataset.node_local:
        _check_copies_agree(index, world)
    stored, dtype = index.decoded_spec.dtype if index.decoded_spec else None, reader.dtype if reader.decode else None
    return index.with_warnings(narrowing_warnings(stored, transforms_of(reader, split), dtype))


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
