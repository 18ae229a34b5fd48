"""The files and the peer of the row on TIFF."""

import multiprocessing
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from inputs import Inputs, link_many, once
from interleave import Measure
from peers import files_of, steady_rate

_SIDE, _PAGES, _STACKS = 512, 128, 32
COMPRESSIONS = (None, "lzw", "zlib")


def stacks(inputs: Inputs, compression: str | None) -> Path:
    """16-bit camera frames: a smooth signal with shot noise. All stacks but the first are hard links."""

    def make(inputs: Inputs, folder: Path) -> None:
        wave = 1 + np.sin(np.arange(_SIDE) / 20)
        frames = np.random.default_rng(0).poisson(100 + 200 * np.outer(wave, wave), (_PAGES, _SIDE, _SIDE))
        path = folder / "00000.tif"
        tifffile.imwrite(path, frames.astype(np.uint16), compression=compression, predictor=bool(compression))
        link_many([path], folder, _STACKS)

    make.__name__ = f"tiff_{compression}"
    return once(make)(inputs)


_pages: list[tifffile.TiffPage | tifffile.TiffFrame] = []  # of this worker process


def _open_all(folder: Path) -> None:
    for path in files_of(folder):
        _pages.extend(tifffile.TiffFile(path).pages)


def _rate(batch_size: int, seconds: float) -> float:
    batch = np.empty((batch_size, _SIDE, _SIDE), np.uint16)

    def batches() -> Iterator[np.ndarray]:
        while True:
            for slot, page in enumerate(random.choices(_pages, k=batch_size)):
                page.asarray(out=batch[slot], maxworkers=1)
            yield batch

    return steady_rate(batches(), batch_size, seconds)()


def tifffile_random(folder: Path, batch_size: int, seconds: float, processes: int) -> Measure:
    """Each process parses all pages beforehand, decodes with imagecodecs straight into one batch, and keeps that."""
    pool = multiprocessing.get_context("fork").Pool(processes, _open_all, (folder,))
    return lambda: sum(pool.starmap(_rate, [(batch_size, seconds)] * processes, chunksize=1))
