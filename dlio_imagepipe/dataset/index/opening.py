"""From what a user points at to an `Index`: by the manifest if we generated it, else by a cached scan."""

import copy
import dataclasses
import hashlib
import os
import socket
from collections.abc import Callable, Iterable, Sequence

from ...core.errors import ConfigError, DataError
from ...core.group import SOLO, Group
from ...readers import FORMATS, reader_class
from ...readers.base import Reader, ReadOptions
from ...readers.image import ImageReader
from ...readers.image_losses import FILES_LOOKED_AT, file_losses
from ...storage.presence import exists, is_folder, raise_unless_forbidden
from ..manifest import refuse_unfinished
from .cache import Cache, Table
from .describe import describe_files
from .files import listed_names
from .generated import (
    added_file_guesses,
    generated_index,
    manifest_above,
    reads_as_written,
    with_straddling_labels,
    written_reader,
)
from .infer_options import settle
from .labels import checked_classes, label_by_classes, label_by_file
from .linked import shows_links
from .listing import is_listing_fresh, list_files, list_folder
from .listing_guesses import has_dlio_names
from .splits import other_class_guesses, passed_over_guesses, train_folder
from .stamps import stamp_paths
from .table import MOST_FILES_SIZED, Index

Path = str | os.PathLike[str]

_NEGLIGIBLE_SHARE = 0.01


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
    keep_cold: bool = False,
) -> Index:
    """Index a folder (its train/, if it has one), a file or a list of files. Every member of `group` must call it.

    `keep_cold`: look into no images if that would bring a noticeable share of them into the page cache.
    """
    if label_file and options.label_key:
        raise ConfigError(f"label_file={label_file} and label_key={options.label_key} both give labels. Keep one.")
    chosen = reader(options) if reader else reader_class(format)(options) if format else None
    fixed_classes = None if classes is None else checked_classes(classes)
    tables = Cache(group, cache, type(chosen) if chosen else None)
    root, files, guesses = _locate(source, group)
    manifest, split = group.first(lambda: manifest_above(root))
    if manifest and (reader or format not in (None, manifest.recipe.format)):
        manifest = None
    key: tuple[object, ...] = (root,)
    folder_guesses: list[str] = []
    if manifest and split and not (files or fixed_classes or label_file):
        index = group.first(lambda: generated_index(root, split, manifest, options))
        guesses = added_file_guesses(index, manifest, tables)
        if group.rank == 0:  # the others map them with the layouts
            index = with_straddling_labels(index, split, manifest, options)
    else:
        index, key, folder_guesses = _listed_index(
            root, files, chosen, options, fixed_classes, label_file, skip_damaged, tables
        )
    if manifest and index.reader.name == manifest.recipe.format:
        index = dataclasses.replace(index, reader=written_reader(manifest, options), generated_at=manifest.generated_at)
        one_sample_a_file |= manifest.recipe.num_samples_per_file == 1 and reads_as_written(options, manifest)
    group.each(lambda: _check_visible(index, group.rank))
    if index.reader.spec is None:
        if label_file and not reader:  # so that nothing is said of the labels that the file replaces
            index = _with_label_key(index, "")
        settled = group.first(lambda: settle(index, skip_damaged))
        index = dataclasses.replace(index, reader=settled, guesses=(*index.guesses, *settled.guesses))
    if label_file:
        index = _with_label_key(index, None)  # labels that are parsed when a file is due would override the index's
    unopened = one_sample_a_file or index.reader.one_sample_a_file or options.sample_axis is None
    may_link = index.reader.engine_parser == "described" and index.generated_at is None
    if not unopened or (may_link and group.first(lambda: shows_links(index))):
        index = describe_files(index, key, tables, skip_damaged=skip_damaged, own_labels=label_file is None)
    else:
        index = _sized(dataclasses.replace(index, may_hide_links=may_link, sample_labels=None), group)
    if not (label_file or index.reader.options.label_key or index.generated_at) and index.sample_labels is None:
        guesses += group.first(lambda: _folder_label_guesses(index, folder_guesses, fixed_classes))
    is_warmed = keep_cold and index.file_count < FILES_LOOKED_AT / _NEGLIGIBLE_SHARE
    if isinstance(index.reader, ImageReader) and not (index.generated_at or is_warmed):
        guesses += group.first(lambda: file_losses([index.path(file) for file in index.some_files(FILES_LOOKED_AT)]))
    return dataclasses.replace(index, guesses=(*guesses, *index.guesses))


