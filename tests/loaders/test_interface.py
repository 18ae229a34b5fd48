"""What other layers rely on: the loaders that conf/ names, their attributes, and what is left after `close`."""

import subprocess
import sys
import threading
import time
from contextlib import closing

import h5py
import numpy as np
import pytest
from backend_helpers import FRAMEWORKS, LOADERS, by_id, epoch_of, loader_of, read, require, write_arrays, write_images

from dlio_imagepipe import storage
from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.loaders import LOADER_NAMES, loader_class
from dlio_imagepipe.loaders.common.open_files import OpenFiles
from dlio_imagepipe.storage.posix import PosixStorage


@pytest.mark.parametrize("name", LOADER_NAMES)
def test_each_yaml_file_names_its_loader(name):
    try:
        found = loader_class(name)
    except ConfigError as error:
        if "is not installed" not in str(error):
            raise
        pytest.skip(str(error))
    assert found.name == name


@pytest.mark.parametrize("name", [*LOADERS, "synthetic"])
def test_a_loader_says_what_reads_for_it(name):
    require(name)
    found = loader_class(name)
    assert (found.reads_storage, found.uses_engine) == (name != "synthetic", name.endswith("native"))


@pytest.mark.parametrize(("name", "package"), [("dali", "nvidia"), ("pytorch", "torch"), ("tf_native", "tensorflow")])
def test_a_missing_package_is_named_with_its_remedy(name, package):
    script = f"""
import sys
class Without:
    def find_spec(self, name, *rest):
        if name == {package!r}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Without())
from dlio_imagepipe.loaders import loader_class
loader_class({name!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert f"ConfigError: The loader {name} needs {package}" in done.stderr and "Run pip install" in done.stderr


def test_damage_that_would_pass_is_stated_only_where_images_are_decoded(tmp_path, monkeypatch):
    write_images(tmp_path, "JPEG")

    def stated(name, **settings):
        with loader_of(name, tmp_path, **settings) as loader:
            return " ".join(loader.undetected_damage)

    assert "between two scans" in stated("native") == stated("python")
    assert stated("native", decode=False) == stated("synthetic") == ""
    monkeypatch.setattr(loader_class("python"), "checks_images", False)  # as in a plug-in
    assert "a cut JPEG may pass" in stated("python")


@pytest.mark.parametrize(
    ("name", "format", "setting"),
    [("native", "hdf5", "read_threads"), ("python", "npy", "read_threads"), ("python", "hdf5", None)],
)
def test_no_setting_is_offered_where_one_lock_serialises_the_reads(name, format, setting, tmp_path):
    write_arrays(tmp_path, format)
    with loader_of(name, tmp_path) as loader:
        assert loader.concurrency.read_setting == setting


def test_a_store_that_is_not_mounted_is_read_only_by_python(tmp_path, monkeypatch):
    class Unmounted(PosixStorage):
        is_mounted = False

        def engine_settings(self):
            return None

    pixels, _ = write_images(tmp_path, "PNG")
    monkeypatch.setitem(storage._stores, "", Unmounted())
    with pytest.raises(ConfigError, match="The engine cannot read"):
        read("native", tmp_path)
    for name in FRAMEWORKS:
        with loader_of(name, tmp_path) as loader:
            assert "fed by the Python png reader" in loader.route
            np.testing.assert_array_equal(by_id(epoch_of(loader)), pixels)


def test_close_ends_the_threads_in_the_middle_of_a_slow_batch(tmp_path):
    """The batch would take 10 s, which is far longer than `close` waits."""
    write_arrays(tmp_path, "hdf5")
    before = set(threading.enumerate())
    with loader_of("python", tmp_path, 20, cores=2, preprocess_seconds=(0.5, 0.0)) as loader:
        stream = loader.stream(0, 0)
        while not loader.oldest_activity():
            time.sleep(0.001)
    assert set(threading.enumerate()) <= before and next(stream, None) is None
    with h5py.File(tmp_path / "part00.hdf5", "w"):  # HDF5 refuses this while any thread has the file open
        pass


def test_a_file_that_is_closed_late_does_not_hide_its_replacement(tmp_path, monkeypatch):
    def write_source(value):
        with h5py.File(tmp_path / "new", "w") as file:
            file.create_dataset("x", data=np.full((8, 4, 4), value, "u2"), compression="szip")  # which h5py must read
        (tmp_path / "new").replace(tmp_path / "source.h5")

    def close_late(files, close=OpenFiles.close):
        time.sleep(0.2 if files._open else 0)
        close(files)

    write_source(5)
    layout = h5py.VirtualLayout((8, 4, 4), "u2")
    layout[:] = h5py.VirtualSource("source.h5", "x", (8, 4, 4))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    monkeypatch.setattr(OpenFiles, "close", close_late)
    with loader_of("native", tmp_path / "master.h5", 1, decode_threads=4, max_steps=1) as loader:
        for value in (5, 6, 7):
            with closing(loader.stream(0, 0)) as stream:
                assert next(stream).data.max() == value
            write_source(value + 1)
