"""No cached table outlives the code, the libraries or the settings that shaped it."""

import importlib.util
import sys

import h5py
import numpy as np
import pytest

from dlio_imagepipe.dataset.index import cache, open_index
from dlio_imagepipe.dataset.index.cache import code
from dlio_imagepipe.readers import reader_class

PLUG_IN = """
from dlio_imagepipe.readers.npy import NpyReader

class Mine(NpyReader):
    def describe(self, path):
        import my_helper
        return super().describe(path)
"""


@pytest.fixture
def built(monkeypatch):
    """The keys of the tables that were built since the last call."""
    keys, store = [], cache.Cache.store
    monkeypatch.setattr(cache.Cache, "store", lambda self, key, *rest: keys.append(key) or store(self, key, *rest))
    return lambda: [keys.pop() for _ in list(keys)]


def test_any_source_of_ours_renews_listings_labels_and_layouts(tree, tmp_path, monkeypatch, built):
    np.save(tree("cat/notes.txt") / "cat/a.npy", np.zeros((2, 3)))
    (source := tmp_path / "package/readers/hdf5/links.py").parent.mkdir(parents=True)
    monkeypatch.setattr(code, "_OUR_FOLDER", tmp_path / "package")
    for text in ("old", "newer"):
        source.write_text(text)
        for tables in (3, 0):
            open_index(tree(), classes=["cat"])
            assert len(built()) == tables


def test_h5py_and_its_variables_renew_layouts(tree, monkeypatch, built):
    with h5py.File(tree() / "a.h5", "w") as file:
        file["data"] = np.zeros((2, 3))
    open_index(tree())
    for change in (
        lambda: monkeypatch.setattr(h5py.version, "hdf5_version", "9.9"),
        lambda: monkeypatch.setenv("HDF5_VDS_PREFIX", "/elsewhere"),
    ):
        built()
        change()
        open_index(tree())
        assert len(built()) == 1


@pytest.mark.parametrize("changed", ["my_format/other.py", "my_helper.py"])
def test_every_file_of_a_plug_in_counts(tree, tmp_path, monkeypatch, built, changed):
    np.save(tree() / "a.npy", np.zeros((2, 3)))
    (tmp_path / "my_format").mkdir()
    for name, text in {"my_format/__init__.py": PLUG_IN, "my_format/other.py": "", "my_helper.py": ""}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("my_format", "my_helper"):
        sys.modules.pop(name, None)
    kind = importlib.import_module("my_format").Mine
    for tables in (2, 0):
        open_index(tree(), reader=kind)
        assert len(built()) == tables
    (tmp_path / changed).write_text("HEADER_BYTES = 8\n")
    open_index(tree(), reader=kind)
    assert len(built()) == 2


@pytest.mark.parametrize(("name", "library"), [("hdf5", "hdf5plugin"), ("tiff", "tifffile"), ("parquet", "pyarrow")])
def test_installing_a_formats_library_again_changes_only_its_fingerprint(tmp_path, monkeypatch, name, library):
    def fingerprints():
        return [code.library_fingerprint(reader_class(each)) for each in (name, "npy")]

    find_spec, stand_in = importlib.util.find_spec, importlib.util.spec_from_file_location(library, tmp_path / "a.py")
    monkeypatch.setattr(importlib.util, "find_spec", lambda each: stand_in if each == library else find_spec(each))
    (tmp_path / "a.py").write_text("old")
    before = fingerprints()
    (tmp_path / "a.py").write_text("newer")
    assert [old == new for old, new in zip(before, fingerprints(), strict=True)] == [False, True]
