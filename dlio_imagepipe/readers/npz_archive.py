"""The ZIP archive around an NPZ file's arrays.

It is read with `zipfile` and not with the engine's parser, because the Python loaders must cost what `numpy.load` does.
"""

import copy
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, BinaryIO

from numpy.typing import NDArray

from .. import _engine
from ..storage.failures import BadFile, check_inflation, damaged
from . import npy_stream

LOCAL_SIGNATURE = b"PK\x03\x04"
LIBRARY_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, struct.error)

_LOCAL_HEADER = struct.Struct("<4s5H3I2H")
_STEP = 1 << 20  # zipfile copies what it reads, so small steps stay in the CPU's cache
_ZIP64_VERSION = 45
_FIRST_OF_1980 = 0x21  # the earliest date that ZIP has: the same arrays always give the same bytes
_SEE_ZIP64 = 0xFFFFFFFF


@dataclass(frozen=True)
class Member:
    info: zipfile.ZipInfo
    header: npy_stream.Header
    offset: int  # of its stored bytes

    @property
    def is_deflated(self) -> bool:
        return self.info.compress_type == zipfile.ZIP_DEFLATED


class Archive:
    def __init__(self, file: BinaryIO, checksum: bool) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        self._checksum = checksum
        self.infos = {info.filename[:-4]: info for info in self._zip.infolist() if info.filename.endswith(".npy")}

    def member(self, key: str) -> Member:
        info = self.infos[key]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
            raise BadFile(f"has {key!r} encrypted, or compressed other than by deflate. Save it with numpy.savez.")
        with self._open(info, checksum=False) as stream:
            offset = self._file.tell()  # zipfile has just passed the member's local header
            return Member(info, npy_stream.read_header(stream), offset)

    def header(self, key: str) -> npy_stream.Header:
        return self.member(key).header

    def check_sizes(self, member: Member) -> None:
        info, needed = member.info, member.header.size + member.header.data_bytes
        held = info.file_size if member.is_deflated else min(info.file_size, info.compress_size)
        if held != needed or member.offset + info.compress_size > self._size:
            raise damaged(f"the size of {info.filename!r} disagrees with its array, which needs {needed:,} bytes")
        check_inflation(repr(info.filename), info.compress_size, needed)

    def read(self, key: str) -> NDArray:
        member = self.member(key)
        self.check_sizes(member)
        return self.read_whole(member)

    def read_whole(self, member: Member) -> NDArray:
        with self._open(member.info, self._checksum) as stream:
            stream.read(member.header.size)
            return npy_stream.read_elements(stream, member.header, member.header.shape, _STEP)

    def verify(self, member: Member) -> None:
        with self._open(member.info, checksum=True) as stream:
            while stream.read(_STEP):
                pass

    def _open(self, info: zipfile.ZipInfo, checksum: bool) -> IO[bytes]:
        if checksum:
            return self._zip.open(info)
        # zipfile skips the check for an entry without a CRC.
        unchecked = copy.copy(info)
        del unchecked.CRC
        return self._zip.open(unchecked)


def write_archive(file: BinaryIO, members: Mapping[str, Iterable[bytes | memoryview]], level: int | None) -> None:
    """Deflates at `level` unless it is None. zipfile's own writer is held back by zlib's slow CRC-32."""
    directory = b"".join(_write_member(file, f"{key}.npy".encode(), pieces, level) for key, pieces in members.items())
    start, count = file.tell(), len(members)
    file.write(directory)
    versions = (_ZIP64_VERSION, _ZIP64_VERSION)
    file.write(struct.pack("<4sQ2H2I4Q", b"PK\x06\x06", 44, *versions, 0, 0, count, count, len(directory), start))
    file.write(struct.pack("<4sIQI", b"PK\x06\x07", 0, start + len(directory), 1))
    file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, count, count, len(directory), min(start, _SEE_ZIP64), 0))


def _write_member(file: BinaryIO, name: bytes, pieces: Iterable[bytes | memoryview], level: int | None) -> bytes:
    """Returns the member's entry in the central directory."""
    start = file.tell()
    header_bytes = file.write(bytes(_LOCAL_HEADER.size + len(name) + 20))
    deflater = None if level is None else zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
    crc = size = 0
    for piece in pieces:
        crc = _engine.crc32(piece, crc)
        size += len(piece)
        file.write(deflater.compress(piece) if deflater else piece)
    if deflater:
        file.write(deflater.flush())
    end = file.tell()
    stored = end - start - header_bytes
    method = zipfile.ZIP_DEFLATED if deflater else zipfile.ZIP_STORED
    fields = (_ZIP64_VERSION, 0, method, 0, _FIRST_OF_1980, crc, _SEE_ZIP64, _SEE_ZIP64, len(name))
    file.seek(start)
    file.write(_LOCAL_HEADER.pack(LOCAL_SIGNATURE, *fields, 20) + name + struct.pack("<2H2Q", 1, 16, size, stored))
    file.seek(end)
    entry = struct.pack("<4s6H3I5H2I", b"PK\x01\x02", _ZIP64_VERSION, *fields, 28, 0, 0, 0, 0, _SEE_ZIP64)
    return entry + name + struct.pack("<2H3Q", 1, 24, size, stored, start)
