"""Where a recipe's dataset goes, and whether it fits there."""

import errno
import os
from itertools import islice
from pathlib import Path

from ...core import units
from ...core.errors import DataError
from ...readers import has_sample_suffix
from ..manifest import SPLITS, missing_end, read_manifest, read_unfinished, recipe_digest, split_names
from ..recipe import Recipe


def place(recipe: Recipe, folder: str | os.PathLike[str] | None) -> str:
    """The folder that holds this recipe's dataset, or would. Writes nothing."""
    name = f"{recipe.format}-{recipe_digest(recipe)}"
    if folder is None:
        return os.path.abspath(os.path.join("data", name))
    folder = os.path.abspath(os.path.expanduser(folder))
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
    return not any(missing_end(os.path.join(folder, split), split_names(recipe, split)) for split in SPLITS)


def refuse_foreign(recipe: Recipe, folder: str) -> None:
    found = recipe_in(folder)
    if found == recipe:
        return
    if found is not None:
        raise DataError(f"{folder} holds a generated dataset with other settings. Choose another data_folder.")
    for name in (*SPLITS, "index"):
        path = os.path.join(folder, name)
        if os.path.lexists(path) and not _is_empty_folder(path):
            raise DataError(
                f"{path} was not made by this generator, which never overwrites. To run on it, give data={folder}. "
                "To generate, give an empty workload.dataset.data_folder."
            )
    if sample := _sample_near_top(folder):
        raise DataError(
            f"{folder} holds samples such as {sample}, which a generated train/ would hide. To run on them, give "
            f"data={folder}. To generate, give an empty workload.dataset.data_folder."
        )


def _sample_near_top(folder: str) -> Path | None:
    """In the folder or in a class folder. Only a few entries are looked at, since it may be a large scratch space."""
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        for path in islice(Path(folder).glob(pattern), 100):
            if has_sample_suffix(path.name) and path.is_file():
                return path
    return None


def _is_empty_folder(path: str) -> bool:
    if not os.path.isdir(path):
        return False
    with os.scandir(path) as entries:
        return next(entries, None) is None


def check_room(folder: str, needed_bytes: int, files: int) -> None:
    status = os.statvfs(next(path for path in (Path(folder), *Path(folder).parents) if path.exists()))
    if status.f_flag & os.ST_RDONLY:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    needed_bytes += files * min(status.f_frsize, 4096) // 2  # a file's last block is half used
    free = status.f_bavail * status.f_frsize
    fix = "Free some, choose another workload.dataset.data_folder, or ask for fewer files."
    # File systems that do not count blocks or inodes report a total of 0.
    if status.f_blocks and free < needed_bytes:
        raise DataError(
            f"The dataset needs {units.size(needed_bytes)}, but {folder} has {units.size(free)} free. {fix}"
        )
    if status.f_files and status.f_favail < files:
        raise DataError(f"The dataset needs {files:,} inodes, but {folder} has {status.f_favail:,} free. {fix}")
