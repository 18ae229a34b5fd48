"""A file that changed after it was indexed is never read at its old offsets."""

import os

import h5py
import numpy as np
import pytest
from backend_helpers import by_id, epoch_of, loader_of
from storage_helpers import INDEXED, pixels, write

from dlio_imagepipe import DataError

LOADERS = ("native", "python")


def change(path, kind, in_place):
    """To other values, at the same size where the format does not compress."""
    before = path.stat().st_mtime_ns
    new = write(path.parent / "new", kind, "a", pixels(3, seed=1))
    path.write_bytes(new.read_bytes()) if in_place else new.replace(path)
    os.utime(path, ns=(before, before + 10**9))


@pytest.mark.slow
@pytest.mark.parametrize(("epochs_before", "in_place", "decode"), [(0, True, True), (1, False, True), (1, True, False)])
@pytest.mark.parametrize("kind", INDEXED)
@pytest.mark.parametrize("name", LOADERS)
def test_a_changed_file_is_refused(name, kind, epochs_before, in_place, decode, tmp_path):
    path = write(tmp_path, kind, "a", pixels(3))
    with loader_of(name, path, decode=decode) as loader:
        for _ in range(epochs_before):
            assert sorted(epoch_of(loader)[0].ids) == [0, 1, 2]
        change(path, kind, in_place)
        with pytest.raises(DataError, match=f"{path}.* has changed since it was indexed"):
            epoch_of(loader)


@pytest.mark.parametrize("name", LOADERS)
def test_its_samples_can_be_skipped(name, tmp_path):
    paths = [write(tmp_path, "npy", file, pixels(3)) for file in "ab"]
    with loader_of(name, paths, 6, on_error="skip") as loader:
        change(paths[0], "npy", in_place=True)
        assert set(epoch_of(loader)[0].ids) == {3, 4, 5}
        assert sorted(id for id, why in loader.take_tally().skipped if "has changed" in why) == [0, 1, 2]


@pytest.mark.parametrize("modified_ns", [-1_500_000_001, 0, 4_000_000_000_999_999_999])
def test_the_engine_agrees_on_the_stamp_of_any_time(modified_ns, tmp_path):
    path = write(tmp_path, "npy", "a", pixels(3))
    os.utime(path, ns=(0, modified_ns))
    with loader_of("native", path) as loader:
        np.testing.assert_array_equal(by_id(epoch_of(loader)), pixels(3))


@pytest.mark.parametrize("virtual", [False, True])
@pytest.mark.parametrize("name", LOADERS)
def test_a_replaced_data_file_behind_a_link_is_refused_or_read_anew(name, virtual, tmp_path):
    data = write(tmp_path, "hdf5", "data", pixels(3))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        if virtual:
            layout = h5py.VirtualLayout(pixels(3).shape, np.uint8)
            layout[:] = h5py.VirtualSource(data.name, "x", pixels(3).shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["x"] = h5py.ExternalLink(data.name, "x")
    with loader_of(name, tmp_path / "master.h5") as loader:
        np.testing.assert_array_equal(by_id(epoch_of(loader)), pixels(3))
        write(tmp_path, "gzip hdf5", "new", pixels(3, seed=1)).replace(data)
        if name == "python":  # h5py finds the samples again
            np.testing.assert_array_equal(by_id(epoch_of(loader)), pixels(3, seed=1))
        else:
            with pytest.raises(DataError, match=r"master\.h5.*data\.h5, and it has changed since it was indexed"):
                epoch_of(loader)
