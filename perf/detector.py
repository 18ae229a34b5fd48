"""The files and the peer of the rows on detector data and on HDF5 files of one sample."""

import multiprocessing
import os
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from inputs import Inputs, link_many, once
from interleave import Measure
from peers import steady_rate

from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions

_DATA_FILES, _FRAMES_EACH, _REPEATS = 4, 16, 24


@once
def eiger(inputs: Inputs, folder: Path) -> None:
    """One master over frames of an Eiger 1M. It links to each data file several times, for an epoch of seconds."""
    write = WriteOptions("bitshuffle_lz4", samples_per_data_file=_FRAMES_EACH)
    frames = {"num_samples_per_file": _DATA_FILES * _FRAMES_EACH, "record_dims": (1065, 1030)}
    recipe = Recipe("hdf5", "counts", 1, record_element_type="uint32", write=write, **frames)
    data_files = sorted(Path(ensure_dataset(recipe, inputs.folder / "generated_eiger"), "train").glob("*_data_*"))
    for path in data_files:
        os.link(path, folder / path.name)
    with h5py.File(folder / "eiger_master.h5", "w") as master:
        master["labels"] = np.zeros(_DATA_FILES * _FRAMES_EACH * _REPEATS, np.int64)
        for number, path in enumerate(data_files * _REPEATS, 1):
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(path.name, "entry/data/data")


def _h5py_rate(folder: Path, batch_size: int, seconds: float) -> float:
    import hdf5plugin  # noqa: F401  (registers its filters)

    arrays = list(h5py.File(folder / "eiger_master.h5")["entry/data"].values())
    batch = np.empty((batch_size, *arrays[0].shape[1:]), arrays[0].dtype)

    def batches() -> Iterator[np.ndarray]:
        while True:
            for slot, array in enumerate(random.choices(arrays, k=batch_size)):
                array.read_direct(batch, random.randrange(len(array)), slot)
            yield batch

    return steady_rate(batches(), batch_size, seconds)()


def h5py_frames(folder: Path, batch_size: int, seconds: float, processes: int) -> Measure:
    """Each process reads straight into one batch, which it keeps."""
    pool = multiprocessing.get_context("fork").Pool(processes)
    return lambda: sum(pool.starmap(_h5py_rate, [(folder, batch_size, seconds)] * processes, chunksize=1))


def one_sample_files(inputs: Inputs, format: str, size: int, count: int) -> Path:
    """In DLIO's layout. About 150 MB of them differ, and the rest are hard links."""

    def make(inputs: Inputs, folder: Path) -> None:
        recipe = Recipe(
            format, "noise", 150_000_000 // size, record_length_bytes=size, write=WriteOptions(dlio_layout=True)
        )
        files = sorted(Path(ensure_dataset(recipe, inputs.folder / "generated_samples"), "train").iterdir())
        link_many(files, folder, len(files) + count)

    make.__name__ = f"one_sample_{format}_{size}"
    return once(make)(inputs)


@contextmanager
def latency(folder: Path, microseconds: int) -> Iterator[None]:
    """Processes that start meanwhile wait this long in each open and read of a file below `folder`."""
    shim, source = folder / "slow_io.so", Path(__file__).resolve().parent.parent / "tests/shim/slow_io.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    delays = dict.fromkeys(("SLOW_IO_OPEN_US", "SLOW_IO_READ_US"), str(microseconds))
    slow = {"LD_PRELOAD": str(shim), "SLOW_IO_PREFIX": str(folder), **delays}
    with mock.patch.dict(os.environ, slow if microseconds else {}):
        yield
