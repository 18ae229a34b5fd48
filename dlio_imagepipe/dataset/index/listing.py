"""Step 1: which files of a folder or a list are samples, of which format, and in which class folder."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

import numpy as np

from ...core.braces import expand_braces, has_braces
from ...core.errors import DataError
from ...core.group import Group
from ...readers import FORMATS, format_of, is_sample_name, reader_class
from ...readers.base import Reader
from ...storage import absolute, exists, is_folder, status_of, storage_for
from ...storage.failures import raise_unless_forbidden
from ..manifest import refuse_unfinished
from ..names import ListedNames
from . import name_warnings
from .cache import Cache
from .fingerprint import fingerprint_paths
from .kept import kept
from .saved_listing import SUFFIX
from .scan import Tree
from .splits import train_folder
from .table import FileList, statuses_of

_SNIFFED_A_SUFFIX = 32
_MAX_PREVIEWS = 9
_SUFFIXES_OF_NOTES = (b"", b"idx", b"json", b"md", b"txt")


@dataclass(frozen=True)
class Source:
    root: str
    files: tuple[str, ...] = ()  # if the user named them
    above: str | None = None  # the folder that the user named, if the root is its train/

    @property
    def key(self) -> object:
        return self.root, hashlib.sha256(os.fsencode("\0".join(sorted(self.files)))).hexdigest()


@dataclass(frozen=True)
class Listing:
    format: str
    files: FileList
    dangling: tuple[str, ...] = ()  # links with a sample's name that lead nowhere
    folders: ListedNames | None = None  # all that were scanned
    folders_digest: int = 0
    warnings: tuple[str, ...] = ()  # about which files are samples
    class_warnings: tuple[str, ...] = ()  # about which folders are classes; `classes=` answers them
    label_warnings: tuple[str, ...] = ()  # about the labels that the folders give, which others may replace
    id: str = field(default_factory=lambda: os.urandom(16).hex())  # tells a later step that the listing was renewed

    @property
    def dangling_messages(self) -> tuple[str, ...]:
        return tuple(f"{path} is a link to a file that does not exist." for path in self.dangling)


def locate(source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], group: Group) -> Source:
    if isinstance(source, str | bytes | os.PathLike):
        path = os.fsdecode(source)
        return kept(path, "source", group, lambda: group.on_rank_0(lambda: _locate_path(path)))
    return _locate_files(map(os.fsdecode, source))


def _is_range(path: str) -> bool:
    """A file or a folder that really has braces in its name comes first."""
    return has_braces(path) and not exists(absolute(path))


def _locate_files(typed: Iterable[str]) -> Source:
    files = tuple(absolute(file) for path in typed for file in (expand_braces(path) if _is_range(path) else [path]))
    if not files:
        raise DataError("The list of files is empty. Give at least one file, or a folder.")
    return Source(os.path.dirname(os.path.commonprefix(files)), files)  # noqa: RUF071, as commonpath spoils a URL


def _locate_path(typed: str) -> Source:
    if _is_range(typed):
        return _locate_files([typed])
    path = absolute(typed)
    try:
        status = status_of(path) if typed else None
    except DataError as error:
        raise_unless_forbidden(path, error)
        raise DataError(f"{path} cannot be reached: Permission denied. Check the path and its permissions.") from error
    if status is None:
        target = typed and storage_for(path).link_target(path)
        problem = f"is a link to {target}, which does not exist" if target else "does not exist"
        advice = (typed and storage_for(path).advice_if_missing(path)) or "Give the folder of a dataset."
        if typed and storage_for(path).is_mounted and exists(f"{path}.bin"):  # Megatron names datasets so.
            advice = f"Give {path}.bin, or its folder."
        raise DataError(f"{path if typed else repr(typed)} {problem}. {advice}")
    if status.kind != "folder":
        return Source(os.path.dirname(path), (path,))
    refuse_unfinished(path)
    root = train_folder(path)
    return Source(root, above=None if root == path else path)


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
    found = found if kind else found.select(~_companions(found.names))
    every = found.names
    format_name = _format_name(root, root, every, kind)
    is_sample = _sample_mask(root, every, kind or reader_class(format_name))
    if not is_sample.any():
        raise _no_samples(root, every, format_name)
    others = every.select(~is_sample)
    links = sorted(path for path in tree.dangling if not path.lower().endswith(SUFFIX.encode()))
    dangling = [file for path in links if is_sample[file := every.position(path)]]
    is_sample[dangling] = False
    # DLIO keeps the indexes of its record files in index/, which is then no class.
    indexes = range(every.position(b"index/"), every.position(b"index0"))
    if indexes and all(every[file].endswith(".idx") for file in indexes):
        folders.remove(b"index")
    files = _with_classes(found.select(is_sample), folders)
    class_warnings, warnings = name_warnings.about_mixtures(root, files.names)
    if kind is None:  # Beside class folders, a picture is a logo or a plot.
        left_out = (path for path in others.encoded() if b"/" in path or not files.classes)
        warnings += name_warnings.about_left_out(root, left_out, format_name, lambda path: _format_of(root, path))
        warnings += _about_more_archives(root, others, format_name, len(files.names))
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


def _companions(names: ListedNames) -> np.ndarray:
    """Files such as 00000.parquet beside 00000.tar, which would else be taken for the samples."""
    found = np.zeros(len(names), bool)
    for kind in map(reader_class, FORMATS):
        for file in np.flatnonzero(names.ends_with(kind.companion_suffixes)).tolist():
            main = os.path.splitext(names[file])[0] + kind.suffixes[0]
            found[file] |= names[min(names.position(os.fsencode(main)), len(names) - 1)] == main
    return found


def _about_more_archives(root: str, others: ListedNames, format_name: str, samples: int) -> Iterator[str]:
    """One preview picture is enough to decide the format of a folder of archives or tables."""
    for kind in map(reader_class, FORMATS):
        most = samples if kind.is_archive else 2 * samples  # each picture may have a table of its own beside it
        if (kind.is_archive or kind.has_common_suffix) and (count := int(others.ends_with(kind.suffixes).sum())) > most:
            left_out = "archives" if kind.is_archive else f"{kind.name} files"
            yield (
                f"{root} is read as {samples:,} {format_name} files, and its {count:,} {left_out} are left out. Give "
                f"format={kind.name} to read those, or format={format_name} to accept this."
            )


def _without_saved_listings(tree: Tree) -> tuple[FileList, list[bytes]]:
    """The files and the top folders. One that holds only saved listings is no class, or it would shift the labels."""
    folders = [os.fsencode(folder[:-1]) for folder in tree.folders if folder.count("/") == 1]
    is_saved = tree.files.names.ends_with((SUFFIX,))
    if not is_saved.any():
        return tree.files, folders
    files = tree.files.select(~is_saved)
    holders = {path.partition(b"/")[0] for path in tree.files.names.select(is_saved).encoded()}
    emptied = {name for name in holders if files.names.position(name + b"/") == files.names.position(name + b"0")}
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
    format_name = _format_name(paths[0] if len(paths) == 1 else f"The list of files in {root}", root, names, kind)
    files = FileList(names) if storage_for(root).is_mounted else FileList(names, sizes=sizes, stamps=stamps)
    files = _with_classes(files, {path.partition(b"/")[0] for path in names.encoded() if b"/" in path})
    return Listing(format_name, files, label_warnings=tuple(name_warnings.about_class_folders(root, files)))


def _with_classes(files: FileList, folders: Iterable[bytes]) -> FileList:
    """The files of a folder are consecutive, so two searches find them. "0" is the byte after "/"."""
    labels, folders = np.full(len(files.names), -1, np.int32), sorted(folders)
    for label, folder in enumerate(folders):
        labels[files.names.position(folder + b"/") : files.names.position(folder + b"0")] = label
    return replace(files, classes=tuple(map(os.fsdecode, folders)), labels=labels) if (labels >= 0).any() else files


def _format_name(where: str, root: str, names: ListedNames, kind: type[Reader] | None) -> str:
    if kind and not _is_built_in_image(kind.name):
        return kind.name
    counts = _count_formats(root, names)
    if kind:  # An image reader takes all image formats, and results must name the one that was read.
        return next(filter(_is_built_in_image, counts), kind.name)
    if not counts:
        raise _no_samples(where, names, None)
    pictures = sum(count for name, count in counts.items() if _is_built_in_image(name))
    if pictures <= _MAX_PREVIEWS and counts.get("tiff", 0) > 2 * pictures:
        counts = {name: count for name, count in counts.items() if not _is_built_in_image(name)}
    counts = {name: count for name, count in counts.items() if not reader_class(name).yields_to_other_formats} or counts
    if len(counts) > 1 and not all(map(_is_built_in_image, counts)):
        raise DataError(f"{where} mixes files of several formats: {_in_words(counts)}. Choose one with format=NAME.")
    return next(iter(counts))


def _is_built_in_image(format_name: str | None) -> bool:
    return format_name in FORMATS and reader_class(format_name).is_image_file


def _count_formats(root: str, names: ListedNames) -> dict[str, int]:
    """The commonest comes first. Files of one unknown suffix are taken to be alike, so only a few are opened."""
    counts, unknown = Counter[str](), np.ones(len(names), bool)
    common = [name for name in FORMATS if reader_class(name).has_common_suffix]
    for name in (name for name in FORMATS if name not in common):
        named_so = unknown & names.ends_with(reader_class(name).suffixes)
        counts[name], unknown = int(named_so.sum()), unknown & ~named_so
    totals, last_format = Counter[bytes](), dict[bytes, str]()
    for path in names.select(unknown).encoded():
        _, dot, suffix = path.rpartition(b".")
        suffix = suffix.lower() if dot and b"/" not in suffix and not suffix[-2:].isdigit() else b""
        totals[suffix] += 1
        if totals[suffix] <= _SNIFFED_A_SUFFIX and (found := _format_of(root, path)):
            counts[found] += 1
            last_format[suffix] = found
    for suffix, found in last_format.items():
        counts[found] += max(totals[suffix] - _SNIFFED_A_SUFFIX, 0)
    if not +counts:  # A common suffix counts only if no other is commoner: labels.csv may lie beside GIF files.
        most = max((total for suffix, total in totals.items() if suffix not in _SUFFIXES_OF_NOTES), default=0)
        most = max(most, 1 + sum(total for suffix, total in totals.items() if name_warnings.is_unread_format(suffix)))
        named = {name: int(names.ends_with(reader_class(name).suffixes).sum()) for name in common}
        counts.update({name: count for name, count in named.items() if count >= most})
    return dict((+counts).most_common())


def _format_of(root: str, path: bytes) -> str | None:
    full = os.path.join(root, os.fsdecode(path))
    try:
        return format_of(full)
    except (OSError, DataError) as error:
        raise_unless_forbidden(full, error)
        return None


def _sample_mask(root: str, names: ListedNames, kind: type[Reader]) -> np.ndarray:
    """Samples are told by name. Content decides only if no name fits, so that a backup is not a second sample."""
    is_image = _is_built_in_image(kind.name)

    def by_content(path: bytes) -> bool:
        found = _format_of(root, path)
        return _is_built_in_image(found) if is_image else found == kind.name

    def by_other_name(path: bytes) -> bool:
        # Shards of records need no suffix, but a file called "notes" or "labels" is no shard.
        name = os.fsdecode(path.rpartition(b"/")[2])
        return is_sample_name(name, kind) and (is_image or any(map(str.isdigit, name)) or by_content(path))

    mask = names.ends_with(kind.suffixes)
    mask[~mask] = np.fromiter(map(by_other_name, names.select(~mask).encoded()), bool)
    return mask if mask.any() else np.fromiter(map(by_content, names.encoded()), bool)


def _no_samples(where: str, names: ListedNames, format_name: str | None) -> DataError:
    some = ", ".join(map(os.fsdecode, islice(names.encoded(), 3)))
    if not some:
        return DataError(f"{where} is empty: it holds no files, hidden ones aside. Give the folder with the samples.")
    if format_name is None:
        return DataError(
            f"{where} holds no samples of a known format ({', '.join(FORMATS)}), only files such as {some}. "
            "Give the folder with the samples, or a reader for these files."
        )
    others = _in_words(_count_formats(where, names)) or f"files such as {some}"
    return DataError(
        f"{where} holds no {format_name} files, only {others}. Give their format with format=NAME, or another folder."
    )


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
