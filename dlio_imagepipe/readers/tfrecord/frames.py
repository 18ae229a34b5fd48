"""TFRecord's framing: a length, its CRC, the record, and the record's CRC. Also the index files that list frames.

Only this module finds where frames lie in a stream. The engine is given their borders, and checks each frame again,
since it reads with no call into Python.
"""

import array
import gzip
import os
import struct
import zlib
from typing import BinaryIO

import numpy as np

from ..._engine import tfrecord_checksum
from ...core.errors import StorageError
from ...core.limits import MAX_DEFLATE_RATIO, MAX_EXTENT_BYTES
from ...storage import absolute, open_file, status_of, storage_for
from ...storage.failures import BadFile, check_extent, damaged, raise_unless_forbidden
from ..layout import Int64s
from .example import Pieces

GZIP_MAGIC = b"\x1f\x8b\x08"
LIBRARY_ERRORS = (EOFError, zlib.error)

_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_DEFLATED_HEAD_BYTES = 4096
_FRAMING_BYTES = _HEADER.size + _FOOTER_BYTES


def starts_with_frame(head: bytes) -> bool:
    if len(head) < _HEADER.size:
        return False
    length, crc = _HEADER.unpack_from(head)
    return length <= MAX_EXTENT_BYTES and crc == tfrecord_checksum(head[:8])


def inflates_to_frame(head: bytes) -> bool:
    """Whether these are the first bytes of records compressed with gzip or zlib."""
    try:
        return starts_with_frame(zlib.decompressobj(wbits=32 + zlib.MAX_WBITS).decompress(head, _HEADER.size))
    except zlib.error:
        return False


def framed(pieces: Pieces) -> bytearray:
    frame = bytearray().join([bytes(_HEADER.size), *pieces, bytes(_FOOTER_BYTES)])
    length = len(frame) - _FRAMING_BYTES
    _HEADER.pack_into(frame, 0, length, tfrecord_checksum(length.to_bytes(8, "little")))
    crc = tfrecord_checksum(memoryview(frame)[_HEADER.size : -_FOOTER_BYTES])
    struct.pack_into("<I", frame, len(frame) - _FOOTER_BYTES, crc)
    return frame


class Frames:
    """The records of one open file, plain or gzip. Offsets count inflated bytes."""

    def __init__(self, file: BinaryIO, checksum: bool, known_plain: bool = False) -> None:
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        head = b"" if known_plain else file.read(_HEADER.size)
        # A plain file starts like gzip when its first record has 559,903 bytes.
        is_plain = not head or starts_with_frame(head)
        self.is_gzip = not is_plain and head.startswith(GZIP_MAGIC)
        if not (is_plain or self.is_gzip) and inflates_to_frame(head + file.read(_DEFLATED_HEAD_BYTES)):
            raise BadFile("is a TFRecord compressed with ZLIB, which is not supported. Write it with GZIP, or plain.")
        file.seek(0)
        self._stream = gzip.GzipFile(fileobj=file, mode="rb") if self.is_gzip else file
        self._max_end = self.size * MAX_DEFLATE_RATIO if self.is_gzip else self.size
        self._checksum = checksum
        self.offset = 0

    def seek(self, offset: int) -> None:
        self.offset = self._stream.seek(offset)

    def next(self) -> memoryview | None:
        """None at the end of the file."""
        length = self._length()
        if length is None:
            return None
        body = memoryview(self._stream.read(length + _FOOTER_BYTES))
        if len(body) < length + _FOOTER_BYTES:
            raise self._cut_short()
        if self._checksum and tfrecord_checksum(body[:length]) != int.from_bytes(body[length:], "little"):
            raise damaged(f"the record at byte {self.offset:,} fails its checksum")
        self.offset += length + _FRAMING_BYTES
        return body[:length]

    def skip(self) -> bool:
        """Pass over a record; false at the end of the file."""
        length = self._length()
        if length is None:
            return False
        end = self.offset + length + _FRAMING_BYTES
        if self._stream.seek(end) != end:
            raise self._cut_short()
        self.offset = end
        return True

    def offsets(self) -> Int64s:
        """The offset of each frame, and then of the end."""
        self.seek(0)
        offsets = array.array("q", [0])
        while self.skip():
            offsets.append(self.offset)
        return np.array(offsets, np.int64)

    def _length(self) -> int | None:
        header = self._stream.read(_HEADER.size)
        if not header:
            return None
        if len(header) < _HEADER.size:
            raise self._cut_short()
        length, crc = _HEADER.unpack(header)
        if self._checksum and crc != tfrecord_checksum(header[:8]):
            raise damaged(f"no TFRecord frame starts at byte {self.offset:,}: its length fails its checksum")
        check_extent("a record", length)
        if self.offset + length + _FRAMING_BYTES > self._max_end:
            raise self._cut_short()
        return length

    def _cut_short(self) -> Exception:
        return damaged(f"it ends inside the record that starts at byte {self.offset:,}")


def _index_paths(path: str) -> list[str]:
    """Where an index file may lie: beside the file, or in DLIO's index/SPLIT/, without numbered subfolders."""
    folder, name = os.path.split(absolute(path))
    splits = map(os.path.split, (folder, os.path.dirname(folder)))
    paths = [f"{path}.idx", f"{os.path.splitext(path)[0]}.idx"]
    paths += [os.path.join(root, "index", split, f"{name}.idx") for root, split in splits]
    return [one for one in paths if storage_for(one) is storage_for(path)]  # nothing lies above a bucket


def indexed_offsets(path: str, size: int) -> Int64s | None:
    """The offsets in an index file whose frames fill the file's `size` exactly, if there is one."""
    for index in _index_paths(path):
        try:
            status = status_of(index)
            if not status or status.kind != "file" or status.size > 3 * size:  # too large to be its index
                continue
            with open_file(index) as file:
                starts, lengths = np.array(file.read().split(), np.int64).reshape(-1, 2).T
        except (OSError, StorageError, ValueError, OverflowError) as error:
            raise_unless_forbidden(index, error)  # the place is only a guess, and may be another user's folder
            continue
        offsets = np.append(starts, size)
        plausible = ((lengths >= _FRAMING_BYTES) & (lengths <= MAX_EXTENT_BYTES)).all()
        if offsets[0] == 0 and plausible and np.array_equal(np.diff(offsets), lengths):
            return offsets
    return None
