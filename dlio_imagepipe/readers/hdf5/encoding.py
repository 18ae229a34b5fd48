"""How a dataset's elements become the bytes in its file."""

from typing import NamedTuple

import h5py

from ... import _engine


class StoredFilter(NamedTuple):
    code: int
    parameters: tuple[int, ...]
    name: str


def filters_of(dataset: h5py.Dataset) -> list[StoredFilter]:
    """In the order of writing."""
    settings = dataset.id.get_create_plist()
    return [
        StoredFilter(code, parameters, name.decode(errors="replace").partition(";")[0] or str(code))
        for code, _, parameters, name in map(settings.get_filter, range(settings.get_nfilters()))
    ]


def engine_filters(dataset: h5py.Dataset, filters: list[StoredFilter] | None = None) -> list[int] | None:
    """The layout's words for the dataset's filters, or for only these. None if the engine cannot undo them."""
    stored = [(one.code, one.parameters) for one in filters or filters_of(dataset)]
    return _engine.hdf5_filters(stored, dataset.id.get_type().get_size())


def is_plain_type(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes of an element are NumPy's."""
    stored = dataset.id.get_type()
    if stored.get_class() == h5py.h5t.ENUM:
        stored = stored.get_super()
    if stored.get_class() == h5py.h5t.INTEGER:
        return bool(stored.get_precision() == 8 * stored.get_size() == 8 * dataset.dtype.itemsize)
    return bool(stored == h5py.h5t.py_create(dataset.dtype))
