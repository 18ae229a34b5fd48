"""Drops a dataset from each host's page cache without root, and checks that it is gone."""

import ctypes
import mmap
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError, DataError
from ..dataset.index.linked import with_hidden_links
from ..dataset.index.table import Index
from ..mpi.processes import kill_tree
from ..mpi.world import World
from ..storage.failures import raise_if_storage_failed

T = TypeVar("T")

_THREADS = 16  # opens on a parallel file system are slow, and overlap
_WINDOW_BYTES = 1 << 30
_MAP_FAILED = ctypes.c_void_p(-1).value


class _PageTable:
    """mincore(2), which the standard library does not offer."""

    def __init__(self) -> None:
        self._libc = libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
        libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

    def resident(self, descriptor: int, size: int) -> int | None:
        """Pages of the file that are in memory; None where it cannot be mapped."""
        count = 0
        for offset in range(0, size, _WINDOW_BYTES):
            length = min(_WINDOW_BYTES, size - offset)
            address = self._libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
            if address == _MAP_FAILED:
                return None
            flags = np.empty(-(-length // mmap.PAGESIZE), np.uint8)
            failed = self._libc.mincore(address, length, flags.ctypes.data)
            self._libc.munmap(address, length)
            if failed:
                return None
            count += int(np.count_nonzero(flags & 1))
        return count


def _evict_file(path: str, pages: _PageTable) -> tuple[int, int]:
    """The pages that could be checked, and those of them that stayed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
        # mincore calls every page resident in a file that the caller neither owns nor can write.
        checkable = status.st_uid == os.geteuid() or os.access(path, os.W_OK)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        stayed = pages.resident(descriptor, status.st_size) if checkable else None
        if stayed:  # dirty pages are not dropped
            with suppress(OSError):  # a read-only file system may refuse; the second check tells the outcome
                os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            stayed = pages.resident(descriptor, status.st_size)
        return (0, 0) if stayed is None else (-(-status.st_size // mmap.PAGESIZE), stayed)
    finally:
        os.close(descriptor)


def _evict_files(index: Index, files: range, skip_damaged: bool) -> NDArray[np.int64]:
    pages, counts = _PageTable(), np.zeros(2, np.int64)
    for file in files:
        path = index.touched_path(file)
        try:
            counts += _evict_file(path, pages)
        except OSError as error:
            raise_if_storage_failed(path, error)
            if not skip_damaged:
                raise DataError(f"{path} cannot be dropped from the cache: {error.strerror}.") from error
    return counts


def on_touched_files(index: Index, world: World, threads: int, work: Callable[[Index, range], T]) -> list[T]:
    """Share every file that an epoch touches among the ranks and threads of each host. All raise one's error."""

    def on_host() -> list[T]:
        whole = with_hidden_links(index, world.host)
        files = range(world.host.rank, whole.touched_count, world.host.size)
        with ThreadPoolExecutor(threads, "page cache") as pool:
            return list(pool.map(lambda first: work(whole, files[first::threads]), range(threads)))

    return world.together(on_host)


def evict(index: Index, world: World, *, skip_damaged: bool = False) -> float | None:
    """The percentage of pages that are out of memory afterwards; None where the kernel does not tell."""
    with world.watchdog.untimed("evicting", index.root):
        counts = on_touched_files(index, world, _THREADS, partial(_evict_files, skip_damaged=skip_damaged))
        checked, stayed = world.sum(np.sum(counts, axis=0))
    return float(100 * (1 - stayed / checked)) if checked else None


def flush_servers(command: str, index: Index, world: World) -> None:
    def flush() -> None:
        shell = subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL)
        try:
            with world.alarm.last_words(lambda _: kill_tree(shell.pid)):
                status = shell.wait()
        except KeyboardInterrupt:
            kill_tree(shell.pid)
            raise
        if status:
            raise ConfigError(f"reader.flush_command ended with status {status}, so nothing was flushed: {command}")

    with world.watchdog.untimed("running reader.flush_command for", index.root):
        world.first(flush)
