"""Where a recipe's dataset goes, and whether it fits there."""

import os

from ...core import units
from ...core.errors import DataError
from ...readers import has_sample_suffix
from ...storage import absolute, storage_for
from ..index.listing.scan import peek
from ..manifest import missing_end, read_manifest, read_unfinished
from ..recipe import SPLITS, Recipe

_ENTRIES_LOOKED_AT = 100


def place(recipe: Recipe, folder: str | os.PathLike[str] | None) -> str:
    """The folder that holds this recipe's dataset, or would. Writes nothing."""
    name = f"{recipe.format}-{recipe.digest}"
    if folder is None:
        return absolute(os.path.join("data", name))
    folder = absolute(os.fspath(folder))
    beside = os.path.join(folder, name)
    found = recipe_in(folder)
    return folder if found == recipe or (found is None and recipe_in(beside) is None) else beside


def recipe_in(folder: str) -> Recipe | None:
    manifest = read_manifest(folder)
    return manifest.recipe if manifest else read_unfinished(folder)


def is_complete(recipe: Recipe, folder: str) -> bool:
    manifest = read_manifest(folder)
    if manifest is None or manifest.recipe != recipe:
        return False
    return not any(missing_end(os.path.join(folder, split), recipe.names(split)) for split in SPLITS)


def refuse_foreign(recipe: Recipe, folder: str) -> None:
    found = recipe_in(folder)
    if found == recipe:
        return
    if found is not None:
        raise DataError(f"{folder} holds a generated dataset with other settings. Choose another data_folder.")
    for name in (*SPLITS, "index"):
        path = os.path.join(folder, name)
        if not _is_free(path):
            raise DataError(
                f"{path} was not made by this generator, which never overwrites. To run on it, give data={folder}. "
                "To generate, give an empty workload.dataset.data_folder."
            )
    if sample := _sample_near_top(folder):
        raise DataError(
            f"{folder} holds samples such as {sample}, which a generated train/ would hide. To run on them, give "
            f"data={folder}. To generate, give an empty workload.dataset.data_folder."
        )


def _is_free(path: str) -> bool:
    """Whether nothing is there, not even a dangling link, or only an empty folder."""
    store = storage_for(path)
    if (status := store.status(path)) is None:
        return store.link_target(path) is None
    return status.kind == "folder" and next(store.list(path), None) is None


def _sample_near_top(folder: str) -> str | None:
    """Looks at a few entries of the folder and of its subfolders only, since it may be a large scratch space."""
    for parent in (folder, *(os.path.join(folder, name) for name in peek(folder, _ENTRIES_LOOKED_AT)[1])):
        if name := next(filter(has_sample_suffix, peek(parent, _ENTRIES_LOOKED_AT)[0]), None):
            return os.path.join(parent, name)
    return None


def check_room(folder: str, needed_bytes: int, files: int) -> None:
    free = storage_for(folder).free_space(folder)
    needed_bytes += files * free.block_bytes // 2  # A file's last block is half used.
    fix = "Free some, choose another workload.dataset.data_folder, or ask for fewer files."
    if free.bytes < needed_bytes:
        raise DataError(
            f"The dataset needs {units.size(needed_bytes)}, but {folder} has {units.size(free.bytes)} free. {fix}"
        )
    if free.files < files:
        raise DataError(f"The dataset needs {files:,} inodes, but {folder} has {free.files:,} free. {fix}")
