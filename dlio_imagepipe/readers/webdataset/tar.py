"""The members of a tar archive, found by their headers alone.

`tarfile` is not used for this: it takes a damaged header for the archive's end, and costs several times as much.
"""

import os
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...storage import storage_for
from ...storage.base import File
from ...storage.failures import BadFile, damaged, reading

BLOCK = 512
_END = bytes(BLOCK)
_NAME, _SIZE, _CHECKSUM, _TYPE = slice(100), slice(124, 136), slice(148, 156), slice(156, 157)
_LINK, _MAGIC, _PREFIX = slice(157, 257), slice(257, 263), slice(345, 500)
_FILES, _HARD_LINK, _SYMLINK, _SPARSE = (b"0", b"\0", b"7"), b"1", b"2", b"S"
_WITHOUT_DATA = (_HARD_LINK, _SYMLINK, b"3", b"4", b"5", b"6")  # the others are devices, folders and pipes
_PAX, _GNU_LONG = (b"x", b"X"), {b"L": b"path", b"K": b"linkpath"}
_PAX_RECORD = re.compile(rb"(\d{1,8}) ([^=]+)=")
_COMPRESSIONS = {"gzip": b"\x1f\x8b\x08", "bzip2": b"BZh", "xz": b"\xfd7zXZ\0", "zstd": b"\x28\xb5\x2f\xfd"}
_ADLER_MODULUS = 65_521

_PAGE_BYTES = 4 << 10  # as a rule this holds a label and the headers around it
_PIECES_HELD = 3  # enough to look at the first samples again without another request
_MAX_EXTENSION_BYTES = 1 << 20
_MAX_PADDING_BYTES = 8 << 20
_RECORD_BYTES = 20 * BLOCK  # by default, an archive is padded to a multiple of this


class Member(NamedTuple):
    name: str
    offset: int  # of its data; -1 for a link to something that is not in the archive
    size: int


def _is_header(block: bytes) -> bool:
    """Adler-32 starts with the sum of the bytes, which is tar's checksum, and is far quicker than `sum`."""
    total = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[_CHECKSUM]) + 8 * ord(" ")
    return len(block) == BLOCK and total % _ADLER_MODULUS == _number(block[_CHECKSUM]) % _ADLER_MODULUS


def _number(field: bytes) -> int:
    """An octal or a GNU base-256 number, or -1 if the field holds neither."""
    try:
        return int.from_bytes(field[1:], "big") if field[0] == 0x80 else int(_text(field).strip() or b"0", 8)
    except ValueError:
        return -1


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


@contextmanager
def open_archive(path: str) -> Iterator["Archive"]:
    with reading(path), storage_for(path).open_raw(path) as file:
        yield Archive(path, file)


