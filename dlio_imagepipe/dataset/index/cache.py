"""Tables of arrays, kept outside the dataset and memory-mapped, so that all processes of a host share one copy.

A file is: MAGIC, the CRC-32 of all that follows it, the length of a JSON header, the header, and aligned arrays.
"""

import contextlib
import hashlib
import json
import mmap
import os
import socket
import struct
import tempfile
import time
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError
from ...core.group import Group
from ...readers.base import Reader
from .code_stamp import code_stamp

VERSION = 4
_MAGIC = b"DLIOIDX%d" % VERSION
_START = struct.Struct("<8sIQ")
_CHECKED_FROM = 12
_ALIGNMENT = 64
_PIECE_BYTES = 8 << 20
_UNUSED_SECONDS = 30 * 86400  # after which a file is removed


@dataclass(frozen=True)
class Table:
    facts: dict[str, Any]  # JSON
    arrays: dict[str, NDArray]  # of one axis
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # names this very content


def cache_folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.path.join(base, "dlio_imagepipe", f"index-v{VERSION}"))


@dataclass(frozen=True)
class Cache:
    group: Group
    enabled: bool = True
    reader_kind: type[Reader] | None = None  # a plug-in's code shapes the tables too

    @cached_property
    def _code(self) -> str:
        return code_stamp(self.reader_kind)

    def table(self, key: object, is_fresh: Callable[[Table], bool], build: Callable[[], Table]) -> Table:
        """The cached table, or a new one. Both functions run on rank 0 alone."""
        table = self.find(key, is_fresh)
        return self.publish(key, build) if table is None else table

    def find(self, key: object, is_fresh: Callable[[Table], bool]) -> Table | None:
        def look() -> Table | None:
            table = _load(_path(key)) if self.enabled else None
            return table if table is not None and table.facts["code"] == self._code and is_fresh(table) else None

        return self._from_first(key, look)

    def publish(self, key: object, build: Callable[[], Table]) -> Table:
        def stamped() -> Table:
            code, table = self._code, build()
            return replace(table, facts={**table.facts, "code": code})

        table = self._from_first(key, lambda: self._keep(key, stamped()))
        assert table is not None
        return table

    def _keep(self, key: object, table: Table) -> Table:
        """The table mapped from the cache, or as it is where the cache cannot be written."""
        if not self.enabled:
            return table
        with contextlib.suppress(OSError):
            _store(_path(key), _pieces(table))
        return _load(_path(key), table.token) or table

    def _from_first(self, key: object, make: Callable[[], Table | None]) -> Table | None:
        """Give rank 0's table to all. It is sent only if some rank cannot see rank 0's file."""
        mine: Table | None = None

        def lead() -> str | None:
            nonlocal mine
            mine = make()
            return mine.token if mine else None

        def look() -> tuple[str, str] | None:
            nonlocal mine
            mine = mine or (_load(_path(key), token) if self.enabled else None)
            return None if mine else (socket.gethostname(), cache_folder())

        token = self.group.first(lead)
        if token is None:
            return None
        lacking = self.group.each(look)
        if any(lacking) and self.enabled:
            place = lacking[self.group.rank]
            pieces = self._broadcast(mine)
            if place is not None and lacking.index(place) == self.group.rank:
                with contextlib.suppress(OSError):
                    _store(_path(key), pieces)
            for _ in pieces:
                pass
            self.group.each(lambda: None)  # the others of a host wait for its writer
            lacking = self.group.each(look)
        if any(lacking):
            memory = bytearray()
            for piece in self._broadcast(mine):
                memory += b"" if mine else piece
            mine = mine or _parse(memory)
        return mine

    def _broadcast(self, table: Table | None) -> Iterator[bytes]:
        """Rank 0's table, in pieces, so that a rank that has no use for them never holds it whole."""
        pieces = _pieces(table) if table else iter(())
        return iter(lambda: self.group.first(lambda: bytes(next(pieces, b""))), b"")


def _path(key: object) -> str:
    return os.path.join(cache_folder(), hashlib.sha256(ascii(key).encode()).hexdigest()[:32] + ".index")


def _pieces(table: Table) -> Iterator[bytes | memoryview]:
    """The table's file, with a checksum of 0. No piece is empty."""
    arrays = {name: (array.dtype.str, len(array)) for name, array in table.arrays.items()}
    header = json.dumps({"token": table.token, "facts": table.facts, "arrays": arrays}).encode()
    yield _START.pack(_MAGIC, 0, len(header)) + header
    offset = _START.size + len(header)
    for array in table.arrays.values():
        if padding := -offset % _ALIGNMENT:
            yield bytes(padding)
        data = np.ascontiguousarray(array).view(np.uint8).data
        yield from (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
        offset += padding + len(data)


def _parse(memory: mmap.mmap | bytearray) -> Table:
    offset = _START.size + _START.unpack_from(memory)[2]
    header = json.loads(memory[_START.size : offset])
    arrays: dict[str, NDArray] = {}
    for name, (dtype, length) in header["arrays"].items():
        offset += -offset % _ALIGNMENT
        arrays[name] = np.frombuffer(memory, dtype, length, offset)
        offset += arrays[name].nbytes
    return Table(header["facts"], arrays, header["token"])


def _store(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    _remove_unused(folder)
    descriptor, temporary = tempfile.mkstemp(".partial", dir=folder)
    try:
        with open(descriptor, "w+b") as file:
            file.writelines(pieces)
            file.flush()
            os.pwrite(descriptor, struct.pack("<I", _checksum(descriptor)), len(_MAGIC))
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _remove_unused(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):  # another job may be doing the same
            if entry.name.endswith((".index", ".partial")) and time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                os.unlink(entry)


def _checksum(descriptor: int) -> int:
    """By reads, because going through the mapping would make the whole file count as this process's memory."""
    checksum, offset = 0, _CHECKED_FROM
    while block := os.pread(descriptor, 1 << 20, offset):
        checksum, offset = zlib.crc32(block, checksum), offset + len(block)
    return checksum


def _load(path: str, token: str | None = None, *, verify: bool = True) -> Table | None:
    """None if the file is missing, damaged or not the one with `token`."""
    try:
        mapping = _Mapping(path)
        magic, checksum, _ = _START.unpack_from(mapping.memory)
        if magic != _MAGIC or (verify and checksum != _checksum(mapping.descriptor)):
            return None
        table = _parse(mapping.memory)
    except (OSError, ValueError, struct.error):
        return None
    if token not in (None, table.token):
        return None
    if token is None:
        with contextlib.suppress(OSError):
            os.utime(path)  # marks it as in use
    for name in table.arrays:
        table.arrays[name] = array = table.arrays[name].view(_MappedArray)
        array.origin = (mapping, table.token, name)
    return table


class _Mapping:
    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        self.memory = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)


class _MappedArray(np.ndarray):
    """Pickled as the place of its file. Slices and results have no `origin`, and are pickled as plain arrays."""

    origin: tuple[_Mapping, str, str] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.origin is None:
            return np.asarray(self).__reduce_ex__(protocol)
        mapping, token, name = self.origin
        # Another job may replace the file meanwhile; this process's descriptor still leads to the old one.
        return _map_again, ((mapping.path, f"/proc/{os.getpid()}/fd/{mapping.descriptor}"), token, name)


def _map_again(paths: tuple[str, ...], token: str, name: str) -> NDArray:
    for path in paths:
        if os.path.isfile(path) and (table := _load(path, token, verify=False)):
            return table.arrays[name]
    raise DataError(f"The cached index {paths[0]} is gone, or is on another host. Open the dataset again here.")
