"""What h5py would let pass, and how our handles live beside the user's."""

import fcntl
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, loader_of, read
from files import numbers
from h5py._objects import phil
from reading import read_all, reader_for

from dlio_imagepipe import DataError, ImagePipe, _engine
from dlio_imagepipe.readers.hdf5 import Hdf5Reader, links

VALUES = numbers((6, 5, 4), "u2")
WAYS = ("plain", "linked", "virtual", "interleaved")


def write(folder, way, **settings):
    """The file to open, and the one with the chunks."""
    data, master = folder / "data.h5", folder / "master.h5"
    with h5py.File(data, "w") as file:
        file.create_dataset("x", data=VALUES, **{"chunks": (1, 5, 4), "compression": "gzip", **settings})
    if way == "plain":
        return data, data
    with h5py.File(master, "w") as file:
        if way == "linked":
            file["x"] = h5py.ExternalLink(data.name, "x")
            return master, data
        layout, source = h5py.VirtualLayout(VALUES.shape, "u2"), h5py.VirtualSource(data.name, "x", VALUES.shape)
        first, second = (slice(0, 3), slice(3, 6)) if way == "virtual" else (slice(0, 6, 2), slice(1, 6, 2))
        layout[first], layout[second] = source[:3], source[3:]
        file.create_virtual_dataset("x", layout)
    return master, data


