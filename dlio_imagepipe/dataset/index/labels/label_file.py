"""Reading a label file: which column names the file, and which holds its label."""

import csv
import io
import re
from collections.abc import Callable

from ....core.errors import DataError
from ....core.text import listed
from ....storage import open_file
from ....storage.failures import raise_unless_forbidden
from ..listing.splits import words_of

_LABEL_WORDS = frozenset(
    ("label", "labels", "class", "classes", "classname", "classid", "category", "target", "y", "synset", "wnid")
)
_QUALIFIERS = frozenset(("id", "idx", "index", "name", "true"))  # as in class_id and y_true
_IMAGENET_TITLE = "PredictionString"
# A column with such a word in its title holds sizes, boxes or the like, and never labels.
_METADATA_WORD = re.compile(
    r"[whx]|[xy]?m(in|ax)|(img|image)?(width|height|depth|size|length|area)|px|pixels|channels|b?box|bytes|count|fold"
)
_NAME_WORDS = frozenset(("file", "filename", "fname", "filepath", "path", "image", "img", "name", "id"))
MAX_TITLE_LINES = 8

Line = tuple[int, str]  # its number, and its text


def read_label_file(label_file: str, names_a_file: Callable[[str], bool]) -> tuple[dict[str, str], list[str]]:
    """The label of each name, and warnings."""
    lines = _without_titles(read_lines(label_file), names_a_file)
    table = _split(lines)
    header = table[0] if _has_header(table, names_a_file) else None
    if header:
        lines, table = lines[1:], table[1:]
    name_column = find_name_column(header, table, names_a_file)
    label_column, warnings = _label_column(label_file, header, table, name_column)
    rows: dict[str, str] = {}
    for (number, line), fields in zip(lines, table, strict=True):
        name, label = field_at(fields, name_column).removeprefix("./"), _without_boxes(field_at(fields, label_column))
        if not name or not label:
            raise DataError(f'Line {number} of {label_file} is {line[:80]!r}. Write "name label" or "name,label".')
        if rows.setdefault(name, label) != label:
            raise DataError(
                f"{label_file} labels {name} both {rows[name]} and {label} (line {number}). "
                "Give each file one line: its name first, and then its label."
            )
    return rows, warnings


