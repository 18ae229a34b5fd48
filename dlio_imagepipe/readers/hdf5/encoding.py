"""How a dataset's elements become the bytes in its file."""

import h5py


def filters_of(dataset: h5py.Dataset) -> list[tuple[int, str]]:
    """The code and the name of each filter, in the order of writing."""
    settings = dataset.id.get_create_plist()
    found = map(settings.get_filter, range(settings.get_nfilters()))
    return [(code, name.decode(errors="replace").partition(";")[0] or str(code)) for code, _, _, name in found]


def is_plain_type(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes of an element are NumPy's."""
    stored = dataset.id.get_type()
    if stored.get_class() == h5py.h5t.ENUM:
        stored = stored.get_super()
    if stored.get_class() == h5py.h5t.INTEGER:
        return bool(stored.get_precision() == 8 * stored.get_size() == 8 * dataset.dtype.itemsize)
    return bool(stored == h5py.h5t.py_create(dataset.dtype))
