"""Reads filtered chunks through h5py, and checks their decoded length.

HDF5 does not: it cuts a chunk that decodes to too much, and fills a short one from whatever follows in memory.
Checking beforehand would read and decode everything twice, so h5py fetches the stored chunks and they are decoded
here: by the engine where it knows the filters, and else through scratch.py.
"""

import functools
import math
import operator
from itertools import product, starmap
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil
from h5py.h5z import FILTER_FLETCHER32, FILTER_NBIT, FILTER_SCALEOFFSET, FILTER_SHUFFLE
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError
from ...storage.failures import check_extent, damaged, raise_if_storage_failed
from .encoding import engine_filters, filters_of, is_plain_type
from .scratch import ScratchDataset, scratch_for

Box = tuple[range, ...]

_CACHE_BYTES = 1 << 20  # as much as HDF5's own chunk cache
# The engine's filters, szip, bzip2 and Blosc2. Others may misread their stored parameters in scratch.py.
_CHECKED_FILTERS = frozenset((1, 2, 3, 32000, 32001, 32004, 32008, 32015, 4, 307, 32026))
_PADDING_FILTERS = frozenset((FILTER_NBIT, FILTER_SCALEOFFSET))  # they give a whole chunk whatever they are given


def with_checked_chunks(dataset: h5py.Dataset) -> h5py.Dataset:
    codes = [one.code for one in filters_of(dataset)]
    can_check = codes and _CHECKED_FILTERS.issuperset(codes) and dataset.dtype.base.kind in "biufc"
    return CheckedDataset(dataset) if can_check else dataset


def is_compressed(dataset: h5py.Dataset) -> bool:
    return bool({one.code for one in filters_of(dataset)} - _PADDING_FILTERS - {FILTER_SHUFFLE, FILTER_FLETCHER32})


def box_of(selection: Any, shape: tuple[int, ...]) -> Box | None:
    """None unless the selection is made of slices without a step."""
    slices = selection if isinstance(selection, tuple) else (selection,)
    box = list(map(range, shape))
    for axis, one in enumerate(slices):
        if axis == len(shape) or not isinstance(one, slice) or one.step not in (None, 1):
            return None
        box[axis] = box[axis][one]
    return tuple(box)


class CheckedDataset(h5py.Dataset):
    """A dataset that decodes its chunks itself when it is sliced."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.id, readonly=True)
        self.engine_filters = engine_filters(dataset) if is_plain_type(dataset) else None
        self._scratches: dict[int, ScratchDataset | None] = {}  # by the mask of skipped filters
        self._chunk_shape: tuple[int, ...] = dataset.chunks
        self._element = dataset.dtype
        self._chunk_bytes = math.prod(self._chunk_shape) * self._element.itemsize
        self._recent: dict[tuple[int, ...], NDArray | None] = {}

    def is_checked(self) -> bool:
        return self.engine_filters is not None or self._scratch(0) is not None

    def _scratch(self, skipped: int) -> ScratchDataset | None:
        """Made on first use, since a plug-in's filter may not be loaded yet when the dataset is opened."""
        if skipped not in self._scratches:
            with phil:
                self._scratches[skipped] = scratch_for(self, skipped)
        return self._scratches[skipped]

    def __getitem__(self, selection: Any, **settings: Any) -> Any:
        box = box_of(selection, self.shape)
        if box is None or settings or not self.is_checked():
            return super().__getitem__(selection, **settings)
        check_extent("a chunk", self._chunk_bytes)
        selected = np.empty(tuple(map(len, box)), self._element)
        if not selected.size:
            return selected
        corner = tuple(side.start for side in box)
        if selected.shape == self._chunk_shape and not any(map(operator.mod, corner, self._chunk_shape)):
            with phil:  # a whole chunk needs neither the cache nor a copy
                whole = self._read_chunk(corner)
                return super().__getitem__(selection) if whole is None else whole
        by_axis = zip(*map(_overlaps, box, self._chunk_shape), strict=True)
        # HDF5 decodes under this lock too, so the loaders that stand for h5py's users decode on one thread.
        with phil:
            for corner, in_chunk, in_box, in_dataset in zip(*starmap(product, by_axis), strict=True):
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
        except (OSError, RuntimeError, MemoryError) as error:  # h5py asks for a random size if no chunk is written
            raise_if_storage_failed(self.file.filename, error)
            return None
        try:
            if self.engine_filters is None:
                scratch = self._scratch(skipped)
                return None if scratch is None else scratch.decode(data)
            chunk = np.empty(self._chunk_bytes, np.uint8)
            _engine.decode_chunk(self.engine_filters, self._element.itemsize, skipped, data, chunk)
            return np.ndarray(self._chunk_shape, self._element, chunk)
        except (ValueError, DataError) as error:
            is_edge = (np.add(corner, self._chunk_shape) > self.shape).any()
            if is_edge and len(data) == self._chunk_bytes:
                return None
            raise damaged(f"in its chunk at {corner}, {error}") from None


@functools.lru_cache(maxsize=256)  # all axes but the samples' repeat from read to read
def _overlaps(side: range, chunk_side: int) -> tuple[tuple[Any, ...], ...]:
    """Along one axis: where the chunks that `side` touches start, and the overlaps in chunk, box and dataset."""
    rows = []
    for at in range(side.start - side.start % chunk_side, side.stop, chunk_side):
        start, stop = max(at, side.start), min(at + chunk_side, side.stop)
        rows.append((at, *(slice(start - origin, stop - origin) for origin in (at, side.start, 0))))
    return tuple(zip(*rows, strict=True))
