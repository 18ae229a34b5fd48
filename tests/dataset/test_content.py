import io
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from PIL import Image

from dlio_imagepipe.dataset.generate.content import content_of
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers import FORMATS
from dlio_imagepipe.readers.base import WriteOptions


def samples(recipe, count):
    content = content_of(recipe)
    content.prepare()
    return [sample if isinstance(sample := content.sample(key, key), bytes) else sample.copy() for key in range(count)]


def pixels_and_labels(folder):
    index, found = open_index(folder), []
    for sample_id in range(index.sample_count):
        file, position = index.locate(sample_id)
        with index.reader.open(index.path(file), lambda path: open(path, "rb"), index.layout(file)) as read:
            got = read(position, 1)
        sample = got.data[0]
        label = index.folder_label(file) if got.labels is None else got.labels[0]
        label = label if index.sample_labels is None else index.sample_labels[sample_id]
        found.append((np.asarray(Image.open(io.BytesIO(sample)) if isinstance(sample, bytes) else sample), label))
    return [(pixels.shape, pixels.tobytes(), int(label)) for pixels, label in found]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "stdev", "count"), [(5000, 0, 100), (20_000, 8000, 100), (2e6, 1, 2)])
def test_photos_have_the_asked_size(size, stdev, count):
    files = samples(Recipe("jpeg", "photo", count, record_length_bytes=size, record_length_bytes_stdev=stdev), count)
    assert len(set(files)) == count
    assert np.mean([len(file) for file in files]) == pytest.approx(size, rel=0.05)


def test_photos_of_imagenets_size_have_its_dimensions():
    files = samples(Recipe("jpeg", "photo", 100, record_length_bytes=114_660), 100)
    images = [Image.open(io.BytesIO(file)) for file in files]
    assert np.mean([len(file) for file in files]) == pytest.approx(114_660, rel=0.05)
    assert np.median([max(image.size) for image in images]) == pytest.approx(500, rel=0.05)
    assert len({image.size for image in images}) > 5 and min(min(image.size) for image in images) >= 224
    red, _, blue = np.asarray(images[0], int).T
    assert np.abs(red - blue).mean() > 5


@pytest.mark.slow
def test_every_format_holds_the_same_pictures_and_labels(tmp_path):
    recipe = Recipe("jpeg", "photo", 10, num_subfolders_train=3, record_length_bytes=5000)
    shaped = [name for name in FORMATS if name != "csv"]  # a row has one axis
    first, *others = (
        pixels_and_labels(ensure_dataset(replace(recipe, format=name), tmp_path / name)) for name in shaped
    )
    assert [label for *_, label in first] == [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert all(other == first for other in others)
    packed = replace(recipe, num_files_train=2, num_samples_per_file=5)
    records, npy, npz, hdf5 = (
        pixels_and_labels(ensure_dataset(replace(packed, format=name), tmp_path / f"packed-{name}"))
        for name in ("tfrecord", "npy", "npz", "hdf5")
    )
    assert records == first and npy == npz == hdf5
    assert npy[::5] == first[::5] and [label for *_, label in npy] == [label for *_, label in first]


def test_detector_frames(tmp_path):
    write = WriteOptions("gzip", byte_shuffle=True)
    recipe = Recipe("hdf5", "counts", 1, 0, 2, record_dims=(256, 300), record_element_type="uint32", write=write)
    with h5py.File(open_index(ensure_dataset(recipe, tmp_path)).path(0)) as file:
        frames, stored = file["data"][:], file["data"].id.get_storage_size()
    dead = frames == 2**32 - 1
    assert (frames.dtype, frames.shape) == (np.uint32, (2, 256, 300)) and 4 < frames.nbytes / stored < 8
    assert 0 < dead.mean() < 0.001 and (dead[0] == dead[1]).all() and frames[~dead].max() > 1000
    corner = frames[0, :12, :12][~dead[0, :12, :12]]
    assert corner.var() == pytest.approx(corner.mean(), rel=0.5)


def test_noise_is_incompressible_and_repeats_no_block():
    data = b"".join(array.tobytes() for array in samples(Recipe("npz", "noise", 16, record_length_bytes=1 << 18), 16))
    assert len(zlib.compress(data, 1)) > len(data) == 1 << 22
    assert len(np.unique(np.frombuffer(data, np.uint64))) == len(data) // 8


@pytest.mark.parametrize("format", ["npz", "jpeg", "png"])
def test_noise_has_the_asked_mean_and_spread(format):
    made = samples(Recipe(format, "noise", 100, record_length_bytes=30_000, record_length_bytes_stdev=10_000), 100)
    sizes = [memoryview(sample).nbytes for sample in made]
    assert np.mean(sizes) == pytest.approx(30_000, rel=0.03) and np.std(sizes) == pytest.approx(10_000, rel=0.1)
    height, width = (made[0] if format == "npz" else np.asarray(Image.open(io.BytesIO(made[0])))).shape
    assert height == width
