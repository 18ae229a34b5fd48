import fcntl
import subprocess
import sys
from contextlib import ExitStack

import h5py
import numpy as np
import pytest
from files import HDF5, hdf5_eiger_master, hdf5_virtual_master, numbers, samples_of
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import assert_same, follow_layout, read_all, reader_for

from dlio_imagepipe.core.errors import DataError

MASTERS = [hdf5_eiger_master, hdf5_virtual_master]


@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 4), st.sampled_from([0, 5, None])), min_size=1, max_size=3),
    st.sampled_from(["u1", ">u4", "f8"]),
    st.sampled_from(["earliest", "v108", "latest"]),
    st.fixed_dictionaries(
        {"compression": st.sampled_from([None, "gzip"]), "shuffle": st.booleans(), "fletcher32": st.booleans()}
    ),
    st.integers(0, 6),
)
def test_any_chunking_equals_h5pys(tmp_path_factory, axes, dtype, libver, filters, first_written):
    shape = tuple(side for side, _, _ in axes)
    chunks = tuple(min(side, chunk) for side, chunk, _ in axes)
    maxshape = tuple(None if room is None else side + room for side, _, room in axes)
    path = tmp_path_factory.mktemp("chunks") / "a.h5"
    with h5py.File(path, "w", libver=libver) as file:
        dataset = file.create_dataset("a", shape, dtype, chunks=chunks, maxshape=maxshape, fillvalue=3, **filters)
        dataset[first_written:] = numbers(shape, dtype)[first_written:]
        expected = samples_of(dataset[...])
    told = reader_for(path).describe(str(path))
    assert_same(read_all(path)[0] if told.library_reason else follow_layout(path, told.layout.words()), expected)


@pytest.mark.parametrize("build", MASTERS)
def test_master_reports_its_data_files_whichever_file_settled(build, tmp_path):
    master = build(tmp_path).path
    data_files = sorted(str(path.resolve()) for path in tmp_path.glob("run_data_*"))
    for first in (master, data_files[0]):
        told = reader_for(first).describe(str(master))
        assert (told.layout.count, list(told.linked_files)) == (8, data_files)


@pytest.mark.parametrize("build", MASTERS)
@pytest.mark.parametrize("number", [1, 3])
def test_missing_data_file_is_an_error(build, number, tmp_path):
    master = build(tmp_path).path
    (tmp_path / f"run_data_00000{number}.h5").unlink()
    with pytest.raises(DataError, match=rf"run_data_00000{number}\.h5, which is missing"):
        read_all(master)


def test_virtual_dataset_over_the_masters_own_links(tmp_path):
    expected = hdf5_eiger_master(tmp_path)
    layout = h5py.VirtualLayout((3, 4, 5), "u4")
    layout[:] = h5py.VirtualSource(".", "entry/data/data_000001", (3, 4, 5))
    with h5py.File(expected.path, "a") as master:
        master.create_virtual_dataset("entry/data/data", layout)
    assert_same(read_all(expected.path)[0], expected.samples[:3])
    assert str(tmp_path / "run_data_000001.h5") in reader_for(expected.path).describe(str(expected.path)).linked_files


@pytest.mark.parametrize("taken", [..., slice(0, 4)])
def test_virtual_source_with_too_few_frames_is_an_error(taken, tmp_path):
    hdf5_virtual_master(tmp_path)
    layout = h5py.VirtualLayout((4, 4, 5), "u4")
    layout[:] = h5py.VirtualSource("run_data_000003.h5", "data", (4, 4, 5))[taken]
    with h5py.File(master := tmp_path / "part.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    assert len(read_all(master)[0]) == 4
    with h5py.File(tmp_path / "run_data_000003.h5", "a") as file:
        file["data"].resize(2, axis=0)
    with pytest.raises(DataError, match=r"run_data_000003\.h5"):
        read_all(master)


def test_virtual_dataset_of_as_many_files_as_exist(tmp_path):
    frames = numbers((3, 4))
    for block, frame in enumerate(frames):
        with h5py.File(tmp_path / f"block_{block}.h5", "w") as file:
            file["data"] = frame
    space = h5py.h5s.create_simple((0, 4), (h5py.h5s.UNLIMITED, 4))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (1, 1), (1, 4))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b"block_%b.h5", b"data", h5py.h5s.create_simple((4,)))
    with h5py.File(master := str(tmp_path / "master.h5"), "w") as file:
        h5py.h5d.create(file.id, b"frames", h5py.h5t.NATIVE_UINT32, space, creation)
    assert_same(read_all(master)[0], frames)
    assert len(reader_for(master).describe(master).linked_files) == 3


def test_short_raw_file_is_an_error(tmp_path):
    path = HDF5["hdf5_external_storage"](tmp_path).path
    (tmp_path / "frames.raw").write_bytes(bytes(20))
    with pytest.raises(DataError, match=r"frames\.raw, which is missing or too short"):
        read_all(path)


@pytest.mark.parametrize("name", ["hdf5_gzip", "hdf5_eiger_master", "hdf5_virtual_master"])
def test_locked_files_are_read_and_then_closed(name, tmp_path):
    expected = HDF5[name](tmp_path)
    open_before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET)
    with ExitStack() as stack:
        for path in tmp_path.iterdir():
            fcntl.flock(stack.enter_context(open(path)), fcntl.LOCK_EX)
        assert_same(read_all(expected.path)[0], expected.samples)
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET) <= open_before


def test_file_that_the_program_has_open_is_read(tmp_path):
    expected = HDF5["hdf5_gzip"](tmp_path)
    with h5py.File(expected.path) as mine:
        dataset = mine["group/frames"]
        assert_same(read_all(expected.path)[0], expected.samples)
        assert_same(list(dataset), expected.samples)


def test_huge_unwritten_grid_gets_no_table(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (1 << 40, 2), "u1", chunks=(1, 2))
    told = reader_for(tmp_path / "a.h5").describe(str(tmp_path / "a.h5"))
    assert (told.layout.count, told.library_reason) == (1 << 40, "mostly unwritten chunks")


def test_unwritten_scalar_gives_its_fill_value(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (), ">u4", fillvalue=5)
    assert_same(follow_layout(path, reader_for(path).describe(str(path)).layout.words()), [np.array(5, "u4")])


def test_huge_sample_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (2, 1 << 34), "u1", chunks=(1, 1 << 20))
    with pytest.raises(DataError, match="past the limit"):
        reader_for(tmp_path / "a.h5")


def test_coordinates_and_second_names_are_no_candidates(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["heat"], file["y"], file["time"] = numbers((3, 3)), np.arange(3), np.arange(3.0)
        file["hot"], file["soft"] = file["heat"], h5py.SoftLink("/heat")
        file["y"].make_scale()
        file["time"].make_scale()
    options = reader_for(tmp_path / "a.h5").options
    assert (options.key, options.label_key) == ("heat", None)


@pytest.mark.parametrize(
    ("before", "printed"), [("", "blosc2 filter"), ("sys.modules['hdf5plugin'] = None", "[hdf5plugin]")]
)
def test_plugin_is_imported_when_needed_or_named(before, printed, tmp_path):
    code = (
        f"import sys; {before}\nfrom dlio_imagepipe.readers.hdf5 import Hdf5Reader\n"
        "print(Hdf5Reader().describe(sys.argv[1]).library_reason)"
    )
    command = [sys.executable, "-c", code, HDF5["hdf5_blosc2"](tmp_path).path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert printed in (done.stderr.splitlines()[-1] if before else done.stdout)
