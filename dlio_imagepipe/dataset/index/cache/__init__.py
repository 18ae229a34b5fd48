"""Keeps listings, labels and layouts between starts, in files that all processes of a host map and so share.

A file holds a CRC-32 of its other bytes, a header, a pickle of the result without its arrays, and then those arrays.
"""

import dataclasses
import hashlib
import io
import mmap
import os
import pickle
import platform
import struct
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....core.errors import DataError
from ....core.group import Group
from ....readers.base import Reader
from .code import PACKAGE, code_fingerprint

T = TypeVar("T")

_CRC_BYTES = 4
_HEADER = struct.Struct("<16s32sQ")  # a random id of this file, a hash of the inputs, and the pickle's length
_PICKLE_START = _CRC_BYTES + _HEADER.size
_ALIGNMENT = 64
_PIECE_BYTES = 8 << 20
_UNUSED_SECONDS = 30 * 86400  # A file that nobody has used for this long is removed.

may_save: ContextVar[bool] = ContextVar("may_save", default=True)


@contextmanager
def saving_nothing() -> Iterator[None]:
    """Cached indexes and saved listings are used, but none is written."""
    token = may_save.set(False)
    try:
        yield
    finally:
        may_save.reset(token)


def cache_folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.path.join(base, PACKAGE, "index-v5"))


@dataclasses.dataclass(frozen=True)
class Cache:
    """`key` names a result's file. The result is stale once `inputs` or the code differ, or `is_fresh` says so.

    Every member of `group` must make the same calls. `build` and `is_fresh` run on rank 0 alone.
    """

    group: Group
    enabled: bool = True
    plug_in: type[Reader] | None = None

    def get(self, key: object, inputs: object, build: Callable[[], T], is_fresh: Callable[[T], bool] = bool) -> T:
        return self.load(key, inputs, is_fresh) or self.store(key, inputs, build)

    def load(self, key: object, inputs: object, is_fresh: Callable[[T], bool]) -> T | None:
        def find() -> _Entry | None:
            entry = self._open(key)
            if entry is None or entry.inputs != self._hash(inputs) or not is_fresh(entry.result()):
                return None
            if may_save.get():
                with suppress(OSError):
                    os.utime(_path(key))  # This marks the file as in use.
            return entry

        return self._share(key, find)

    def store(self, key: object, inputs: object, build: Callable[[], T]) -> T:
        def write() -> _Entry:
            pieces = _serialise(self._hash(inputs), build())
            self._write(key, pieces)
            return self._open(key, pieces[1]) or _Entry(b"".join(pieces))

        return self._share(key, write)

    @cached_property
    def _code(self) -> str:
        return code_fingerprint(self.plug_in)

    def _hash(self, inputs: object) -> bytes:
        return hashlib.sha256(ascii((self._code, inputs)).encode()).digest()

    def _share(self, key: object, make: Callable[[], "_Entry | None"]) -> Any:
        """Give all ranks the result of the entry that rank 0 makes. It is sent only if some cannot see its file."""
        group, entry = self.group, None

        def make_and_tell_header() -> bytes | None:
            nonlocal entry
            entry = make()
            return entry.header if entry else None

        def open_or_name_host() -> tuple[str, str] | None:
            """None if this rank has the entry. Otherwise the host and the cache folder that lack it."""
            nonlocal entry
            entry = entry or self._open(key, header)
            return None if entry else (platform.node(), cache_folder())

        if (header := group.on_rank_0(make_and_tell_header)) is None:
            return None
        lacking = group.all_gather(open_or_name_host)
        if any(lacking) and self.enabled:  # One rank of each such host stores the file for the others.
            pieces = self._broadcast(entry)
            if entry is None and lacking.index(lacking[group.rank]) == group.rank:
                self._write(key, pieces)
            for _ in pieces:  # Every rank takes part in the whole broadcast.
                pass
            group.all_gather(lambda: None)  # A barrier, so that the files are written before they are opened.
            lacking = group.all_gather(open_or_name_host)
        if any(lacking):  # The cache cannot be written, so each of these ranks keeps a copy in its own memory.
            memory = bytearray()
            for piece in self._broadcast(entry):
                memory += b"" if entry else piece
            entry = entry or _Entry(memory)
        return entry and entry.result()

    def _broadcast(self, entry: "_Entry | None") -> Iterator[bytes]:
        """Rank 0's entry travels in pieces, so that a rank which has no use for it never holds it whole."""
        memory = entry.memory if entry else b""
        pieces = (bytes(memory[start : start + _PIECE_BYTES]) for start in range(0, len(memory), _PIECE_BYTES))
        return iter(lambda: self.group.on_rank_0(lambda: next(pieces, b"")), b"")

    def _open(self, key: object, header: bytes | None = None) -> "_Entry | None":
        entry = _map(_path(key), header) if self.enabled else None
        return entry if entry and entry.is_intact() else None

    def _write(self, key: object, pieces: Iterable[bytes]) -> None:
        """A cache that cannot be written is no failure: the next start indexes again."""
        if not (self.enabled and may_save.get()):
            return
        import tempfile

        with suppress(OSError):
            os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
            _remove_unused()
            with tempfile.NamedTemporaryFile(suffix=".partial", dir=cache_folder()) as file:
                file.writelines(pieces)
                file.flush()
                os.replace(file.name, _path(key))  # After a failure, the temporary file is removed.


