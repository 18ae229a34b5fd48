"""Where the samples of one file lie. A layout is kept as int64 words, so that a whole index can be memory-mapped.

native/engine/layout.cc reads the same words. A layout tells its own length, so other words may follow it.
"""

import enum
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..core.errors import ConfigError

Int64s = NDArray[np.int64]

# A unit is the run of samples that sequential access reads at once. Its bounds affect the sample order, so they are
# not settings.
_UNIT_BYTES = 4 << 20
_UNIT_SAMPLES = 1 << 16
_GZIP_UNIT_BYTES = 1 << 32  # up to this size a gzip file is one unit, since it can be read only from its start
_JOINED_GAP_BYTES = 8 << 10  # the engine reads over a gap this small: see native/engine/codecs/chunks.h

_ARRAY, _RECORDS, _OPAQUE, _LINKED, _GZIP_RECORDS, _GROUPS = range(1, 7)
_KIND, _COUNT, _UNIT, _SAMPLE_BYTES, _BY_LIBRARY, _BODY = range(6)  # the places of a layout's first words
_ARRAY_FIELDS = 8  # the words of an array layout's body that come before its filters


class Filter(enum.IntEnum):
    """A step applied to a chunk when it was written. `_engine.hdf5_filters` gives the words for further ones."""

    ZLIB = 1
    SHUFFLE = 2
    FLETCHER32 = 3
    RAW_DEFLATE = 4
    ZSTD = 7
    LZW = 12
    PACKBITS = 13
    DIFFERENCES = 14  # TIFF's predictors, along the last axis
    FLOAT_DIFFERENCES = 15


BY_CHANNEL = 1 << 8  # added to a filter of differences: the last axis holds channels, so they run along the one before
SHORT_CHUNK = 1 << 32  # in a chunk's mask: it may end where the array does, as a TIFF page's last strip may


