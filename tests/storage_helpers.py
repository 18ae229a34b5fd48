"""A lossless writer of RGB samples for each route by which files are read, and what runs under strict_io.c."""

import errno
import gzip
import io
from contextlib import closing

import h5py
import numpy as np
from backend_helpers import by_id, epoch_of, loader_of
from files import write_records
from PIL import Image

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.readers.base import ReadOptions


def pixels(count, side=24, seed=0):
    return np.random.default_rng(seed).integers(0, 32, (count, side, side, 3), np.uint8)


def _png(sample):
    Image.fromarray(sample).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def _hdf5(compression):
    def write(path, samples):
        with h5py.File(path, "w") as file:
            file.create_dataset(
                "x", data=samples, chunks=compression and (1, *samples.shape[1:]), compression=compression
            )

    return write


def _records(path, samples):
    write_records(path, [{"image/encoded": _png(sample)} for sample in samples])


def _gzip_records(path, samples):
    _records(path, samples)
    path.write_bytes(gzip.compress(path.read_bytes()))


def _encoded_in_hdf5(path, samples):
    with h5py.File(path, "w") as file:
        images = file.create_dataset("x", (len(samples),), h5py.vlen_dtype(np.uint8))
        for number, sample in enumerate(samples):
            images[number] = np.frombuffer(_png(sample), np.uint8)


def _indexed_binary(path, samples):
    samples.tofile(path)
    (np.arange(len(samples)) * samples[0].nbytes).tofile(f"{path}.off.idx")
    np.full(len(samples), samples[0].nbytes).tofile(f"{path}.sz.idx")


def _csv(path, samples):
    np.savetxt(path, samples.reshape(len(samples), -1), "%d", ",")


INDEXED = {
    "npy": ("npy", np.save),
    "npz": ("npz", lambda path, samples: np.savez(path, x=samples)),
    "deflated npz": ("npz", lambda path, samples: np.savez_compressed(path, x=samples)),
    "hdf5": ("h5", _hdf5(None)),
    "gzip hdf5": ("h5", _hdf5("gzip")),
    "szip hdf5": ("h5", _hdf5("szip")),
    "tfrecord": ("tfrecord", _records),
    "gzip tfrecord": ("tfrecord", _gzip_records),
}
KINDS = {
    **INDEXED,
    "png": ("png", lambda path, samples: path.write_bytes(_png(samples[0]))),
    "hdf5 images": ("h5", _encoded_in_hdf5),
    "indexed binary": ("indexed_binary", _indexed_binary),  # these last three hold flat samples
    "csv": ("csv", _csv),
    "gzip csv": ("csv.gz", _csv),
}


def write(folder, kind, name, samples):
    suffix, writer = KINDS[kind]
    folder.mkdir(parents=True, exist_ok=True)
    writer(path := folder / f"{name}.{suffix}", samples)
    return path


def outcomes(switch, name, paths, faults, settings):
    """The storage fails only once the files are indexed."""
    found, options = [], ReadOptions(sample_axis=settings.pop("sample_axis", "auto"))
    job = Job(open_index(paths, options=options), 2, cores=1, read_threads=1, **{"on_error": "skip", **settings})
    with closing(make_loader(name, job)) as loader:
        for call, symbol, offset in faults:
            switch.write_text(f"{call} {getattr(errno, symbol)} {offset}")
            try:
                epoch_of(loader)
                found.append(loader.take_tally().skipped_count)
            except DataError as error:
                found.append(error)
            finally:
                switch.unlink()
    return found


def read_direct(path, decode, transfer_bytes):
    with loader_of("native", path, 1, direct=True, decode=decode, transfer_bytes=transfer_bytes) as loader:
        return by_id(epoch_of(loader)), loader.transfer_bytes, loader.batch_pool().keep_new(100).size
