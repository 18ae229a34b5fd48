"""Reads gzip chunks through h5py, and checks their length.

HDF5 does not: it cuts a chunk that inflates to too much, and fills one that is short from whatever follows in memory.
Checking beforehand would read and inflate everything twice, so h5py fetches the stored chunks and zlib inflates them.
"""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil
from h5py.h5z import FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE
from numpy.typing import NDArray

from ..._engine import fletcher32
from ...storage.failures import check_extent, damaged, raise_if_storage_failed
from .encoding import filters_of, is_plain_type

Box = tuple[range, ...]

_CACHE_BYTES = 1 << 20  # as much as HDF5's own chunk cache
_CHECKSUM_BYTES = 4


def has_gzip(dataset: h5py.Dataset) -> bool:
    return FILTER_DEFLATE in dict(filters_of(dataset))


def can_check(dataset: h5py.Dataset) -> bool:
    codes = dict(filters_of(dataset)).keys()
    is_numeric = dataset.dtype.base.kind in "biufc"
    return codes <= {FILTER_DEFLATE, FILTER_SHUFFLE, FILTER_FLETCHER32} and is_numeric and is_plain_type(dataset)


def box_of(selection: Any, shape: tuple[int, ...]) -> Box | None:
    """None unless the selection is made of slices without a step."""
    parts = selection if isinstance(selection, tuple) else (selection,)
    if len(parts) > len(shape) or not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
        return None
    parts += (slice(None),) * (len(shape) - len(parts))
    return tuple(range(side)[part] for side, part in zip(shape, parts, strict=True))


def slices(box: Box, origin: Sequence[int] = ()) -> tuple[slice, ...]:
    pairs = zip(box, origin or [0] * len(box), strict=True)
    return tuple(slice(side.start - at, side.stop - at, side.step) for side, at in pairs)


class GzipDataset(h5py.Dataset):
    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.id, readonly=True)
        self._codes = [code for code, _ in filters_of(dataset)]
        self._chunk_shape: tuple[int, ...] = dataset.chunks
        self._element = dataset.dtype
        self._chunk_bytes = math.prod(self._chunk_shape) * self._element.itemsize
        self._recent: dict[tuple[int, ...], NDArray | None] = {}

    def __getitem__(self, selection: Any, **settings: Any) -> Any:
        box = box_of(selection, self.shape)
        if box is None or settings:
            return super().__getitem__(selection, **settings)
        check_extent("a chunk", self._chunk_bytes)
        selected, origin = np.empty([len(side) for side in box], self._element), [side.start for side in box]
        for corner, part in self._parts(box) if selected.size else ():
            # HDF5 inflates under this lock too, so the loaders that stand for h5py's users keep h5py's speed.
            with phil:
                chunk = self._chunk(corner)
            values = super().__getitem__(slices(part)) if chunk is None else chunk[slices(part, corner)]
            selected[slices(part, origin)] = values
        return selected

    def _parts(self, box: Box) -> Iterator[tuple[tuple[int, ...], Box]]:
        """The corner of each chunk that the box touches, and what the two share."""
        axes = [
            [
                (at, range(max(at, side.start), min(at + step, side.stop)))
                for at in range(side.start // step * step, side.stop, step)
            ]
            for side, step in zip(box, self._chunk_shape, strict=True)
        ]
        for pairs in itertools.product(*axes):
            corner, part = zip(*pairs, strict=True)
            yield corner, part

    def _chunk(self, corner: tuple[int, ...]) -> NDArray | None:
        chunk = self._recent.pop(corner) if corner in self._recent else self._read_chunk(corner)
        self._recent[corner] = chunk
        if len(self._recent) * self._chunk_bytes > _CACHE_BYTES:
            del self._recent[next(iter(self._recent))]
        return chunk

    def _read_chunk(self, corner: tuple[int, ...]) -> NDArray | None:
        """None for a chunk that h5py must read: an unwritten one, or an edge that may be stored unfiltered."""
        try:
            skipped, data = self.id.read_direct_chunk(corner)
        except (OSError, RuntimeError) as error:
            raise_if_storage_failed(self.file.filename, error)
            return None
        try:
            data = self._unfiltered(data, skipped)
        except (zlib.error, ValueError) as error:
            is_edge = any(
                at + step > side for at, step, side in zip(corner, self._chunk_shape, self.shape, strict=True)
            )
            if is_edge and len(data) == self._chunk_bytes:
                return None
            raise damaged(f"in its chunk at {corner}, {error}") from None
        return np.frombuffer(data, self._element.base).reshape(*self._chunk_shape, *self._element.shape)

    def _unfiltered(self, data: Any, skipped: int) -> Any:
        most = self._chunk_bytes + self._chunk_bytes // 512 + 256  # an earlier filter may have grown the chunk
        for position, code in reversed(list(enumerate(self._codes))):
            if skipped >> position & 1:
                continue
            if code == FILTER_DEFLATE:
                data = _inflated(data, most)
            elif code == FILTER_SHUFFLE:
                data = _unshuffled(data, self._element.itemsize)
            else:
                data = _without_checksum(data)
        if len(data) != self._chunk_bytes:
            raise ValueError(f"there are {len(data):,} bytes where there must be {self._chunk_bytes:,}")
        return data


def _inflated(data: Any, most: int) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, most)
    if not inflater.eof:
        raise ValueError("the gzip stream is too long" if len(inflated) == most else "the gzip stream ends early")
    return inflated


def _unshuffled(data: Any, width: int) -> Any:
    if width == 1:
        return data
    planes = np.frombuffer(data, np.uint8)
    elements, count = np.empty_like(planes), len(planes) // width
    for byte in range(width):  # several times faster than a transposition
        elements[byte : count * width : width] = planes[byte * count : (byte + 1) * count]
    elements[count * width :] = planes[count * width :]
    return elements


def _without_checksum(data: Any) -> memoryview:
    body, stored = memoryview(data)[:-_CHECKSUM_BYTES], bytes(data[-_CHECKSUM_BYTES:])
    computed = fletcher32(body).to_bytes(_CHECKSUM_BYTES, "little")
    as_before_hdf5_1_6_3 = computed[1::-1] + computed[:1:-1]
    if stored not in (computed, as_before_hdf5_1_6_3):
        raise ValueError("the Fletcher-32 checksum is wrong")
    return body