def _path(key: object) -> str:
    return os.path.join(cache_folder(), hashlib.sha256(ascii(key).encode()).hexdigest()[:32] + ".index")


def _remove_unused() -> None:
    for file in list(os.scandir(cache_folder())):
        with suppress(OSError):  # Another job may be doing the same.
            if file.name.endswith((".index", ".partial")) and time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                os.unlink(file)


class _Pickler(pickle.Pickler):
    """Sets the arrays aside, uncopied, and pickles their places instead. They must have one axis."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.pieces: list[Any] = []

    def persistent_id(self, value: object) -> tuple[str, int, int] | None:
        if not isinstance(value, np.ndarray):
            return None
        offset = sum(map(len, self.pieces))
        self.pieces += np.ascontiguousarray(value).view(np.uint8).data, bytes(-value.nbytes % _ALIGNMENT)
        return value.dtype.str, len(value), offset


def _serialise(inputs: bytes, result: object) -> list[Any]:
    """The pieces of a file."""
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump(result)
    pickled = stream.getvalue() + bytes(-(_PICKLE_START + stream.tell()) % _ALIGNMENT)
    pieces, crc = [_HEADER.pack(os.urandom(16), inputs, len(pickled)), pickled, *pickler.pieces], 0
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return [crc.to_bytes(_CRC_BYTES), *pieces]


class _Entry:
    """The bytes of one cache file, in this process's own memory."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.header = bytes(memory[_CRC_BYTES:_PICKLE_START])
        _, self.inputs, pickle_bytes = _HEADER.unpack(self.header)
        self._arrays_start = _PICKLE_START + pickle_bytes

    def array(self, place: tuple[str, int, int]) -> NDArray:
        dtype, length, offset = place
        return np.frombuffer(self.memory, dtype, length, self._arrays_start + offset)

    def result(self) -> Any:
        return _Unpickler(self.memory[_PICKLE_START : self._arrays_start], self).load()


class _Unpickler(pickle.Unpickler):
    """Loads only our dataclasses and NumPy's types, so that a file in a shared cache folder can run no code."""

    def __init__(self, pickled: bytes, entry: _Entry) -> None:
        super().__init__(io.BytesIO(pickled))
        self._entry = entry

    def persistent_load(self, place: tuple[str, int, int]) -> NDArray:
        return self._entry.array(place)

    def find_class(self, module: str, name: str) -> Any:
        is_ours = module.startswith(f"{PACKAGE}.") and "." not in name
        found = super().find_class(module, name) if is_ours or (module, name) == ("numpy", "dtype") else None
        if found is not np.dtype and not dataclasses.is_dataclass(found):
            raise DataError(f"A cached index names {module}.{name}, which is not ours. Remove {cache_folder()}.")
        return found


class _MappedEntry(_Entry):
    def __init__(self, path: str) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        super().__init__(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))

    def array(self, place: tuple[str, int, int]) -> NDArray:
        array = super().array(place).view(_MappedArray)
        array.origin = self, place
        return array

    def is_intact(self) -> bool:
        """The file is read, since going through the mapping would make all of it count as this process's memory."""
        crc = 0
        for offset in range(_CRC_BYTES, len(self.memory), 1 << 20):
            crc = zlib.crc32(os.pread(self.descriptor, 1 << 20, offset), crc)
        return crc.to_bytes(_CRC_BYTES) == self.memory[:_CRC_BYTES]


def _map(path: str, header: bytes | None) -> _MappedEntry | None:
    """None if the file is missing, too short, or not the one with `header`."""
    try:
        entry = _MappedEntry(path)
    except (OSError, ValueError, struct.error):
        return None
    return entry if header in (None, entry.header) else None


class _MappedArray(np.ndarray):
    """Is pickled as its place in the cache file, so that a worker process maps it too. A slice of it is copied."""

    origin: tuple[_MappedEntry, tuple[str, int, int]] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.origin is None:
            return np.asarray(self).__reduce_ex__(protocol)
        entry, place = self.origin
        # Another job may replace the file meanwhile. This process's descriptor still leads to the old one.
        return _map_again, ((entry.path, f"/proc/{os.getpid()}/fd/{entry.descriptor}"), entry.header, place)


def _map_again(paths: tuple[str, ...], header: bytes, place: tuple[str, int, int]) -> NDArray:
    for path in paths:
        if os.path.isfile(path) and (entry := _map(path, header)):
            return entry.array(place)
    raise DataError(f"The cached index {paths[0]} is gone, or is on another host. Open the dataset again here.")
