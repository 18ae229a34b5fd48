"""The layout of samples that lie in several datasets: those that a master file links to, or a stack."""

from collections.abc import Iterator
from dataclasses import replace

import h5py
import numpy as np

from ... import storage
from ...storage.failures import BadFile
from ..arrays import SampledArray, native
from ..layout import ArrayLayout, LinkedArray, LinkedLayout, LinkedPart
from .checked_chunks import Box
from .locate import layout_of, samples_together
from .source import Source
from .virtual import VirtualDataset


def joined_layout(source: Source) -> LinkedLayout | str:
    """The layout, or why only h5py can read these samples."""
    array, axis = source.array, source.array.axis
    virtual = [dataset for dataset in source.datasets if isinstance(dataset, VirtualDataset)]
    if not all(dataset.is_regular() for dataset in virtual):
        return "irregular virtual mapping"
    fills = {np.array(dataset.fillvalue, native(array.dtype)).tobytes().rstrip(b"\0") for dataset in virtual}
    fill = fills.pop() if fills else b""
    if fills or len(fill) > 8:
        return "unusual fill value of a virtual dataset"
    located: dict[tuple[int, int | None], LinkedArray] = {}
    parts = []
    for dataset, taken, filled in _boxes(source):
        samples = range(1) if axis is None else filled[axis]
        own_axis = axis if len(taken) == len(filled) else None
        box, own_box = _without(filled, axis), _without(taken, own_axis)
        if (id(dataset), own_axis) not in located:
            own = SampledArray(dataset.dtype.base, dataset.shape, own_axis)
            layout, reason = layout_of(dataset, own)
            if reason or not isinstance(layout, ArrayLayout):
                return f"links to a dataset with {reason}"
            located[id(dataset), own_axis] = _linked_array(dataset, layout)
        linked = located[id(dataset), own_axis]
        if native(dataset.dtype) != native(array.dtype):
            return "virtual dataset of another type than its sources"
        is_whole = own_box == tuple(map(range, linked.layout.sample_shape))
        if not is_whole or list(map(len, box)) != list(map(len, own_box)) or any(side.step > 1 for side in box):
            return "virtual mapping that crops or reshapes its source"
        first = 0 if own_axis is None else taken[own_axis].start
        parts.append(LinkedPart(linked, first, samples, tuple(side.start for side in box)))
    together = samples_together(source.datasets[0], array)
    return LinkedLayout(native(array.dtype), array.count, array.sample_shape, tuple(parts), together, fill)


def stacked_layout(source: Source) -> ArrayLayout | str:
    """Datasets that are stored alike are described as one array, whose chunks have the side 1 on the stacking axis."""
    if source.linked_files:
        return "stacked datasets in other files"
    layouts = []
    for dataset in source.datasets:
        layout, reason = layout_of(dataset, SampledArray(dataset.dtype.base, dataset.shape, 0))
        if reason or not isinstance(layout, ArrayLayout):
            return str(reason)
        layouts.append(layout)
    if len({(layout.chunk_shape, layout.filters, layout.fill) for layout in layouts}) > 1:
        return "stacked datasets that are stored in different ways"
    together, *within = layouts[0].chunk_shape
    rows = max(-(-source.array.count // together), 1)
    chunks = np.concatenate([layout.chunks.reshape(rows, -1) for layout in layouts], axis=1).reshape(-1, 3)
    return replace(layouts[0], shape=source.array.shape, chunk_shape=(together, 1, *within), chunks=chunks)


def _boxes(source: Source) -> Iterator[tuple[h5py.Dataset, Box, Box]]:
    """Each dataset that holds samples, the box that is taken from it, and the box of the whole array that it fills."""
    for start, dataset in zip(source.starts, source.datasets, strict=True):
        whole = tuple(map(range, dataset.shape))
        for inner, taken, filled in (
            dataset.boxes() if isinstance(dataset, VirtualDataset) else [(dataset, whole, whole)]
        ):
            if all(filled):
                moved = (range(side.start + start, side.stop + start, side.step) for side in filled[:1])
                yield inner, taken, (*moved, *filled[1:])


def _without(box: Box, axis: int | None) -> Box:
    return tuple(side for place, side in enumerate(box) if place != axis)


def _linked_array(dataset: h5py.Dataset, layout: ArrayLayout) -> LinkedArray:
    path = storage.absolute(dataset.file.filename)
    if (status := storage.status_of(path)) is None:
        raise BadFile(f"links to {path}, which has just been removed.")
    return LinkedArray(path, status.stamp, layout)
