"""The folder of a workload's dataset: one that is there already, or one that is generated now."""

import os
from functools import partial

import numpy as np

from ..config.schema import Dataset
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError, StorageError
from ..dataset.generate.content import content_of
from ..dataset.generate.ensure import ensure_dataset, estimated_bytes, find_dataset
from ..dataset.index import Index
from ..dataset.recipe import Recipe
from ..mpi.world import World
from ..readers.base import IMAGE_SPEC, SampleSpec
from ..storage import exists, is_folder, storage_for
from .splits import Split, on_each_copy

_USUAL_FOLDER = "data"  # where generation writes without a data_folder


def generate(recipe: Recipe, dataset: Dataset, world: World) -> str:
    """The folder that holds train/. Nothing is written where the dataset is already whole."""
    folder, threads = dataset.data_folder, max(int(core_budget(world.host)), 1)
    with world.watchdog.untimed("generating", folder or _USUAL_FOLDER), world.console.progress("Generating") as advance:
        ensure = partial(ensure_dataset, recipe, folder, say=world.say, progress=advance, threads=threads)
        return on_each_copy(world, dataset.node_local, lambda group: ensure(group=group))


def find_generated(recipe: Recipe, dataset: Dataset, world: World) -> str | None:
    """The folder that holds the recipe's whole dataset, as rank 0 sees it."""
    with world.watchdog.untimed("looking for the dataset in", dataset.data_folder or _USUAL_FOLDER):
        return world.on_rank_0(lambda: find_dataset(recipe, dataset.data_folder))


def find(recipe: Recipe | None, dataset: Dataset, world: World) -> str:
    """For a workload that generates nothing. Its `data_folder` may hold any dataset, such as DLIO's."""
    folder = dataset.data_folder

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


def planned_indexes(recipe: Recipe, target: str) -> dict[Split, Index]:
    """Of a dataset that is not generated yet. They have only the files' names and a sample's shape."""
    estimated_bytes(recipe)  # refuses a recipe that cannot be written
    reader = recipe.reader(spec=_planned_spec(recipe))
    folders: dict[Split, str] = {"train": "train", "eval": "valid"}
    indexes = {split: Index(os.path.join(target, name), recipe.names(name), reader) for split, name in folders.items()}
    return {split: index for split, index in indexes.items() if index.file_count}


def _planned_spec(recipe: Recipe) -> SampleSpec:
    reader, content, is_photo = recipe.reader, content_of(recipe), recipe.content == "photo"
    if recipe.holds_only_images or (is_photo and reader.photo_encoding):
        return IMAGE_SPEC
    shape: tuple[int | None, ...] = content.file_shape(0)
    if is_photo:
        shape = (*(recipe.record_dims[:2] or (None, None)), 3)
    # A record's features keep the shape of any type but bytes, except in DLIO's layout.
    has_features = reader.is_record_stream and content.dtype != np.uint8 and not recipe.write.dlio_layout
    if reader.writes_text or recipe.write.columns or (reader.writes_flat and not has_features):
        shape = (None,)
    return SampleSpec(np.dtype(np.float64) if reader.writes_text else content.dtype, shape)
