"""The chosen columns of one Parquet file, as samples."""

import math
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, cast

import pyarrow as pa

from ...core.errors import DataError, StorageError
from ...storage import status_of
from ...storage.failures import BadFile, check_extent, damaged, reading
from .. import choice
from ..base import IMAGE_SPEC, ReadOptions, Samples, SampleSpec
from ..layout import GroupLayout
from . import columns
from .table import Table

_KEPT_BYTES = 64 << 20

# A footer of 200 columns and 768 row groups takes about 25 MB once parsed, so the threads that have a file open share
# it. A loader closes a file that fails, so each thread holds on to the last such one.
_in_use: "weakref.WeakValueDictionary[object, Rows]" = weakref.WeakValueDictionary()
_last_failed = threading.local()


def arrow_reading(path: str) -> AbstractContextManager[None]:
    return reading(path, pa.ArrowException, UnicodeDecodeError)


def shared_rows(path: str, file: BinaryIO, options: ReadOptions, spec: SampleSpec | None) -> "Rows":
    key = path, getattr(cast(Any, file).raw, "status", None) or status_of(path), options, spec
    return _in_use.get(key) or _in_use.setdefault(key, Rows(path, file, Table(file), options, spec))


class Rows:
    """`spec` is the dataset's, which tells whether binary values are images."""

    def __init__(self, path: str, file: BinaryIO, table: Table, options: ReadOptions, spec: SampleSpec | None) -> None:
        self._path, self._table, self.names = path, table, table.names(options)
        self._label_key = label_key = options.label_key
        if label_key and label_key not in table.types:
            raise choice.missing("label_key", label_key, table.types)
        if label_key and getattr(columns.spec_of(table.types[label_key]), "shape", None) != ():
            raise BadFile(f"has {table.types[label_key]} in {label_key!r}. Labels are one whole number a row.")
        self._leaves = table.leaves([*self.names, *filter(None, [label_key])])
        self.count = table.starts[-1]
        self.spec = columns.joined_spec([self._spec_of(file, name, spec) for name in self.names])
        names = table.feature(label_key or "").get("names")
        self.classes = tuple(map(str, names)) if isinstance(names, list) else ()
        self._kept: dict[int, pa.Table | str] | None = None  # after a failure: row groups, or what is wrong with them

    def _spec_of(self, file: BinaryIO, name: str, known: SampleSpec | None) -> SampleSpec:
        kind, is_alone = self._table.types[name], len(self.names) == 1
        if is_alone and (known.encoded if known and columns.is_bytes(kind) else self._table.holds_images(file, name)):
            return IMAGE_SPEC
        if spec := columns.spec_of(kind):
            return spec
        raise BadFile(
            f"has {self._table.feature(name).get('_type', kind)} in {name!r}. "
            "A sample is one column of images alone, or columns of numbers: name those with key."
        )

    def layout(self) -> GroupLayout:
        table, groups = self._table, self._table.groups_of(0, self.count)
        sample_bytes = math.prod(side or 0 for side in self.spec.shape) * self.spec.dtype.itemsize
        check_extent("a row group", max(table.counts, default=0) * sample_bytes)
        ranges = [table.ranges(group, self._leaves) for group in groups]
        return GroupLayout([table.counts[group] for group in groups], ranges, sample_bytes)

    def details(self) -> dict[str, str]:
        table = self._table
        return {
            "columns": f"{len({*self.names, self._label_key or None} - {None}):,} of {len(table.types):,} are read",
            "row groups": f"up to {max(table.counts, default=0):,} rows",
            "compression": ", ".join(sorted(table.codecs(self._leaves))),
        }

    def read(self, file: BinaryIO, first: int, count: int, stored: Any = None) -> Samples:
        """`stored` is as for `Table.read`."""
        try:
            with arrow_reading(self._path):
                if first + count > self.count:
                    raise damaged(f"it has {self.count:,} rows, but had {first + count:,} or more when it was indexed")
                groups = self._table.groups_of(first, first + count)
                if count == 1:
                    found = self._retried(file, groups[0])
                else:
                    found = self._table.read(file, groups, self._leaves, stored)
                return self._samples(found.slice(first - self._table.starts[groups[0]], count))
        except DataError:
            self._kept, _last_failed.rows = self._kept or {}, self
            raise

    def _retried(self, file: BinaryIO, group: int) -> pa.Table:
        """The loaders retry the rows of a failed span one by one, which must not read their group again for each."""
        if (kept := self._kept) is None:
            return self._table.read(file, [group], self._leaves)
        if (found := kept.get(group)) is None:
            try:
                with arrow_reading(self._path):
                    found = self._table.read(file, [group], self._leaves)
            except StorageError:
                raise
            except DataError as error:
                found = str(error)
            if sum(getattr(one, "nbytes", 0) for one in list(kept.values())) > _KEPT_BYTES:
                kept.clear()
            kept[group] = found
        if isinstance(found, str):
            raise DataError(found)
        return found

    def _samples(self, rows: pa.Table) -> Samples:
        label_key, names = self._label_key, self.names
        labels = columns.labels(rows[label_key], label_key) if label_key else None
        # Arrow cuts a column of more than 2 GiB into batches.
        batches = [[batch[name] for name in names] for batch in rows.to_batches() if len(batch)]
        if self.spec.encoded:
            return Samples(columns.joined([columns.images(batch[0], names[0]) for batch in batches]), labels)
        return Samples(columns.joined([columns.arrays(batch, names, self.spec.dtype) for batch in batches]), labels)
