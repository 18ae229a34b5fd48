"""Datasets for native/fuzz/stress.cc: a sample is its id's low byte, repeated. `datasets.py FOLDER` writes all."""

import io
import sys
from pathlib import Path

import files
import h5py
import numpy as np
from PIL import Image

from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.readers.base import ReadOptions

_DAMAGED_FILE = 3
_LONG = ".long.npy"  # enough sound samples in a row for the engine to start gathering


def _encoded(sample, format):
    file = io.BytesIO()
    Image.fromarray(sample).save(file, format, quality=100)
    return file.getvalue()


def _hdf5(path, samples, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=samples, **storage)


_WRITERS = {
    ".jpg": lambda path, samples: path.write_bytes(_encoded(samples, "JPEG")),
    ".png": lambda path, samples: path.write_bytes(_encoded(samples, "PNG")),
    ".npy": np.save,
    _LONG: np.save,
    ".npz": lambda path, samples: np.savez_compressed(path, x=samples),
    ".h5": lambda path, samples: _hdf5(path, samples, chunks=(2, 4, 8, 3), compression="gzip", fletcher32=True),
    ".tfrecord": lambda path, samples: files.write_records(path, [{"x": _encoded(one, "PNG")} for one in samples]),
    ".hdf5": lambda path, samples: _hdf5(path, samples, scaleoffset=0),  # which only Python can read
}
CASES = [
    ("image", ".jpg"),
    ("image", ".png"),
    ("npy", ".npy"),
    ("npz", ".npz"),
    ("described", ".npy"),
    ("library", ".npy"),
    *(("indexed", suffix) for suffix in (".npy", _LONG, ".npz", ".h5", ".hdf5", ".tfrecord")),
]


def write_dataset(folder, route, suffix):
    """The first three arguments of the program."""
    folder.mkdir(parents=True, exist_ok=True)
    indexed = route == "indexed"
    counts = [5, 2, 9, 6, 2, 11, *[3] * 14] if indexed else [1] * 30
    if suffix == _LONG:
        counts = [400, 200, 90, 2, 8]
    paths = [folder / f"part_{file:0{len(str(len(counts)))}}_of_{len(counts)}{suffix}" for file in range(len(counts))]
    first_ids = np.cumsum([0, *counts])
    for path, first, count in zip(paths, first_ids, counts, strict=False):
        samples = np.repeat(np.arange(first, first + count).astype(np.uint8), 8 * 8 * 3).reshape(-1, 8, 8, 3)
        _WRITERS[suffix](path, samples if indexed else samples[0])
    np.savetxt(folder / "first_ids", first_ids, "%d")
    if indexed or route == "described":
        options = ReadOptions(key=None if suffix.endswith(".npy") else "x", sample_axis=0 if indexed else None)
        reader = open_index(paths, options=options, cache=False).reader
        layouts = [reader.describe(str(path)).layout.words() for path in paths]
        np.savetxt(folder / "words", np.concatenate(layouts), "%d")
        np.savetxt(folder / "starts", np.cumsum([0, *map(len, layouts)]), "%d")
    paths[_DAMAGED_FILE].write_bytes(paths[_DAMAGED_FILE].read_bytes()[:10])
    return [str(folder), suffix, route]


if __name__ == "__main__":
    for route, suffix in CASES:
        print(*write_dataset(Path(sys.argv[1], route + suffix), route, suffix))
