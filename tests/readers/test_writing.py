import errno
import io
import time

import h5py
import numpy as np
import pytest
from files import encoded_image, numbers
from PIL import Image
from reading import assert_same, read_all

from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.readers import reader_class
from dlio_imagepipe.readers.base import WriteOptions

SAMPLES, LABELS = numbers((5, 4, 6)), np.array([4, 0, 3, 1, 2])


def write(path, samples=SAMPLES, labels=LABELS, **options):
    with open(path, "w+b") as file:
        reader_class(path.suffix[1:])().write(file, iter(samples), labels, WriteOptions(**options))
    return path


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5"])
@pytest.mark.parametrize("dlio_layout", [False, True])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("count", [1, 5])
def test_usual_library_reads_what_we_write(format, dlio_layout, compression, count, tmp_path):
    samples, labels = SAMPLES[:count], LABELS[:count]
    path = write(tmp_path / f"img_0_of_1.{format}", samples, labels, dlio_layout=dlio_layout, compression=compression)
    axis = -1 if dlio_layout and format != "hdf5" else 0
    if format == "npy":
        stored = np.load(path)
    else:
        dlio_names = ("x", "y") if format == "npz" else ("records_0", "labels")
        with np.load(path) if format == "npz" else h5py.File(path) as file:
            stored, stored_labels = (file[name][...] for name in (dlio_names if dlio_layout else ("data", "labels")))
        np.testing.assert_array_equal(stored_labels, labels, strict=True)
    np.testing.assert_array_equal(stored, np.moveaxis(samples, 0, axis), strict=True)
    assert_same(read_all(path, sample_axis=axis if format == "npy" else "auto")[0], samples)


def test_hdf5_samples_also_have_the_name_that_dlio_2_reads(tmp_path):
    with h5py.File(write(tmp_path / "img_0_of_1.hdf5", SAMPLES, LABELS, dlio_layout=True)) as file:
        np.testing.assert_array_equal(file["records"], SAMPLES)


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5"])
def test_samples_of_one_number(format, tmp_path):
    assert_same(read_all(write(tmp_path / f"a.{format}", SAMPLES[:, 0, 0]))[0], SAMPLES[:, 0, 0])


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({}, (None, None, False)),
        ({"compression": "gzip", "compression_level": 2, "byte_shuffle": True}, ((1, 4, 6), 2, True)),
        ({"chunk_samples": 2, "chunk_shape": (3, 100)}, ((2, 3, 6), None, False)),
        ({"chunk_samples": 100}, ((5, 4, 6), None, False)),
    ],
)
def test_hdf5_storage_options(options, stored, tmp_path):
    with h5py.File(write(tmp_path / "a.hdf5", **options)) as file:
        assert (file["data"].chunks, file["data"].compression_opts, file["data"].shuffle) == stored
        np.testing.assert_array_equal(file["data"], SAMPLES)


def test_bytes_depend_on_neither_time_nor_name(tmp_path, monkeypatch):
    def written(name):
        paths = [tmp_path / f"{name}.{format}" for format in ("npz", "hdf5", "tfrecord")]
        return [write(path, SAMPLES.view("u1"), compression="gzip").read_bytes() for path in paths]

    before = written("a")
    time.sleep(1)  # HDF5 asks the C library for the time, in whole seconds
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert written("b") == before


def test_images(tmp_path):
    data, pixels = encoded_image()
    assert write(tmp_path / "a.jpeg", [data], LABELS[:1]).read_bytes() == data
    with Image.open(write(tmp_path / "a.png", [pixels], LABELS[:1]), formats=["PNG"]) as image:
        np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize(
    ("format", "samples", "options", "message"),
    [
        ("jpeg", [b"", b""], {}, "one image, not 2"),
        ("jpeg", SAMPLES[:1], {}, "cannot keep a uint32 array"),
        ("png", SAMPLES[:1], {}, "not uint32"),
        ("tfrecord", SAMPLES.astype("c8"), {}, "not complex64"),
        ("npz", [b""], {}, "not encoded images"),
        ("npy", [SAMPLES[0], SAMPLES[1, :2]], {}, "must be alike"),
        ("hdf5", SAMPLES, {"chunk_shape": (2,)}, "a side for each axis"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(format, samples, options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        write(tmp_path / f"a.{format}", samples, LABELS[: len(samples)], **options)


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5", "tfrecord"])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("room", [0, 100_000])
def test_full_disk_keeps_its_errno(format, compression, room):
    class SmallDisk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    with pytest.raises(OSError) as raised:
        reader_class(format)().write(SmallDisk(), numbers((5, 80_000), "u1"), LABELS, WriteOptions(compression))
    assert raised.value.errno == errno.ENOSPC
