"""Samples back to back in one file, with their offsets and sizes in files beside it: DLIO's layout, and Megatron's."""

import os
import struct
from abc import abstractmethod
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from ..storage import open_file, real_path, storage_for
from ..storage.failures import BadFile, check_extent, check_one_sample, damaged, reading
from .arrays import raw_bytes
from .base import IMAGE_SPEC, Description, FileReader, Reader, ReadSamples, Samples, SampleSpec, WriteOptions
from .image import PNG_SIGNATURE, is_image
from .layout import ArrayLayout, Int64s, Layout, RecordLayout, record_borders

_MEGATRON_START = b"MMIDIDX\0\0" + (1).to_bytes(8, "little")  # with the version
_MEGATRON_HEADER = struct.Struct("<17sBQQ")  # then the type's code, and the numbers of sequences and document borders
_MEGATRON_TYPES = dict(enumerate(map(np.dtype, ("u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2")), 1))


@dataclass(frozen=True)
class _Table:
    """What the side files say, in bytes."""

    offsets: Int64s
    sizes: Int64s
    dtype: np.dtype
    details: dict[str, str]


class _IndexedReader(FileReader):
    described_lazily = True
    library = "NumPy"
    photo_encoding = "JPEG"
    writes_flat = True
    stores_labels = False
    compressions = ("none",)

    @abstractmethod
    def _table(self, *side_files: str) -> _Table: ...

    def infer_options(self, path: str) -> Reader:
        with reading(path):
            if self.options.key or self.options.label_key or self.options.sample_axis not in ("auto", 0):
                raise BadFile("has only an index to tell its samples. Leave key, label_key and sample_axis unset.")
        spec = self.describe(path).spec
        assert spec is not None
        return type(self)(replace(self.options, label_key=None), spec if spec.encoded else replace(spec, shape=(None,)))

    def describe(self, path: str) -> Description:
        side_files = self.side_files(path, WriteOptions())
        with reading(path), storage_for(path).open_raw(path) as file:
            table = self._table(*side_files)
            borders, warning = _checked_borders(table, file.status.size)
            if self.spec is None:
                encoded = table.dtype == np.uint8 and is_image(file.read_ranges([(0, len(PNG_SIGNATURE))])[0])
            else:
                encoded = self.spec.encoded
        layout, spec = (RecordLayout(borders), IMAGE_SPEC) if encoded else _array_layout(borders, table.dtype)
        beside = tuple(map(real_path, side_files))
        return Description(layout, spec, details=table.details, side_files=beside, warning=warning)

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        spec = self.spec
        if layout is None:
            description = self.describe(path)
            check_one_sample(description.layout.count)
            layout, spec = description.layout.words(), description.spec
        assert spec is not None
        return partial(_read_samples, file, layout, spec)


class IndexedBinaryReader(_IndexedReader):
    """NAME.off.idx and NAME.sz.idx each hold one 64-bit integer a sample. A sample is its bytes."""

    name = "indexed_binary"
    suffixes = (".indexed_binary",)

    @classmethod
    def side_files(cls, path: str, options: WriteOptions) -> tuple[str, ...]:
        return f"{path}.off.idx", f"{path}.sz.idx"

    def _table(self, *side_files: str) -> _Table:
        offsets, sizes = map(_read_side_file, side_files)
        if len(offsets) != len(sizes) or len(sizes) % 8:
            raise damaged(
                f"its .off.idx has {len(offsets):,} bytes and its .sz.idx {len(sizes):,}, not 8 a sample each"
            )
        return _Table(np.frombuffer(offsets, np.int64), np.frombuffer(sizes, np.int64), np.dtype(np.uint8), {})

    def write(
        self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions
    ) -> list[bytes]:
        table = _write_samples(file, samples)
        return [table.offsets.tobytes(), table.sizes.tobytes()]


class MmapIndexedBinaryReader(IndexedBinaryReader):
    """The same files under DLIO's other name."""

    name = "mmap_indexed_binary"
    suffixes = (".mmap_indexed_binary",)
    route_note = "files are read, not mapped into memory"