def resize_chunk(path, change):
    with phil, h5py.File(path, "r+") as file:  # a direct write does not take h5py's lock by itself
        file["x"].id.write_direct_chunk((4, 0, 0), zlib.compress(bytes(range(VALUES[4].nbytes + change))))


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("way", ["plain", "virtual"])
def test_every_loader_refuses_a_short_chunk(name, way, tmp_path):
    path, data = write(tmp_path, way)
    resize_chunk(data, -2)
    with pytest.raises(DataError, match=f"{path.name}.*chunk"):
        read(name, path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "python"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("change", [-2, 2])
def test_a_chunk_of_the_wrong_length_is_refused(name, way, shuffle, change, tmp_path):
    path, data = write(tmp_path, way, shuffle=shuffle)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(by_id(read(name, path)), file["x"])
    resize_chunk(data, change)
    with pytest.raises(DataError, match=path.name):
        read(name, path)


def filter_settings(name):
    if name in ("lzf", "szip"):
        return {"compression": name}
    if name == "fletcher32":
        return {"fletcher32": True}
    return dict(getattr(pytest.importorskip("hdf5plugin"), name)())


@pytest.mark.parametrize("name", ["lzf", "szip", "fletcher32", "Bitshuffle", "LZ4", "Zstd", "Blosc", "Blosc2", "BZip2"])
@pytest.mark.parametrize("way", ["plain", "virtual"])
@pytest.mark.parametrize("rows", [16, 48])
@pytest.mark.slow
def test_a_chunk_of_the_wrong_length_is_refused_under_any_filter(name, way, rows, tmp_path):
    values, path = numbers((3, 32, 16), "u2") % 4, tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("plain", data=values, chunks=(1, 32, 16), **filter_settings(name))
        file.create_dataset("other", data=np.ones((1, rows, 16), "u2"), chunks=(1, rows, 16), **filter_settings(name))
        layout = h5py.VirtualLayout(values.shape, "u2")
        layout[:] = h5py.VirtualSource(stored)
        file.create_virtual_dataset("virtual", layout)
    options = {"key": way, "sample_axis": 0}
    assert reader_for(path, **options).guesses == ()
    np.testing.assert_array_equal(read_all(path, **options)[0], values)
    with phil, h5py.File(path, "r+") as file:
        skipped, chunk = file["other"].id.read_direct_chunk((0, 0, 0))
        file["plain"].id.write_direct_chunk((1, 0, 0), chunk, skipped)
    with pytest.raises(DataError, match=r"a\.h5.*chunk at \(1, 0, 0\)"):
        read_all(path, **options)


@pytest.mark.parametrize("stream", [b"\5ab", b"\0a\x20", b"\0a\xe0\1", b"\0a\x20\1", b"\0a\xe0\xff\0"])
def test_lzf_stream_that_points_outside_its_buffers(stream):
    with pytest.raises(DataError, match="lzf stream"):
        _engine.decode_chunk(_engine.hdf5_filters([(h5py.h5z.FILTER_LZF, ())], 1), 1, 0, stream, bytearray(100))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_checked_reads_equal_those_of_h5py(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape, dtype = tuple(rng.integers(2, 9, 3).tolist()), rng.choice(["u1", ">i2", "f4", "c8", "i8"])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        filters = {
            "compression": "lzf" if seed & 4 else "gzip",
            "shuffle": bool(seed & 1),
            "fletcher32": bool(seed & 2),
        }
        stored = file.create_dataset("x", shape, dtype, chunks=tuple(rng.integers(1, shape).tolist()), **filters)
        stored[: shape[0] // 2 + 1] = numbers(shape, dtype, seed)[: shape[0] // 2 + 1]
        layout, source = h5py.VirtualLayout((3, 2 * shape[1], shape[2] + 1), dtype), h5py.VirtualSource(stored)
        layout[0, ::2, 1:], layout[1:, : shape[1], :-1] = source[1], source[:2]
        file.create_virtual_dataset("v", layout, fillvalue=None if dtype == "c8" else 1)
    with h5py.File(tmp_path / "a.h5") as plain, links.open_file(str(tmp_path / "a.h5")) as ours:
        for key in "xv" * 8:
            box = tuple(slice(*sorted(rng.integers(0, side + 1, 2).tolist())) for side in plain[key].shape)
            for selection in (box, box[:1], ()):
                np.testing.assert_array_equal(links.follow(ours, key)[selection], plain[key][selection], strict=True)


@pytest.mark.parametrize("way", ["plain", "virtual"])
def test_chunks_that_cannot_be_checked_are_told(way, tmp_path):
    assert not any("unnoticed" in guess for guess in Hdf5Reader().infer_options(str(write(tmp_path, way)[0])).guesses)
    with pytest.warns(UserWarning, match="wrong length would go unnoticed"):
        ImagePipe(write(tmp_path, way, scaleoffset=0)[0], 1, sample_axis=0).close()


@pytest.mark.parametrize("way", WAYS[:3])
@pytest.mark.parametrize("compression", ["lzf", "gzip"])
@pytest.mark.parametrize("user_first", [False, True])
def test_the_user_opens_the_files_beside_a_pipe(way, compression, user_first, tmp_path):
    paths = write(tmp_path, way, compression=compression)

    def opened():
        files = [h5py.File(path) for path in paths]
        assert all(np.array_equal(file["x"], VALUES) for file in files)
        return files

    files = opened() if user_first else []
    with ImagePipe(paths[0], 1, loader="python", shuffle=False, sample_axis=0) as pipe:
        steps = pipe.epoch(0)
        found = [next(steps).data[0]]
        for file in opened():
            file.close()
        np.testing.assert_array_equal(found + [step.data[0] for step in steps], VALUES)
    for file in files:
        np.testing.assert_array_equal(file["x"], VALUES)
        file.close()


@pytest.mark.parametrize("way", WAYS[:3])
def test_no_lock_is_taken_or_needed(way, tmp_path):
    path, data = write(tmp_path, way, compression="lzf")
    with open(path) as master, open(data) as other:
        for file in {path: master, data: other}.values():
            fcntl.flock(file, fcntl.LOCK_EX)
        np.testing.assert_array_equal(by_id(read("python", path)), VALUES)


def test_a_file_that_is_being_written_is_read(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES, compression="lzf")
        np.testing.assert_array_equal(by_id(read("python", path)), VALUES)
        file.flush()
        program = "import sys, dlio_imagepipe as d; print(len(list(d.ImagePipe(sys.argv[1], 1).epoch(0))))"
        assert subprocess.check_output([sys.executable, "-c", program, path], text=True).strip() == "6"


def test_an_hdf5_that_cannot_list_chunks_reads_them_itself(tmp_path, monkeypatch):
    def older(thing, name):
        return name != "chunk_iter" and hasattr(thing, name)

    monkeypatch.setattr("dlio_imagepipe.readers.hdf5.locate.hasattr", older, raising=False)
    path, _ = write(tmp_path, "plain")
    np.testing.assert_array_equal(by_id(read("native", path)), VALUES)
    with loader_of("native", path) as loader:
        assert "cannot list" in loader.route


def test_the_middle_of_a_chain_of_links_is_a_linked_file(tmp_path):
    middle, data = write(tmp_path, "linked")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["group/x"] = h5py.ExternalLink(middle.name, "x")
    assert Hdf5Reader().describe(str(tmp_path / "a.h5")).linked_files == (str(data), str(middle))


@pytest.mark.parametrize("name", ["native", "python"])
def test_a_linked_file_of_another_length_is_refused(name, tmp_path):
    path, data = write(tmp_path, "linked")
    with ImagePipe(path, 1, loader=name, sample_axis=0) as pipe:
        with h5py.File(data, "w") as file:
            file["x"] = np.concatenate([VALUES, VALUES])
        with pytest.raises(DataError, match=r"master\.h5.*indexed"):
            list(pipe.epoch(0))


@pytest.mark.parametrize("name", ["native", "python"])
def test_new_samples_behind_a_link_never_get_the_old_labels(name, tmp_path):
    def write_data(value, label):
        with h5py.File(tmp_path / "new", "w") as file:
            file["x"], file["y"] = np.full((4, 5, 6), value), [label] * 4
        (tmp_path / "new").replace(tmp_path / "data.h5")

    write_data(1, 1)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["x"], file["y"] = (h5py.ExternalLink("data.h5", key) for key in "xy")
    with ImagePipe(tmp_path / "master.h5", 4, loader=name) as pipe:
        if name == "python":  # the engine's offsets hold only for the file that was indexed
            write_data(2, 1)
            assert [(batch.data.max(), batch.labels.max()) for batch in pipe.epoch(0)] == [(2, 1)]
        write_data(3, 3)
        with pytest.raises(DataError, match=r"master\.h5.*(other labels|data\.h5, and it has changed)"):
            list(pipe.epoch(1))


@pytest.mark.parametrize(("dtype", "warns"), [("u1", True), ("i2", True), ("f2", True), ("u2", False), ("f4", False)])
def test_a_virtual_type_that_cannot_hold_its_sources_values_is_told(dtype, warns, tmp_path):
    data, _ = write(tmp_path, "plain", compression=None)
    layout = h5py.VirtualLayout(VALUES.shape, dtype)
    layout[:] = h5py.VirtualSource(data.name, "x", VALUES.shape)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert ("clips or rounds" in str(Hdf5Reader().describe(str(tmp_path / "master.h5")).warning)) == warns
