"""Reads a virtual dataset from its sources, so that their chunks are checked as those of any other dataset are."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from .checked_chunks import Box, CheckedDataset, box_of, is_compressed

OpenSource = Callable[[h5py.Dataset, str, str], h5py.Dataset]  # (virtual dataset, file name, dataset name)


def has_unchecked_chunks(dataset: h5py.Dataset) -> bool:
    """Whether HDF5 decompresses some of the chunks with no check of their length."""
    if isinstance(dataset, VirtualDataset):
        return any(map(has_unchecked_chunks if dataset.is_regular() else _has_compressed_chunks, dataset.sources()))
    return is_compressed(dataset) and not (isinstance(dataset, CheckedDataset) and dataset.is_checked())


def narrowed_types(dataset: h5py.Dataset) -> Iterator[tuple[np.dtype, np.dtype]]:
    """The type of each source whose values HDF5 may clip or round, with the virtual type that it converts them to."""
    for source in dataset.sources() if isinstance(dataset, VirtualDataset) else ():
        if not np.can_cast(source.dtype.base, dataset.dtype.base):
            yield source.dtype.base, dataset.dtype.base
        yield from narrowed_types(source)


class _Mapping(NamedTuple):
    names: tuple[str, str]  # of the source's file and dataset
    filled: Box | None  # the part of the virtual dataset; None if it is irregular or unlimited
    taken: h5py.h5s.SpaceID  # the part of the source


class VirtualDataset(h5py.Dataset):
    """Reads its filtered sources itself, since HDF5 would read them unchecked."""

    def __init__(self, dataset: h5py.Dataset, open_source: OpenSource) -> None:
        super().__init__(dataset.id, readonly=True)
        self._open_source = open_source
        self._sources: dict[tuple[str, str], h5py.Dataset] = {}

    def __getitem__(self, selection: Any, **settings: Any) -> Any:
        box = box_of(selection, self.shape)
        mappings = self._touching(box) if box and not settings else []
        taken = [self._taken(mapping) for mapping in mappings]
        if None in taken or not any(isinstance(self._source(one), CheckedDataset | VirtualDataset) for one in mappings):
            return super().__getitem__(selection, **settings)
        assert box is not None
        selected = np.full([len(side) for side in box], self.fillvalue, self.dtype)
        for mapping, source_box in zip(mappings, taken, strict=True):
            assert mapping.filled is not None and source_box is not None
            _copy(self._source(mapping), source_box, mapping.filled, box, selected)
        return selected

    def is_regular(self) -> bool:
        """Whether every mapping can be read here. HDF5 reads the others."""
        return all(self._taken(mapping) is not None for mapping in self._mappings)

    def boxes(self) -> Iterator[tuple[h5py.Dataset, Box, Box]]:
        """For each mapping of a regular dataset: the source, the part of it that is taken, and the part it fills."""
        for mapping in self._mappings:
            taken = self._taken(mapping)
            assert taken is not None and mapping.filled is not None
            yield self._source(mapping), taken, mapping.filled

    def sources(self) -> Iterator[h5py.Dataset]:
        return map(self._source, self._mappings)

    @cached_property
    def _mappings(self) -> list[_Mapping]:
        settings = self.id.get_create_plist()
        spaces = enumerate(map(settings.get_virtual_vspace, range(settings.get_virtual_count())))
        return [
            _Mapping(
                (settings.get_virtual_filename(i), settings.get_virtual_dsetname(i)),
                _selected_box(filled, self.shape),
                settings.get_virtual_srcspace(i),
            )
            for i, filled in spaces
            if filled.get_select_type() != h5py.h5s.SEL_NONE
        ]

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        """By mapping and axis, the start and the end of what is filled."""
        boxes = [mapping.filled or map(range, self.shape) for mapping in self._mappings]
        ends = [[(side.start, side.stop) for side in box] for box in boxes]
        return np.array(ends, np.int64).reshape(-1, self.ndim, 2)

    def _touching(self, box: Box) -> list[_Mapping]:
        starts, stops = np.array([(side.start, side.stop) for side in box]).T
        touches = ((self._bounds[..., 0] < stops) & (self._bounds[..., 1] > starts)).all(axis=1)
        return [self._mappings[i] for i in np.flatnonzero(touches)]

    def _source(self, mapping: _Mapping) -> h5py.Dataset:
        if mapping.names not in self._sources:
            self._sources[mapping.names] = self._open_source(self, *mapping.names)
        return self._sources[mapping.names]

    def _taken(self, mapping: _Mapping) -> Box | None:
        """The source's part, if it is a solid block that goes to its place without a change of shape or values."""
        if mapping.filled is None:
            return None
        source = self._source(mapping)
        taken = _selected_box(mapping.taken, source.shape)
        if taken is None or any(side.step > 1 for side in taken) or _long_sides(taken) != _long_sides(mapping.filled):
            return None
        return taken if np.can_cast(source.dtype, self.dtype) and not self.dtype.shape else None


def _has_compressed_chunks(dataset: h5py.Dataset) -> bool:
    if isinstance(dataset, VirtualDataset):
        return any(map(_has_compressed_chunks, dataset.sources()))
    return is_compressed(dataset)


def _long_sides(box: Box) -> list[int]:
    return [len(side) for side in box if len(side) != 1]


def _selected_box(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> Box | None:
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return tuple(map(range, shape))
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return None
    sides = []
    for start, stride, count, block in zip(*space.get_regular_hyperslab(), strict=True):
        is_solid = count == 1 or stride == block
        if h5py.h5s.UNLIMITED in (count, block) or not (is_solid or block == 1):
            return None
        sides.append(range(start, start + count * block) if is_solid else range(start, start + count * stride, stride))
    return tuple(sides)


def _slices(box: Box, origin: Sequence[int] = ()) -> tuple[slice, ...]:
    pairs = zip(box, origin or [0] * len(box), strict=True)
    return tuple(slice(side.start - at, side.stop - at, side.step) for side, at in pairs)


def _copy(source: h5py.Dataset, taken: Box, filled: Box, wanted: Box, selected: NDArray) -> None:
    """Copies the overlap of a mapping and the box `wanted` into `selected`, which is the array for that box."""
    cuts = [
        slice(bisect_left(side, part.start), bisect_left(side, part.stop))
        for side, part in zip(filled, wanted, strict=True)
    ]
    places = tuple(side[cut] for side, cut in zip(filled, cuts, strict=True))
    shape = [len(side) for side in places]
    if not math.prod(shape):
        return
    long_cuts = (cut for side, cut in zip(filled, cuts, strict=True) if len(side) != 1)
    part = tuple(side if len(side) == 1 else side[next(long_cuts)] for side in taken)
    selected[_slices(places, [side.start for side in wanted])] = np.reshape(source[_slices(part)], shape)
