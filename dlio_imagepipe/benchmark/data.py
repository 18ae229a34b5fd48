"""From settings to an open dataset: the user's own, one that was generated before, or a new one."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..config.schema import Config
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError, StorageError
from ..dataset.index.linked import with_hidden_links
from ..dataset.index.opening import open_index
from ..dataset.index.splits import eval_folder, training_classes
from ..dataset.index.table import Index
from ..dataset.recipe import Recipe
from ..mpi.machine import memory_of_all_hosts
from ..mpi.world import World
from ..readers.base import ReadOptions
from ..storage.presence import exists, is_folder
from .sizing import recipe_for

T = TypeVar("T")

_USUAL_FOLDER = "data"  # where generation writes without a data_folder


def _by_copy(config: Config, world: World, work: Callable[[World], T]) -> T:
    """Run `work` in the group of ranks that share one copy of the dataset."""
    if not config.workload.dataset.node_local:
        return work(world)

    def on_host() -> T:
        try:
            return work(world.host)
        except DataError as error:
            raise type(error)(f"{world.whereabouts}: {error}") from error

    return world.together(on_host)


def _recipe(config: Config, world: World) -> Recipe:
    return recipe_for(config, world.size * config.accelerators_per_rank, memory_of_all_hosts(world))


def generate(config: Config, world: World) -> str:
    """The folder that holds train/. Nothing is written where the dataset is already whole."""
    from ..dataset.generate.ensure import ensure_dataset

    folder = config.workload.dataset.data_folder
    if config.data is not None:
        raise ConfigError(
            f"data={config.data} is never written to. Generate with workload.dataset.data_folder=FOLDER instead."
        )
    recipe, threads = _recipe(config, world), max(int(core_budget(world.host)), 1)
    with world.watchdog.untimed("generating", folder or _USUAL_FOLDER), world.console.progress("Generating") as advance:
        ensure = partial(ensure_dataset, recipe, folder, say=world.say, progress=advance, threads=threads)
        return _by_copy(config, world, lambda group: ensure(group=group))


def locate(config: Config, world: World, *, may_generate: bool = True) -> str:
    """The dataset of the settings. Without leave to generate, `data_folder` may hold any dataset, such as DLIO's."""
    if config.data is not None:
        return config.data
    from ..dataset.generate.ensure import find_dataset

    if may_generate and config.workload.workflow.generate_data:
        return generate(config, world)
    dataset = config.workload.dataset
    folder = dataset.data_folder
    recipe = None if folder and (dataset.reader or not dataset.format) else _recipe(config, world)

    def existing() -> str:
        try:
            found = (recipe and find_dataset(recipe, folder)) or folder
        except StorageError:
            raise
        except (ConfigError, DataError):  # a dataset that we could not have generated may still be read
            found = folder
        if found is None or not exists(found) or (is_folder(found) and not os.listdir(found)):
            problem = f"There is no dataset at {found}" if found else "This workload's dataset is not generated yet"
            raise DataError(
                f"{problem}. Generate it by the same command with task=generate (size=quick makes it small), "
                "or give an existing one with data=FOLDER."
            )
        return found

    with world.watchdog.untimed("looking for the dataset in", folder or _USUAL_FOLDER):
        return _by_copy(config, world, lambda group: group.first(existing))


def splits_of(config: Config) -> list[bool]:
    """The values of `training` for which the workflow reads a split."""
    workflow = config.workload.workflow
    return [training for training, wanted in ((True, workflow.train), (False, workflow.evaluation)) if wanted]


def open_split(
    config: Config, world: World, root: str, *, training: bool = True, skip_damaged: bool | None = None
) -> Index:
    """As in DLIO, no more files of `data_folder` are used than the workload names. `data` is used whole."""
    dataset, reader = config.workload.dataset, config.workload.reader
    folder = root if training else _eval_folder(world, root)
    plugin = None
    if target := dataset.reader:
        from ..config.plugins import instantiate_partial

        plugin = world.together(lambda: instantiate_partial(target))

    def index_with(group: World) -> Index:
        open_folder = partial(
            open_index,
            folder,
            format=None if plugin else dataset.format,
            reader=plugin,
            options=ReadOptions(dataset.key, dataset.label_key, dataset.sample_axis, reader.checksum),
            one_sample_a_file=dataset.num_samples_per_file == 1,
            skip_damaged=reader.on_error == "skip" if skip_damaged is None else skip_damaged,
            group=group,
            keep_cold=reader.cache == "keep" and config.task != "inspect",
        )
        index = open_folder()
        if not training and index.file_labels is not None:
            trained = group.first(lambda: training_classes(index.root))
            if set(index.classes) < set(trained):  # a class keeps its label, although others have no folder here
                index = open_folder(classes=trained)
        # Opening every file warms the cache, so it is done only where that cannot change a figure.
        return with_hidden_links(index, group) if reader.cache == "evict" or config.verify else index

    with world.watchdog.untimed("indexing", folder):
        index = _by_copy(config, world, index_with)
    if dataset.node_local:
        _check_copies_agree(index, world)
    asked = dataset.num_files_train if training else dataset.num_files_eval
    return index.first_files(asked) if asked and config.data is None else index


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
                f"{world.whereabouts} finds {mine} in {index.root}, but rank 0 finds {first} there. "
                "With dataset.node_local=true each host needs a whole copy of the same dataset."
            )

    world.together(compare)
