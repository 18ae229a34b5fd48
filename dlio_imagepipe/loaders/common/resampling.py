"""Resizing and warping in NumPy, for the dtypes that Pillow lacks. Integers stay in floats that hold them exactly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError


def _check_real(dtype: np.dtype) -> None:
    if dtype.kind == "c" or dtype.itemsize > 8:
        raise DataError(f"samples of type {dtype} can be cropped and flipped, but not cast or resampled")


def widened(array: NDArray) -> NDArray:
    _check_real(array.dtype)
    return array.astype(np.longdouble if array.dtype.kind in "iu" and array.itemsize == 8 else np.float64)


def cast(array: NDArray, dtype: np.dtype) -> NDArray:
    """As `astype`, except that a float outside an integer's range saturates, and NaN becomes 0."""
    if array.dtype == dtype:
        return array
    _check_real(array.dtype)
    if array.dtype.kind == "f" and dtype.kind in "iu":
        wide = np.longdouble if dtype.itemsize == 8 else np.float64
        array = np.clip(np.nan_to_num(array.astype(wide)), wide(np.iinfo(dtype).min), wide(np.iinfo(dtype).max))
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def rounded(wide: NDArray, dtype: np.dtype) -> NDArray:
    if dtype.kind == "f":
        return cast(wide, dtype)
    limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    floor = np.floor(np.nan_to_num(wide))
    return np.clip(floor + (wide - floor >= 0.5), *map(wide.dtype.type, limits)).astype(dtype)


def resize(array: NDArray, height: int, width: int) -> NDArray:
    exact = array.dtype.kind != "f"
    rows = _resize_first_axis(widened(array), height, exact)
    return rounded(_resize_first_axis(rows.swapaxes(0, 1), width, exact).swapaxes(0, 1), array.dtype)


def _resize_first_axis(wide: NDArray, size: int, exact: bool) -> NDArray:
    """A triangle filter. With `exact`, differences from the first tap are blended, so that flat areas stay flat."""
    scale = len(wide) / size
    reach = max(scale, 1.0)
    centres = (np.arange(size) + 0.5) * scale
    taps = np.maximum(centres - reach + 0.5, 0).astype(np.int64)[:, np.newaxis] + np.arange(int(np.ceil(2 * reach)))
    weights = np.maximum(1 - np.abs(taps + 0.5 - centres[:, np.newaxis]) / reach, 0) * (taps < len(wide))
    weights /= weights.sum(axis=1, keepdims=True)
    base = wide[taps[:, 0]] if exact else np.zeros((size, *wide.shape[1:]))
    total = np.zeros_like(base)
    for tap, weight in zip(taps.T, weights.T, strict=True):
        used = weight > 0  # zero times a neighbour's NaN would spread it
        total[used] += weight[used].reshape(-1, *[1] * (wide.ndim - 1)) * (wide[tap[used]] - base[used])
    return base + total


def warp(array: NDArray, to_input: Sequence[float], nearest: bool, fill: float) -> NDArray:
    height, width = array.shape[:2]
    bordered = np.empty((height + 2, width + 2, *array.shape[2:]), array.dtype)
    bordered[...] = rounded(np.array(fill, widened(array[:0]).dtype), array.dtype)
    bordered[1:-1, 1:-1] = array
    a0, a1, a2, b0, b1, b2, c0, c1 = to_input
    y, x = np.ogrid[:height, :width]
    with np.errstate(divide="ignore", invalid="ignore"):
        depth = c0 * x + c1 * y + 1
        input_x, input_y = (a0 * x + a1 * y + a2) / depth, (b0 * x + b1 * y + b2) / depth
    inside = (input_y > -1) & (input_y < height) & (input_x > -1) & (input_x < width)
    input_y, input_x = np.where(inside, input_y, -1), np.where(inside, input_x, -1)
    if nearest:
        row, column = (np.trunc(value + np.copysign(0.5, value)).astype(np.intp) + 1 for value in (input_y, input_x))
        return bordered[row, column]
    row, column = np.floor(input_y).astype(np.intp), np.floor(input_x).astype(np.intp)
    down, right = (share.reshape(height, width, *[1] * (array.ndim - 2)) for share in (input_y - row, input_x - column))
    wide = widened(bordered)

    def mix(first: NDArray, second: NDArray, share: NDArray) -> NDArray:
        if array.dtype.kind != "f":
            return first + share * (second - first)
        with np.errstate(invalid="ignore"):
            return np.where(share == 0, first, (1 - share) * first + share * second)

    upper, lower = (mix(wide[line, column + 1], wide[line, column + 2], right) for line in (row + 1, row + 2))
    return rounded(mix(upper, lower, down), array.dtype)
