"""How a dataset's elements become the bytes in its file."""

from collections.abc import Iterable

import h5py

from ... import _engine


def filters_of(dataset: h5py.Dataset) -> list[tuple[int, str]]:
    """The code and the name of each filter, in the order of writing."""
    settings = dataset.id.get_create_plist()
    found = map(settings.get_filter, range(settings.get_nfilters()))
    return [(code, name.decode(errors="replace").partition(";")[0] or str(code)) for code, _, _, name in found]


def engine_filters(dataset: h5py.Dataset, places: Iterable[int] | None = None) -> list[int] | None:
    """The layout's words for the filters, or for those at `places`. None if the engine cannot undo them."""
    settings = dataset.id.get_create_plist()
    found = map(settings.get_filter, range(settings.get_nfilters()) if places is None else places)
    return _engine.hdf5_filters([(code, values) for code, _, values, _ in found], dataset.id.get_type().get_size())


def is_plain_type(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes of an element are NumPy's."""
    stored = dataset.id.get_type()
    if stored.get_class() == h5py.h5t.ENUM:
        stored = stored.get_super()
    if stored.get_class() == h5py.h5t.INTEGER:
        return bool(stored.get_precision() == 8 * stored.get_size() == 8 * dataset.dtype.itemsize)
    return bool(stored == h5py.h5t.py_create(dataset.dtype))
