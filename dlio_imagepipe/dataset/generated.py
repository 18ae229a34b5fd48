"""Reading what our generator wrote: the manifest stands in for a scan and for opening a file."""

import dataclasses
from pathlib import Path

from ..errors import DataError
from ..readers import reader_class
from ..readers.base import Reader, ReadOptions
from .index import Index
from .manifest import (
    MANIFEST_NAME,
    SPLITS,
    Manifest,
    missing_end,
    read_manifest,
    refuse_unfinished,
    sample_labels,
    split_names,
)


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
        and options.label_key in (None, written.label_key)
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
    # An NPY file has no room for labels, and its folder's is not right for all its samples if classes end within it.
    straddled = recipe.num_samples_per_file > 1 and names.folders and len(names) % names.folders
    needs_labels = recipe.format == "npy" and straddled and reads_as_written(options, manifest)
    return Index(
        root,
        names,
        written_reader(manifest, options),
        classes=tuple(map(names.folder_name, range(names.folders))),
        sample_labels=sample_labels(recipe, split, 0, len(names) * recipe.num_samples_per_file)
        if needs_labels
        else None,
        stored_bytes=manifest.stored_bytes[split],
    )
