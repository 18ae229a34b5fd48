"""Awkward files, ours and other projects', give the values of Pillow, NumPy and h5py on the frameworks too."""

import shutil

import h5py
import numpy as np
import pytest
from backend_helpers import BACKENDS, FRAMEWORKS, LOADERS, assert_close, by_id, pillow_pixels, read, require, tags
from files import ARRAYS, HDF5, IMAGES, TFRECORDS
from reading import read_all

from dlio_imagepipe import DataError
from dlio_imagepipe.loaders.base import Batch, Tally

OTHERS = ARRAYS | HDF5 | TFRECORDS
UNSHUFFLED = {"shuffle_files": False, "shuffle_samples": False, "access": "sequential"}


def assert_samples(batches, expected, most=0):
    found = [np.asarray(sample) for batch in batches for sample in batch.data]
    assert len(found) == len(expected)
    if len(found) > 100 and len({sample.shape for sample in found}) == 1:
        found, expected = [np.stack(found)], [np.stack(expected)]
    for sample, other in zip(found, expected, strict=True):
        assert_close(sample, np.asarray(other), most)


@pytest.mark.parametrize("name", BACKENDS)
def test_every_kind_of_image(name, tmp_path):
    built = []
    for kind in sorted(IMAGES):
        (tmp_path / f"{len(built):03}").mkdir()
        built.append(IMAGES[kind](tmp_path / f"{len(built):03}"))
    for sample, expected in zip(by_id(read(name, tmp_path, 1)), built, strict=True):
        assert_close(sample, expected.samples[0], most=int(expected.jpeg))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_16_bit_and_8_bit_images_in_one_batch(name, tmp_path):
    kinds = ("png_rgb_16", "png_rgb_8", "png_grey_4", "png_grey_alpha_16")
    built = [IMAGES[kind](tmp_path, name=f"{number}.png") for number, kind in enumerate(kinds)]
    built.append(IMAGES["jpeg_420"](tmp_path, name="4.png", size=(11, 13)))
    assert_samples(read(name, tmp_path, 5, **UNSHUFFLED), [each.samples[0] for each in built])


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("kind", OTHERS)
def test_every_kind_of_array_and_record(kind, name, tmp_path):
    expected = OTHERS[kind](tmp_path)
    size = max(len(expected.samples) // 2, 1)
    batches = read(name, expected.path, size, options={**expected.options, "checksum": False}, **UNSHUFFLED)
    assert_samples(batches, expected.samples, most=int(expected.jpeg))
    assert [label for _, labels in tags(batches) for label in labels] == (
        expected.labels or [-1] * len(expected.samples)
    )


@pytest.mark.parametrize("dtype", ["?", "u4", "u8", "f2", "c16", "g"])
def test_any_type_crosses_from_a_pytorch_worker(dtype):
    require("pytorch")
    from dlio_imagepipe.loaders.pytorch.workers import SharedBlock

    array, ids = (np.arange(24).reshape(2, 3, 4) * 99).astype(dtype), np.arange(2)
    for data in (array, array[:, 0, 0], array[:, :0], [array[0].T, array[1, 1]]):
        opened = SharedBlock.of(Batch(data, ids, ids), Tally()).to_batch()
        assert type(opened.data) is type(data)
        assert_samples([opened], list(data))


@pytest.mark.parametrize("name", LOADERS)
def test_other_projects_images(name, shared_data, tmp_path):
    folders = [shared_data / tree / format for tree in ("formats", "dlio") for format in ("jpeg", "png")]
    paths = [path for folder in folders for path in sorted(folder.rglob("*.*g")) if "lossless" not in path.name]
    for number, path in enumerate(paths):
        shutil.copy(path, tmp_path / f"{number:03}_{path.name}")
    for sample, path in zip(by_id(read(name, tmp_path, 1)), paths, strict=True):
        assert_close(sample, pillow_pixels(path.read_bytes()), most=int(path.suffix != ".png"))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_lossless_jpeg_is_named_as_one(name, shared_data):
    (path,) = (shared_data / "formats" / "jpeg").glob("*lossless*")
    with pytest.raises(DataError, match=f"{path.name} is a lossless JPEG"):
        read(name, path)


def a_key_of(path, format):
    """Most of these files hold several arrays."""
    if format == "npz":
        with np.load(path) as arrays:
            return arrays.files[0]
    if format == "hdf5":
        with h5py.File(path) as file:
            return file.visititems(
                lambda name, item: name if isinstance(item, h5py.Dataset) and item.dtype.kind in "iuf" else None
            )
    return "x_float" if "torchdata" in path.name else None


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("format", ["npy", "npz", "hdf5", "tfrecord"])
def test_other_projects_arrays_and_records(format, name, shared_data):
    """tests/readers holds `read_all` against each format's own library, and checks the files that it refuses."""
    paths = [*(shared_data / "formats" / format).iterdir(), *(shared_data / "dlio" / format).glob("train/0/*")]
    compared = 0
    for path in sorted(paths):
        key = a_key_of(path, format)
        try:
            samples, labels = read_all(path, key=key)
        except DataError:
            continue
        size = len(samples) if len({sample.shape for sample in samples}) == 1 else 1
        batches = read(name, path, size, options={"key": key, "checksum": False}, **UNSHUFFLED)
        assert_samples(batches, samples)
        assert [label for _, each in tags(batches) for label in each] == (labels or [-1] * len(samples))
        compared += 1
    assert compared > len(paths) / 2
