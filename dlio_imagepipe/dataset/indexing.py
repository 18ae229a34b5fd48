"""From what a user points at to an `Index`: by the manifest if we generated it, else by a cached scan."""

import copy
import dataclasses
import hashlib
import os
import socket
from collections.abc import Callable, Iterable, Sequence

from ..errors import ConfigError, DataError
from ..group import SOLO, Group
from ..readers import reader_class
from ..readers.base import Reader, ReadOptions
from .cache import Cache, Table
from .describe import describe_files
from .files import listed_names
from .generated import generated_index, manifest_above, reads_as_written, written_reader
from .index import MOST_FILES_SIZED, Index
from .labels import checked_classes, label_by_classes, label_by_file
from .listing import is_listing_fresh, list_files, list_folder
from .manifest import refuse_unfinished
from .settling import settle
from .splits import train_folder
from .stamps import stamp_paths

Path = str | os.PathLike[str]


def open_index(
    source: Path | Iterable[Path],
    *,
    format: str | None = None,
    reader: Callable[[ReadOptions], Reader] | None = None,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    one_sample_a_file: bool = False,
    classes: Sequence[str] | None = None,
    label_file: Path | None = None,
    skip_damaged: bool = False,
    group: Group = SOLO,
    cache: bool = True,
) -> Index:
    """Index a folder (its train/, if it has one), a file or a list of files. Every member of `group` must call it."""
    if label_file and options.label_key:
        raise ConfigError(f"label_file={label_file} and label_key={options.label_key} both give labels. Keep one.")
    chosen = reader(options) if reader else reader_class(format)(options) if format else None
    fixed_classes = None if classes is None else checked_classes(classes)
    tables = Cache(group, cache)
    root, files = _locate(source, group)
    manifest, split = group.first(lambda: manifest_above(root))
    if manifest and (reader or format not in (None, manifest.recipe.format)):
        manifest = None
    key: tuple[object, ...] = (root,)
    if manifest and split and not (files or fixed_classes or label_file):
        index = group.first(lambda: generated_index(root, split, manifest, options))
    else:
        index, key = _listed_index(root, files, chosen, options, fixed_classes, label_file, skip_damaged, tables)
    if manifest and index.reader.name == manifest.recipe.format:
        index = dataclasses.replace(index, reader=written_reader(manifest, options), generated_at=manifest.generated_at)
        one_sample_a_file |= manifest.recipe.num_samples_per_file == 1 and reads_as_written(options, manifest)
    group.each(lambda: _check_visible(index, group.rank))
    if index.reader.spec is None:
        settled = group.first(lambda: settle(index, skip_damaged))
        index = dataclasses.replace(index, reader=settled, guesses=(*index.guesses, *settled.guesses))
    if label_file:
        index = dataclasses.replace(index, reader=_without_labels(index.reader))
    if not (one_sample_a_file or index.reader.one_sample_a_file or options.sample_axis is None):
        return describe_files(index, key, tables, skip_damaged=skip_damaged, own_labels=label_file is None)
    if index.stored_bytes:
        return index
    stored_bytes, estimated = group.first(lambda: _stored_bytes(index))
    return dataclasses.replace(index, stored_bytes=stored_bytes, stored_bytes_estimated=estimated)


def _without_labels(reader: Reader) -> Reader:
    """Labels that are parsed when a file is due would override those of the index."""
    changed = copy.copy(reader)
    changed.options = dataclasses.replace(reader.options, label_key=None)
    return changed


def _locate(source: Path | Iterable[Path], group: Group) -> tuple[str, list[str]]:
    """The root, and the files if the user named them."""
    if isinstance(source, str | bytes | os.PathLike):
        return group.first(lambda: _locate_path(os.fsdecode(source)))
    files = [_absolute(os.fsdecode(file)) for file in source]
    if not files:
        raise DataError("The list of files is empty. Give at least one file, or a folder.")
    return os.path.commonpath({os.path.dirname(file) for file in files}), files


def _absolute(path: str) -> str:
    path = os.path.expanduser(path)
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)  # ".." may follow a link


def _locate_path(typed: str) -> tuple[str, list[str]]:
    path = _absolute(typed)
    try:
        os.stat(path if typed else typed)
    except FileNotFoundError:
        problem = (
            f"is a link to {os.readlink(path)}, which does not exist" if os.path.islink(path) else "does not exist"
        )
        raise DataError(f"{path if typed else repr(typed)} {problem}. Give the folder of a dataset.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be reached: {error.strerror}. Check the path and its permissions.") from error
    if not os.path.isdir(path):
        return os.path.dirname(path), [path]
    refuse_unfinished(path)
    return train_folder(path), []


def _listed_index(
    root: str,
    files: list[str],
    chosen: Reader | None,
    options: ReadOptions,
    classes: tuple[str, ...] | None,
    label_file: Path | None,
    skip_damaged: bool,
    cache: Cache,
) -> tuple[Index, tuple[object, ...]]:
    """The index before any file is opened, and the key under which its names are cached."""
    kind = type(chosen) if chosen else None
    key: tuple[object, ...] = (root, kind and (kind.name, kind.suffixes))
    if files:
        key += (hashlib.sha256(os.fsencode("\0".join(sorted(files)))).hexdigest(),)
        listing = cache.publish(key, lambda: list_files(root, files, kind))
    else:
        listing = cache.table(key, lambda table: is_listing_fresh(root, table), lambda: list_folder(root, kind))
    dangling = [f"{path} is a link to a file that does not exist." for path in listing.facts["dangling"]]
    if dangling and not (skip_damaged and len(listed_names(listing.arrays))):
        raise DataError(f"{dangling[0]} Mend or remove such links ({len(dangling):,} in all).")
    labelled, format_name = listing, listing.facts["format"]
    if classes or label_file:
        label_path = _absolute(os.fspath(label_file)) if label_file else None
        key += (classes, label_path)
        labelled = _labelled(root, listing, classes, label_path, key, cache)
    index = Index(
        root,
        listed_names(labelled.arrays),
        chosen if chosen and chosen.name == format_name else reader_class(format_name)(options),
        classes=tuple(labelled.facts["classes"]),
        file_labels=labelled.arrays.get("labels"),
        damaged=tuple(dangling),
    )
    return index, key


def _labelled(
    root: str, listing: Table, classes: tuple[str, ...] | None, label_file: str | None, key: object, cache: Cache
) -> Table:
    stamp = cache.group.first(lambda: stamp_paths([label_file] if label_file else []))
    state = [listing.token, stamp.digest]

    def build() -> Table:
        stamp.outwait_tick()
        if label_file:
            table = label_by_file(listing, label_file, classes)
        else:
            table = label_by_classes(root, listing, classes or ())
        return Table({**table.facts, "state": state}, table.arrays)

    return cache.table(key, lambda table: table.facts["state"] == state, build)


def _check_visible(index: Index, rank: int) -> None:
    if rank and not os.path.exists(index.path(0)):
        raise DataError(
            f"Rank {rank} on {socket.gethostname()} cannot see {index.path(0)}, which rank 0 can. "
            "Every rank needs the dataset at the same path: mount it there, or copy it."
        )


def _stored_bytes(index: Index) -> tuple[int, bool]:
    """The bytes of all files, and whether that is an estimate. Never cached: a file can grow unnoticed."""
    paths = [index.path(file) for file in index.some_files(MOST_FILES_SIZED)]
    return stamp_paths(paths).size * index.file_count // len(paths), len(paths) < index.file_count
