"""The index knows every file that an epoch touches."""

import os

import h5py
import numpy as np
import pytest

from dlio_imagepipe.benchmark import eviction
from dlio_imagepipe.dataset.index import links, open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.storage import storage_for

FRAMES = np.arange(3 * 64 * 64, dtype=np.uint32).reshape(3, 64, 64)


def plain(path, name="data", data=FRAMES):
    with h5py.File(path, "w") as file:
        file[name] = data
    return path


def virtual(path, source):
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    layout[:] = h5py.VirtualSource(str(source), "data", FRAMES.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    return path


def write_master(path, kind, folder):
    """Returns the files that it leads to."""
    target = folder / f"{path.stem}_part.h5"
    if kind == "virtual":
        virtual(path, plain(target))
    elif kind == "nested":
        virtual(path, middle := virtual(folder / f"{path.stem}_middle.h5", plain(target)))
        return [middle, target]
    else:
        with h5py.File(path, "w") as file:
            if kind == "link":
                file["data"] = h5py.ExternalLink(str(plain(target)), "data")
            elif kind == "labels":
                file["data"] = FRAMES
                file["labels"] = h5py.ExternalLink(str(plain(target, "labels", [4, 5, 6])), "labels")
            else:
                FRAMES.tofile(target := target.with_suffix(".raw"))
                file.create_dataset("data", FRAMES.shape, FRAMES.dtype, external=[(str(target), 0, FRAMES.nbytes)])
    return [target]


def touched(index):
    return sorted(map(index.touched_path, range(index.touched_count)))


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.mark.slow
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("kind", ["link", "virtual", "nested", "raw", "labels"])
def test_linked_files_are_counted_once(data, kind, inside):
    files = [data / "a.h5", *write_master(data / "a.h5", kind, data if inside else data.parent)]
    axes = ["auto"] if kind == "labels" else ["auto", None]
    for source, axis in [(source, axis) for source in (data, data, data / "a.h5") for axis in axes]:
        index = open_index(source, options=ReadOptions(sample_axis=axis))
        assert (index.file_count, touched(index)) == (1, sorted(map(str, files)))
        assert index.stored_bytes == sum(map(os.path.getsize, files))
        assert index.data_folder == str(data if inside or kind == "labels" else data.parent)
        assert index.guesses == ()
    assert f"Linked files  {len(files) - 1} with" in "\n".join(inspect_dataset(index).lines())


def test_first_files_keep_only_their_own_links(data):
    first, _ = (write_master(data / name, "link", data.parent) for name in ("a.h5", "b.h5"))
    index = open_index(data).first_files(1)
    assert touched(index) == sorted(map(str, [data / "a.h5", *first]))
    assert index.stored_bytes == sum(map(os.path.getsize, touched(index)))


def test_eviction_and_warming_reach_links_in_unopened_files(data, monkeypatch):
    files = [plain(data / "a.h5"), data / "b.h5", *write_master(data / "b.h5", "virtual", data.parent)]
    monkeypatch.setattr(links, "_FILES_PROBED", 0)
    index = open_index(data, options=ReadOptions(sample_axis=None))
    assert index.layouts is None
    store = storage_for(index.root)
    evicted, warmed, open_raw = [], [], store.open_raw
    monkeypatch.setattr(store, "evict", lambda path: evicted.append(path) or (4, "part" in path))
    assert eviction.Evictor(World()).evict(index).percent == pytest.approx(100 * 11 / 12)
    monkeypatch.setattr(store, "open_raw", lambda path: warmed.append(path) or open_raw(path))
    eviction.warm(index, World())
    assert sorted(evicted) == sorted(warmed) == sorted(map(str, files))


def test_a_master_comes_back_when_its_data_file_arrives(data):
    plain(data / "a.h5")
    (target,) = write_master(data / "b.h5", "link", data.parent)
    target.unlink()
    assert open_index(data, skip_damaged=True).sample_count == 3
    plain(target)
    assert open_index(data, skip_damaged=True).sample_count == 6


def test_masters_that_hide_or_repeat_frames_are_told(data):
    plain(data / "frames.h5", data=np.concatenate([FRAMES] * 2))
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    layout[:] = h5py.VirtualSource("frames.h5", "data", (6, 64, 64))[:3]
    with h5py.File(data / "a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert "present 50% as much" in open_index(data).guesses[0]
    assert open_index(data / "a.h5").guesses == ()
    virtual(data / "b.h5", plain(data / "frames.h5"))
    assert "present 200% as much" in open_index(data).guesses[0]


def test_a_master_that_narrows_its_frames_is_told_once(data):
    for name in "ab":
        layout = h5py.VirtualLayout(FRAMES.shape, np.uint8)
        layout[:] = h5py.VirtualSource(str(plain(data / f"{name}_frames.h5")), "data", FRAMES.shape)
        with h5py.File(data / f"master_{name}.h5", "w") as file:
            file.create_virtual_dataset("data", layout)
    for _ in ("described", "cached"):
        (guess,) = open_index(data).guesses
        assert guess.startswith(f"{data}/master_a.h5 ") and "uint8" in guess
