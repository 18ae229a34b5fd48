"""Parquet files: a row is a sample, made of the columns that `key` names."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from numpy.typing import NDArray

from ...storage import open_file
from ...storage.failures import BadFile, check_one_sample
from ..base import Description, Opener, Reader, ReadSamples, WriteOptions
from ..layout import Int64s


class ParquetReader(Reader):
    name = "parquet"
    has_columns = True
    suffixes = (".parquet", ".parq", ".pq")
    summary_names = ("_metadata", "_common_metadata")  # Spark and Dask write these footers without rows
    reads_urls = True
    library = "Arrow"
    photo_encoding = "JPEG"
    compressions = ("none", "gzip", "snappy", "lz4", "zstd")

    columns: tuple[str, ...] = ()  # what the key stands for in the first file

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    def infer_options(self, path: str) -> "ParquetReader":
        from .rows import Rows, Table, arrow_reading

        with arrow_reading(path), open_file(path) as file:
            if self.options.sample_axis not in ("auto", 0):
                raise BadFile("is a Parquet file, whose rows are the samples. Leave sample_axis unset.")
            table = Table(file)
            key, label_key, findings = table.choose(file, self.options)
            options = replace(self.options, key=key, label_key=label_key, sample_axis=0)
            rows = Rows(path, file, table, options, None)
            reader = ParquetReader(options, rows.spec)
            reader.classes, reader.columns = rows.classes, tuple(rows.names)
            return reader.with_findings(path, findings)

    def describe(self, path: str) -> Description:
        from .rows import Rows, Table, arrow_reading

        reader = self if self.options.key else self.infer_options(path)
        with arrow_reading(path), open_file(path) as file:
            rows = Rows(path, file, Table(file), reader.options, reader.spec)
            if reader.columns not in ((), tuple(rows.names)):
                raise BadFile("has other columns than the dataset's first file, or another order. List them in key.")
            if reader.classes and rows.classes and rows.classes != reader.classes:
                raise BadFile("names other classes than the dataset's first file does. Keep these files apart.")
            return Description(rows.layout(), rows.spec, library_reason="row groups", details=rows.details())

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        from .rows import arrow_reading, shared_rows

        reader = self if self.options.key else self.infer_options(path)
        with ExitStack() as stack:
            with arrow_reading(path):
                file = stack.enter_context(opener(path))
                rows = shared_rows(path, file, reader.options, reader.spec)
                if layout is None:
                    check_one_sample(rows.count)
            yield partial(rows.read, file)

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        from .writer import write

        write(file, iter(samples), labels, options)
