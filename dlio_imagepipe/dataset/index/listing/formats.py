"""Which format a folder holds, and which of its files are samples. All facts about a format come from its reader."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

import numpy as np

from ....core.errors import DataError
from ....core.text import listed
from ....readers import FORMATS, format_of, has_sample_suffix, is_sample_name, reader_class
from ....readers.base import Reader
from ....storage.failures import raise_unless_forbidden
from ...names import ListedNames

INDEX_SUFFIX = ".idx"  # of the files that tell where another file's records lie

_SNIFFED_A_SUFFIX = 32
_SNIFFED_OF_LEFT_OUT = 8  # for each suffix
_MAX_PREVIEWS = 9
_SUFFIXES_OF_NOTES = (b"", INDEX_SUFFIX.encode(), b".json", b".md", b".txt")
_SUFFIXES_WITHOUT_READER = (
    r"\.(avif|bmp|cbf|dcm|dng|edf|exr|fits?|gif|hei[cf]|j2k|jp2|jxl|mh[ad]|mrcs?|nii|nrrd|p[bgnp]m|tga|webp)"
)


def choose_format(where: str, root: str, names: ListedNames, kind: type[Reader] | None) -> str:
    """`kind` is the user's choice, if any. `where` names the dataset in errors."""
    if kind and not _is_built_in_image(kind.name):
        return kind.name
    counts = _count_formats(root, names)
    if kind:  # An image reader takes all image formats, and results must name the one that was read.
        return next(filter(_is_built_in_image, counts), kind.name)
    if not counts:
        raise no_samples(where, names, None)
    pictures = sum(count for name, count in counts.items() if _is_built_in_image(name))
    yielding = sum(count for name, count in counts.items() if reader_class(name).yields_to_other_formats)
    if pictures <= _MAX_PREVIEWS and yielding > 2 * pictures:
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
        suffix = dot + suffix.lower() if dot and b"/" not in suffix and not suffix[-2:].isdigit() else b""
        totals[suffix] += 1
        if totals[suffix] <= _SNIFFED_A_SUFFIX and (found := _format_of(root, path)):
            counts[found] += 1
            last_format[suffix] = found
    for suffix, found in last_format.items():
        counts[found] += max(totals[suffix] - _SNIFFED_A_SUFFIX, 0)
    if not +counts:  # A common suffix counts only if no other is commoner: a table may label GIF files.
        most = max((total for suffix, total in totals.items() if suffix not in _SUFFIXES_OF_NOTES), default=0)
        most = max(most, 1 + sum(total for suffix, total in totals.items() if _other_data().search(suffix)))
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


def sample_mask(root: str, names: ListedNames, kind: type[Reader]) -> np.ndarray:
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


def no_samples(where: str, names: ListedNames, format_name: str | None) -> DataError:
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


def companion_mask(names: ListedNames) -> np.ndarray:
    """Files with notes on a sample file of the same name, which would otherwise be taken for samples."""
    found = np.zeros(len(names), bool)
    for kind in map(reader_class, FORMATS):
        for file in np.flatnonzero(names.ends_with(kind.companion_suffixes)).tolist():
            main = os.path.splitext(names[file])[0] + kind.suffixes[0]
            found[file] |= names[min(names.position(os.fsencode(main)), len(names) - 1)] == main
    return found


@cache
def _other_data() -> re.Pattern[bytes]:
    """Matches the suffixes of files that hold samples, and that a dataset of another format leaves out."""
    kinds = [kind for kind in map(reader_class, FORMATS) if not (kind.has_common_suffix or kind.is_archive)]
    may_lie_beside = [kind for kind in kinds if kind.is_image_file or kind.yields_to_other_formats]
    beside = [suffix for kind in may_lie_beside for suffix in kind.suffixes]
    packable = [".fits", ".nii", *(suffix for kind in kinds for suffix in kind.suffixes)]
    plain, packed = ("|".join(map(re.escape, suffixes)) for suffixes in (beside, packable))
    return re.compile(rf"({_SUFFIXES_WITHOUT_READER}|{plain}|({packed})\.(bz2|gz|xz|zst))$".encode(), re.IGNORECASE)


def about_left_out(root: str, others: Iterable[bytes], format_name: str) -> Iterator[str]:
    """`others` are the files that are no samples by their names."""
    unread, example = Counter[str](), b""
    by_suffix: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for path in others:
        stem, suffix = os.path.splitext(path)
        if found := _other_data().search(path):
            unread[found[0].decode().lower()] += 1
            example = example or path
        elif len(by_suffix[suffix]) < _SNIFFED_OF_LEFT_OUT and not _is_backup_or_summary(path, stem):
            by_suffix[suffix].append(path)
    if unread:
        counts = listed([f"{count:,} {suffix}" for suffix, count in unread.most_common()])
        yielding = (kind for kind in map(reader_class, FORMATS) if kind.yields_to_other_formats)
        readable = [kind.name for kind in yielding if unread.keys() & kind.suffixes]
        yield (
            f"{root} is read as {format_name}, and files of other formats are left out: {counts}, such as "
            f"{os.fsdecode(example)}. Convert them, or give format={format_name} to accept this."
        ) + "".join(f" To read the {name} files instead, give format={name}." for name in readable)
    if misnamed := next((path for some in by_suffix.values() for path in some if _format_of(root, path)), None):
        yield (
            f"{root} has files such as {os.fsdecode(misnamed)} that hold {format_name} data, but are left out for "
            f"their names. Give them the format's suffix, or give format={format_name} to accept this."
        )


def _is_backup_or_summary(path: bytes, stem: bytes) -> bool:
    name = os.fsdecode(os.path.basename(path))
    is_summary = any(name in reader_class(other).summary_names for other in FORMATS)
    return is_summary or name.endswith("~") or has_sample_suffix(os.fsdecode(stem))


def about_more_archives(root: str, others: ListedNames, format_name: str, samples: int) -> Iterator[str]:
    """Warns where a few previews have decided the format of a folder that mostly holds archives or tables."""
    for kind in map(reader_class, FORMATS):
        most = samples if kind.is_archive else 2 * samples  # each picture may have a table of its own beside it
        if (kind.is_archive or kind.has_common_suffix) and (count := int(others.ends_with(kind.suffixes).sum())) > most:
            left_out = "archives" if kind.is_archive else f"{kind.name} files"
            yield (
                f"{root} is read as {samples:,} {format_name} files, and its {count:,} {left_out} are left out. Give "
                f"format={kind.name} to read those, or format={format_name} to accept this."
            )
