"""Reading what our generator wrote: the manifest stands in for a scan and for opening a file."""

import dataclasses
import os
from pathlib import Path

from ...core.errors import DataError
from ...core.threads import in_threads_if_waiting
from ...readers import reader_class
from ...readers.base import Reader, ReadOptions
from ...storage.presence import status_of
from ..manifest import (
    MANIFEST_NAME,
    SPLITS,
    Manifest,
    missing_end,
    read_manifest,
    refuse_unfinished,
    sample_labels,
    split_names,
)
from .cache import Cache, Table
from .files import listed_names
from .listing import is_listing_fresh, list_folder
from .table import Index


def manifest_above(root: str) -> tuple[Manifest | None, str | None]:
    """The manifest if `root` is a generated split or one of its class folders; and, if the former, its name."""
    real = Path(root).resolve()
    for folder in (real, real.parent):
        if folder.name in SPLITS:
            refuse_unfinished(str(folder.parent))
            manifest = read_manifest(str(folder.parent))
            if manifest and len(split_names(manifest.recipe, folder.name)):
                return manifest, folder.name if folder == real else None
    return None, None


def reads_as_written(options: ReadOptions, manifest: Manifest) -> bool:
    written = manifest.options
    return (
        options.key in (None, written.key)
        and options.label_key in (None, written.label_key or "")
        and options.sample_axis in ("auto", written.sample_axis)
    )


def written_reader(manifest: Manifest, options: ReadOptions) -> Reader:
    kind = reader_class(manifest.recipe.format)
    if not reads_as_written(options, manifest):
        return kind(options)
    return kind(dataclasses.replace(manifest.options, checksum=options.checksum), manifest.spec)


def generated_index(root: str, split: str, manifest: Manifest, options: ReadOptions) -> Index:
    recipe = manifest.recipe
    names = split_names(recipe, split)
    if missing := missing_end(root, names):
        raise DataError(
            f"{missing} is gone from a generated dataset. Generate the dataset again, or remove "
            f"{Path(root).resolve().parent / MANIFEST_NAME} to use the files that are left."
        )
    return Index(
        root,
        names,
        written_reader(manifest, options),
        classes=tuple(map(names.folder_name, range(names.folders))),
        stored_bytes=manifest.stored_bytes[split],
    )


def with_straddling_labels(index: Index, split: str, manifest: Manifest, options: ReadOptions) -> Index:
    """An NPY file has no room for labels, and its folder's is wrong for some samples if a class ends within it."""
    recipe, names = manifest.recipe, split_names(manifest.recipe, split)
    straddled = recipe.num_samples_per_file > 1 and names.folders and len(names) % names.folders
    if not (recipe.format == "npy" and straddled and reads_as_written(options, manifest)):
        return index
    labels = sample_labels(recipe, split, 0, len(names) * recipe.num_samples_per_file)
    return dataclasses.replace(index, sample_labels=labels)


def added_file_guesses(index: Index, manifest: Manifest, cache: Cache) -> list[str]:
    """The manifest's names stand for the folder. It is listed only if it has changed since it was generated."""
    root, kind = index.root, reader_class(manifest.recipe.format)
    folders = [root, *(os.path.join(root, name) for name in index.classes)]

    def has_changed() -> bool:
        statuses = in_threads_if_waiting(status_of, folders)
        return any(status and status.st_mtime > manifest.generated_at for status in statuses)

    def count() -> Table:
        listing = list_folder(root, kind)
        facts = {**listing.facts, "files": len(listed_names(listing.arrays))}
        return Table(facts, {"folders": listing.arrays["folders"]})

    if not cache.group.first(has_changed):
        return []
    files = cache.table(("count", root), lambda table: is_listing_fresh(root, table), count).facts["files"]
    if files <= index.file_count:
        return []
    return [
        f"{root} holds {files:,} {kind.name} files, but only the {index.file_count:,} that were generated are read. "
        f"To read all, remove {Path(root).resolve().parent / MANIFEST_NAME}."
    ]
