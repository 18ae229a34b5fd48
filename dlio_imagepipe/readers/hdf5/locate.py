"""Asks h5py once where a dataset's bytes lie, so that the engine can read them without its lock."""

import array as packed
import math
from dataclasses import replace

import h5py
import numpy as np

from ...core.limits import MAX_EXTENT_BYTES
from ...storage.failures import check_extent, check_inflation, damaged
from ..arrays import SampledArray
from ..layout import ArrayLayout, Filter, Int64s, Layout, OpaqueLayout
from .encoding import engine_filters, filters_of, is_plain_type

_STORAGE = {
    h5py.h5d.COMPACT: "compact",
    h5py.h5d.CONTIGUOUS: "contiguous",
    h5py.h5d.CHUNKED: "chunked",
    h5py.h5d.VIRTUAL: "virtual",
}
_MAX_UNWRITTEN_CHUNKS = 1 << 20  # an unwritten chunk takes no room in the file, but a row in the index
_USER_BLOCK_IN_CHUNK_OFFSETS = (1, 14, 6)  # older libraries may leave it out


def _storage(dataset: h5py.Dataset) -> str:
    return "external" if dataset.external else _STORAGE[dataset.id.get_create_plist().get_layout()]


def details(dataset: h5py.Dataset) -> dict[str, str]:
    chunks = " x ".join(map(str, dataset.chunks)) if dataset.chunks else _storage(dataset)
    return {"chunking": chunks, "filters": ", ".join(one.name for one in filters_of(dataset)) or "none"}


def layout_of(dataset: h5py.Dataset, array: SampledArray) -> tuple[Layout, str | None]:
    """The layout, and why the engine needs h5py to read it, if it does."""
    if reason := _why_opaque(dataset, array):
        return opaque_layout(dataset, array), reason
    layout = _chunked(dataset, array) if dataset.chunks else _contiguous(dataset, array)
    offsets, sizes, _ = layout.chunks.T
    if (offsets < 0).any() or (sizes < 0).any() or (sizes > dataset.file.id.get_filesize() - offsets).any():
        raise damaged("some of its data lies past its end")
    if reason := _why_undecodable(dataset, layout):
        return replace(layout, by_library=True), reason
    layout = replace(layout, filters=tuple(engine_filters(dataset) or ()))
    # Other compressors have no such bound.
    if sizes.any() and set(layout.filters) <= {Filter.ZLIB, Filter.SHUFFLE, Filter.FLETCHER32}:
        check_inflation("a chunk", int(sizes[sizes > 0].min()), _chunk_bytes(layout))
    return replace(layout, fill=_fill(dataset, layout)), None


def opaque_layout(dataset: h5py.Dataset, array: SampledArray) -> OpaqueLayout:
    return OpaqueLayout(array.count, array.sample_bytes, samples_together(dataset, array))


def samples_together(dataset: h5py.Dataset, array: SampledArray) -> int:
    together = dataset.chunks[array.axis] if dataset.chunks and array.axis is not None else 1
    return together if together * array.sample_bytes <= MAX_EXTENT_BYTES else 1


def _why_opaque(dataset: h5py.Dataset, array: SampledArray) -> str | None:
    """Why the engine cannot even fetch the samples' bytes, if it cannot."""
    storage = _storage(dataset)
    if storage in ("compact", "external", "virtual"):
        return f"{storage} storage"
    if dataset.dtype.shape:
        return "array element type"
    if storage == "contiguous":
        if array.axis and dataset.nbytes > MAX_EXTENT_BYTES:
            return "samples spread over a very large array"
        return None if is_plain_type(dataset) else "non-standard element type"
    if not hasattr(dataset.id, "chunk_iter"):  # asking for chunks one by one takes quadratic time
        return f"chunks, which HDF5 {h5py.version.hdf5_version} cannot list; 1.10.10 and 1.12.3 can"
    if array.axis is not None and dataset.chunks[array.axis] * array.sample_bytes > MAX_EXTENT_BYTES:
        return "chunks that span very many samples"
    if math.prod(_grid(dataset.shape, dataset.chunks)) > dataset.id.get_num_chunks() + _MAX_UNWRITTEN_CHUNKS:
        return "mostly unwritten chunks"
    if _may_misplace_chunks(dataset):
        return "growing inner axis in a newer file format"
    if dataset.file.userblock_size and h5py.version.hdf5_version_tuple < _USER_BLOCK_IN_CHUNK_OFFSETS:
        return f"user block under HDF5 {h5py.version.hdf5_version}"
    return None


