"""Decodes a stored chunk with HDF5's own filters, and checks the length that comes out.

The chunk is copied into a dataset in memory, which has the same filters and one more: a filter of ours that runs last
when reading, and fails unless it is given a whole chunk. Call everything here under h5py's lock.
"""

import ctypes
import functools
import math
import uuid
from ctypes import c_size_t, c_uint

import h5py
import numpy as np
from numpy.typing import NDArray

from .encoding import filters_of

Filters = tuple[tuple[int, tuple[int, ...]], ...]  # the code and the parameters of each

NAME_PREFIX = b"dlio_imagepipe scratch "

_LENGTH_FILTER = 0xD110  # from the range of codes that HDF5 leaves for private use
_MAX_CACHED = 8
_FilterFunction = ctypes.CFUNCTYPE(
    c_size_t, c_uint, c_size_t, ctypes.POINTER(c_uint), c_size_t, ctypes.c_void_p, ctypes.c_void_p
)
_cache: dict[object, "ScratchDataset | None"] = {}


class _FilterClass(ctypes.Structure):
    """HDF5's H5Z_class2_t."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("version", "id", "encoder_present", "decoder_present")),
        *((name, ctypes.c_char_p) for name in ("name", "can_apply", "set_local")),
        ("filter", _FilterFunction),
    )


class ScratchDataset(h5py.Dataset):
    def decode(self, stored: bytes) -> NDArray:
        self.id.write_direct_chunk((0,) * self.ndim, stored)
        try:
            return np.asarray(self[...])
        except OSError:
            raise ValueError("the filters fail, or give the wrong length") from None


def scratch_for(dataset: h5py.Dataset, skipped: int) -> ScratchDataset | None:
    """For chunks with this mask of skipped filters. None if HDF5 cannot set up the filters with the same parameters.

    Each mask gets its own dataset, because HDF5 keeps using the old mask after a chunk is written directly.
    """
    filters = tuple(one for position, one in enumerate(_filters(dataset)) if not skipped >> position & 1)
    key = (dataset.id.get_type().encode(), dataset.chunks, filters)
    if key not in _cache:
        if len(_cache) == _MAX_CACHED:
            _cache.clear()
        _cache[key] = _create(dataset, filters)
    return _cache[key]


def _create(dataset: h5py.Dataset, filters: Filters) -> ScratchDataset | None:
    _register_length_filter()
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_fapl_core(backing_store=False)
    access.set_cache(0, 0, 0, 0)
    file = h5py.h5f.create(NAME_PREFIX + uuid.uuid4().hex.encode(), fapl=access)
    element, space = dataset.id.get_type(), h5py.h5s.create_simple(dataset.chunks)
    settings = dataset.id.get_create_plist()
    settings.remove_filter(h5py.h5z.FILTER_ALL)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_INCR)
    settings.set_filter(_LENGTH_FILTER, 0, (math.prod(dataset.chunks) * element.get_size(),))
    for code, parameters in filters:
        settings.set_filter(code, h5py.h5z.FLAG_OPTIONAL, parameters)
    try:
        created = ScratchDataset(h5py.h5d.create(file, None, element.copy(), space, settings))
    except (OSError, ValueError, RuntimeError):
        return None
    return created if _filters(created)[1:] == filters else None


def _filters(dataset: h5py.Dataset) -> Filters:
    return tuple((one.code, one.parameters) for one in filters_of(dataset))


@functools.cache  # which also keeps the callback alive
def _register_length_filter() -> _FilterClass:
    check = _FilterFunction(lambda flags, count, parameters, size, *buffer: size if size == parameters[0] else 0)
    length_filter = _FilterClass(1, _LENGTH_FILTER, 1, 1, b"chunk length", None, None, check)
    h5py.h5z.register_filter(ctypes.addressof(length_filter))
    return length_filter
