"""Small datasets with known values, and ways to run a loader over them."""

import io
from contextlib import closing, contextmanager
from importlib.util import find_spec

import h5py
import numpy as np
import pytest
from files import encoded_image, numbers, write_records
from PIL import Image

from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.loaders.plan import order_digest
from dlio_imagepipe.readers.base import ReadOptions

LOADERS = ("native", "tf_native", "python", "dali", "tensorflow", "pytorch")
FRAMEWORKS = ("dali", "tensorflow")
BACKENDS = (*FRAMEWORKS, "pytorch")
SAMPLES = 23
# Of 23 samples, the last step has a short batch and two empty ones.
PLAN = {"batch_size": 5, "shards": 4, "seed": 11, "shuffle_window": 4}
_EXTRAS = {"dali": "nvidia.dali", "pytorch": "torch"}


def require(name):
    package = _EXTRAS.get(name)
    if package and not (find_spec(package.partition(".")[0]) and find_spec(package)):
        pytest.skip(f"{package} is not installed")


@contextmanager
def loader_of(name, source, batch_size=4, *, options=None, reader=None, **settings):
    require(name)
    index = open_index(source, reader=reader, options=ReadOptions(**(options or {})))
    job = Job(index, batch_size, **{"cores": 1, "drop_last": False, **settings})
    with closing(make_loader(name, job)) as loader:
        yield loader


def epoch_of(loader, epoch=0, start_step=0):
    """The batches of all shards, which are read at once, in the order of global batches."""
    streams = [loader.stream(epoch, shard, start_step) for shard in range(loader.job.shards)]
    try:
        batches = [next(stream) for _ in range(start_step, loader.job.steps) for stream in streams]
        assert all(next(stream, None) is None for stream in streams)
        return batches
    finally:
        for stream in streams:
            stream.close()


def read(name, source, batch_size=4, **settings):
    with loader_of(name, source, batch_size, **settings) as loader:
        return epoch_of(loader)


def tags(batches):
    return [(batch.ids.tolist(), batch.labels.tolist()) for batch in batches]


def by_id(batches):
    samples = {int(id): sample for batch in batches for id, sample in zip(batch.ids, batch.data, strict=True)}
    return [np.asarray(samples[id]) for id in sorted(samples)]


def assert_close(found, expected, most=0, mean=None):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if not most:
        np.testing.assert_array_equal(found, expected, strict=True)
    elif found.size:
        distance = abs(found.astype(float) - expected.astype(float))
        assert distance.max() <= most
        assert distance.mean() <= (mean or most)


def _digest(batches):
    return sum(order_digest(batch.ids, 5 * place) for place, batch in enumerate(batches)) % 2**64


def assert_follows_the_plan(name, folder, samples, labels, most=0, **settings):
    """Holds a loader to the engine's ids over shards, epochs and a resume, and to the values that were written."""
    with loader_of("native", folder, **PLAN, **settings) as native:
        planned = [epoch_of(native, epoch) for epoch in (0, 1)]
    with loader_of(name, folder, **PLAN, **settings) as loader:
        epochs = [epoch_of(loader, epoch) for epoch in (0, 1)]
        resumed = epoch_of(loader, 1, start_step=1)
        assert epoch_of(loader, 0, start_step=2) == []
    assert tags(planned[0]) != tags(planned[1])
    assert [len(batch.ids) for batch in epochs[0]] == [5, 5, 5, 5, 3, 0, 0, 0]
    for found, expected in (*zip(epochs, planned, strict=True), (resumed, planned[1][4:])):
        assert tags(found) == tags(expected)
        assert _digest(found) == _digest(expected)
        for batch in found:
            assert batch.labels.tolist() == [labels[id] for id in batch.ids]
            assert batch.ids.dtype == batch.labels.dtype == np.int64
            assert type(batch.data) is np.ndarray and batch.data.flags.writeable and batch.data.flags.c_contiguous
            assert len(batch.data) == len(batch.ids)
            for id, sample in zip(batch.ids, batch.data, strict=True):
                assert_close(sample, samples[id], most)
    assert len(by_id(epochs[0])) == SAMPLES
    return loader


def pillow_pixels(data):
    with Image.open(io.BytesIO(data)) as image:
        image.info.pop("transparency", None)
        eight_bit = Image.fromarray((np.asarray(image) >> 8).astype("u1")) if image.mode == "I;16" else image
        return np.asarray(eight_bit.convert("RGB"))


def write_images(folder, format, size=lambda number: (24, 40)):
    """Like each writer here, it returns the samples and their labels, by id."""
    images = [encoded_image(format, size=size(number), seed=number) for number in range(SAMPLES)]
    labels = [number // 8 for number in range(SAMPLES)]
    for number, ((data, _), label) in enumerate(zip(images, labels, strict=True)):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        (folder / f"class{label}" / f"{number:02}.{format.lower()}").write_bytes(data)
    return [pixels for _, pixels in images], labels


def _in_files(folder, suffix, write, counts=(9, 1, 13)):
    labels, first = np.arange(SAMPLES) * 7 % 5, 0
    for number, count in enumerate(counts):
        write(folder / f"part{number:02}.{suffix}", slice(first, first + count), labels[first : first + count])
        first += count
    return labels.tolist()


def write_arrays(folder, format, counts=(9, 1, 13), shape=(6, 5, 3), dtype="u4"):
    samples = numbers((SAMPLES, *shape), dtype)

    def write(path, part, labels):
        if format == "npy":
            np.save(path, samples[part])
        elif format == "npz":
            np.savez_compressed(path, x=samples[part], labels=labels)
        else:
            with h5py.File(path, "w") as file:
                chunks = (min(len(labels), 4), *shape)
                file.create_dataset("x", data=samples[part], chunks=chunks, shuffle=True, compression="gzip")
                file["labels"] = labels

    labels = _in_files(folder, format, write, counts)
    return list(samples), [-1] * SAMPLES if format == "npy" else labels


def write_tfrecords(folder, counts=(9, 1, 13)):
    images = [encoded_image("PNG", seed=number) for number in range(SAMPLES)]

    def write(path, part, labels):
        pairs = zip(images[part], labels, strict=True)
        write_records(path, [{"image/encoded": data, "image/class/label": label} for (data, _), label in pairs])

    return [pixels for _, pixels in images], _in_files(folder, "tfrecord", write, counts)


WRITERS = {
    "jpeg": lambda folder: write_images(folder, "JPEG"),
    "png": lambda folder: write_images(folder, "PNG"),
    "npy": lambda folder: write_arrays(folder, "npy"),
    "npz": lambda folder: write_arrays(folder, "npz"),
    "hdf5": lambda folder: write_arrays(folder, "hdf5"),
    "tfrecord": write_tfrecords,
}
