"""Targets in a text table: a row for each file, with its name and one or more numbers."""

import math

import numpy as np
from numpy.typing import NDArray

from ....core.errors import DataError
from ....core.text import listed
from ...names import Names
from . import spellings_of
from .label_file import MAX_TITLE_LINES, Line, field_at, find_name_column, read_lines, split_fields


def read_target_table(path: str, titles: tuple[str, ...], names: Names) -> NDArray[np.float64]:
    """A number for each file or, with several `titles`, a row of them. Rows for other files are ignored."""
    files = [names[file] for file in range(len(names))]
    names_a_file = {name for file in files for name in spellings_of(file)}.__contains__
    lines, table = _without_titles(read_lines(path), titles)
    has_header = bool(titles) or not (any(map(names_a_file, table[0])) or any(map(_is_number, table[0][1:])))
    header, lines, table = (table[0], lines[1:], table[1:]) if has_header else (None, lines, table)
    named = find_name_column(header, table, names_a_file)
    columns = _columns(path, header, table, titles, named)
    rows: dict[str, list[int]] = {}
    for row, fields in enumerate(table):
        if header and any(fields[len(header) :]):
            raise DataError(f"Line {lines[row][0]} of {path} has more fields than the header. Write 0.25, not 0,25.")
        rows.setdefault(field_at(fields, named).removeprefix("./"), []).append(row)

    owners: dict[str, str] = {}
    values = np.empty((len(files), len(columns)))
    for number, file in enumerate(files):
        if (name := next(filter(rows.__contains__, spellings_of(file)), None)) is None:
            raise DataError(
                f"{path} has no line for {file}. Add one, or leave the file out of the source. A table has a line for "
                "each file: for a target for each sample of a stack, give an NPY file."
            )
        if owners.setdefault(name, file) != file:
            raise DataError(f"{name} in {path} could be {owners[name]} or {file}. Name files by their relative paths.")
        first, *others = ([_number(path, lines[row], table[row], each) for each in columns] for row in rows[name])
        if any(not np.array_equal(first, other, equal_nan=True) for other in others):
            raise DataError(f"{path} has lines with different numbers for {name}. Give each file one line.")
        values[number] = first
    return values if len(titles) > 1 else values[:, 0]


def _without_titles(lines: list[Line], titles: tuple[str, ...]) -> tuple[list[Line], list[list[str]]]:
    """The table's lines, and their fields. Commas are the last choice of a delimiter, since they may be decimal."""
    delimiter = next((mark for mark in "\t;," if all(mark in line for _, line in lines[-2:])), None)
    texts = (line.removeprefix("# ") for _, line in lines)  # as `numpy.savetxt` starts a header
    table = [split_fields(text, delimiter) if delimiter else text.split() for text in texts]

    def starts_table(fields: list[str]) -> bool:
        if titles:
            return set(titles) <= set(fields)
        return sum(map(bool, fields)) > 1 if delimiter else len(fields) == len(table[-1])

    start = next((place for place, fields in enumerate(table[:MAX_TITLE_LINES]) if starts_table(fields)), 0)
    return lines[start:], table[start:]


def _columns(
    path: str, header: list[str] | None, table: list[list[str]], titles: tuple[str, ...], named: int
) -> list[int]:
    if header and titles:
        for title in titles:
            if header.count(title) != 1:
                raise DataError(f"{path} needs one column called {title}, but has {', '.join(header)}.")
        return list(map(header.index, titles))
    width = len(header) if header else max(map(len, table), default=0)
    others = [column for column in range(width) if column != named and (not header or header[column])]
    filled = [column for column in others if any(field_at(fields, column) for fields in table)]
    if len(filled) != 1:
        found = f"the columns {listed(header)}" if header else f"{width} columns and no header"
        raise DataError(f"{path} has {found}. Name the targets' column in a header, and with target_key.")
    return filled


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def _number(path: str, line: Line, fields: list[str], column: int) -> float:
    """A decimal comma counts only between semicolons. Elsewhere 1,234 might be a thousand and more."""
    text = field_at(fields, column)
    if (
        _is_number(text)
        and ("," not in text or ";" in line[1])
        and not math.isinf(value := float(text.replace(",", ".")))
    ):
        return value
    raise DataError(
        f"Line {line[0]} of {path} has {text[:80]!r} for a target. Write a number such as 0.25, or nan for none."
    )
