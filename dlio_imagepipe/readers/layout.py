"""Where the samples of one file lie. A layout is kept as int64 words, so that a whole index can be memory-mapped.

native/engine/layout.cc reads the same words. A layout tells its own length, so other words may follow it.
"""

import enum
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int64]

# A unit is what sequential access reads at once. These bounds shape the order, so they are not settings.
_UNIT_BYTES = 4 << 20
_UNIT_SAMPLES = 1 << 16

_ARRAY, _RECORDS, _OPAQUE = 1, 2, 3
_KIND, _COUNT, _UNIT, _SAMPLE_BYTES, _BY_LIBRARY, _BODY = range(6)  # the places of a layout's first words


class Filter(enum.IntEnum):
    """A step applied to a chunk when it was written."""

    ZLIB = 1
    SHUFFLE = 2
    FLETCHER32 = 3
    RAW_DEFLATE = 4


def _header(kind: int, count: int, together: int, sample_bytes: int, by_library: bool) -> list[int]:
    """`together` consecutive samples are stored as one, so a unit is a multiple of them."""
    wanted = min(_UNIT_BYTES // max(sample_bytes, 1), _UNIT_SAMPLES)
    together = max(together, 1)
    return [kind, count, max(wanted // together, 1) * together, sample_bytes, by_library]


@dataclass(frozen=True)
class ArrayLayout:
    """A C-ordered array cut into a grid of chunks. A contiguous array is one chunk.

    A Fortran-ordered array is described as its transpose: `shape` reversed, `sample_axis` counted in the reversed
    shape, and `transposed` set, which reverses each sample's axes back.
    """

    dtype: np.dtype  # with the stored byte order
    shape: tuple[int, ...]
    sample_axis: int | None  # not negative; None: the whole array is one sample
    chunk_shape: tuple[int, ...]
    chunks: Words  # (offset, stored bytes, mask of skipped filters) in row-major grid order; 0 bytes: never written
    filters: tuple[Filter, ...] = ()  # in the order in which they were applied
    transposed: bool = False
    header_bytes: int = 0  # bytes before the elements in a decoded chunk: the NPY header of a ZIP member
    crc32: int | None = None  # of the decoded chunk with its header; when given, the chunk is always read whole
    fill: bytes = field(default=bytes(8))  # an element of a chunk never written, in the stored byte order
    by_library: bool = False  # the engine can fetch the chunks, but only the reader can decode them

    @property
    def count(self) -> int:
        return 1 if self.sample_axis is None else self.shape[self.sample_axis]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        shape = tuple(side for axis, side in enumerate(self.shape) if axis != self.sample_axis)
        return shape[::-1] if self.transposed else shape

    def words(self) -> Words:
        sliceable = self.sample_axis == 0 and not self.filters and self.crc32 is None and not self.by_library
        together = 1 if sliceable or self.sample_axis is None else self.chunk_shape[self.sample_axis]
        sample_bytes = math.prod(self.sample_shape) * self.dtype.itemsize
        head = [
            *_header(_ARRAY, self.count, together, sample_bytes, self.by_library),
            ord(self.dtype.kind),
            self.dtype.itemsize,
            not self.dtype.isnative,
            -1 if self.sample_axis is None else self.sample_axis,
            self.transposed,
            self.header_bytes,
            -1 if self.crc32 is None else self.crc32,
            int(np.frombuffer(self.fill[:8].ljust(8, b"\0"), np.int64)[0]),
            len(self.filters),
            *self.filters,
            len(self.shape),
            *self.shape,
            *self.chunk_shape,
        ]
        return np.concatenate([np.array(head, np.int64), self.chunks.ravel()])


@dataclass(frozen=True)
class RecordLayout:
    """TFRecord frames, back to back."""

    offsets: Words  # of each frame, and then of the end of the last

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    def words(self) -> Words:
        mean_bytes = int(self.offsets[-1] - self.offsets[0]) // max(self.count, 1)
        return np.concatenate([np.array(_header(_RECORDS, self.count, 1, mean_bytes, False), np.int64), self.offsets])


@dataclass(frozen=True)
class OpaqueLayout:
    """Samples that only the reader's own library can find."""

    count: int
    sample_bytes: int = 0  # roughly; it bounds the memory that reading ahead takes
    together: int = 1  # how many consecutive samples cost no more to read than one

    def words(self) -> Words:
        return np.array(_header(_OPAQUE, self.count, self.together, self.sample_bytes, True), np.int64)


Layout = ArrayLayout | RecordLayout | OpaqueLayout


def record_offsets(words: Words) -> Words | None:
    """The frame offsets in a `RecordLayout`'s words; None for any other layout."""
    return words[_BODY : _BODY + words[_COUNT] + 1] if words[_KIND] == _RECORDS else None


def sample_count(words: Words) -> int:
    return int(words[_COUNT])


def unit_samples(words: Words) -> int:
    """How many consecutive samples are best read at once."""
    return int(words[_UNIT])


def family(words: Words) -> tuple[int, int, int]:
    """Layouts of one family have the same length, and get the same answer from `needs_library`."""
    return len(words), int(words[_KIND]), int(words[_BY_LIBRARY])


def needs_library(words: Words, starts: Words, *, decode: bool) -> bool:
    """Whether any of the layouts that begin at `starts` is beyond the engine: to decode, or even to fetch."""
    return bool(np.any(words[starts + _BY_LIBRARY] if decode else words[starts + _KIND] == _OPAQUE))
