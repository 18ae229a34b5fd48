"""The NPY byte stream, as a file of its own or as a member of an NPZ archive."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from .. import _engine
from ..core.errors import DataError
from ..storage.failures import BadFile, check_extent, damaged
from .arrays import SampledArray, raw_bytes, uniform_samples
from .layout import ArrayLayout

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 65_535
# NumPy parses other type codes with `ast`, which fails at random in Python 3.11 under several threads.
_SIMPLE_TYPE = re.compile(r"[<>|=]?[?A-Zb-z]\w*(\[\w+\])?", re.ASCII)


@dataclass(frozen=True)
class Header:
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    size: int  # of the header itself

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_fits(self, file_bytes: int) -> None:
        if (needed := self.size + self.data_bytes) > file_bytes:
            raise damaged(f"its array needs {needed:,} bytes, and it has {file_bytes:,}")

    def stored_axis(self, array: SampledArray) -> int | None:
        return len(self.shape) - 1 - array.axis if self.fortran_order and array.axis is not None else array.axis

    def is_sliceable(self, array: SampledArray) -> bool:
        """Whether a sample can be read without the others."""
        return self.stored_axis(array) == 0 and array.count > 1

    def layout(self, array: SampledArray, offset: int) -> ArrayLayout:
        """The layout of the elements, which start at `offset` in their file."""
        if not self.is_sliceable(array):
            check_extent("an array", self.data_bytes)
        shape = self.shape[::-1] if self.fortran_order else self.shape
        layout = ArrayLayout.contiguous(self.dtype, shape, self.stored_axis(array), offset, self.data_bytes)
        return replace(layout, transposed=self.fortran_order)


def read_header(stream: IO[bytes]) -> Header:
    """Takes the header's bytes from the stream, for the engine to parse."""
    start = stream.read(len(MAGIC) + 2)
    if len(start) < len(MAGIC) + 2 or not start.startswith(MAGIC):
        raise damaged("it has no NPY header")
    major = start[-2]
    if major not in (1, 2, 3):
        raise BadFile(f"has NPY version {major}, and versions 1 to 3 are known. Save it again with numpy.save.")
    length_field = stream.read(2 if major == 1 else 4)
    length = int.from_bytes(length_field, "little")
    if length > _MAX_HEADER_BYTES:
        raise BadFile(f"declares an NPY header of {length:,} bytes, past the limit of {_MAX_HEADER_BYTES:,}.")
    whole = start + length_field + stream.read(length)
    with suppress(DataError, TypeError, ValueError, OverflowError):
        shape, fortran_order, descr = _engine.npy_header(whole)
        if _SIMPLE_TYPE.fullmatch(descr):
            return Header(np.dtype(descr), tuple(shape), fortran_order, len(whole))
    raise damaged("its NPY header cannot be parsed")


def read_elements(stream: IO[bytes], header: Header, shape: tuple[int, ...], step: int = 1 << 30) -> NDArray:
    """The next elements, as an array of `shape`, read `step` bytes at a time."""
    check_extent("an array", math.prod(shape) * header.dtype.itemsize)
    elements = np.empty(math.prod(shape), header.dtype)
    rest = raw_bytes(elements)
    while rest:
        got = stream.readinto(rest[:step])  # type: ignore[attr-defined]
        if not got:
            raise damaged("it ends before its array does")
        rest = rest[got:]
    return elements.reshape(shape, order="F" if header.fortran_order else "C")


def read_range(file: IO[bytes], offset: int, header: Header, array: SampledArray, first: int, count: int) -> NDArray:
    """Samples of an uncompressed array whose elements start at `offset`."""
    selection = array.selection(first, count)
    if not header.is_sliceable(array):
        file.seek(offset)
        return array.samples_first(read_elements(file, header, header.shape)[selection])
    file.seek(offset + first * array.sample_bytes)
    shape = tuple(count if axis == array.axis else side for axis, side in enumerate(header.shape))
    return array.samples_first(read_elements(file, header, shape))


def _header_bytes(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    text = io.BytesIO()
    npy_format.write_array_header_1_0(text, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return text.getvalue()


def array_pieces(array: NDArray) -> Iterator[bytes | memoryview]:
    yield _header_bytes(array.dtype, array.shape)
    yield raw_bytes(array)


def sample_pieces(
    samples: Iterable[NDArray | bytes], count: int, format: str, last_axis: bool
) -> Iterator[bytes | memoryview]:
    """The NPY stream of `count` samples. It is written sample by sample, unless they lie on the last axis."""
    head, arrays = uniform_samples(samples, count, format)
    if last_axis and count > 1:
        whole = np.empty((*head.shape, count), head.dtype)
        for position, sample in enumerate(arrays):
            whole[..., position] = sample
        yield from array_pieces(whole)
    else:
        yield _header_bytes(head.dtype, (*head.shape, 1) if last_axis else (count, *head.shape))
        yield from map(raw_bytes, arrays)
