"""CSV files with a sample in each row, as DLIO writes them, and as pandas, NumPy and spreadsheets do."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ...storage import open_file
from ...storage.failures import BadFile, check_extent, check_one_sample, read_exactly, reading
from .. import choice
from ..arrays import as_labels
from ..base import Description, FileReader, Findings, Reader, ReadSamples, Samples, SampleSpec, WriteOptions
from ..layout import ArrayLayout, Int64s, Layout, RecordLayout, is_array, record_borders
from .compression import MAX_TEXT_BYTES, SUFFIXES, compressing, compression_of, inflated
from .text import Rows, count_from_zero, find_rows, to_numbers, to_text

_DTYPE = np.dtype(np.float64)  # text has no type, and a later row may hold a fraction


class CsvReader(FileReader):
    name = "csv"
    suffixes = tuple(SUFFIXES.values())
    has_common_suffix = True
    has_columns = True
    library = "Arrow"
    stores_labels = False
    writes_text = True
    compressions = tuple(SUFFIXES)

    # From the first file's header. Every file must agree with it.
    _header: tuple[str, ...] = ()
    _columns: tuple[int, ...] = ()  # those of a sample, counted without pandas' index; () for all

    def infer_options(self, path: str) -> Reader:
        with reading(path), open_file(path) as file:
            if self.options.sample_axis not in ("auto", 0):
                raise BadFile("has a sample in each row. Leave sample_axis unset.")
            rows = find_rows(_text_of(file), most=1)
            if not rows.count:
                raise BadFile("has no rows of numbers with commas between them.")
            asked, findings = self.options.label_key, Findings()
            if asked and asked not in rows.header:
                raise choice.missing("label_key", asked, rows.header)
            keys, targets = (_named(text, rows.header) for text in (self.options.key, self.options.target_key))
            others = [name for name in rows.header if name not in keys and name not in targets]
            found = None if asked else _choose_label(others, findings)
            options = replace(self.options, label_key=asked or (found if asked is None else None))
            reader = CsvReader(options, SampleSpec(_DTYPE, () if len(keys) == 1 else (None,)))
            reader._header = _telling(rows.header)
            if keys or targets or asked or found:
                # The labels' column is no part of a sample, even if they are not used.
                reader._header, reader._columns = rows.header, _columns(rows.header, keys, {asked or found, *targets})
            reader._samples([rows.first], 0)
        return reader.with_findings(path, findings if asked is None and not keys else Findings())

    def describe(self, path: str) -> Description:
        with reading(path), open_file(path) as file:
            compression = compression_of(file)
            rows = self._rows(_text_of(file))
            if not rows.count:
                return Description(RecordLayout(rows.borders))
            sample_shape = np.shape(self._samples([rows.first], 0).data[0])
            labels = self._labels(to_numbers(rows.labels, 0)) if self.options.label_key else None
            layout: Layout = RecordLayout(rows.borders, by_library=True)
            if compression != "none":  # the whole file is one chunk
                shape, whole = (rows.count, *sample_shape), np.array([[0, file.tell(), 0]])
                layout = ArrayLayout(_DTYPE, shape, 0, shape, whole, by_library=True)
        details = {"compression": compression, "header": "yes" if rows.header else "no"}
        return Description(
            layout, SampleSpec(_DTYPE, sample_shape), labels, "CSV text", details, warning=_warning(rows)
        )

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        if layout is None or is_array(layout):  # the index has no offsets, so the text is held and searched
            file = inflated(file, compression_of(file))
            held = self._rows(file)
            if layout is None:
                check_one_sample(held.count)
            layout = RecordLayout(held.borders).words()
        return partial(self._read, file, layout)

    def _read(self, file: BinaryIO, layout: Int64s, first: int, count: int) -> Samples:
        borders = record_borders(layout, first, count)
        check_extent("rows", size := int(borders[-1] - borders[0]))
        text = read_exactly(file, int(borders[0]), size)
        return self._samples([text[start:end] for start, end in pairwise((borders - borders[0]).tolist())], first)

    def _rows(self, text: BinaryIO) -> Rows:
        rows = find_rows(text, self.options.label_key)
        if rows.count and (rows.header if self._columns else _telling(rows.header)) != self._header:
            raise BadFile(
                f"has {_in_words(rows.header)}, but the dataset's first file has {_in_words(self._header)}. "
                "Give every file the same columns in the same order."
            )
        return rows

    def _samples(self, rows: list[bytes], first_row: int) -> Samples:
        skipped = int(self._header[:1] == ("",))  # pandas writes its index under an empty name
        numbers = to_numbers(rows, first_row, skipped)
        if not self._columns:
            return Samples(numbers)
        label_key, is_number = self.options.label_key, self.spec and not self.spec.shape
        labels = self._labels(numbers[:, self._header.index(label_key) - skipped]) if label_key else None
        return Samples(numbers.take(self._columns[0] if is_number else self._columns, axis=1), labels)

    def _labels(self, numbers: NDArray[np.float64]) -> NDArray[np.int64]:
        return as_labels(str(self.options.label_key), numbers)

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        held = 0
        with compressing(file, options) as stream:
            for sample in samples:
                row = to_text(np.asarray(sample))
                held = len(row) + (0 if options.compression == "none" else held)
                if held > MAX_TEXT_BYTES:
                    raise ConfigError(
                        f"A row of CSV, or all of a compressed file, would pass the limit of {MAX_TEXT_BYTES:,} bytes "
                        "of text. Ask for smaller samples, or fewer a file."
                    )
                stream.write(row)

    @classmethod
    def generated_suffix(cls, options: WriteOptions) -> str:
        return SUFFIXES[options.compression]


def _text_of(file: BinaryIO) -> BinaryIO:
    compression = compression_of(file)
    return file if compression == "none" else inflated(file, compression)


def _named(text: str | None, header: tuple[str, ...]) -> list[str]:
    """The columns that a setting names."""
    if not text:
        return []
    names = [text] if text in header else [name.strip() for name in text.split(",")]
    for name in names:
        if not name or name not in header:
            has = f"it has {choice.listed(header)}" if header else "it has no header"
            raise BadFile(f"has no column {name!r}: {has}. Columns are chosen by their names in the header.")
    return names


def _columns(header: tuple[str, ...], keys: list[str], left_out: set[str | None]) -> tuple[int, ...]:
    names = header[header[:1] == ("",) :]
    columns = tuple(map(names.index, keys)) or tuple(at for at, name in enumerate(names) if name not in left_out)
    if not columns:
        raise BadFile(f"has only the labels or targets {choice.listed(names)}, and no column of samples.")
    return columns


def _choose_label(header: list[str], findings: Findings) -> str | None:
    """A column named x or y is more often a coordinate, or a target with fractions, than a class."""
    named = [name for name in header if name.lower() in ("label", "labels")]
    if not named and (likely := choice.label_like("", header)):
        findings.guesses.append(
            f"has the column {likely[0]!r}, which is read as part of each sample. Set "
            f"{choice.option('label_key', likely[0])} if it holds the labels, or {choice.NO_LABELS} to accept this."
        )
    return named[0] if named else None


def _telling(header: tuple[str, ...]) -> tuple[str, ...]:
    """The header without names that only count the columns, of which each of DLIO's files may have its own number."""
    index = header[:1] if header[:1] == ("",) else ()
    return index if count_from_zero(header[len(index) :]) else header


def _in_words(header: tuple[str, ...]) -> str:
    return f"the header {','.join(header)[:200]!r}" if header else "no header"


def _warning(rows: Rows) -> str | None:
    if rows.header or not rows.first.startswith(b"0,1") or not count_from_zero(rows.first.decode().strip().split(",")):
        return None
    return (
        "starts with the row 0,1,..., which is read as a sample. If it is the header that pandas gives to unnamed "
        "columns, write the file with header=False."
    )
