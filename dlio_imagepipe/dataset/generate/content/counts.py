"""Frames of a photon-counting detector: powder rings and Bragg spots with Poisson noise, and a few dead pixels."""

import io
import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe
from .base import Content

_BACKGROUND = 12.0  # photons a pixel at the centre; with the rings it sets how well frames compress
_RINGS = ((0.18, 60.0), (0.33, 35.0), (0.47, 45.0), (0.68, 15.0), (0.9, 10.0))  # radius in half widths, photons
_PIXELS_A_SPOT = 4000
_PIXELS_A_DEAD_ONE = 5000
_LEAST_PIXELS_WITH_A_DEAD_ONE = 64
_KEY_OF_NO_SAMPLE = 1 << 63
_BITS_A_PIXEL = {True: 4.7, False: 7.0}  # after gzip, with and without the shuffle filter
_PIXELS_A_SECOND = 7e6
_TRIAL_SHAPE = (512, 512)


class Counts(Content):
    @property
    def stored_bytes(self) -> float:
        write = self.recipe.write
        if write.compression == "none":
            return self.decoded_bytes
        if write.compression != "gzip":
            return self.decoded_bytes * _stored_share(self.recipe)
        shuffled = write.byte_shuffle and self.recipe.reader.writes_chunks
        return self.decoded_bytes / self.dtype.itemsize * _BITS_A_PIXEL[shuffled] / 8

    @property
    def seconds(self) -> float:
        return self.decoded_bytes / self.dtype.itemsize / _PIXELS_A_SECOND

    def sample(self, key: int, first_key: int) -> NDArray:
        shape = self.file_shape(first_key)
        pixels = math.prod(shape)
        random = self.random(key)
        counts = random.poisson(_rings(pixels // shape[-1], shape[-1]) * random.uniform(0.8, 1.2))
        _add_spots(counts, random)
        largest = int((np.finfo(np.float16) if self.dtype.kind == "f" else np.iinfo(self.dtype)).max)
        frame = np.minimum(counts, min(largest - 1, 1 << 62), out=counts).astype(self.dtype)
        # The same pixels are dead in every frame. Detectors mark them with the largest value of the type.
        dead_count = (pixels + _PIXELS_A_DEAD_ONE - _LEAST_PIXELS_WITH_A_DEAD_ONE) // _PIXELS_A_DEAD_ONE
        frame.flat[self.random(_KEY_OF_NO_SAMPLE).integers(pixels, size=dead_count)] = largest
        return frame.reshape(shape)


@lru_cache(maxsize=1)
def _stored_share(recipe: Recipe) -> float:
    """Measured on one frame in memory, since it differs widely among the compressors and the element types."""
    frame, file = Counts(replace(recipe, record_dims=_TRIAL_SHAPE)).sample(0, 0), io.BytesIO()
    recipe.reader().write(file, [frame], np.zeros(1), replace(recipe.write, chunk_shape=None))
    return len(file.getbuffer()) / frame.nbytes


@lru_cache(maxsize=2)
def _rings(height: int, width: int) -> NDArray[np.float64]:
    radius = np.hypot(np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width))
    photons = _BACKGROUND / (1 + radius**2)
    for ring, peak in _RINGS:
        photons += peak / (1 + ((radius - ring) / 0.008) ** 2)
    return photons


def _add_spots(counts: NDArray[np.int64], random: np.random.Generator) -> None:
    height, width = counts.shape
    spots = counts.size // _PIXELS_A_SPOT
    rows, columns = random.integers(height, size=spots), random.integers(width, size=spots)
    peaks = random.lognormal(6, 1.5, spots)
    for down in (-1, 0, 1):
        for across in (-1, 0, 1):
            photons = random.poisson(peaks / 4 ** (abs(down) + abs(across)))
            counts[(rows + down) % height, (columns + across) % width] += photons