def _may_misplace_chunks(dataset: h5py.Dataset) -> bool:
    """HDF5 lists wrong positions for the chunks of an "extensible array" index that grows along an inner axis."""
    grows_inside = dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None
    return grows_inside and h5py.h5o.get_info(dataset.id).hdr.version > 1


def _why_undecodable(dataset: h5py.Dataset, layout: ArrayLayout) -> str | None:
    """Why the engine can fetch the chunks but not decode them, if it cannot."""
    filters = filters_of(dataset)
    if engine_filters(dataset) is None:
        foreign = [one.name for one in filters if engine_filters(dataset, [one]) is None]
        return f"{foreign[0]} filter" if foreign else "several compressors"
    if not is_plain_type(dataset):
        return "non-standard element type"
    if layout.dtype.itemsize > len(layout.fill) and not layout.chunks[:, 1].all():
        return "unwritten chunks of a wide type"
    if filters and _may_have_raw_edges(layout):
        return "edge chunks that may be unfiltered"
    return None


def _grid(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // chunk_side) for side, chunk_side in zip(shape, chunk_shape, strict=True))


def _chunk_bytes(layout: ArrayLayout) -> int:
    return math.prod(layout.chunk_shape) * layout.dtype.itemsize


def _contiguous(dataset: h5py.Dataset, array: SampledArray) -> ArrayLayout:
    stored = dataset.id.get_storage_size()
    if stored and stored < dataset.nbytes:
        raise damaged(f"its array needs {dataset.nbytes:,} bytes, and has {stored:,}")
    offset, size = (dataset.id.get_offset(), dataset.nbytes) if stored else (0, 0)
    return ArrayLayout.contiguous(dataset.dtype, array.shape, array.axis, offset, size)


def _chunked(dataset: h5py.Dataset, array: SampledArray) -> ArrayLayout:
    check_extent("a chunk", math.prod(dataset.chunks) * dataset.dtype.itemsize)
    return ArrayLayout(dataset.dtype, array.shape, array.axis, dataset.chunks, _chunk_table(dataset))


def _chunk_table(dataset: h5py.Dataset) -> Int64s:
    words = packed.array("q")
    dataset.id.chunk_iter(lambda c: words.extend((c.byte_offset, c.size, c.filter_mask, *c.chunk_offset)))
    written = np.array(words, np.int64).reshape(-1, 3 + dataset.ndim)
    written = written[(written[:, 3:] < dataset.shape).all(axis=1)]
    table = np.zeros((*_grid(dataset.shape, dataset.chunks), 3), np.int64)
    table[tuple((written[:, 3:] // dataset.chunks).T)] = written[:, :3]
    return table.reshape(-1, 3)


def _may_have_raw_edges(layout: ArrayLayout) -> bool:
    """HDF5 has an option to store partial chunks unfiltered, which h5py does not report. Their size is the hint."""
    table = layout.chunks.reshape(*_grid(layout.shape, layout.chunk_shape), 3)
    for axis, (side, chunk_side) in enumerate(zip(layout.shape, layout.chunk_shape, strict=True)):
        if side % chunk_side:
            edge = table.take([-1], axis)
            if ((edge[..., 1] == _chunk_bytes(layout)) & (edge[..., 2] == 0)).any():
                return True
    return False


def _fill(dataset: h5py.Dataset, layout: ArrayLayout) -> bytes:
    """What h5py reads from an unwritten chunk, which is not the fill value under every fill setting."""
    unwritten = layout.chunks[:, 1] == 0
    if not unwritten.any():
        return layout.fill
    cell = np.argwhere(unwritten.reshape(_grid(layout.shape, layout.chunk_shape)))[0]
    corner = tuple(int(place) * side for place, side in zip(cell, layout.chunk_shape, strict=True))
    return np.array(dataset[corner], layout.dtype).tobytes()
