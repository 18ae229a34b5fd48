"""A mounted file system: local, NFS, Lustre, GPFS and the like."""

import errno
import fcntl
import io
import math
import os
import queue
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from . import durable, mounts, page_cache
from .base import BulkWriter, Entry, File, FreeSpace, Kind, Status, Storage, Witness
from .failures import raise_if_storage_failed
from .lock import Lock
from .witnesses import LOCAL_TYPES, witness_of

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
_LOCAL_GAP_BYTES = 16 << 10
_WRITE_BUFFER_BYTES = 2 << 20  # gathers records into large writes


class PosixStorage(Storage):
    scheme = ""
    is_mounted = True
    dates_folders = True

    def status(self, path: str) -> Status | None:
        try:
            return _status(os.stat(path))
        except OSError as error:
            raise_if_storage_failed(path, error)
            return None

    def list(self, folder: str) -> Iterator[Entry]:
        """No entry costs a `stat`, since a directory tells the kind of each."""
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    yield Entry(entry.name, "file")
                elif entry.is_symlink():
                    yield Entry(entry.name, "link")
                else:
                    yield Entry(entry.name, "folder" if entry.is_dir() else "other")

    def open_raw(self, path: str) -> File:
        return _PosixFile(path)

    def cheap_gap_bytes(self, path: str) -> int:
        return _LOCAL_GAP_BYTES if _is_local(os.path.dirname(self.real_path(path))) else super().cheap_gap_bytes(path)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def absolute(self, path: str) -> str:
        path = os.path.expanduser(path)
        return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)  # ".." may follow a link

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def link_target(self, path: str) -> str | None:
        return os.readlink(path) if os.path.islink(path) else None

    def engine_settings(self) -> Mapping[str, str]:
        return {"kind": "posix"}

    @contextmanager
    def publish(self, path: str, *, streaming: bool = False) -> Iterator[BinaryIO]:
        with _writing(_partial(path), 0 if streaming else _WRITE_BUFFER_BYTES, sync=True) as file:
            yield file
        os.replace(_partial(path), path)
        durable.sync_folder(os.path.dirname(path) or ".")

    def set_direct(self, file: BinaryIO | File, direct: bool) -> None:
        flags = fcntl.fcntl(file, fcntl.F_GETFL)
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT if direct else flags & ~os.O_DIRECT)

    def bulk_writer(self, folders: Sequence[str]) -> BulkWriter:
        return _PosixBulkWriter(self, folders)

    def remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def discard(self, path: str) -> None:
        self.remove(_partial(path))

    def append(self, path: str, content: bytes) -> None:
        with open(path, "ab") as file:
            file.write(content)
            durable.sync_file(file)

    def make_folders(self, folders: Iterable[str], *, durable: bool = True) -> None:
        for folder in folders:
            _make_folder(Path(folder).absolute(), durable)

    def remove_folder(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)

    def free_space(self, folder: str) -> FreeSpace:
        status = os.statvfs(next(path for path in (Path(folder), *Path(folder).parents) if path.exists()))
        if status.f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        # File systems that do not count blocks or inodes report a total of 0.
        return FreeSpace(
            status.f_bavail * status.f_frsize if status.f_blocks else math.inf,
            status.f_favail if status.f_files else math.inf,
            min(status.f_frsize, 4096),
        )

    def lock(self, path: str) -> Lock:
        return Lock(path)

    def describe(self, path: str) -> dict[str, str]:
        return mounts.describe_file_system(path)

    def witness(self, path: str) -> Witness:
        return witness_of(self.describe(path))

    def evict(self, path: str) -> tuple[int, int]:
        return page_cache.evict(path)

    def cached_pages(self, path: str) -> tuple[int, int]:
        return page_cache.cached_pages(path)


@lru_cache(1024)
def _is_local(folder: str) -> bool:
    return mounts.mount_under(folder)["type"] in LOCAL_TYPES


def _status(found: os.stat_result) -> Status:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "other")
    return Status(kind, found.st_size, found.st_mtime_ns, found.st_ctime_ns, (found.st_dev, found.st_ino))


class _PosixFile(io.FileIO, File):  # type: ignore[misc]
    def __init__(self, path: str) -> None:
        super().__init__(path)
        try:
            found = os.fstat(self.fileno())
        except BaseException:
            self.close()
            raise
        self.status, self.block_bytes = _status(found), found.st_blksize


class _PosixBulkWriter(BulkWriter):
    """A file gets its name only once its bytes are on storage, so every name can be trusted after a power cut.

    On a local file system one `syncfs` commits all files since the last, where an `fsync` each would cost
    milliseconds a file. Anywhere else each file gets its `fsync`.
    """

    def __init__(self, storage: Storage, folders: Sequence[str]) -> None:
        devices = {os.stat(folder).st_dev for folder in folders if os.path.exists(folder)}
        self._folder = folders[0]
        self._by_syncfs = len(devices) == 1 and durable.syncfs_commits(self._folder)
        self._sidecar_folders: set[str] = set()
        self._finished: queue.SimpleQueue[str] = queue.SimpleQueue()

    @contextmanager
    def create(self, path: str, *, sidecar: bool = False) -> Iterator[BinaryIO]:
        """A sidecar is written in place: its main file has no name yet, so a resumed run writes both again."""
        with _writing(path if sidecar else _partial(path), _WRITE_BUFFER_BYTES, sync=not self._by_syncfs) as file:
            yield file
        if sidecar:
            self._sidecar_folders.add(os.path.dirname(path))
        else:
            self._finished.put(path)

    def flush(self) -> None:
        if count := self._finished.qsize():
            self.commit(self._sidecar_folders.copy())
        for _ in range(count):
            path = self._finished.get_nowait()
            os.rename(_partial(path), path)

    def abandon(self) -> None:
        while not self._finished.empty():
            with suppress(queue.Empty, OSError):
                os.unlink(_partial(self._finished.get_nowait()))

    def commit(self, folders: Iterable[str]) -> None:
        if self._by_syncfs:
            durable.sync_file_system(self._folder)
            return
        for folder in folders:
            durable.sync_folder(folder)


def _partial(path: str) -> str:
    """Hidden, so that no scan takes it for a sample, and always the same, so that a resumed run leaves none."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.partial")


@contextmanager
def _writing(path: str, buffer_bytes: int, *, sync: bool) -> Iterator[BinaryIO]:
    try:
        with open(path, "w+b", buffer_bytes) as file:
            yield file
            if sync:
                durable.sync_file(file)
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        raise


def _make_folder(folder: Path, sync: bool) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()] if sync else []
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        if os.access(each.parent, os.R_OK):  # a folder may be writable but not readable
            durable.sync_folder(each.parent)