class MegatronReader(_IndexedReader):
    """NAME.bin holds tokens, and NAME.idx their type and each sequence's place. A sample is a sequence."""

    name = "megatron"
    suffixes = (".bin",)
    has_common_suffix = True

    @classmethod
    def side_files(cls, path: str, options: WriteOptions) -> tuple[str, ...]:
        return (f"{os.path.splitext(path)[0]}.idx",)

    def _table(self, *side_files: str) -> _Table:
        stored, start = _read_side_file(side_files[0]), _MEGATRON_HEADER.size
        if len(stored) < start or not stored.startswith(_MEGATRON_START):
            raise BadFile(
                f"has the index {side_files[0]}, which does not start as Megatron's does (MMIDIDX, version 1)."
            )
        _, code, count, borders = _MEGATRON_HEADER.unpack_from(stored)
        if (dtype := _MEGATRON_TYPES.get(code)) is None:
            raise damaged(f"its .idx has the unknown type {code}")
        if len(stored) - start - 12 * count - 8 * borders not in (0, count):  # a multimodal index adds a byte each
            raise damaged(f"its .idx has {len(stored):,} bytes, which do not fit its {count:,} sequences")
        sizes = np.frombuffer(stored, "<i4", count, start) * np.int64(dtype.itemsize)
        offsets = np.frombuffer(stored, "<i8", count, start + 4 * count)
        return _Table(offsets, sizes, dtype, {"documents a file": f"{max(borders - 1, 0):,}"})

    def write(
        self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions
    ) -> list[bytes]:
        """Each sequence is a document."""
        table, count = _write_samples(file, samples), len(labels)
        codes, lengths = {dtype: code for code, dtype in _MEGATRON_TYPES.items()}, table.sizes // table.dtype.itemsize
        if table.dtype not in codes or lengths.max() >= 2**31:
            raise ConfigError(
                f"Megatron's index cannot describe {lengths.max():,} tokens of {table.dtype}. Choose under 2^31 of "
                f"one of {', '.join(dtype.name for dtype in codes)}."
            )
        columns = lengths.astype("<i4"), table.offsets, np.arange(count + 1, dtype="<i8")
        header = _MEGATRON_HEADER.pack(_MEGATRON_START, codes[table.dtype], count, count + 1)
        return [b"".join([header, *map(raw_bytes, columns)])]


def _read_samples(file: BinaryIO, layout: Int64s, spec: SampleSpec, first: int, count: int) -> Samples:
    borders = record_borders(layout, first, count)
    stored = np.empty(borders[-1] - borders[0], np.uint8)
    file.seek(borders[0])
    if file.readinto(stored) != len(stored):  # type: ignore[attr-defined]
        raise damaged(f"it ends before byte {borders[-1]:,}")
    cuts = borders[1:-1] - borders[0]
    if spec.encoded:
        return Samples([part.tobytes() for part in np.split(stored, cuts)])
    if _have_one_size(borders):
        return Samples(stored.view(spec.dtype).reshape(count, -1))
    return Samples(np.split(stored.view(spec.dtype), cuts // spec.dtype.itemsize))


def _have_one_size(borders: Int64s) -> bool:
    return not np.diff(borders, 2).any()


def _read_side_file(path: str) -> bytes:
    try:
        with open_file(path) as file:
            return file.read()
    except FileNotFoundError:
        raise BadFile(f"has no {os.path.basename(path)} beside it, which tells where its samples lie.") from None


def _checked_borders(table: _Table, file_bytes: int) -> tuple[Int64s, str | None]:
    """Where each sample starts and the last one ends, and a warning.

    The formats have no checksum, but offsets and sizes say the same thing twice, so damage to either shows.
    """
    sizes, warning = table.sizes, None
    if sizes.min(initial=0) < 0 or sizes.sum(dtype=float) > file_bytes or (file_bytes and not sizes.any()):
        raise damaged(f"it has {file_bytes:,} bytes, and its index lists samples of {sizes.sum(dtype=float):,.0f}")
    check_extent("a sample", int(sizes.max(initial=0)))
    borders = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=borders[1:])
    if rest := file_bytes - int(borders[-1]):
        warning = f"has {rest:,} bytes after the last sample of its index, which are not read."
    if (wrong := table.offsets != borders[:-1]).any():
        # DLIO writes a file in pieces of generation_buffer_size, and counts the offsets of each from 0.
        first = int(wrong.argmax())
        if rest or not first or not np.array_equal(table.offsets, borders[:-1] % borders[first]):
            raise damaged(f"its index puts sample {first:,} at byte {table.offsets[first]:,}, not {borders[first]:,}")
        warning = (
            f"has offsets that start again at 0 after {borders[first]:,} bytes, as DLIO's generator writes them. The "
            "samples are read where they really lie, whereas DLIO reads the file's start again."
        )
    if empty := len(sizes) - np.count_nonzero(sizes):
        return np.unique(borders), f"has {empty:,} empty samples, which are left out and get no ids."
    return borders, warning


def _array_layout(borders: Int64s, dtype: np.dtype) -> tuple[Layout, SampleSpec]:
    """Samples of one length are an array, whose layout takes a few words however many they are."""
    count = len(borders) - 1
    if not count or not _have_one_size(borders):
        return RecordLayout(borders, dtype=dtype), SampleSpec(dtype, (None,))
    shape = (count, int(borders[1]) // dtype.itemsize)
    return ArrayLayout.contiguous(dtype, shape, 0, 0, int(borders[-1])), SampleSpec(dtype, shape[1:])


def _write_samples(file: BinaryIO, samples: Iterable[NDArray | bytes]) -> _Table:
    written, dtype = array("q"), np.dtype(np.uint8)
    for sample in samples:
        dtype = dtype if isinstance(sample, bytes) else sample.dtype
        written.append(file.write(sample if isinstance(sample, bytes) else raw_bytes(sample)))
    sizes = np.frombuffer(written, np.int64)
    return _Table(np.cumsum(sizes) - sizes, sizes, dtype, {})