def read_lines(label_file: str) -> list[Line]:
    try:
        with io.TextIOWrapper(open_file(label_file), encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [
                (number, line.strip(" \r\n")) for number, line in enumerate(file, 1) if re.search(r"[^\s,;]", line)
            ]
    except OSError as error:
        raise_unless_forbidden(label_file, error)
        raise DataError(f"The label file {label_file} cannot be read: {error.strerror}. Check its path.") from error
    if not lines or "\0" in lines[0][1]:
        raise DataError(f"The label file {label_file} is empty or is not UTF-8 text. Save it as UTF-8.")
    return lines


def _without_titles(lines: list[Line], names_a_file: Callable[[str], bool]) -> list[Line]:
    """Drop lines above the header, such as a title or Excel's "sep=,"."""
    for place, (_, line) in enumerate(lines[:MAX_TITLE_LINES]):
        cells = [cell.strip('" ') for cell in re.split(r"[\t,;]", line)]
        if any(map(names_a_file, [*cells, *line.split()[:1]])):
            break
        is_named = any(not _NAME_WORDS.isdisjoint(words_of(cell)) and not re.search(r"[\d.]", cell) for cell in cells)
        if is_named and any(cell.lower() in _LABEL_WORDS for cell in cells):
            return lines[place:]
    return lines


def _split(lines: list[Line]) -> list[list[str]]:
    if delimiter := next((mark for mark in "\t,;" if all(mark in line.strip() for _, line in lines)), None):
        return [split_fields(line, delimiter) for _, line in lines]
    titles = lines[0][1].split()
    if len(titles) > 2 and any(map(_is_label_title, titles[1:])):
        columns = [line.split() for _, line in lines]
        if all(len(fields) == len(titles) for fields in columns) and "." not in titles[0]:
            return columns
    return [line.strip().rsplit(None, 1) for _, line in lines]


def split_fields(line: str, delimiter: str) -> list[str]:
    try:
        return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def field_at(fields: list[str], column: int) -> str:
    return fields[column] if column < len(fields) else ""


def _without_boxes(label: str) -> str:
    """ImageNet's solution files follow the class with boxes: "n03995372 85 1 499 272"."""
    words = label.split()
    return words[0] if len(words) >= 5 and all(word.isdecimal() for word in words[1:5]) else label


def _is_label_title(title: str) -> bool:
    words = words_of(title)
    is_coordinate = "y" in words and title.lower() not in ("y", "y_true")
    return not _LABEL_WORDS.isdisjoint(words) and not is_coordinate


def _has_header(table: list[list[str]], names_a_file: Callable[[str], bool]) -> bool:
    """The first row may instead label a file that is not in the dataset."""
    first = table[0]
    if len(first) < 2 or len(table) < 2 or names_a_file(first[0].removeprefix("./")):
        return False
    if len(first) == 2 and any(field_at(fields, 1) == first[1] for fields in table[1:]):
        return False
    return not re.search(r"[\d.]", first[0]) or any(title.lower() in _LABEL_WORDS for title in first)


def find_name_column(header: list[str] | None, table: list[list[str]], names_a_file: Callable[[str], bool]) -> int:
    """The first column names the files, unless the header calls another a name and more files are found in it."""
    titled = [column for column, title in enumerate(header or ()) if not _NAME_WORDS.isdisjoint(words_of(title))]

    def files_named(column: int) -> int:
        return sum(map(names_a_file, {field_at(fields, column).removeprefix("./") for fields in table}))

    if header and not header[0] and titled:  # pandas writes its row numbers first, without a title
        return max([*titled, 0], key=files_named)
    return max([0, *titled], key=files_named) if any(titled) else 0


def _label_column(
    label_file: str, header: list[str] | None, table: list[list[str]], name_column: int
) -> tuple[int, list[str]]:
    width = len(header) if header else max(map(len, table))
    filled = [c for c in range(width) if c != name_column and any(field_at(fields, c) for fields in table)] or [1]
    if header is None:
        unsure = f"{label_file} has {len(filled) + 1} columns and no header, and its second is taken for the label. "
        return 1, [unsure + "Add a header that calls one column label."] * (len(filled) > 1)
    filled = [column for column in filled if field_at(header, column)] or filled
    titles = {column: field_at(header, column) for column in filled}
    words = {column: set(words_of(title)) for column, title in titles.items()}
    coordinates = {"y"} if {"x"} in words.values() else set()
    usable = [c for c in filled if not any(map(_METADATA_WORD.fullmatch, words[c])) and not words[c] & coordinates]
    named = [column for column in usable if _is_label_title(titles[column])]
    if not usable or (not named and _are_one_hot(table, filled)):
        raise DataError(
            f"{label_file} has no column of labels: it has {listed(header)}. Give each file one class name or number, "
            "in a column called label."
        )
    exact = [column for column in named if titles[column].lower() == "label"]
    known = [column for column in named if words[column] <= _LABEL_WORDS | _QUALIFIERS]
    known += [column for column in usable if titles[column] == _IMAGENET_TITLE]
    chosen = (exact or known or named or [column for column in usable if column > name_column] or usable)[0]
    if exact or (known and len({*known, *named}) == 1):
        return chosen, []
    return chosen, [
        f"{label_file} has the columns {listed(header)}, and {titles[chosen]} is taken for the label. "
        "Call the right one label in the header."
    ]


def _are_one_hot(table: list[list[str]], columns: list[int]) -> bool:
    marks = [[field_at(fields, column).removesuffix(".0") for column in columns] for fields in table]
    return len(columns) > 2 and all(row.count("1") == 1 and row.count("0") == len(row) - 1 for row in marks)
