"""A Parquet file's bytes. We read the chosen ranges, and Arrow decodes them from memory, so it reads nothing else."""

import bisect
import io
from collections.abc import Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError
from ...storage import is_url
from ...storage.failures import BadFile, damaged

MAGIC, _ENCRYPTED_MAGIC = b"PAR1", b"PARE"
_TAIL_BYTES = 8  # the footer's length, and the magic


def read_footer(file: BinaryIO) -> tuple[pq.FileMetaData, list[tuple[int, NDArray]], int]:
    """Arrow's metadata, the rows and the column chunks of each row group, and the offset at which the data ends."""
    size = file.seek(0, io.SEEK_END)
    tail = bytes(*_read(file, [(size - _TAIL_BYTES, _TAIL_BYTES)])) if size > _TAIL_BYTES else b""
    if tail.endswith(_ENCRYPTED_MAGIC):
        raise BadFile("is encrypted. Give a decrypted copy.")
    length = int.from_bytes(tail[:4], "little")
    data_end = size - _TAIL_BYTES - length
    if not tail.endswith(MAGIC) or data_end < len(MAGIC):
        raise damaged("it does not end with a Parquet footer")
    (footer,) = _read(file, [(data_end, length)])
    metadata = pq.read_metadata(pa.BufferReader(b"".join([MAGIC, footer, tail])))
    try:
        return metadata, _engine.parquet_row_groups(footer), data_end
    except DataError as error:
        raise damaged(error) from None


def arrow_reader(file: BinaryIO, metadata: pq.FileMetaData, ranges: Sequence[Sequence[int]] = ()) -> pq.ParquetReader:
    """Reads these ranges, each an offset and a size. The result can decode the column chunks in them."""
    reader = pq.ParquetReader()
    source = _Fetched(file, sorted(map(tuple, ranges)))
    reader.open(source, metadata=metadata, pre_buffer=False, page_checksum_verification=True)
    return reader


def _read(file: Any, ranges: Sequence[Sequence[int]]) -> list[memoryview]:
    raw = file.raw  # a buffer would read on into other columns, and so would an object's plain reads
    if is_url(raw.name):
        pieces = [memoryview(piece) for piece in raw.read_ranges(ranges)]
    else:
        pieces = [_read_one(raw, offset, size) for offset, size in ranges]
    for piece, (offset, size) in zip(pieces, ranges, strict=True):
        if len(piece) < size:
            raise damaged(f"it ends before byte {offset + size:,}")
    return pieces


def _read_one(raw: io.RawIOBase, offset: int, size: int) -> memoryview:
    """Arrow's pool reuses its memory, whereas fresh pages would cost more than the read."""
    piece, done = memoryview(pa.allocate_buffer(size)), 0
    raw.seek(offset)
    while done < size and (count := raw.readinto(piece[done:])):
        done += count
    return piece[:done]


class _Fetched(io.RawIOBase):
    """What Arrow takes for the file."""

    def __init__(self, file: BinaryIO, ranges: Sequence[Sequence[int]]) -> None:
        self._starts = [offset for offset, _ in ranges]
        self._pieces = _read(file, ranges)
        self._size, self._position = max(map(sum, ranges), default=0), 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (self._size if whence == io.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        place = bisect.bisect_right(self._starts, self._position) - 1
        return pa.py_buffer(self._pieces[place][self._position - self._starts[place] :][:size] if place >= 0 else b"")
