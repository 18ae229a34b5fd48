"""Labels other than the sorted class folders: a fixed list of classes, and a file that labels each sample file."""

import csv
import os
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..errors import ConfigError, DataError, suggestion
from .cache import Table
from .files import listed_names, name_bytes, pack_names

_LARGEST_LABEL = 2**31 - 1


def checked_classes(classes: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(classes, str) else tuple(map(str, classes))
    if not names:
        raise ConfigError(f"classes={classes!r} is not a list of names. Give one such as ['cat', 'dog'].")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"classes names {name} {count} times. A label is a position in it, so name each class once.")
    return names


def label_by_classes(root: str, listing: Table, classes: tuple[str, ...]) -> Table:
    """`classes` may name more classes than there are folders, or choose some of the folders; both at once is a slip."""
    folders = listing.facts["classes"]
    if not folders:
        return Table({"classes": classes}, {name: listing.arrays[name] for name in ("blob", "offsets")})
    positions = {name: label for label, name in enumerate(classes)}
    unnamed, absent = set(folders) - set(classes), set(classes) - set(folders)
    if unnamed and absent:
        raise DataError(
            f"classes names {min(absent)}, which is no folder of {root}, and leaves out the folder {min(unnamed)}. "
            "It must name every class folder, or else only class folders."
        )
    labels = np.array([*(positions.get(folder, -1) for folder in folders), -1], np.int32)[listing.arrays["labels"]]
    kept = labels >= 0
    if not kept.any():
        raise DataError(f"The class folders {', '.join(classes)} of {root} hold no samples. Choose other classes.")
    names = pack_names(compress(name_bytes(listed_names(listing.arrays)), kept))
    return Table({"classes": classes}, {**names, "labels": labels[kept]})


def label_by_file(listing: Table, label_file: str, classes: tuple[str, ...] | None) -> Table:
    """Every sample file needs a line. Lines for other files are allowed, and their classes count."""
    rows = _read_rows(label_file)
    header = next(iter(rows))
    texts, used = [], set()
    for path in map(os.fsdecode, name_bytes(listed_names(listing.arrays))):
        name = _row_name(path, rows, label_file)
        texts.append(rows[name])
        used.add(name)
    if header not in used and not any(character.isdigit() or character == "." for character in header):
        del rows[header]
    classes, numbers = _number_labels(set(rows.values()), set(texts), classes, label_file)
    labels = np.array([numbers[text] for text in texts], np.int32)
    return Table(
        {"classes": classes}, {**{name: listing.arrays[name] for name in ("blob", "offsets")}, "labels": labels}
    )


def _row_name(path: str, rows: dict[str, str], label_file: str) -> str:
    name = os.path.basename(path)
    for candidate in (path, name, os.path.splitext(path)[0], os.path.splitext(name)[0]):
        if candidate in rows:
            return candidate
    raise DataError(f"The label file {label_file} has no line for {path}. Add one, such as: {name},LABEL")


def _number_labels(
    every: set[str], used: set[str], classes: tuple[str, ...] | None, label_file: str
) -> tuple[tuple[str, ...], dict[str, int]]:
    numeric = all(text.isdecimal() and len(text) <= 10 and int(text) <= _LARGEST_LABEL for text in used)
    if numeric and not used <= set(classes or ()):
        numbers = {text: int(text) for text in used}
        if classes is not None and max(numbers.values()) >= len(classes):
            raise DataError(
                f"The label file {label_file} has the label {max(numbers.values())}, but there are {len(classes)} "
                f"classes. Numbers must run from 0 to {len(classes) - 1}."
            )
        return classes or (), numbers
    classes = classes or tuple(sorted(every, key=os.fsencode))
    if unknown := used - set(classes):
        raise DataError(
            f"The label file {label_file} has the label {min(unknown)}, which is not in classes. "
            + suggestion(min(unknown), classes)
        )
    return classes, {name: label for label, name in enumerate(classes)}


def _read_rows(label_file: str) -> dict[str, str]:
    try:
        with open(label_file, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [(number, line.strip()) for number, line in enumerate(file, 1) if line.strip()]
    except OSError as error:
        raise DataError(f"The label file {label_file} cannot be read: {error.strerror}. Check its path.") from error
    if not lines or "\0" in lines[0][1]:
        raise DataError(f"The label file {label_file} is empty or is not UTF-8 text. Save it as UTF-8.")
    delimiter = next((mark for mark in "\t,;" if all(mark in line for _, line in lines)), None)
    rows: dict[str, str] = {}
    for number, line in lines:
        name, label = _split(line, delimiter)
        if not name or not label:
            raise DataError(f'Line {number} of {label_file} is {line[:80]!r}. Write "name label" or "name,label".')
        if rows.setdefault(name, label) != label:
            raise DataError(f"{label_file} labels {name} both {rows[name]} and {label} (line {number}). Keep one.")
    return rows


def _split(line: str, delimiter: str | None) -> tuple[str, str]:
    try:
        fields = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.rsplit(None, 1)
        )
    except csv.Error:
        return "", ""
    name, label = (field.strip() for field in [*fields, ""][:2])
    # ImageNet's solution files follow the class with boxes: "n03995372 85 1 499 272".
    words = label.split()
    if len(words) >= 5 and all(word.isdecimal() for word in words[1:5]):
        label = words[0]
    return name.removeprefix("./"), label
