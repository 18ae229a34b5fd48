"""What every kind of store provides. The defaults suit an object store, which has no folders, links or locks.

A path is a string, and a URL is one too: join paths with `os.path.join`, since `pathlib` would spoil the "//".
A failed call raises `OSError` with an errno, which `failures.reading` turns into one of three kinds of error.
"""

import errno
import io
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, Literal, NamedTuple

from ..core.errors import ConfigError

Kind = Literal["file", "folder", "link", "other"]  # only a listing says "link"; a status is that of its target


class Status(NamedTuple):
    kind: Kind
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0  # unlike the modification time, no tool can set it back
    identity: Hashable = None  # equal for two paths that lead to one place; None in a store without links
    tag: str = ""  # an object's ETag, which changes with its content

    @property
    def stamp(self) -> int:
        """A 32-bit hash of the tag, or of the size and the modification time. The engine computes the same."""
        if self.tag:
            return zlib.crc32(self.tag.encode())
        return (self.size * 0x9E3779B97F4A7C15 + self.modified_ns) * 0xD6E8FEB86659FD93 % 2**64 >> 32


@dataclass(slots=True)
class Entry:
    name: str
    kind: Kind
    status: Status | None = None  # where the listing tells it without a further call


class FreeSpace(NamedTuple):
    bytes: float = math.inf
    files: float = math.inf
    block_bytes: int = 0  # a file takes a whole number of these


class Fetched(NamedTuple):
    """Bounds on the bytes that came from a store, and not from a client's cache."""

    least: float
    most: float


Counters = dict[tuple[str, str], float]  # running totals, by what is counted and by the port or target that counts it


@dataclass(frozen=True)
class Witness:
    """Counts the bytes that really came from a store, for each process, for a whole host, or both."""

    name: str = "none"
    proves: frozenset[str] = frozenset()  # of "cold", "mixed" and "warm"
    in_memory: bool = False  # the store is this host's memory, so every read is warm
    counts_host: bool = False  # other programs' traffic counts too
    in_pages: bool = False  # the smallest file counts as a whole page
    evictable: bool = False  # `Storage.evict` has a cache to empty
    own_cache: str = ""  # names a cache on the client that `Storage.evict` cannot empty

    def fetched_bytes(self, pid: int) -> float:
        """A running total for one process. NaN if it is not counted."""
        return math.nan

    def host_counters(self) -> Counters:
        return {}

    def bounds(self, read: float, charged: float, counted: Mapping[str, float]) -> Fetched:
        """What one host has fetched while its ranks `read` bytes, and their `fetched_bytes` grew by `charged`.

        `counted` is the growth of `host_counters`, summed over ports and targets. It is NaN where a counter failed.
        """
        if self.in_memory:
            return Fetched(0, 0)
        return Fetched(charged if "cold" in self.proves else 0, charged if "warm" in self.proves else math.inf)


class File(io.RawIOBase):
    """An open file: seekable and unbuffered, so that each `readinto` is one request to the store."""

    status: Status
    block_bytes: int  # the size of read that the store prefers

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def expect_whole(self) -> None:
        """The rest will be read front to back, so a store may fetch far ahead."""

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """Read (offset, size) pairs, which a store may fetch at once. One that passes the end comes back short."""
        pieces = []
        for offset, size in ranges:
            self.seek(offset)
            piece, size = b"", min(size, self.status.size - offset)
            while len(piece) < size and (more := self.read(size - len(piece))):
                piece += more
            pieces.append(piece)
        return pieces


class Lock:
    """A folder's lock. This default does nothing, which suits a store with atomic writes."""

    def acquire(self, waiting: Callable[[str], None] | None) -> None:
        """Raises `lock.Held` if another job has the lock."""

    def check(self) -> None:
        """Raises `OSError` if the lock was lost."""

    def release(self) -> None:
        pass


class BulkWriter:
    """Publishes many files from many threads, for a store that can commit several more cheaply than each alone."""

    def __init__(self, storage: "Storage") -> None:
        self._storage = storage

    def create(self, path: str, *, sidecar: bool = False) -> AbstractContextManager[BinaryIO]:
        """Like `Storage.publish`, but the file may appear only at the next `flush`.

        A sidecar is created within its main file's `with`, and is on storage before that file appears.
        """
        return self._storage.publish(path)

    def flush(self) -> None:
        """Make the files that are finished appear."""

    def abandon(self) -> None:
        """Remove the files that are finished but have not appeared."""

    def commit(self, folders: Iterable[str]) -> None:
        """Make all that has appeared in `folders`, by any process, outlast a power cut. Publish the manifest next."""


