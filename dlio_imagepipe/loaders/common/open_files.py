"""Reads spans through a reader's own library, for one thread."""

import errno
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError
from ...dataset.index import Index
from ...readers.base import Description, ReadSamples, Samples
from ...storage import status_of, storage_for
from ...storage.base import Status
from ...storage.failures import BadFile, raise_if_from_system, reading
from .counting import Counter

_T = TypeVar("_T")
_MAX_OPEN = 16


def check_unchanged(index: Index, file: int, status: Status | None = None) -> None:
    """Refuses a file that the index's offsets may no longer fit. `status` spares the call to stat."""
    if index.file_stamps is None:
        return
    path = index.path(file)
    with reading(path):
        if (status := status or status_of(path)) is None:
            raise FileNotFoundError(errno.ENOENT, path)
        check_stamp(status, index.file_stamps[file])


def check_stamp(status: Status, stamp: int) -> None:
    if status.stamp != stamp:
        saved = " If storage.listings or DLIO_IMAGEPIPE_LISTINGS is set, first remove the saved listing in that folder."
        raise BadFile(
            "has changed since it was indexed: its size, modification time or ETag differs. "
            f"Start again to index it anew.{saved if status.tag else ''}"
        )


class OpenFiles:
    """Files of many samples stay open between spans, as they would in a user's own loader. Close it after the epoch."""

    def __init__(self, index: Index, counter: Counter, least_buffer_bytes: int | None = None) -> None:
        self._index = index
        self._counter = counter
        self._least_buffer_bytes = least_buffer_bytes
        self._open: OrderedDict[int, tuple[ReadSamples, ExitStack]] = OrderedDict()
        self._opener_was_used = False
        self._checks_at_open = storage_for(index.root).counts_requests  # a status would cost a request of its own

    def describe(self, file: int) -> Description:
        path = self._index.path(file)
        try:
            return self._timed("open", path, self._index.reader.describe, path)
        except Exception as error:
            raise_if_from_system(path, error)
            raise

    def read(self, file: int, first: int, count: int, stored: object = None) -> Samples:
        """Arrays come in native byte order. `stored` is the bytes of the span's row groups, if the engine read them."""
        path = self._index.path(file)
        try:
            samples = self._read(path, file, first, count, stored)
        except Exception as error:
            raise_if_from_system(path, error)
            raise
        if not self._opener_was_used and not self._index.reader.has_global_lock:
            self._counter.misses_reads = True
        if len(samples.data) != count:
            raise DataError(f"{path} gave {len(samples.data)} samples where {count} were asked for.")
        labels = None if samples.labels is None else np.asarray(samples.labels, np.int64)
        if isinstance(samples.data, np.ndarray):
            return Samples(_native(samples.data), labels)
        return Samples(
            [item if isinstance(item, bytes) else _native(np.asarray(item)) for item in samples.data], labels
        )

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def _read(self, path: str, file: int, first: int, count: int, stored: object) -> Samples:
        index = self._index
        read, stack = self._open.pop(file) if file in self._open else self._enter(path, file)
        with stack:
            samples = self._timed("read", path, read, first, count, *([] if stored is None else [stored]))
            if index.samples_in(file) > 1:
                self._open[file] = (read, stack.pop_all())
        if len(self._open) > _MAX_OPEN:
            self._open.popitem(last=False)[1][1].close()
        return samples

    def _enter(self, path: str, file: int) -> tuple[ReadSamples, ExitStack]:
        index = self._index
        with ExitStack() as stack:
            try:
                opening = index.reader.open(path, partial(self._opener, file), index.layout(file))
                read = self._timed("open", path, stack.enter_context, opening)
            except DataError as error:
                raise_if_from_system(path, error)
                check_unchanged(index, file)  # a changed file is the likelier cause, so it is reported first
                raise
            if not (self._checks_at_open and index.reader.uses_opener):
                check_unchanged(index, file)  # after the open, which refreshes NFS's cached attributes
            return read, stack.pop_all()

    def _opener(self, file: int, path: str) -> BinaryIO:
        self._opener_was_used = True
        opened = self._counter.open(path, self._least_buffer_bytes)
        if self._checks_at_open and path == self._index.path(file):
            check_unchanged(self._index, file, cast(Any, opened).raw.status)
        return opened

    def _timed(self, phase: str, path: str, call: Callable[..., _T], *arguments: Any) -> _T:
        """A library such as h5py opens files itself, so its whole calls are timed in place of the system calls."""
        if not self._index.reader.has_global_lock:
            return call(*arguments)
        with self._counter.library_lock, self._counter.timed(phase, path):
            return call(*arguments)


def _native(array: NDArray) -> NDArray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