def _header(kind: int, count: int, together: int, sample_bytes: int, by_library: bool) -> list[int]:
    """`together` consecutive samples are stored as one, so a unit is a multiple of them."""
    wanted = min(_UNIT_BYTES // max(sample_bytes, 1), _UNIT_SAMPLES)
    together = max(together, 1)
    return [kind, count, max(wanted // together, 1) * together, sample_bytes, by_library]


def _dtype_words(dtype: np.dtype) -> list[int]:
    return [ord(dtype.kind), dtype.itemsize, not dtype.isnative]


def _fill_word(element: bytes) -> int:
    return int.from_bytes(element[:8].ljust(8, b"\0"), "little", signed=True)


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
    chunks: Int64s  # (offset, stored bytes, mask of skipped filters) in row-major grid order; 0 bytes: never written
    filters: tuple[int, ...] = ()  # in the order in which they were applied
    transposed: bool = False
    header_bytes: int = 0  # bytes before the elements in a decoded chunk: the NPY header of a ZIP member
    crc32: int | None = None  # of the decoded chunk with its header; when given, the chunk is always read whole
    fill: bytes = field(default=bytes(8))  # an element of a chunk never written, in the stored byte order
    by_library: bool = False  # the engine can fetch the chunks, but only the reader can decode them
    reader_words: tuple[int, ...] = ()  # what the reader's `open` wants to be told. The engine ignores them

    @classmethod
    def contiguous(cls, dtype: np.dtype, shape: tuple[int, ...], axis: int | None, offset: int, size: int) -> Self:
        chunks = np.array([(offset, size, 0)] if all(shape) else [], np.int64).reshape(-1, 3)
        return cls(dtype, shape, axis, tuple(max(side, 1) for side in shape), chunks)

    @property
    def count(self) -> int:
        return 1 if self.sample_axis is None else self.shape[self.sample_axis]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        shape = tuple(side for axis, side in enumerate(self.shape) if axis != self.sample_axis)
        return shape[::-1] if self.transposed else shape

    def words(self) -> Int64s:
        sliceable = self.sample_axis == 0 and not self.filters and self.crc32 is None and not self.by_library
        together = 1 if sliceable or self.sample_axis is None else self.chunk_shape[self.sample_axis]
        sample_bytes = math.prod(self.sample_shape) * self.dtype.itemsize
        head = [
            *_header(_ARRAY, self.count, together, sample_bytes, self.by_library),
            *_dtype_words(self.dtype),
            -1 if self.sample_axis is None else self.sample_axis,
            self.transposed,
            self.header_bytes,
            -1 if self.crc32 is None else self.crc32,
            _fill_word(self.fill),
            len(self.filters),
            *self.filters,
            len(self.shape),
            *self.shape,
            *self.chunk_shape,
        ]
        return np.concatenate([np.array(head, np.int64), self.chunks.ravel(), np.array(self.reader_words, np.int64)])


@dataclass(frozen=True, eq=False)
class LinkedArray:
    path: str  # absolute
    stamp: int  # the file's `Status.stamp`
    layout: ArrayLayout

    def words(self) -> Int64s:
        name = os.fsencode(self.path)
        padded = np.frombuffer(name + bytes(-len(name) % 8), np.int64)
        return np.concatenate([np.array([self.stamp, len(name)], np.int64), padded, self.layout.words()])


@dataclass(frozen=True)
class LinkedPart:
    """Consecutive samples of `array`, from `first` on. Each fills a box at `corner` in one of the `samples`."""

    array: LinkedArray
    first: int
    samples: range
    corner: tuple[int, ...]


@dataclass(frozen=True)
class LinkedLayout:
    """Samples that are put together from arrays in other files. Where parts overlap, the later one counts."""

    dtype: np.dtype  # in native byte order
    count: int
    sample_shape: tuple[int, ...]
    parts: tuple[LinkedPart, ...]
    together: int = 1  # how many consecutive samples cost no more to read than one
    fill: bytes = b""  # an element that no part covers, without its last zero bytes
    labels_checksum: int = 0  # the linked files' labels can change while this file does not

    @property
    def arrays(self) -> list[LinkedArray]:
        return list(dict.fromkeys(part.array for part in self.parts))

    def words(self) -> Int64s:
        arrays = {array: array.words() for array in self.arrays}
        starts = dict(zip(arrays, itertools.accumulate(map(len, arrays.values()), initial=0), strict=False))
        sample_bytes = math.prod(self.sample_shape) * self.dtype.itemsize
        words = _header(_LINKED, self.count, self.together, sample_bytes, False)
        words += [self.labels_checksum, *_dtype_words(self.dtype)[:2], _fill_word(self.fill)]
        words += [len(self.sample_shape), *self.sample_shape, len(self.parts)]
        reach = 0  # the end of the samples that the parts so far cover. The engine bisects on it
        for order, part in sorted(enumerate(self.parts), key=lambda numbered: numbered[1].samples.start):
            reach = max(reach, part.samples[-1] + 1)
            words += [part.samples.start, part.samples.step, len(part.samples), reach, order]
            words += [starts[part.array], part.first, *part.corner]
        return np.concatenate([np.array(words, np.int64), *arrays.values()])


class Framing(enum.IntEnum):
    """What surrounds a sample within its record."""

    NONE = 0
    TFRECORD = 1  # a length and checksums around a tf.train.Example, in which the reader's options name the sample


@dataclass(frozen=True)
class RecordLayout:
    """A byte range for each sample. The ranges may have gaps between them, and lie in any order.

    Without a framing, a range holds a JPEG or PNG file or, given a `dtype`, the elements of an array in C order.
    """

    offsets: ArrayLike
    sizes: ArrayLike | None = None  # None: the records lie back to back, and `offsets` ends with the last one's end
    dtype: DTypeLike | None = None  # with the stored byte order
    shape: tuple[int | None, ...] = (None,)  # one side may be None, and then follows from each record's size
    framing: Framing = Framing.NONE
    by_library: bool = False  # the engine can fetch the records, but only the reader can decode them

    def __post_init__(self) -> None:
        if self.sizes is not None and np.shape(self.sizes) != np.shape(self.offsets):
            raise ConfigError(f"A RecordLayout has {np.size(self.offsets)} offsets, but {np.size(self.sizes)} sizes.")
        if self.shape.count(None) > 1:
            raise ConfigError(f"A RecordLayout has the shape {self.shape}, but only one side may be None.")

    @property
    def count(self) -> int:
        return np.size(self.offsets) - (self.sizes is None)

    def words(self) -> Int64s:
        offsets = np.asarray(self.offsets, np.int64)
        if self.sizes is None:
            ranges, fetched_bytes = [offsets], offsets[-1] - offsets[0]
        else:
            sizes = np.asarray(self.sizes, np.int64)
            gaps = np.diff(offsets) - sizes[:-1]
            ranges, fetched_bytes = [offsets, sizes], sizes.sum() + gaps[(gaps > 0) & (gaps <= _JOINED_GAP_BYTES)].sum()
        header = _header(_RECORDS, self.count, 1, int(fetched_bytes) // max(self.count, 1), self.by_library)
        head = np.array([*header, self.framing, self.sizes is not None], np.int64)
        return np.concatenate([head, *ranges, np.array(self._content_words(), np.int64)])

    @classmethod
    def from_words(cls, words: Int64s) -> "RecordLayout":
        """The inverse of `words`, for a layout that has sizes and no framing."""
        end = _BODY + 2 + 2 * words[_COUNT]
        offsets, sizes = words[_BODY + 2 : end].reshape(2, -1)
        if not words[end]:
            return cls(offsets, sizes, by_library=bool(words[_BY_LIBRARY]))
        kind, size, is_swapped, axes = words[end : end + 4].tolist()
        shape = tuple(None if side < 0 else side for side in words[end + 4 :][:axes].tolist())
        return cls(offsets, sizes, np.dtype(f"{chr(kind)}{size}").newbyteorder("S" if is_swapped else "="), shape)

    def ranges(self, first: int, count: int) -> list[tuple[int, int]]:
        """The offset and the size of each of these records. The layout must have `sizes`."""
        offsets, sizes = (np.asarray(each)[first : first + count].tolist() for each in (self.offsets, self.sizes))
        return list(zip(offsets, sizes, strict=True))

    def _content_words(self) -> list[int]:
        if self.framing != Framing.NONE:
            return []
        if self.dtype is None:
            return [0]
        sides = [-1 if side is None else side for side in self.shape]
        return [*_dtype_words(np.dtype(self.dtype)), len(sides), *sides]


@dataclass(frozen=True)
class GzipRecordLayout:
    """TFRecord frames in a gzip file."""

    offsets: Int64s  # in the inflated bytes: of each frame, and then of the end

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    def words(self) -> Int64s:
        sample_bytes = int(self.offsets[-1]) // max(self.count, 1)
        together = min(self.count, _GZIP_UNIT_BYTES // max(sample_bytes, 1))
        header = _header(_GZIP_RECORDS, self.count, together, sample_bytes, False)
        return np.concatenate([np.array([*header, Framing.TFRECORD, False], np.int64), self.offsets])


@dataclass(frozen=True)
class GroupLayout:
    """Row groups, each of which is read whole. The engine can fetch them, but only the reader can decode them."""

    counts: Sequence[int]  # the samples of each group, at least 1
    ranges: Sequence[Sequence[Sequence[int]]]  # for each group, the offset and the size of each part that is read
    decoded_sample_bytes: int = 0  # 0: unknown

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def stored_bytes(self) -> int:
        return sum(size for ranges in self.ranges for _, size in ranges)

    def words(self) -> Int64s:
        sample_bytes = max(self.stored_bytes // max(self.count, 1), self.decoded_sample_bytes, 1)
        wanted = min(_UNIT_BYTES // sample_bytes, _UNIT_SAMPLES)
        starts, units = [0, *itertools.accumulate(self.counts)], [0]
        for start, end in itertools.pairwise(starts[1:]):  # a unit is as many whole groups as fit, and at least one
            if end - units[-1] > wanted:
                units.append(start)
        units.append(self.count)
        header = [_GROUPS, self.count, max(np.diff(units).max(), 1), sample_bytes, True]
        range_starts = itertools.accumulate(map(len, self.ranges), initial=0)
        table = (word for ranges in self.ranges for one in ranges for word in one)
        return np.array([*header, len(units), *units, len(starts), *starts, *range_starts, *table], np.int64)


@dataclass(frozen=True)
class OpaqueLayout:
    """Samples that only the reader's own library can find."""

    count: int
    sample_bytes: int = 0  # roughly; it bounds the memory that reading ahead takes
    together: int = 1  # how many consecutive samples cost no more to read than one
    labels_checksum: int = 0  # for a reader whose labels can change while the file itself does not

    def words(self) -> Int64s:
        header = _header(_OPAQUE, self.count, self.together, self.sample_bytes, True)
        return np.array([*header, self.labels_checksum], np.int64)


Layout = ArrayLayout | LinkedLayout | RecordLayout | GzipRecordLayout | GroupLayout | OpaqueLayout


def record_offsets(words: Int64s) -> Int64s | None:
    """Where each TFRecord frame starts, and where the last one ends. None unless the frames lie back to back."""
    if words[_KIND] != _RECORDS or words[_BODY] != Framing.TFRECORD or words[_BODY + 1]:
        return None
    return words[_BODY + 2 : _BODY + 3 + words[_COUNT]]


def is_array(words: Int64s) -> bool:
    return bool(words[_KIND] == _ARRAY)


def record_borders(words: Int64s, first: int, count: int) -> Int64s:
    """Where these samples start, and where the last one ends. They lie back to back; in an array, from byte 0 on."""
    if words[_KIND] == _ARRAY:
        return np.arange(first, first + count + 1) * words[_SAMPLE_BYTES]
    return np.asarray(words[_BODY + 2 + first :][: count + 1])


def reader_words(words: Int64s) -> Int64s | None:
    """An array layout's `reader_words`, which other words may follow. None for another kind of layout."""
    if words[_KIND] != _ARRAY:
        return None
    filters = words[_BODY + _ARRAY_FIELDS :]
    axes, sides = filters[1 + filters[0]], filters[2 + filters[0] :]
    shape, chunk_shape = sides[: 2 * axes].reshape(2, axes)
    return sides[2 * axes + 3 * np.prod(-(-shape // chunk_shape)) :]


def labels_checksum(words: Int64s) -> int:
    """0 for a layout that has none."""
    return int(words[_BODY]) if words[_KIND] in (_OPAQUE, _LINKED) else 0


def sample_count(words: Int64s) -> int:
    return int(words[_COUNT])


def unit_samples(words: Int64s) -> int:
    """How many consecutive samples are best read at once."""
    return int(words[_UNIT])


def group_unit(words: Int64s | None) -> tuple[int, int] | None:
    """The samples and the bytes of the largest unit, if the file has row groups."""
    if words is None or words[_KIND] != _GROUPS:
        return None
    return int(words[_UNIT]), int(words[_UNIT] * words[_SAMPLE_BYTES])


def family(words: Int64s) -> tuple[int, int, int]:
    """Layouts of one family have the same length, and get the same answer from `needs_library`."""
    return len(words), int(words[_KIND]), int(words[_BY_LIBRARY])


def have_byte_ranges(words: Int64s, starts: Int64s) -> bool:
    """Whether, in all the layouts that begin at `starts`, plain reads of known ranges fetch the samples."""
    return not np.isin(words[starts + _KIND], (_OPAQUE, _GZIP_RECORDS)).any()


def needs_library(words: Int64s, starts: Int64s, *, decode: bool) -> bool:
    """Whether any of the layouts that begin at `starts` is beyond the engine: to decode, or even to fetch."""
    return bool(np.any(words[starts + _BY_LIBRARY] if decode else words[starts + _KIND] == _OPAQUE))