class Storage(ABC):
    """One kind of store with its settings. Instances are picklable, and connect on first use in each process."""

    scheme: ClassVar[str]  # of its URLs; "" for plain paths
    is_mounted: ClassVar[bool] = False  # any library can open its paths
    dates_folders: ClassVar[bool] = False  # a folder's status changes with its entries, so a listing can be cached
    counts_requests: ClassVar[bool] = False  # every read is a request that `requests.py` counts, and no host caches it
    least_read_threads: ClassVar[int] = 0  # the least default for each accelerator, where requests are slow

    @property
    def saved_listings(self) -> str | None:
        """The folder in which the user wants listings of this store saved and reused."""
        return None

    def refresh_settings(self) -> None:
        """Called before a dataset is opened, for a store that takes settings from the environment."""
        return None

    @abstractmethod
    def status(self, path: str) -> Status | None:
        """None if nothing is there. A failing store raises `StorageError`, and is never taken for an empty one."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[Entry]:
        """The entries directly in a folder, lazily and in any order. One that is missing raises FileNotFoundError."""

    @abstractmethod
    def open_raw(self, path: str) -> File: ...

    def open_at(self, path: str, offset: int, size: int) -> File:
        """`open_raw` for a caller who will read this range first, so that opening need cost no request of its own."""
        return self.open_raw(path)

    def cheap_gap_bytes(self, path: str) -> int:
        """Reading over a gap of this size costs less than another request to a server."""
        return 512 << 10

    def open(self, path: str) -> BinaryIO:
        """Seekable and buffered, as the built-in `open(path, "rb")`."""
        file = self.open_raw(path)
        return io.BufferedReader(file, file.block_bytes)

    def local_path(self, path: str, needed_by: str) -> str:
        """For a library that opens files itself. `needed_by` names it in the refusal, and starts a sentence."""
        if not self.is_mounted:
            raise ConfigError(
                f"{needed_by} opens files by their local path, so it cannot read {path}. "
                "Copy the data to a mounted file system, or choose another loader or format."
            )
        return path

    def absolute(self, path: str) -> str:
        """A path as the user typed it, in the form in which it is stored and shown."""
        return path.rstrip("/")

    def real_path(self, path: str) -> str:
        """The path with every link followed."""
        return path

    def link_target(self, path: str) -> str | None:
        """None unless `path` is a link."""
        return None

    def engine_settings(self) -> Mapping[str, object] | None:
        """The "kind" and the settings of the engine's half of this store. None if it has none."""
        return None

    @abstractmethod
    def publish(self, path: str, *, streaming: bool = False) -> AbstractContextManager[BinaryIO]:
        """Write a file that appears whole and durable when the `with` ends, or not at all. It replaces an older one.

        The file can be read and sought in, unless it is `streaming`: then it is written front to back, unbuffered.
        """

    def set_direct(self, file: BinaryIO | File, direct: bool) -> None:
        """Bypass this host's cache for an unbuffered file. Buffers, offsets and sizes must then be whole pages."""
        raise OSError(errno.EOPNOTSUPP, f"{self.scheme}:// has no cache on this host to bypass")

    def bulk_writer(self, folders: Sequence[str]) -> BulkWriter:
        """For files below the first folder, which exists. The others are those that may link to another file system."""
        return BulkWriter(self)

    @abstractmethod
    def remove(self, path: str) -> None:
        """A missing file is no error."""

    def discard(self, path: str) -> None:
        """Remove what a `publish` of this path has written so far, for a job that ends while it hangs or runs."""
        return None

    def discard_below(self, folder: str) -> None:
        """Remove all processes' unfinished writes below a folder, in a store whose listing would not show them."""
        return None

    def advice_if_missing(self, path: str) -> str | None:
        """A sentence for the user, where a setting of the store may hide what is there."""
        return None

    def check_writable(self, folder: str) -> None:
        """Raises unless files can be written there. Only a store whose `make_folders` writes nothing needs it."""
        return None

    def append(self, path: str, content: bytes) -> None:
        """Durably, to a small file that may be missing. After a power cut its end may be cut short."""
        with suppress(FileNotFoundError), self.open(path) as old:
            content = old.read() + content
        with self.publish(path) as file:
            file.write(content)

    def make_folders(self, folders: Iterable[str], *, durable: bool = True) -> None:
        """Missing parents are made too. Leave `durable` to `BulkWriter.commit` where there are many."""
        return None

    def remove_folder(self, folder: str) -> None:
        """A folder that is not empty stays."""
        return None

    def free_space(self, folder: str) -> FreeSpace:
        """The folder need not exist. Raises `OSError` if the store is read-only."""
        return FreeSpace()

    def lock(self, path: str) -> Lock:
        return Lock()

    def describe(self, path: str) -> dict[str, str]:
        """What results say of the store that holds this file."""
        return {"type": self.scheme, "mount_point": "", "source": "", "options": ""}

    def witness(self, path: str) -> Witness:
        return Witness()

    def evict(self, path: str) -> tuple[int, int]:
        """Drop a file from this host's cache. Returns the pages that could be checked, and how many of them stayed."""
        return 0, 0

    def cached_pages(self, path: str) -> tuple[int, int]:
        """The pages of a file that could be checked, and how many of them are in this host's cache."""
        return 0, 0
