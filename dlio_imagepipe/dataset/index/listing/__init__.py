"""Which files of a folder or a list are samples, of which format, and in which class folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ....core.errors import DataError
from ....readers import reader_class
from ....readers.base import Reader
from ....storage import exists, is_folder, storage_for
from ...names import ListedNames
from ..cache import Cache
from ..cache.fingerprint import fingerprint_paths
from ..catalog import FileList, statuses_of
from . import formats, name_warnings
from .reuse import SAVED_SUFFIX
from .scan import Tree
from .source import Source


@dataclass(frozen=True)
class Listing:
    """The sample files, and what tells whether a cached copy of this is stale."""

    format: str
    files: FileList
    dangling: tuple[str, ...] = ()  # links with a sample's name that lead nowhere
    folders: ListedNames | None = None  # all that were scanned
    folders_digest: int = 0
    warnings: tuple[str, ...] = ()  # about which files are samples
    class_warnings: tuple[str, ...] = ()  # about which folders are classes; `classes=` answers them
    label_warnings: tuple[str, ...] = ()  # about the labels that the folders give, which others may replace
    id: str = field(default_factory=lambda: os.urandom(16).hex())  # cached labels hold for this id alone

    @property
    def dangling_messages(self) -> tuple[str, ...]:
        return tuple(f"{path} is a link to a file that does not exist." for path in self.dangling)


def list_source(source: Source, kind: type[Reader] | None, cache: Cache, skip_damaged: bool) -> Listing:
    """Without `kind`, the format is told from the files."""
    root, key = source.root, ("listing", source.key, kind and (kind.name, kind.suffixes))
    if source.files:
        return cache.store(key, (), lambda: _list_files(source, kind))
    listing = cache.get(key, (), lambda: _list_folder(root, kind), lambda cached: _is_fresh(root, cached))
    if (dangling := listing.dangling_messages) and not (skip_damaged and len(listing.files.names)):
        raise DataError(f"{dangling[0]} Mend or remove such links ({len(dangling):,} in all).")
    return listing


def count_sample_files(root: str, kind: type[Reader], cache: Cache) -> int:
    """The names are not cached, so a later start does not grow with their number."""

    def count() -> tuple[int, Listing]:
        listing = _list_folder(root, kind)
        return len(listing.files.names), replace(listing, files=FileList(ListedNames.of(())))

    return cache.get(("count", root), (), count, lambda cached: _is_fresh(root, cached[1]))[0]


def _is_fresh(root: str, listing: Listing) -> bool:
    if listing.folders is None or not storage_for(root).dates_folders or any(map(exists, listing.dangling)):
        return False
    folders = (os.path.join(root, os.fsdecode(folder)) for folder in listing.folders.encoded())
    return fingerprint_paths(folders).digest == listing.folders_digest


def _list_folder(root: str, kind: type[Reader] | None) -> Listing:
    tree = Tree(root)
    found, folders = _without_saved_listings(tree)
    found = found if kind else found.select(~formats.companion_mask(found.names))
    every = found.names
    format_name = formats.choose_format(root, root, every, kind)
    is_sample = formats.sample_mask(root, every, kind or reader_class(format_name))
    if not is_sample.any():
        raise formats.no_samples(root, every, format_name)
    others = every.select(~is_sample)
    links = sorted(path for path in tree.dangling if not path.lower().endswith(SAVED_SUFFIX.encode()))
    dangling = [file for path in links if is_sample[file := every.position(path)]]
    is_sample[dangling] = False
    # DLIO keeps the indexes of its record files in index/, which is then no class.
    indexes = every.in_folder(b"index")
    if indexes and all(every[file].endswith(formats.INDEX_SUFFIX) for file in indexes):
        folders.remove(b"index")
    files = _with_classes(found.select(is_sample), folders)
    class_warnings, warnings = name_warnings.about_mixtures(root, files.names)
    if kind is None:  # Beside class folders, a picture is a logo or a plot.
        left_out = (path for path in others.encoded() if b"/" in path or not files.classes)
        warnings += formats.about_left_out(root, left_out, format_name)
        warnings += formats.about_more_archives(root, others, format_name, len(files.names))
    return Listing(
        format_name,
        files,
        tuple(os.path.join(root, every[file]) for file in dangling),
        ListedNames.of(map(os.fsencode, tree.folders)),
        tree.fingerprint.digest,
        (*tree.warnings, *warnings),
        tuple(class_warnings),
        tuple(name_warnings.about_class_folders(root, files)),
    )


def _without_saved_listings(tree: Tree) -> tuple[FileList, list[bytes]]:
    """The files and the top folders. A folder of saved listings alone is no class, or it would shift the labels."""
    folders = [os.fsencode(folder[:-1]) for folder in tree.folders if folder.count("/") == 1]
    is_saved = tree.files.names.ends_with((SAVED_SUFFIX,))
    if not is_saved.any():
        return tree.files, folders
    files = tree.files.select(~is_saved)
    holders = {path.partition(b"/")[0] for path in tree.files.names.select(is_saved).encoded()}
    emptied = {name for name in holders if not files.names.in_folder(name)}
    return files, [folder for folder in folders if folder not in emptied]


def _list_files(source: Source, kind: type[Reader] | None) -> Listing:
    """Files that the user named are samples whatever their names."""
    root, paths = source.root, sorted(source.files, key=os.fsencode)
    if twice := next((path for path, following in pairwise(paths) if path == following), None):
        raise DataError(f"{twice} is in the list of files twice. Name it once.")
    sizes, stamps = np.zeros(len(paths), np.int64), np.zeros(len(paths), np.uint32)
    for file, (path, status) in enumerate(statuses_of(paths)):
        if status is None or status.kind != "file":
            problem = "is a folder" if status and status.kind == "folder" else "does not exist"
            raise DataError(f"{path} {problem}. Give one folder, or a list of files that exist.")
        sizes[file], stamps[file] = status.size, status.stamp
    if not is_folder(root):
        raise DataError(f"{paths[0]} and {paths[-1]} have no folder in common. List files of one store and bucket.")
    base = os.path.join(root, "")
    names = ListedNames.of(os.fsencode(path.removeprefix(base)) for path in paths)
    where = paths[0] if len(paths) == 1 else f"The list of files in {root}"
    format_name = formats.choose_format(where, root, names, kind)
    files = FileList(names) if storage_for(root).is_mounted else FileList(names, sizes=sizes, stamps=stamps)
    files = _with_classes(files, {path.partition(b"/")[0] for path in names.encoded() if b"/" in path})
    return Listing(format_name, files, label_warnings=tuple(name_warnings.about_class_folders(root, files)))


def _with_classes(files: FileList, folders: Iterable[bytes]) -> FileList:
    labels, folders = np.full(len(files.names), -1, np.int32), sorted(folders)
    for label, folder in enumerate(folders):
        inside = files.names.in_folder(folder)
        labels[inside.start : inside.stop] = label
    return replace(files, classes=tuple(map(os.fsdecode, folders)), labels=labels) if (labels >= 0).any() else files
