"""Every kind of file gives its oracle's values, both through its library and by its layout."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from files import ARRAYS, BUILDERS, HDF5
from memory_storage import MemoryStorage
from reading import assert_same, can_follow, follow_layout, opener, pixels, read_all, reader_for

from dlio_imagepipe import storage
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.readers import FORMATS, format_of, is_sample_name, reader_class
from dlio_imagepipe.readers.base import Reader, ReadOptions, SampleSpec


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILDERS)
def test_library_reads_any_range(name, tmp_path):
    expected = BUILDERS[name](tmp_path)
    path, count = str(expected.path), len(expected.samples)
    reader = pickle.loads(pickle.dumps(reader_for(path, **expected.options)))
    told = reader.describe(path)
    assert told.layout.count == count
    assert (told.library_reason is not None) == expected.by_library
    assert told.spec.dtype == reader.spec.dtype == expected.samples[0].dtype
    assert len(reader.spec.shape) == expected.samples[0].ndim
    with reader.open(path, opener, told.layout.words()) as read:
        for first, end in [(count - 1, count), (0, count), (count // 3, count // 2 + 1), (0, 1)]:
            samples = read(first, end - first)
            assert_same(pixels(samples), expected.samples[first:end])
            assert isinstance(samples.data, list) or samples.data.flags.c_contiguous
            if expected.labels is None:
                assert samples.labels is None
            else:
                assert samples.labels.dtype == np.int64 and samples.labels.tolist() == expected.labels[first:end]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILDERS)
def test_file_in_an_object_store(name, tmp_path, monkeypatch):
    expected, store = BUILDERS[name](tmp_path), MemoryStorage()
    monkeypatch.setitem(storage._stores, store.scheme, store)
    url = f"memory://bucket/{expected.path.name}"
    with store.publish(url) as file:
        file.write(expected.path.read_bytes())
    if name.endswith(("_master", "_external_storage")):
        with pytest.raises(ConfigError, match=r"HDF5.*local path"):
            read_all(url, **expected.options)
        return
    samples, labels = read_all(url, **expected.options)
    assert_same(samples, expected.samples)
    assert labels == expected.labels
    local, remote = (reader_for(path, **expected.options).describe(str(path)) for path in (expected.path, url))
    np.testing.assert_array_equal(remote.layout.words(), local.layout.words())


@pytest.mark.slow
@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize("name", ARRAYS | HDF5)
def test_layout_points_at_the_values(name, checksum, tmp_path):
    expected = BUILDERS[name](tmp_path)
    told = reader_for(expected.path, checksum=checksum, **expected.options).describe(str(expected.path))
    words = told.layout.words()
    assert told.spec.shape == expected.samples[0].shape
    assert (None if told.labels is None else told.labels.tolist()) == expected.labels
    assert words[4] == expected.by_library
    if can_follow(told.layout):
        assert_same(follow_layout(expected.path, words), expected.samples)


@pytest.mark.parametrize(
    "name", ["npy_whole", "npz_dlio_one_sample", "hdf5_whole", "tfrecord_one_record", "tfrecord_gzip_unmarked"]
)
def test_one_sample_file_needs_no_layout(name, tmp_path):
    expected = BUILDERS[name](tmp_path)
    with reader_for(expected.path, **expected.options).open(str(expected.path), opener, None) as read:
        assert_same(pixels(read(0, 1)), expected.samples)


@pytest.mark.parametrize("name", ["npy_plain", "npz_plain", "hdf5_contiguous", "tfrecord_dlio", "tfrecord_gzip"])
def test_several_samples_are_not_taken_for_one(name, tmp_path):
    expected = BUILDERS[name](tmp_path)
    with (
        pytest.raises(DataError, match=f"holds {len(expected.samples)} samples"),
        reader_for(expected.path).open(str(expected.path), opener, None) as read,
    ):
        read(0, 1)


_ONE_OF_EACH = ["jpeg_420", "png_rgb_8", "npy_plain", "npz_plain", "hdf5_user_block", "tfrecord_dlio", "tfrecord_gzip"]


@pytest.mark.parametrize("name", _ONE_OF_EACH)
def test_content_tells_the_format_where_the_name_does_not(name, tmp_path):
    assert format_of(str(BUILDERS[name](tmp_path).path.rename(tmp_path / "file.bin"))) == name.partition("_")[0]


@pytest.mark.parametrize("name", _ONE_OF_EACH)
def test_vanished_file_is_named(name, tmp_path):
    path = BUILDERS[name](tmp_path).path
    reader = reader_for(path)
    path.unlink()
    with (
        pytest.raises(DataError, match=f"{path} cannot be read: No such file"),
        reader.open(str(path), opener, None) as read,
    ):
        read(0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*_ONE_OF_EACH, "npz_deflated_plain", "hdf5_edge_chunks", "jpeg_progressive"])
def test_damage_gives_a_data_error_or_samples(name, tmp_path):
    path = BUILDERS[name](tmp_path).path
    reader, whole, rng = reader_for(path), path.read_bytes(), np.random.default_rng(0)
    refused = 0
    # HDF5's own parser is not ours to harden, so only its last bytes are changed.
    for position in rng.integers(len(whole) - 200 if "hdf5" in name else 0, len(whole), 60):
        changed = bytearray(whole)
        changed[position] ^= 1 << rng.integers(8)
        path.write_bytes(changed if position % 4 else whole[:position])
        try:
            layout = reader.describe(str(path)).layout
            with reader.open(str(path), opener, layout.words()) as read:
                pixels(read(0, layout.count))
        except DataError:
            refused += 1
    assert refused


@pytest.mark.parametrize("name", ["npy_plain", "npz_plain", "hdf5_gzip", "tfrecord_dlio", "tfrecord_gzip"])
@pytest.mark.parametrize("lost", [1, 30])
def test_truncation_is_found_at_indexing(name, lost, tmp_path):
    path = BUILDERS[name](tmp_path).path
    reader = reader_for(path)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(DataError, match=f"{path} is damaged or truncated"):
        reader.describe(str(path))


@pytest.mark.parametrize("name", ["npy_plain", "npz_plain", "hdf5_gzip", "tfrecord_dlio"])
def test_unsettled_reader_and_any_file_name(name, tmp_path):
    expected = BUILDERS[name](tmp_path)
    path = expected.path.rename(tmp_path / f"caf\udce9 %b{expected.path.suffix}")
    told = reader_class(format_of(str(path)))(ReadOptions()).describe(str(path))
    assert told.layout.count == len(expected.samples) and not told.linked_files
    assert_same(read_all(path)[0], expected.samples)


@pytest.mark.parametrize(
    ("format", "samples", "others"),
    [
        ("jpeg", ["a.JPEG", "a.jpg", "a.PNG"], ["._a.jpg", "a.txt", "Thumbs.db"]),
        ("png", ["a.png", "a.JPEG"], ["a.npy"]),
        ("hdf5", ["a.H5", "a.nc", "a.mat"], ["a.h5.bak"]),
        (
            "tfrecord",
            ["train-00000-of-01024", "a.tfrecord-00001-of-00002", "a.tfrecord.gz", "train", "train.record"],
            ["README", "_SUCCESS", "a.tfrecord.idx", "train-00000-of-01024.idx", "info.json", "a.tar.gz"],
        ),
    ],
)
def test_sample_names(format, samples, others):
    assert [name for name in samples + others if is_sample_name(name, reader_class(format))] == samples


def test_other_files_have_no_format(tmp_path):
    for content in (b"", b"Some notes on the dataset.", b"\x1f\x8b\x08 is not gzip", bytes(100)):
        (tmp_path / "notes").write_bytes(content)
        assert format_of(str(tmp_path / "notes")) is None


def test_unknown_format_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean hdf5"):
        reader_class("hdf")


def test_readers_import_no_heavy_library():
    code = (
        "import sys; from dlio_imagepipe.readers import reader_class\n"
        f"print(*[reader_class(name).name for name in {FORMATS}], *{{'h5py', 'PIL', 'tensorflow'}} & set(sys.modules))"
    )
    assert tuple(subprocess.check_output([sys.executable, "-c", code], text=True).split()) == FORMATS


def test_plug_in_may_override_infer_options_under_its_released_name(tmp_path):
    class Released(Reader):
        name, suffixes = "released", (".bin",)

        def settled(self, path):
            return Released(self.options, SampleSpec(np.dtype("u1"), (os.path.getsize(path),)))

        def open(self, path, opener, layout):
            raise AssertionError("nothing is read")

    (tmp_path / "a.bin").write_bytes(bytes(5))
    assert open_index(tmp_path, reader=Released, one_sample_a_file=True).reader.spec.shape == (5,)
