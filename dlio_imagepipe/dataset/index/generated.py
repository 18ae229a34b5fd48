"""Indexing what our generator wrote: the manifest stands in for the listing, and for opening the first file."""

import os
from dataclasses import replace

from ...core.errors import DataError
from ...readers import reader_class
from ...readers.base import Reader, ReadOptions
from ...storage import real_path, storage_for
from ..manifest import MANIFEST_NAME, Manifest, missing_end, read_manifest, refuse_unfinished
from ..recipe import SPLITS
from .cache import Cache
from .catalog import Index, statuses_of
from .listing import count_sample_files


def manifest_above(root: str) -> tuple[Manifest | None, str | None]:
    """The manifest, if `root` is a generated split or a class folder in one; and the split's name, if it is a split."""
    real = real_path(root)
    for folder in (real, os.path.dirname(real)):
        dataset, name = os.path.split(folder)
        if name in SPLITS:
            refuse_unfinished(dataset)
            manifest = read_manifest(dataset)
            if manifest and len(manifest.recipe.names(name)):
                return manifest, name if folder == real else None
    return None, None


def written_reader(manifest: Manifest, options: ReadOptions) -> Reader:
    kind = reader_class(manifest.recipe.format)
    if not manifest.is_read_as_written(options):
        return kind(options)
    return kind(replace(manifest.options, checksum=options.checksum), manifest.spec)


def index_from_manifest(root: str, split: str, manifest: Manifest, options: ReadOptions, cache: Cache) -> Index:
    recipe, group, reader = manifest.recipe, cache.group, written_reader(manifest, options)
    names = recipe.names(split)
    classes = tuple(map(names.folder_name, range(names.folders)))
    index = Index(root, names, reader, classes, stored_bytes=manifest.stored_bytes[split])

    def path_of_manifest() -> str:
        return os.path.join(os.path.dirname(real_path(root)), MANIFEST_NAME)

    if missing := group.on_rank_0(lambda: missing_end(root, names)):
        raise DataError(
            f"{missing} is gone from a generated dataset. Generate the dataset again, or remove {path_of_manifest()} "
            "to use the files that are left."
        )
    if group.on_rank_0(lambda: _has_newer_folder(index, manifest)):
        found = count_sample_files(root, type(reader), cache)
        if found > (generated := len(names) * (1 + recipe.data_files_each)):
            warning = (
                f"{root} holds {found:,} {reader.name} files, but only the {generated:,} that were generated are "
                f"read. To read all, remove {path_of_manifest()}."
            )
            index = index.with_warnings([warning])
    # If a class ends within a file that cannot hold labels, its folder's label is wrong for some of its samples.
    # Rank 0 computes the right ones, and the other ranks map them with the layouts.
    mixes_classes = recipe.num_samples_per_file > 1 and names.folders and len(names) % names.folders
    if mixes_classes and not reader.stores_labels and manifest.is_read_as_written(options) and group.rank == 0:
        index = replace(index, sample_labels=recipe.labels(split, 0, len(names) * recipe.num_samples_per_file))
    return index


def _has_newer_folder(index: Index, manifest: Manifest) -> bool:
    """Only then may files have been added. An object store has no times of folders, and is not checked."""
    if not storage_for(index.root).dates_folders:
        return False
    statuses = statuses_of(f"{index.root}/{name}" for name in ("", *index.classes))
    return any(status and status.modified_ns / 1e9 > manifest.generated_at for _, status in statuses)
