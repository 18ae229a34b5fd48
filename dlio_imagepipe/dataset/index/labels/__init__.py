"""Labels other than the sorted class folders, from a fixed list of classes or from a label file."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....core.errors import ConfigError, DataError, suggestion
from ....core.text import listed
from ..cache import Cache
from ..cache.fingerprint import fingerprint_paths
from ..catalog import FileList
from ..listing import Listing

_LARGEST_LABEL = 2**31 - 1
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE]\+\d+)?")  # 3, or 3.0 and 3.0e+00 as pandas and NumPy save it
# A missing value, a fraction, or several numbers.
_NO_CLASS_NAME = re.compile(r"#?N/?A|NaN|nan|null|NULL|-?\d*[.,]\d+|\[?\d+([ ,;|]+\d+)+\]?")


def checked_classes(classes: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(classes, str) else tuple(map(str, classes))
    if not names:
        raise ConfigError(f"classes={classes!r} is not a list of names. Give one such as ['cat', 'dog'].")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"classes names {name} {count} times. A label is a position in it, so name each class once.")
    return names


def apply_labels(
    root: str, listing: Listing, classes: tuple[str, ...] | None, label_file: str | None, cache: Cache, key: object
) -> tuple[FileList, list[str]]:
    """The files that stay, with their labels, and warnings."""
    if not classes and not label_file:
        return listing.files, []
    fingerprint = cache.group.on_rank_0(lambda: fingerprint_paths([label_file] if label_file else []))

    def build() -> tuple[FileList, list[str]]:
        fingerprint.wait_for_next_tick()
        if label_file:
            return _label_by_file(listing.files, label_file, classes)
        return _label_by_classes(root, listing.files, classes or ()), []

    return cache.get(("labels", key), (listing.id, fingerprint.digest), build)


def _label_by_classes(root: str, files: FileList, classes: tuple[str, ...]) -> FileList:
    """`classes` may add to the folders or choose among them. Both at once is most likely a misspelling."""
    if files.labels is None:
        return replace(files, classes=classes)
    folders = files.classes
    positions = {name: label for label, name in enumerate(classes)}
    unnamed, absent = set(folders) - set(classes), set(classes) - set(folders)
    if unnamed and absent:
        raise DataError(
            f"classes names {min(absent)}, which is no folder of {root}, and leaves out the folder {min(unnamed)}. "
            "It must name every class folder, or else only class folders."
        )
    labels = np.array([*(positions.get(folder, -1) for folder in folders), -1], np.int32)[files.labels]
    kept = labels >= 0
    if not kept.any():
        raise DataError(f"The class folders {', '.join(classes)} of {root} hold no samples. Choose other classes.")
    return replace(files, classes=classes, labels=labels).select(kept)


def _label_by_file(files: FileList, label_file: str, classes: tuple[str, ...] | None) -> tuple[FileList, list[str]]:
    """Every sample file needs a line. Lines for other files are allowed, and their classes count."""
    from .label_file import read_label_file

    paths = list(map(os.fsdecode, files.names.encoded()))
    rows, warnings = read_label_file(label_file, {name for path in paths for name in spellings_of(path)}.__contains__)
    row_names = [_row_name(path, rows, label_file) for path in paths]
    texts = [rows[name] for name in row_names]
    every, used = set(rows.values()), set(texts)
    found, numbers = _number_labels(every, used, classes, label_file)
    labels = np.array([numbers[text] for text in texts], np.int32)
    warnings += _shared_line_warnings(label_file, paths, row_names)
    warnings += _number_warnings(label_file, used, numbers, classes) if classes else _text_warnings(label_file, found)
    return replace(files, classes=found, labels=labels), warnings


def _shared_line_warnings(label_file: str, paths: list[str], row_names: list[str]) -> Iterator[str]:
    name, count = Counter(row_names).most_common(1)[0]
    if count > 1:
        first, second, *_ = (path for path, row in zip(paths, row_names, strict=True) if row == name)
        yield (
            f"The line for {name} in {label_file} labels {count:,} files, such as {first} and {second}. "
            "Name each file by its relative path in the label_file."
        )


def _number_warnings(
    label_file: str, used: set[str], numbers: dict[str, int], classes: tuple[str, ...]
) -> Iterator[str]:
    """Warn if numbers were taken as positions in `classes`, although some of them are the names of other classes."""
    for text in sorted(used):
        if text in classes and classes.index(text) != numbers[text]:
            yield (
                f"The labels of {label_file} are taken as positions in classes, since not all of them are names in it: "
                f"{text} means the class {classes[numbers[text]]}. To use them as names, list them all in classes=."
            )
            return


def _text_warnings(label_file: str, classes: tuple[str, ...]) -> Iterator[str]:
    """Warn of texts that became classes of their own, although they hardly name one."""
    spellings = Counter(name.casefold() for name in classes)
    if odd := [name for name in classes if spellings[name.casefold()] > 1 or _NO_CLASS_NAME.fullmatch(name)]:
        yield (
            f"Each of the labels {listed(odd)} in {label_file} is taken for the name of a class of its own. "
            "Mend them, or confirm the names with classes=."
        )


def spellings_of(path: str) -> tuple[str, ...]:
    name = os.path.basename(path)
    return path, name, os.path.splitext(path)[0], os.path.splitext(name)[0]


def _row_name(path: str, rows: dict[str, str], label_file: str) -> str:
    for candidate in spellings_of(path):
        if candidate in rows:
            return candidate
    raise DataError(
        f"The label file {label_file} has no line for {path}. Add one, such as: {spellings_of(path)[1]},LABEL"
    )


def _whole_number(text: str) -> int | None:
    is_label = _NUMBER.fullmatch(text) and float(text).is_integer() and -1 <= float(text) <= _LARGEST_LABEL
    return int(float(text)) if is_label else None


def _number_labels(
    every: set[str], used: set[str], classes: tuple[str, ...] | None, label_file: str
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the label for each text. `every` also has the texts of files that are not in the dataset."""
    numbers = {text: number for text in used if (number := _whole_number(text)) is not None}
    names = used - set(numbers)
    if not names and not used <= set(classes or ()):
        # Classes that are named by numbers match in any spelling, as 1.0 does 01.
        position_of = {_whole_number(name): label for label, name in enumerate(classes or ())}
        if classes and set(numbers.values()) <= {-1, *position_of}:
            return classes, {text: position_of.get(number, -1) for text, number in numbers.items()}
        if classes is not None and max(numbers.values()) >= len(classes):
            raise DataError(
                f"The label file {label_file} has the label {max(numbers.values())}, but there are {len(classes)} "
                f"classes. Numbers must run from 0 to {len(classes) - 1}."
            )
        return classes or (), numbers
    if classes is None and len(numbers) > len(names):
        raise DataError(
            f"The label file {label_file} has the label {min(names)} among whole numbers. "
            "Mend it, or if all labels are names, list them in classes."
        )
    classes = classes or tuple(sorted(every, key=os.fsencode))
    if unknown := used - set(classes):
        raise DataError(
            f"The label file {label_file} has the label {min(unknown)}, which is not in classes. "
            + suggestion(min(unknown), classes)
        )
    return classes, {name: label for label, name in enumerate(classes)}