def _folder_label_guesses(index: Index, folder_guesses: list[str], classes: tuple[str, ...] | None) -> list[str]:
    """For a dataset whose labels come from its folders."""
    if classes is None:
        evaluated = () if has_dlio_names(index.names) else index.classes
        return [*folder_guesses, *other_class_guesses(index.root, evaluated)]
    if index.file_labels is None and index.reader.name in FORMATS:
        return [f"{index.root} has no class folders, so every label is -1 despite classes. Give them with label_file=."]
    return []


def _with_label_key(index: Index, label_key: str | None) -> Index:
    reader = copy.copy(index.reader)
    reader.options = dataclasses.replace(reader.options, label_key=label_key)
    return dataclasses.replace(index, reader=reader)


def _locate(source: Path | Iterable[Path], group: Group) -> tuple[str, list[str], list[str]]:
    """The root, the files if the user named them, and warnings about the choice of the root."""
    if isinstance(source, str | bytes | os.PathLike):
        return group.first(lambda: _locate_path(os.fsdecode(source)))
    files = [_absolute(os.fsdecode(file)) for file in source]
    if not files:
        raise DataError("The list of files is empty. Give at least one file, or a folder.")
    return os.path.commonpath({os.path.dirname(file) for file in files}), files, []


def _absolute(path: str) -> str:
    path = os.path.expanduser(path)
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)  # ".." may follow a link


def _locate_path(typed: str) -> tuple[str, list[str], list[str]]:
    path = _absolute(typed)
    try:
        os.stat(path if typed else typed)
    except FileNotFoundError:
        problem = (
            f"is a link to {os.readlink(path)}, which does not exist" if os.path.islink(path) else "does not exist"
        )
        raise DataError(f"{path if typed else repr(typed)} {problem}. Give the folder of a dataset.") from None
    except OSError as error:
        raise_unless_forbidden(path, error)
        raise DataError(f"{path} cannot be reached: {error.strerror}. Check the path and its permissions.") from error
    if not is_folder(path):
        return os.path.dirname(path), [path], []
    refuse_unfinished(path)
    root = train_folder(path)
    return root, [], [] if root == path else list(passed_over_guesses(path))


def _listed_index(
    root: str,
    files: list[str],
    chosen: Reader | None,
    options: ReadOptions,
    classes: tuple[str, ...] | None,
    label_file: Path | None,
    skip_damaged: bool,
    cache: Cache,
) -> tuple[Index, tuple[object, ...], list[str]]:
    """The index before any file is opened, its names' cache key, and warnings for if the folders give the labels."""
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
    labelled, format_name, doubts = listing, listing.facts["format"], listing.facts["guesses"]
    guesses = doubts["files"] + ([] if classes else doubts["folders"])
    if classes or label_file:
        label_path = _absolute(os.fspath(label_file)) if label_file else None
        key += (classes, label_path)
        labelled = _labelled(root, listing, classes, label_path, key, cache)
        guesses += labelled.facts.get("guesses", [])
    index = Index(
        root,
        listed_names(labelled.arrays),
        chosen if chosen and chosen.name == format_name else reader_class(format_name)(options),
        classes=tuple(labelled.facts["classes"]),
        file_labels=labelled.arrays.get("labels"),
        damaged=tuple(dangling),
        guesses=tuple(guesses),
    )
    return index, key, doubts["labels"]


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
    if rank and not exists(index.path(0)):
        raise DataError(
            f"Rank {rank} on {socket.gethostname()} cannot see {index.path(0)}, which rank 0 can. "
            "Every rank needs the dataset at the same path: mount it there, or copy it."
        )


def _sized(index: Index, group: Group) -> Index:
    """With the bytes of its unopened files. They are never cached, since a file can grow unnoticed."""
    if index.stored_bytes:
        return index
    sized = min(index.file_count, MOST_FILES_SIZED)
    size = group.first(lambda: stamp_paths(map(index.path, index.some_files(sized))).size)
    return dataclasses.replace(
        index, stored_bytes=size * index.file_count // sized, stored_bytes_estimated=sized < index.file_count
    )
