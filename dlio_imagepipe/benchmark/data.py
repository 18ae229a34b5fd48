"""The folder of a config's dataset: the user's own, one that was generated before, or a new one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..config.schema import Config
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError, StorageError
from ..core.group import Group
from ..dataset.recipe import Recipe
from ..mpi.machine import memory_of_all_hosts
from ..mpi.world import World
from ..results.folder import RESULTS, read_results
from ..storage import exists, is_folder, storage_for
from .sizing import recipe_of, training_files

T = TypeVar("T")

_USUAL_FOLDER = "data"  # where generation writes without a data_folder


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


def file_count(config: Config, accelerators: int, memory_bytes: int) -> int:
    """The training files to generate. `memory_bytes` is that of all hosts."""
    if (stated := config.workload.dataset.num_files_train) is not None:
        return stated
    short = config.size != "full" and config.workload.dataset.dlio_layout and _resumes_short_epochs(config)
    return training_files(config.workload, config.size, accelerators, memory_bytes, short)


def _resumes_short_epochs(config: Config) -> bool:
    """A study keeps its dataset. One whose runs lack `skipped_much` began when all quick epochs had 32 steps."""
    if not (config.resume and config.output and Path(config.output, RESULTS).exists()):
        return False
    return any(run.skipped_much is None for point in read_results(Path(config.output)).points for run in point.runs)


def _recipe(config: Config, world: World) -> Recipe:
    files = file_count(config, world.size * config.accelerators_per_rank, memory_of_all_hosts(world))
    return recipe_of(config.workload.dataset, files)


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
        return on_each_copy(world, config.workload.dataset.node_local, lambda group: ensure(group=group))


def locate(config: Config, world: World, *, may_generate: bool = True) -> str:
    """Where nothing is generated, `data_folder` may hold any dataset, such as DLIO's."""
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
        if found is None or not exists(found) or (is_folder(found) and not any(storage_for(found).list(found))):
            problem = f"There is no dataset at {found}" if found else "This workload's dataset is not generated yet"
            if advice := found and storage_for(found).advice_if_missing(found):
                raise DataError(f"{problem}. {advice}")
            raise DataError(
                f"{problem}. Generate it by the same command with task=generate (size=quick makes it small), "
                "or give an existing one with data=FOLDER."
            )
        return found

    with world.watchdog.untimed("looking for the dataset in", folder or _USUAL_FOLDER):
        return on_each_copy(world, dataset.node_local, lambda group: group.on_rank_0(existing))
