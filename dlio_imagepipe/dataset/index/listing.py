"""Which files of a folder or a list are samples, of which format and in which class folder."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from ...core.errors import DataError
from ...readers import FORMATS, format_of, is_sample_name, reader_class
from ...readers.base import Reader
from ...storage.presence import exists, is_file, is_folder, raise_unless_forbidden
from .cache import Table
from .files import listed_names, pack_names
from .listing_guesses import class_folder_guesses, left_out_guesses, mixture_guesses
from .scan import Tree, scan
from .stamps import stamp_paths

IMAGE_FORMATS = frozenset(("jpeg", "png"))
_SNIFFED_A_SUFFIX = 32

Paths = Callable[[], Iterable[bytes]]


def list_folder(root: str, kind: type[Reader] | None) -> Table:
    """Scan a tree. Without `kind`, the format is told from the files."""
    tree = scan(root)
    format_name = _format_name(root, root, tree.files, kind)
    is_sample = _sample_test(root, tree.files, kind or reader_class(format_name))
    dangling = {path for path in tree.dangling if is_sample(path)}
    others: list[bytes] = []

    def samples() -> Iterator[bytes]:
        for path in tree.files():
            if not is_sample(path):
                others.append(path)
            elif path not in dangling:
                yield path

    arrays = pack_names(samples())
    if len(arrays["offsets"]) == 1 and not dangling:
        raise _no_samples(root, tree.files, format_name)
    facts = {
        "format": format_name,
        "stamp": tree.stamp.digest,
        "dangling": [os.path.join(root, os.fsdecode(path)) for path in sorted(dangling)],
    }
    folders = np.frombuffer(b"\0".join(tree.folders), np.uint8)
    listing = _with_classes(root, facts, {**arrays, "folders": folders}, _class_folders(tree))
    guesses = listing.facts["guesses"]
    if len(names := listed_names(arrays)):
        for are_classes, guess in mixture_guesses(root, names):
            guesses["folders" if are_classes else "files"].append(guess)
    if kind is None:
        # Beside class folders, a picture is a logo or a plot.
        among_samples = (path for path in others if b"/" in path or not listing.facts["classes"])
        guesses["files"] += left_out_guesses(
            root, among_samples, format_name, lambda path: bool(_format_of(root, path))
        )
    return listing


def is_listing_fresh(root: str, listing: Table) -> bool:
    base = os.path.join(os.fsencode(root), b"")
    folders = [base + folder for folder in listing.arrays["folders"].tobytes().split(b"\0")]
    mended = any(map(exists, listing.facts["dangling"]))
    return not mended and stamp_paths(folders).digest == listing.facts["stamp"]


def list_files(root: str, files: Sequence[str], kind: type[Reader] | None) -> Table:
    """Files that the user named are samples whatever their names. All lie under `root`."""
    start = len(os.path.join(os.fsencode(root), b""))
    paths = sorted(os.fsencode(file)[start:] for file in files)
    for path, following in pairwise(paths):
        if path == following:
            raise DataError(f"{os.path.join(root, os.fsdecode(path))} is in the list of files twice. Name it once.")
    for file in files:
        if not is_file(file):
            problem = "is a folder" if is_folder(file) else "does not exist"
            raise DataError(f"{file} {problem}. Give one folder, or a list of files that exist.")
    where = files[0] if len(files) == 1 else f"The list of files in {root}"
    format_name = _format_name(where, root, lambda: paths, kind)
    folders = sorted({path.partition(b"/")[0] for path in paths if b"/" in path})
    return _with_classes(root, {"format": format_name, "dangling": []}, pack_names(paths), folders)


def _with_classes(root: str, facts: dict, arrays: dict, folders: list[bytes]) -> Table:
    """The files of a folder are consecutive, so two searches find them."""
    names = listed_names(arrays)
    labels = np.full(len(names), -1, np.int32)

    def position(path: bytes) -> int:
        return bisect_left(range(len(names)), path, key=lambda file: os.fsencode(names[file]))

    for label, folder in enumerate(folders):
        labels[position(folder + b"/") : position(folder + b"0")] = label  # "0" is the byte after "/"
    # By what they doubt: which files are samples, which folders are classes, and which labels those get.
    guesses: dict[str, list[str]] = {"files": [], "folders": [], "labels": []}
    if not (labels >= 0).any():
        return Table({**facts, "classes": [], "guesses": guesses}, arrays)
    classes = [os.fsdecode(folder) for folder in folders]
    guesses["labels"] += class_folder_guesses(root, names, classes, labels)
    return Table({**facts, "classes": classes, "guesses": guesses}, {**arrays, "labels": labels})


def _class_folders(tree: Tree) -> list[bytes]:
    def holds_record_indexes(folder: bytes) -> bool:
        return {path.endswith(b".idx") for path in tree.files(folder + b"/")} == {True}

    return [folder for folder in tree.top_folders() if folder != b"index" or not holds_record_indexes(folder)]


def _suffix(path: bytes) -> bytes:
    _, dot, suffix = path.rpartition(b".")
    return suffix.lower() if dot and b"/" not in suffix and not suffix[-2:].isdigit() else b""


def _count_formats(root: str, paths: Paths) -> Counter[str]:
    """Files of one suffix are taken to be alike, so that at most a few of each are opened."""
    totals: Counter[bytes] = Counter()
    examples = defaultdict(list)
    for path in paths():
        suffix = _suffix(path)
        totals[suffix] += 1
        if totals[suffix] <= _SNIFFED_A_SUFFIX:
            examples[suffix].append(path)
    counts: Counter[str] = Counter()
    for suffix, some in examples.items():
        found = [name for path in some if (name := _format_of(root, path))]
        counts.update(found + found[-1:] * (totals[suffix] - len(some)))
    return counts


def _format_of(root: str, path: bytes) -> str | None:
    full = os.path.join(root, os.fsdecode(path))
    try:
        return format_of(full)
    except (OSError, DataError) as error:
        raise_unless_forbidden(full, error)
        return None


def _format_name(where: str, root: str, paths: Paths, kind: type[Reader] | None) -> str:
    if kind and kind.name not in IMAGE_FORMATS:
        return kind.name
    counts = _count_formats(root, paths)
    if kind:  # either image reader takes both formats, and results must name the one that was read
        return next((name for name, _ in counts.most_common() if name in IMAGE_FORMATS), kind.name)
    if not counts:
        raise _no_samples(where, paths, None)
    if len(counts) > 1 and not set(counts) <= IMAGE_FORMATS:
        found = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        raise DataError(f"{where} mixes files of several formats: {found}. Choose one with format=NAME.")
    return counts.most_common(1)[0][0]


def _sample_test(root: str, paths: Paths, kind: type[Reader]) -> Callable[[bytes], bool]:
    """By name. By content only where no name fits, so that a backup beside a sample is not a second sample."""
    family = IMAGE_FORMATS if kind.name in IMAGE_FORMATS else {kind.name}

    def by_name(path: bytes) -> bool:
        name = path.rpartition(b"/")[2].decode(errors="surrogateescape")
        if name.lower().endswith(kind.suffixes):
            return True
        # TFRecord shards need no suffix, but a file called "notes" or "labels" is no shard.
        return is_sample_name(name, kind) and (
            kind.name in IMAGE_FORMATS or any(map(str.isdigit, name)) or _format_of(root, path) in family
        )

    if any(map(by_name, paths())):
        return by_name
    return lambda path: _format_of(root, path) in family


def _no_samples(where: str, paths: Paths, format_name: str | None) -> DataError:
    some = [os.fsdecode(path) for path in islice(paths(), 3)]
    if not some:
        return DataError(f"{where} is empty: it holds no files, hidden ones aside. Give the folder with the samples.")
    if format_name is None:
        return DataError(
            f"{where} holds no samples of a known format ({', '.join(FORMATS)}), only files such as "
            f"{', '.join(some)}. Give the folder with the samples, or a reader for these files."
        )
    others = ", ".join(f"{count:,} {name}" for name, count in _count_formats(where, paths).most_common())
    return DataError(
        f"{where} holds no {format_name} files, only {others or 'files such as ' + ', '.join(some)}. "
        "Give their format with format=NAME, or another folder."
    )
