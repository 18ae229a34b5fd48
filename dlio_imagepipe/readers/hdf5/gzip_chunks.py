"""Reads gzip chunks through h5py, and checks their length.

HDF5 does not: it cuts a chunk that inflates to too much, and fills one that is short from whatever follows in memory.
Checking beforehand would read and inflate everything twice, so h5py fetches the stored chunks and zlib inflates them.
"""

import functools
import itertools
import math
import zlib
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


class GzipDataset(h5py.Dataset):
    """A dataset that inflates its chunks itself when it is sliced."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.id, readonly=True)
        self._filters_to_undo = [(position, code) for position, (code, _) in enumerate(filters_of(dataset))][::-1]
        self._chunk_shape: tuple[int, ...] = dataset.chunks
        self._element = dataset.dtype
        self._chunk_bytes = math.prod(self._chunk_shape) * self._element.itemsize
        self._recent: dict[tuple[int, ...], NDArray | None] = {}

    def __getitem__(self, selection: Any, **settings: Any) -> Any:
        box = box_of(selection, self.shape)
        if box is None or settings:
            return super().__getitem__(selection, **settings)
        check_extent("a chunk", self._chunk_bytes)
        selected = np.empty([len(side) for side in box], self._element)
        if not selected.size:
            return selected
        by_axis = zip(*map(_overlaps, box, self._chunk_shape), strict=True)
        # HDF5 inflates under this lock too, so the loaders that stand for h5py's users keep h5py's speed.
        with phil:
            for corner, in_chunk, in_box, in_dataset in zip(*(itertools.product(*one) for one in by_axis), strict=True):
                chunk = self._chunk(corner)
                selected[in_box] = super().__getitem__(in_dataset) if chunk is None else chunk[in_chunk]
        return selected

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
        return np.ndarray(self._chunk_shape, self._element, data)

    def _unfiltered(self, data: Any, skipped: int) -> Any:
        most = self._chunk_bytes + self._chunk_bytes // 512 + 256  # an earlier filter may have grown the chunk
        for position, code in self._filters_to_undo:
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


@functools.lru_cache(maxsize=256)  # all axes but the samples' repeat from read to read
def _overlaps(side: range, chunk_side: int) -> tuple[tuple[Any, ...], ...]:
    """Along one axis: where the chunks that `side` touches start, and the overlaps in chunk, box and dataset."""
    rows = []
    for at in range(side.start - side.start % chunk_side, side.stop, chunk_side):
        start, stop = max(at, side.start), min(at + chunk_side, side.stop)
        rows.append((at, *(slice(start - origin, stop - origin) for origin in (at, side.start, 0))))
    return tuple(zip(*rows, strict=True))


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