class Archive:
    def __init__(self, path: str, file: File) -> None:
        self._file, self._size = file, file.status.size
        self._cheap_gap = storage_for(path).cheap_gap_bytes(path)
        self._read_ahead = self._min_read_ahead = max(_PAGE_BYTES, self._cheap_gap // 16)
        self._pieces = deque[tuple[int, bytes]](maxlen=_PIECES_HELD)  # with their offsets, the newest first
        self._last_end = 0

    def read(self, offset: int, size: int) -> bytes:
        """Read-ahead grows while reads lie close together, and starts small again after a large member."""
        gap, self._last_end = offset - self._last_end, offset + size
        for start, piece in self._pieces:
            if start <= offset and offset + size <= start + len(piece):
                return piece[offset - start : offset - start + size]
        if self._pieces and offset < self._pieces[0][0]:  # a read behind the walk needs no read-ahead
            return self._file.read_ranges([(offset, size)])[0]
        is_near = self._pieces and 0 <= gap <= self._cheap_gap
        self._read_ahead = 8 * min(self._read_ahead, self._cheap_gap) if is_near else self._min_read_ahead
        (piece,) = self._file.read_ranges([(offset, max(size, self._read_ahead))])
        self._pieces.appendleft((offset, piece))
        return piece[:size]

    def members(self) -> Iterator[Member]:
        """The files and the links, in their order. A hard link has the data of its target."""
        self._check_start()
        at, extended, files = 0, dict[bytes, bytes](), dict[bytes, Member]()
        while at < self._size:
            header = self.read(at, BLOCK)
            if header == _END[: len(header)]:
                if extended:
                    raise damaged(f"a member's header is missing at byte {at:,}")
                return self._check_end(at)
            kind, size = header[_TYPE], self._size_of(header, at, extended)
            if kind in _PAX or kind in _GNU_LONG:
                extended |= self._extension(kind, at, size)
            else:
                if kind == _SPARSE or any(key.startswith(b"GNU.sparse.") for key in extended):
                    raise BadFile("has sparse members, whose bytes are not all stored. Pack it again without --sparse.")
                prefix = header[_MAGIC] == b"ustar\0" and _text(header[_PREFIX])
                name = extended.get(b"path") or (prefix + b"/" if prefix else b"") + _text(header[_NAME])
                if kind in _FILES:
                    files[name] = Member(os.fsdecode(name), at + BLOCK, size)
                    yield files[name]
                elif kind in (_HARD_LINK, _SYMLINK):
                    target = kind == _HARD_LINK and files.get(extended.get(b"linkpath") or _text(header[_LINK]))
                    yield Member(os.fsdecode(name), *(target[1:] if target else (-1, 0)))
                extended = {}
            at += BLOCK + size + -size % BLOCK
        raise damaged("it has no end marker, as if it was cut short or its writer was not closed")

    def _size_of(self, header: bytes, at: int, extended: dict[bytes, bytes]) -> int:
        if not _is_header(header):
            problem = "ends inside the" if len(header) < BLOCK else "has no valid"
            raise damaged(f"it {problem} tar header at byte {at:,}")
        size = 0 if header[_TYPE] in _WITHOUT_DATA else _number(header[_SIZE])
        if b"size" in extended and header[_TYPE] in _FILES:
            size = int(extended[b"size"]) if re.fullmatch(rb"\d{1,20}", extended[b"size"]) else -1
        if size < 0:
            raise damaged(f"the tar header at byte {at:,} has no valid size")
        if at + BLOCK + size > self._size:
            raise damaged(f"it ends inside the member that starts at byte {at:,}")
        return size

    def _extension(self, kind: bytes, at: int, size: int) -> dict[bytes, bytes]:
        """What a PAX header or a GNU long name says of the next member."""
        if size > _MAX_EXTENSION_BYTES:
            raise damaged(f"the extended header at byte {at:,} declares {size:,} bytes")
        data, values, start = self.read(at + BLOCK, size), {}, 0
        if kind in _GNU_LONG:
            return {_GNU_LONG[kind]: _text(data)}
        while start < size and data[start]:
            record = _PAX_RECORD.match(data, start)
            if not record or (end := start + int(record[1])) <= record.end() or data[end - 1 : end] != b"\n":
                raise damaged(f"the extended header at byte {at:,} cannot be parsed")
            values[record[2]], start = data[record.end() : end - 1], end
        return values

    def _check_start(self) -> None:
        head = self.read(0, BLOCK)
        if not head:
            raise damaged("it is empty")
        for name, magic in _COMPRESSIONS.items():
            if head.startswith(magic) and not _is_header(head):
                raise BadFile(
                    f"is compressed as a whole, so its samples cannot be read by position. Decompress it with "
                    f"`{name} -d`, and keep only the .tar file."
                )

    def _check_end(self, at: int) -> None:
        """Zeros in place of a header would otherwise hide all the members after them."""
        if self._size - at > _MAX_PADDING_BYTES or self.read(at, self._size - at).strip(b"\0"):
            raise damaged(f"it goes on after the end marker at byte {at:,}, as if zeroed or joined to another archive")
        # Writers pad to a whole record: 10 KiB, or else mostly a power of two. More zeros than that are suspect.
        is_long = self._size - at - 2 * BLOCK >= max(_RECORD_BYTES, self._size & -self._size)
        if is_long and at and self.read(at - BLOCK, BLOCK) == _END:
            raise damaged(f"it has only zeros from within the member before byte {at:,}, as if its copy had stopped")
