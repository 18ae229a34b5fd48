"""CSV files with a sample in each row, as DLIO writes them, and as pandas, NumPy and spreadsheets do."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ...storage import open_file
from ...storage.failures import BadFile, check_extent, check_one_sample, damaged, reading
from .. import choice
from ..arrays import as_labels
from ..base import Description, Findings, Opener, Reader, ReadSamples, Samples, SampleSpec, WriteOptions
from ..layout import ArrayLayout, Int64s, Layout, RecordLayout, is_array, record_borders
from .compression import MAX_TEXT_BYTES, SUFFIXES, compressing, compression_of, inflated
from .text import Rows, count_from_zero, find_rows, to_numbers, to_text

_DTYPE = np.dtype(np.float64)  # text has no type, and a later row may hold a fraction


class CsvReader(Reader):
    name = "csv"
    suffixes = tuple(SUFFIXES.values())
    has_common_suffix = True
    reads_urls = True
    library = "Arrow"
    stores_labels = False
    writes_text = True
    compressions = tuple(SUFFIXES)

    # From the first file's header. Every file must agree with it.
    _header: tuple[str, ...] = ()
    _label_name: str | None = None  # this column is never part of a sample, even if its labels are not used

    def infer_options(self, path: str) -> Reader:
        with reading(path), open_file(path) as file:
            if self.options.key or self.options.sample_axis not in ("auto", 0):
                raise BadFile("has a sample in each row. Leave key and sample_axis unset.")
            rows = find_rows(_text_of(file), most=1)
            if not rows.count:
                raise BadFile("has no rows of numbers with commas between them.")
            asked, findings = self.options.label_key, Findings()
            if asked and asked not in rows.header:
                raise choice.missing("label_key", asked, rows.header)
            found = None if asked else _choose_label(rows, findings)
            options = replace(self.options, label_key=asked or (found if asked is None else None))
            reader = CsvReader(options, SampleSpec(_DTYPE, (None,)))
            reader._header, reader._label_name = _telling(rows.header), asked or found
            reader._samples([rows.first], 0)
        return reader.with_findings(path, findings if asked is None else Findings())

    def describe(self, path: str) -> Description:
        with reading(path), open_file(path) as file:
            compression = compression_of(file)
            rows = self._rows(_text_of(file))
            if not rows.count:
                return Description(RecordLayout(rows.borders))
            width = np.size(self._samples([rows.first], 0).data[0])
            labels = self._labels(to_numbers(rows.labels, 0)) if self.options.label_key else None
            layout: Layout = RecordLayout(rows.borders, by_library=True)
            if compression != "none":  # the whole file is one chunk
                shape, whole = (rows.count, width), np.array([[0, file.tell(), 0]])
                layout = ArrayLayout(_DTYPE, shape, 0, shape, whole, by_library=True)
        details = {"compression": compression, "header": "yes" if rows.header else "no"}
        return Description(layout, SampleSpec(_DTYPE, (width,)), labels, "CSV text", details, warning=_warning(rows))

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            assert layout is not None
            borders = record_borders(layout, first, count)
            with reading(path):
                check_extent("rows", size := int(borders[-1] - borders[0]))
                file.seek(borders[0])
                if len(text := file.read(size)) != size:
                    raise damaged(f"it ends before byte {borders[-1]:,}")
                rows = [text[start:end] for start, end in pairwise((borders - borders[0]).tolist())]
                return self._samples(rows, first)

        with ExitStack() as stack:
            with reading(path):
                file = stack.enter_context(opener(path))
                if layout is None or is_array(layout):  # the index has no offsets, so the text is held and searched
                    file = inflated(file, compression_of(file))
                    held = self._rows(file)
                    if layout is None:
                        check_one_sample(held.count)
                    layout = RecordLayout(held.borders).words()
            yield read

    def _rows(self, text: BinaryIO) -> Rows:
        rows = find_rows(text, self.options.label_key)
        if rows.count and _telling(rows.header) != self._header:
            raise BadFile(
                f"has {_in_words(rows.header)}, but the dataset's first file has {_in_words(self._header)}. "
                "Give every file the same columns in the same order."
            )
        return rows

    def _samples(self, rows: list[bytes], first_row: int) -> Samples:
        skipped = int(self._header[:1] == ("",))  # pandas writes its index under an empty name
        numbers = to_numbers(rows, first_row, skipped)
        if self._label_name is None:
            return Samples(numbers)
        if numbers.shape[1] == 1:
            raise BadFile(f"has only the labels {self._label_name!r}, and no column of samples.")
        column = self._header.index(self._label_name) - skipped
        labels = self._labels(numbers[:, column]) if self.options.label_key else None
        return Samples(np.delete(numbers, column, axis=1), labels)

    def _labels(self, numbers: NDArray[np.float64]) -> NDArray[np.int64]:
        return as_labels(str(self._label_name), numbers)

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


def _choose_label(rows: Rows, findings: Findings) -> str | None:
    """A column named x or y is more often a coordinate, or a target with fractions, than a class."""
    named = [name for name in rows.header if name.lower() in ("label", "labels")]
    if not named and (likely := choice.label_like("", rows.header)):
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
