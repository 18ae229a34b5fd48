"""Plug-in filters, master files and the HDF5 parser in the engine. h5py with hdf5plugin is the oracle."""

import dataclasses
import itertools
import os
import subprocess
import sys
from contextlib import closing

import h5py
import numpy as np
import pytest
from files import HDF5, numbers
from h5py._objects import phil

from dlio_imagepipe import DataError, ImagePipe
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.readers.base import ReadOptions

hdf5plugin = pytest.importorskip("hdf5plugin")

FILTERS = {
    "lzf": {"compression": "lzf"},
    "lz4": hdf5plugin.LZ4(nbytes=3000),
    "zstd": hdf5plugin.Zstd(),
    **{f"blosc_{name}": hdf5plugin.Blosc(name, shuffle=how) for name, how in [("lz4", 1), ("zstd", 2), ("blosclz", 0)]},
    **{f"bitshuffle_{name}": hdf5plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")},
    **{f"bitshuffle_{name}_blocks": hdf5plugin.Bitshuffle(1096, name) for name in ("none", "lz4")},
}
ALONE = "the engine reads and decodes"


def job_of(source, batch_size=1, axis=0, key="x", **settings):
    index = open_index(source, options=ReadOptions(key, sample_axis=axis), cache=False)
    return Job(index, batch_size, **settings)


def run(job, loader="native"):
    """The samples and the labels by id, the route and the tally."""
    with closing(make_loader(loader, job)) as opened:
        found = [one for batch in opened.stream(0, 0) for one in zip(batch.ids, batch.data, batch.labels, strict=True)]
        _, samples, labels = zip(*sorted(found, key=lambda one: one[0]), strict=True)
        return np.array(samples), list(labels), opened.route, opened.take_tally()


def write(path, values, libver=None, **storage):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=values, **storage)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", FILTERS)
def test_filters_on_every_type_and_length(name, tmp_path):
    for seed, dtype in enumerate(["u1", ">u2", "u4", "f8", "c16"]):
        for length in (5, 2048, 9013):
            values = numbers((3, length), dtype, seed)
            values[1:, length // 3 :] = 0
            values[2] = np.arange(length) % 7
            extra = {"fletcher32": seed == 1, "shuffle": seed == 3}
            path = write(tmp_path / f"{seed}_{length}.h5", values, chunks=(1, length), **extra, **FILTERS[name])
            samples, _, route, _ = run(job_of(path, direct=seed == 2))
            assert (route, samples.tobytes()) == (ALONE, values.astype(samples.dtype).tobytes())


def test_each_instruction_set_unshuffles_alike(tmp_path, instruction_sets):
    for dtype in ["u1", "u2", "u4", "u8", "c16"]:
        values = numbers((1, 9013), dtype)
        path = write(tmp_path / f"{dtype}.h5", values, chunks=values.shape, **hdf5plugin.Bitshuffle())
        for _ in instruction_sets():
            assert run(job_of(path))[0].tobytes() == values.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", FILTERS)
def test_chunks_that_are_cut_or_of_another_length_are_refused(name, tmp_path):
    def stored(length):
        values = np.arange(length, dtype="u4")[np.newaxis] % 9
        with h5py.File(write(tmp_path / "a.h5", values, chunks=values.shape, **FILTERS[name])) as file:
            skipped, chunk = file["x"].id.read_direct_chunk((0, 0))
        assert not skipped
        return chunk

    short, long, sound = stored(4000), stored(4016), stored(4008)
    for chunk in (short, long, sound[:-1], sound[: len(sound) // 2], sound[:7]):
        with phil, h5py.File(tmp_path / "a.h5", "r+") as file:
            file["x"].id.write_direct_chunk((0, 0), chunk)
        for loader, axis in itertools.product(("native", "python"), (0, None)):
            with pytest.raises(DataError, match=r"a\.h5"):
                run(job_of(tmp_path / "a.h5", axis=axis), loader)


def test_two_compressors_go_through_h5py(tmp_path):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk((1, 500))
    settings.set_deflate(1)
    values = numbers((3, 500)) % 4
    samples, _, route, _ = run(
        job_of(write(tmp_path / "a.h5", values, dcpl=settings, chunks=(1, 500), **FILTERS["zstd"]))
    )
    assert np.array_equal(samples, values) and route.endswith("several compressors")


def test_the_engines_filters_need_no_plugin(tmp_path):
    expected = HDF5["hdf5_bitshuffle"](tmp_path)
    code = (
        "import sys; sys.modules['hdf5plugin'] = None\nfrom dlio_imagepipe import ImagePipe\n"
        "for name in ('native', 'python'): print(next(ImagePipe(sys.argv[1], 3, loader=name).epoch(0)).data.sum())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, expected.path], text=True)
    assert printed.split() == [str(np.sum(expected.samples))] * 2


def _stacked(layout, a, b):
    layout[:7, :4, :6], layout[7:, :4, :6] = a, b[2:]


def _interleaved(layout, a, b):
    layout[0::2, :4, :6], layout[1::2, :4, :6] = a[1:], b[:6]


def _modules(layout, a, b):
    layout[:7, :4, 1:], layout[5:, 5:, :6] = a, b


def _overlapping(layout, a, b):
    layout[5:, :4, :6], layout[:7, :4, :6] = a, b


def _cropped(layout, a, b):
    layout[:7, :2, :6] = a[:, 1:3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mapping", "shape"),
    [
        *itertools.product([_stacked, _interleaved, _overlapping, _cropped], [(12, 4, 6), (12, 9, 7)]),
        (_modules, (12, 9, 7)),
    ],
)
def test_virtual_datasets(mapping, shape, tmp_path):
    write(tmp_path / "a.h5", numbers((7, 4, 6), ">u4", 1), chunks=(3, 3, 6), **FILTERS["bitshuffle_lz4"])
    write(tmp_path / "b.h5", numbers((7, 4, 6), "u4", 2))
    layout = h5py.VirtualLayout(shape, "u4")
    mapping(layout, *(h5py.VirtualSource(name, "x", (7, 4, 6)) for name in ("a.h5", "b.h5")))
    with h5py.File(master := tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=9)
    with h5py.File(master) as file:
        values = file["x"][...]
    for access, batch_size in [("random", 2), ("sequential", 4), ("sequential", 12)]:
        job = job_of(
            master,
            batch_size,
            access=access,
            shuffle_samples=batch_size < 12,
            direct=batch_size == 2 and mapping is not _cropped,
        )
        samples, _, route, _ = run(job)
        assert np.array_equal(samples, values)
        assert route.endswith("crops or reshapes its source") if mapping is _cropped else route == ALONE
    assert np.array_equal(run(job_of(master, axis=1))[0], values.swapaxes(0, 1))
    assert np.array_equal(run(job_of(master, axis=None))[0], [values])


def test_a_virtual_dataset_of_a_file_a_frame(tmp_path):
    values, layout = numbers((40, 3, 5)), h5py.VirtualLayout((40, 3, 5), "u4")
    for number in np.random.default_rng(0).permutation(40):
        layout[number] = h5py.VirtualSource(write(tmp_path / f"{number}.h5", values[number]).name, "x", (3, 5))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    samples, _, route, tally = run(job_of(tmp_path / "master.h5", 4, access="random"))
    assert np.array_equal(samples, values) and (route, tally.bytes_read) == (ALONE, values.nbytes)


@pytest.mark.parametrize("kind", ["hdf5_eiger_master", "hdf5_virtual_master"])
@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("access", ["random", "sequential"])
def test_without_decoding_the_linked_chunks_are_fetched_and_their_stamps_checked(kind, loader, access, tmp_path):
    master, stored = HDF5[kind](tmp_path).path, 0
    for path in tmp_path.glob("run_data_*"):
        with h5py.File(path) as file:
            stored += file["data" if "virtual" in kind else "entry/data/data"].id.get_storage_size()
    job = job_of(master, 4, key=None, access=access, decode=False)
    assert run(job, loader)[3].bytes_read == stored == job.index.sample_bytes
    os.utime(tmp_path / "run_data_000003.h5", (1, 1))
    with pytest.raises(DataError, match=r"run_data_000003\.h5.* has changed"):
        run(job, loader)
    run(dataclasses.replace(job, index=dataclasses.replace(job.index, file_stamps=None)), loader)


def test_a_damaged_chunk_names_its_data_file(tmp_path):
    master = HDF5["hdf5_eiger_master"](tmp_path).path
    with phil, h5py.File(tmp_path / "run_data_000003.h5", "r+") as file:
        file["entry/data/data"].id.write_direct_chunk((1, 0, 0), bytes(30))
    for access in ("random", "sequential"):
        with pytest.raises(DataError, match=r"run_master\.h5.*links to .*run_data_000003\.h5, and its compressed"):
            run(job_of(master, key=None, access=access))


def test_a_cached_index_follows_a_symbolic_link_that_was_redirected(tmp_path):
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["x"] = h5py.ExternalLink("current", "x")
    for value in (1, 2):
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(write(tmp_path / f"{value}.data", np.full((2, 3), value)))
        with ImagePipe(tmp_path / "master.h5", 2, sample_axis=0) as pipe:
            assert (next(pipe.epoch(0)).data == value).all()


def _early():
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return {"chunks": (1, 7, 9), "dcpl": settings}


STORAGES = [
    {},
    {"chunks": (1, 30, 20)},
    {"chunks": (1, 2, 1)},  # a tree of several levels
    {"chunks": (1, 30, 20), **FILTERS["bitshuffle_lz4"]},
    {"chunks": (1, 7, 9), "compression": "gzip", "shuffle": True, "fletcher32": True},
    {"chunks": (1, 7, 9), "track_times": True, "track_order": True, **FILTERS["blosc_lz4"]},
    _early,
]


@pytest.mark.slow
@pytest.mark.parametrize("libver", ["earliest", "v108", "latest"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "u4", "i8", "f2", ">f4", "f8"])
def test_one_sample_files_need_no_library(libver, dtype, tmp_path):
    values = numbers((len(STORAGES), 30, 20), dtype)
    for number, storage in enumerate(STORAGES):
        with h5py.File(tmp_path / f"{number}.h5", "w", libver=libver) as file:
            group = file.create_group("run/frames")
            for other in range(400 if libver == "earliest" and number == 1 else 5):
                group[f"{'wy'[other % 2]}{other}"] = h5py.SoftLink("/nowhere")
            storage = storage() if callable(storage) else storage
            dataset = group.create_dataset("x", data=values[number : number + 1], **storage)
            file["labels"] = np.array([number + 3], dtype)
            dataset.attrs.update({f"note{i}": np.arange(50) for i in range(5)})  # they need a second block
    index = open_index(tmp_path, options=ReadOptions("/run/frames/x", "labels", 0), one_sample_a_file=True, cache=False)
    for settings in ({}, {"transfer_bytes": 1000}, {"direct": True}):
        samples, labels, route, tally = run(Job(index, 1, **settings))
        assert samples.tobytes() == values.astype(samples.dtype).tobytes() and labels == list(range(3, len(values) + 3))
        assert "stands by" in route and tally.opens == len(values)
        assert settings or (tally.reads, tally.bytes_read) == (len(values), index.stored_bytes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", HDF5)
def test_any_file_of_one_sample_gives_h5pys_values(kind, tmp_path):
    expected = HDF5[kind](tmp_path)
    options = ReadOptions(label_key="", sample_axis=None)
    job = Job(open_index(expected.path, options=options, cache=False), 1)
    assert np.array_equal(run(job)[0], run(job, "python")[0])


def test_results_tell_when_the_library_had_to_help(tmp_path):
    values = numbers((30, 40, 4), "?")
    for number, sample in enumerate(values):
        write(tmp_path / f"{number:02}.h5", sample)
    samples, _, route, tally = run(job_of(tmp_path, axis=None))
    assert np.array_equal(samples, values) and "h5py locates" in route and tally.bytes_read is None


@pytest.mark.slow
def test_changed_bytes_never_give_other_values_than_h5pys(tmp_path):
    random, values = np.random.default_rng(0), numbers((4, 6), "u2")
    for libver in ("earliest", "latest"):
        sound = write(path := tmp_path / "a.h5", values, libver, chunks=(3, 4)).read_bytes()
        job = job_of(path, axis=None)
        for place in random.choice(np.flatnonzero(np.frombuffer(sound, "u1")), 40):
            path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
            try:
                ours, theirs = run(job)[0], run(job, "python")[0]
            except DataError:
                continue
            assert np.array_equal(ours, theirs)


def test_real_files(shared_data):
    parsed = 0
    for path in sorted(path for tree in ("formats", "dlio") for path in (shared_data / tree / "hdf5").rglob("*.*")):
        with h5py.File(path) as file:
            file.visit((names := []).append)
            arrays = {name: np.asarray(file[name][()]) for name in names if isinstance(file[name], h5py.Dataset)}
        for key, array in arrays.items():
            if array.dtype.kind in "biufc" and array.size:
                index = open_index(path, options=ReadOptions(key, "", None), cache=False)
                samples, _, route, _ = run(Job(index, 1))
                np.testing.assert_array_equal(samples[0], array, f"{path} {key}")
                parsed += "stands by" in route
    assert parsed > 50, parsed
