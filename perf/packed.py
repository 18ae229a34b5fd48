"""The files and the peers of the rows on CSV, indexed binary and encoded images in HDF5."""

import io
import itertools
import multiprocessing
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from inputs import STEPS, Inputs, link_many, once
from interleave import Measure
from peers import BATCH, CORES, QUEUED_BATCHES, files_of, pillow_crop, steady_rate

from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.recipe import Recipe

TOKENS = 2048
_FILES = 8


@once
def csv_rows(inputs: Inputs, folder: Path) -> None:
    """Rows of 4,096 bytes as decimals, as DLIO writes them."""
    np.savetxt(folder / "00000.csv", np.random.default_rng(0).integers(256, size=(1024, 4096)), "%d", ",")
    link_many([folder / "00000.csv"], folder, 4 * _FILES)


@once
def encoded_photos(inputs: Inputs, folder: Path) -> None:
    count = STEPS * BATCH // _FILES
    with h5py.File(folder / "00000.h5", "w") as file:
        images = file.create_dataset("images", (count,), h5py.vlen_dtype(np.uint8))
        for number, photo in zip(range(count), itertools.cycle(inputs.photo_files())):
            images[number] = np.fromfile(photo, np.uint8)
        file["labels"] = np.arange(count)
    link_many([folder / "00000.h5"], folder, _FILES)


def sequences(inputs: Inputs) -> Path:
    """Megatron's files, since its own reader is the peer. The engine reads DLIO's in the same way."""
    recipe = Recipe("megatron", "noise", 1, 0, 1 << 17, record_dims=(TOKENS,), record_element_type="uint16")
    return Path(ensure_dataset(recipe, inputs.folder / "sequences"), "train")


def _loadtxt_batches(folder: Path) -> Iterator[np.ndarray]:
    """Told that the fields are integers, which NumPy parses several times faster than floats."""
    for path in itertools.cycle(files_of(folder)):
        yield from np.loadtxt(path, np.int64, delimiter=",").reshape(-1, BATCH, 4096)


def _mapped_batches(folder: Path, shuffled: bool) -> Iterator[np.ndarray]:
    """As Megatron's reader does: both files are mapped, and each sequence is found through the index."""
    data, index = (np.asarray(np.memmap(path, mode="r")) for path in files_of(folder))
    count = int(np.frombuffer(index, "<u8", 1, 18)[0])
    lengths, offsets = np.frombuffer(index, "<i4", count, 34), np.frombuffer(index, "<i8", count, 34 + 4 * count)
    for first in itertools.cycle(range(0, count, BATCH)):
        chosen = random.choices(range(count), k=BATCH) if shuffled else range(first, first + BATCH)
        yield np.stack([np.frombuffer(data, np.uint16, lengths[number], offsets[number]) for number in chosen])


def _rate(batches: Callable[[Path], Iterator[np.ndarray]], folder: Path, seconds: float) -> float:
    return steady_rate(batches(folder), BATCH, seconds)()


def _in_processes(batches: Callable[[Path], Iterator[np.ndarray]], folder: Path, seconds: float) -> Measure:
    """The processes keep their batches, so they are spared what a real loader pays to pass them on."""
    pool = multiprocessing.get_context("fork").Pool(CORES)
    return lambda: sum(pool.starmap(_rate, [(batches, folder, seconds)] * CORES, chunksize=1))


def numpy_loadtxt(folder: Path, seconds: float) -> Measure:
    return _in_processes(_loadtxt_batches, folder, seconds)


def numpy_memmap(folder: Path, seconds: float, shuffled: bool) -> Measure:
    return _in_processes(partial(_mapped_batches, shuffled=shuffled), folder, seconds)


class _H5pyPhotos:
    """Each worker opens the files once."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._images: list[h5py.Dataset] = []

    def __len__(self) -> int:
        return 100 * STEPS * BATCH

    def __getitem__(self, number: int) -> np.ndarray:
        self._images = self._images or [h5py.File(path)["images"] for path in self._paths]
        place, file = divmod(number % (STEPS * BATCH), _FILES)
        return pillow_crop(io.BytesIO(self._images[file][place]))


def h5py_photos(folder: Path, seconds: float) -> Measure:
    from torch.utils.data import DataLoader

    loader = DataLoader(_H5pyPhotos(files_of(folder)), BATCH, True, num_workers=CORES, multiprocessing_context="fork")
    return steady_rate(iter(loader), BATCH, seconds, QUEUED_BATCHES)
