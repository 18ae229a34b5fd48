"""Rows of comma-separated numbers: finding them in a file, and converting them without the GIL."""

import codecs
import csv
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...storage.failures import BadFile, damaged
from ..layout import Int64s
from .compression import MAX_TEXT_BYTES

_PADDING = b' \t\r\n"'
_CONVERTED_BYTES = 1 << 20  # of rows at a time, which bounds Arrow's copies
_MAX_SHOWN = 40


@dataclass(frozen=True)
class Rows:
    header: tuple[str, ...]  # empty if the file has none
    first: bytes  # the first row below it
    borders: Int64s  # where each row starts, and where the last one ends. Blank lines count to the row before
    labels: list[bytes]

    @property
    def count(self) -> int:
        return len(self.borders) - 1


def find_rows(file: BinaryIO, label_name: str | None = None, most: int | None = None) -> Rows:
    """Checks that all rows are equally wide, and keeps the fields of the column `label_name`, if there is one."""
    lines = _lines(file)
    top = list(islice(lines, 1))
    header = _header(top[0][2]) if top else ()
    label = header.index(label_name) if label_name in header else None
    borders, labels, first, commas, end = array("q"), [], b"", len(header) - 1, 0
    for number, start, line in islice(lines if header else chain(top, lines), most):
        first, found = first or line, line.count(b",")
        commas = found if commas < 0 else commas
        if found != commas and b";" in line:
            raise BadFile(f"has semicolons in line {number:,}. Save it with commas between fields, and decimal points.")
        if found != commas:
            raise BadFile(
                f"has {found + 1:,} fields in line {number:,}, but {commas + 1:,} in its first line. It may be cut "
                "short. Every row needs the same count of numbers, with commas between them."
            )
        if label is not None:
            labels.append(line.split(b",", label + 1)[label])
        borders.append(start)
        end = start + len(line)
    borders.append(end)
    return Rows(header, first, np.frombuffer(borders, np.int64), labels)


def _lines(file: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """The number, the offset and the text of each line that is not blank."""
    head = file.read(len(codecs.BOM_UTF8))
    if not head:
        raise damaged("it is empty")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadFile("is UTF-16 text. Save it as UTF-8.")
    start = file.seek(len(head) if head == codecs.BOM_UTF8 else 0)
    for number, line in enumerate(iter(lambda: file.readline(MAX_TEXT_BYTES + 1), b""), 1):
        if len(line) > MAX_TEXT_BYTES:
            raise BadFile(f"has a line past the limit of {MAX_TEXT_BYTES:,} bytes. Store such samples as NPY or HDF5.")
        if not line.isspace():
            yield number, start, line
        start += len(line)


def _header(line: bytes) -> tuple[str, ...]:
    """The names, if this line is a header. Any numbers in one count its columns, so a damaged row cannot pass."""
    if b"\r" in line.rstrip():
        raise BadFile("ends its lines with CR alone. Save it with LF or CRLF.")
    if (start := line[:_MAX_SHOWN].partition(b",")[0]) != b"0" and _is_number(start):
        return ()
    try:
        fields = next(csv.reader([line.decode(errors="replace").strip()], skipinitialspace=True))
    except csv.Error as error:
        raise damaged(error) from None
    names = tuple(field.removeprefix("#").strip() for field in fields)  # np.savetxt starts a header with #
    numbers = [name for name in names if _is_number(name)]
    return names if any(names) and len(numbers) < len(names) and count_from_zero(numbers) else ()


def count_from_zero(fields: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to unnamed columns."""
    return all(field == str(number) for number, field in enumerate(fields))


def _is_number(field: str | bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def to_numbers(rows: Sequence[bytes], first_row: int, skipped: int = 0) -> NDArray[np.float64]:
    """A row for each, without its `skipped` first fields, which may hold anything."""
    if skipped:
        rows = [row.split(b",", skipped)[-1] for row in rows]
    numbers = np.empty((len(rows), rows[0].count(b",") + 1))
    step = max(_CONVERTED_BYTES // (len(rows[0]) + 1), 1)
    for at in range(0, len(rows), step):
        some, converted = rows[at : at + step], numbers[at : at + step]
        if not _engine.short_decimals(some, converted):
            converted[:] = _converted(some, first_row + at).reshape(-1, numbers.shape[1])
    return numbers


def _converted(rows: Sequence[bytes], first_row: int) -> NDArray[np.float64]:
    import pyarrow as pa
    import pyarrow.compute as pc

    fields = pc.split_pattern(pa.array([row.strip() for row in rows], pa.large_binary()), ",").flatten()
    with suppress(pa.ArrowInvalid):
        return np.asarray(fields.cast(pa.float64()))
    fields = pc.ascii_trim(fields.view(pa.large_string()), _PADDING.decode()).view(pa.large_binary())
    with suppress(pa.ArrowInvalid):
        return np.asarray(fields.cast(pa.float64()))
    good, bad = 0, len(fields)  # the first bad field is found by bisection, since a row may have millions
    while bad - good > 1:
        try:
            fields[good : (middle := (good + bad) // 2)].cast(pa.float64())
            good = middle
        except pa.ArrowInvalid:
            bad = middle
    field = fields[good].as_py()[:_MAX_SHOWN].decode(errors="replace")
    raise BadFile(
        f"has {repr(field) if field else 'an empty field'} in row {first_row + good * len(rows) // len(fields) + 1:,} "
        "of its samples, which is no number. Rows hold numbers with commas between them, and nan for a missing one."
    )


def to_text(sample: NDArray) -> bytes:
    """One row, with the fewest digits that tell each value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = np.ravel(sample.astype(np.float32) if sample.dtype == np.float16 else sample)
    fields = pa.LargeListArray.from_arrays([0, len(values)], pa.array(values).cast(pa.large_string()))
    row: bytes = pc.binary_join(fields, pa.scalar(",", pa.large_string())).view(pa.large_binary())[0].as_py()
    return row + b"\n"
