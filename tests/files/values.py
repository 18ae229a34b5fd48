"""What a builder returns, and the numbers that files are filled with."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Expected:
    path: Path
    samples: list  # arrays, in native byte order; RGB pixels for images
    labels: list | None = None  # those inside the file
    options: dict = field(default_factory=dict)  # key, label_key and sample_axis, where they must be given
    by_library: bool = False  # the engine cannot read it by itself
    jpeg: bool = False  # decoders may differ slightly


def numbers(shape, dtype="u4", seed=0):
    """Random values over the whole range of an integer type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype.newbyteorder("="), endpoint=True), dtype)
    values = np.asarray(rng.normal(size=shape))
    return np.asarray({"b": values > 0, "f": values, "c": values + 1j * values**2}[dtype.kind], dtype)


def samples_of(array, axis=0):
    array = np.asarray(array, array.dtype.newbyteorder("="))
    return [array] if axis is None or not array.ndim else [np.array(one) for one in np.moveaxis(array, axis, 0)]
