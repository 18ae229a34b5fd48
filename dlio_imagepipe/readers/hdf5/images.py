"""JPEG and PNG files as the elements of a variable-length dataset, and where their bytes lie.

h5py does not tell that, so we follow HDF5's file format. The dataset stores a reference for each element: its length,
the address of a "global heap collection", and the number of an object in that. A collection is a header and then its
objects, each of which has a header with its number and its size.
"""

import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError
from ...storage import storage_for
from ...storage.base import File
from ...storage.failures import check_extent, damaged
from ..layout import RecordLayout
from .encoding import engine_filters

_REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("number", "<u4")])
_COLLECTION = struct.Struct("<5s3xQ")  # the signature with the version, and the size
_OBJECT = struct.Struct("<H6xQ")  # the number and the size. Number 0 is the free space at the end
_NUMBER_BITS = 16
_COLLECTIONS_AT_ONCE = 1024  # an object store fetches their headers in parallel
_WINDOW_BYTES = 4096  # the least size of a collection. One read then serves all the small objects in it


def holds_byte_strings(dataset: h5py.Dataset) -> bool:
    element = h5py.check_vlen_dtype(dataset.dtype)
    return isinstance(element, np.dtype) and element == np.uint8 and dataset.ndim == 1


def image_layout(dataset: h5py.Dataset, path: str, count: int) -> RecordLayout | str:
    """Of the first `count` images, or why only h5py can read them. HDF5 itself may hang on a heap that is refused."""
    if dataset.file.id.get_create_plist().get_sizes() != (8, 8):
        return "short addresses"
    if not (dataset.chunks or dataset.id.get_storage_size()):
        raise damaged("its images were never written")
    with storage_for(path).open_raw(path) as file:
        if dataset.chunks and (filters := engine_filters(dataset)) is not None:
            stored = b"".join(_chunks(dataset, filters, count))
        elif not dataset.chunks and (offset := dataset.id.get_offset()) is not None:
            (stored,) = file.read_ranges([(offset, count * _REFERENCE.itemsize)])
        else:
            return "variable-length data in compact, external or virtual storage, or under an unusual filter"
        if len(stored) < count * _REFERENCE.itemsize:
            raise damaged("its list of images lies past its end")
        return _located(file, np.frombuffer(stored, _REFERENCE, count), dataset.file.userblock_size)


def _chunks(dataset: h5py.Dataset, filters: list[int], count: int) -> Iterator[memoryview]:
    (each,) = dataset.chunks
    if dataset.id.get_num_chunks() * each < len(dataset):
        raise damaged("some of its images were never written")
    check_extent("a chunk", size := each * _REFERENCE.itemsize)
    for first in range(0, count, each):
        skipped, stored = dataset.id.read_direct_chunk((first,))
        try:
            _engine.decode_chunk(filters, _REFERENCE.itemsize, skipped, stored, chunk := np.empty(size, np.uint8))
        except DataError as error:
            raise damaged(f"in its chunk at {first}, {error}") from None
        yield chunk.data


def _located(file: File, references: NDArray, base: int) -> RecordLayout:
    """An element that is empty or was never written gets an empty range, and fails like any other bad image."""
    sizes, offsets = references["length"].astype(np.int64), np.zeros(len(references), np.int64)
    used = references[sizes > 0]
    if (used["collection"] >= file.status.size).any() or (used["number"] >> _NUMBER_BITS).any():
        raise damaged("one of its images lies past its end")
    starts = used["collection"].astype(np.int64) + base
    objects = _objects(file, np.unique(starts).tolist())
    objects = objects[objects[:, 0].argsort()]
    wanted = starts << _NUMBER_BITS | used["number"]
    found = objects[np.searchsorted(objects[:, 0], wanted)]
    if (found[:, 0] != wanted).any() or (found[:, 2] != used["length"]).any():
        raise damaged("its heap does not hold the images that it lists")
    offsets[sizes > 0] = found[:, 1]
    return RecordLayout(offsets, sizes)


def _objects(file: File, starts: list[int]) -> NDArray[np.int64]:
    """For each object of these collections: its collection and number as one key, its offset and its size."""
    rows = array("q", (np.iinfo(np.int64).max, 0, 0))  # this last key ends every search
    limits = [*starts[1:], file.status.size]
    for first in range(0, len(starts), _COLLECTIONS_AT_ONCE):
        some = slice(first, first + _COLLECTIONS_AT_ONCE)
        cursors = [_Cursor(start, start, limit) for start, limit in zip(starts[some], limits[some], strict=True)]
        while cursors:
            windows = file.read_ranges([(cursor.at, _WINDOW_BYTES) for cursor in cursors])
            cursors = [cursor for cursor, window in zip(cursors, windows, strict=True) if cursor.advance(window, rows)]
    return np.frombuffer(rows, np.int64).reshape(-1, 3)


@dataclass
class _Cursor:
    """A place in one collection."""

    start: int
    at: int
    end: int  # until the header is read: where the next collection starts, or the file ends

    def advance(self, window: bytes, rows: "array[int]") -> bool:
        """Notes the objects whose headers lie in `window`, which was read at `at`. Returns whether more follow."""
        origin, broken = self.at, damaged(f"its heap at byte {self.start:,} is broken")
        if len(window) < _COLLECTION.size:
            raise broken
        if self.at == self.start:
            signature, size = _COLLECTION.unpack_from(window)
            if signature != b"GCOL\1" or self.start + size > self.end:
                raise broken
            self.at, self.end = self.start + _COLLECTION.size, self.start + size
        while self.at + _OBJECT.size <= min(self.end, origin + len(window)):
            number, size = _OBJECT.unpack_from(window, self.at - origin)
            following = self.at + (_OBJECT.size + size + -size % 8 if number else size)
            if following > self.end or (not number and following != self.end):
                raise broken
            rows.extend((self.start << _NUMBER_BITS | number, self.at + _OBJECT.size, size))
            self.at = following
        return self.at + _OBJECT.size <= self.end
