"""A Parquet file's bytes. We read the chosen ranges, and Arrow decodes them from memory, so it reads nothing else."""

import io
import itertools
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ... import _engine
from ...core.errors import DataError
from ...storage import is_url
from ...storage.failures import BadFile, damaged
from ..layout import Int64s

MAGIC, _ENCRYPTED_MAGIC = b"PAR1", b"PARE"
_TAIL_BYTES = 8  # the footer's length, and the magic


class Footer(NamedTuple):
    schema: bytes  # as stored, for Arrow to parse
    rows: int
    groups: list[tuple[int, Int64s]]  # the rows of each, and a line of the engine's `ColumnChunk` for each column
    original: memoryview  # the whole footer as stored


def read_footer(file: BinaryIO) -> tuple[Footer, int]:
    """The footer, and the offset at which the data ends."""
    size = file.seek(0, io.SEEK_END)
    tail = bytes(read_joined(file, [(size - _TAIL_BYTES, _TAIL_BYTES)])) if size > _TAIL_BYTES else b""
    if tail.endswith(_ENCRYPTED_MAGIC):
        raise BadFile("is encrypted. Give a decrypted copy.")
    length = int.from_bytes(tail[:4], "little")
    data_end = size - _TAIL_BYTES - length
    if not tail.endswith(MAGIC) or data_end < len(MAGIC):
        raise damaged("it does not end with a Parquet footer")
    stored = read_joined(file, [(data_end, length)])
    try:
        return Footer(*_engine.parse_parquet_footer(stored), stored), data_end
    except DataError as error:
        raise damaged(error) from None


def arrow_reader(footer: Footer, chunks: Any = b"") -> pq.ParquetReader:
    """The footer's offsets count from the start of `chunks`, a buffer.

    Given a Python file, Arrow would take the GIL three times for each column chunk, and threads would run in turns.
    """
    written = _engine.write_parquet_footer(*footer)
    parser, reader = pq.ParquetReader(), pq.ParquetReader()  # `pq.read_metadata` would also list columns in Python
    parser.open(pa.BufferReader(MAGIC + written + len(written).to_bytes(4, "little") + MAGIC))
    reader.open(pa.BufferReader(chunks), metadata=parser.metadata, pre_buffer=False, page_checksum_verification=True)
    return reader


def read_joined(file: Any, ranges: Sequence[Sequence[int]]) -> memoryview:
    """The bytes of these ranges, each an offset and a size, end to end."""
    raw = file.raw  # a buffer would read on into other columns, and so would an object's plain reads
    starts = [0, *itertools.accumulate(size for _, size in ranges)]
    # Arrow's pool reuses its memory, whereas fresh pages would cost more than the read.
    joined = memoryview(pa.allocate_buffer(starts[-1])).cast("B")
    fetched = raw.read_ranges(ranges) if is_url(raw.name) else None
    for number, (offset, size) in enumerate(ranges):
        place = joined[starts[number] :][:size]
        if fetched is None:
            count = _read_into(raw, offset, place)
        else:
            count = len(fetched[number])
            place[:count] = fetched[number]
        if count < size:
            raise damaged(f"it ends before byte {offset + size:,}")
    return joined


def _read_into(raw: io.RawIOBase, offset: int, place: memoryview) -> int:
    done = 0
    raw.seek(offset)
    while done < len(place) and (count := raw.readinto(place[done:])):
        done += count
    return done
