"""Brings a dataset into each host's cache, or drops it from there without root and checks that it is gone."""

import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError, DataError
from ..dataset.index import Index, with_hidden_links
from ..mpi.processes import kill_tree
from ..mpi.world import World
from ..storage import storage_for
from ..storage.failures import raise_if_storage_failed

T = TypeVar("T")

_EVICTING_THREADS = 16  # opens on a parallel file system are slow, and overlap
_WARMING_THREADS = 8
_READ_BYTES = 1 << 20


def evict(index: Index, world: World, *, skip_damaged: bool = False) -> float | None:
    """The percentage of pages that are out of memory afterwards; None where the store cannot tell."""
    storage = storage_for(index.root)

    def evict_files(paths: Iterable[str]) -> NDArray[np.int64]:
        counts = np.zeros(2, np.int64)
        for path in paths:
            try:
                counts += storage.evict(path)
            except OSError as error:
                raise_if_storage_failed(path, error)
                if not skip_damaged:
                    raise DataError(f"{path} cannot be dropped from the cache: {error.strerror}.") from error
        return counts

    with world.watchdog.untimed("evicting", index.root):
        checked, stayed = world.sum(np.sum(_on_each_host(index, world, _EVICTING_THREADS, evict_files), axis=0))
    return float(100 * (1 - stayed / checked)) if checked else None


def warm(index: Index, world: World) -> None:
    storage = storage_for(index.root)

    def read_files(paths: Iterable[str]) -> None:
        buffer = bytearray(_READ_BYTES)
        for path in paths:
            try:
                with storage.open_raw(path) as file:
                    while file.readinto(buffer):
                        pass
            except OSError as error:
                raise_if_storage_failed(path, error)  # else the file is gone, and the run names it or skips it

    with world.watchdog.untimed("warming the cache with", index.root):
        _on_each_host(index, world, _WARMING_THREADS, read_files)


def _on_each_host(index: Index, world: World, threads: int, work: Callable[[Iterable[str]], T]) -> list[T]:
    """Share every file that an epoch touches among each host's ranks and threads. An error is raised on all ranks."""

    def on_host() -> list[T]:
        whole = with_hidden_links(index, world.host)
        files = range(world.host.rank, whole.touched_count, world.host.size)
        with ThreadPoolExecutor(threads, "page cache") as pool:
            return list(pool.map(work, (map(whole.touched_path, files[first::threads]) for first in range(threads))))

    return world.together(on_host)


def flush_servers(command: str, index: Index, world: World) -> None:
    def flush() -> None:
        shell = subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL)
        try:
            with world.on_abort(lambda _: kill_tree(shell.pid)):
                status = shell.wait()
        except KeyboardInterrupt:
            kill_tree(shell.pid)
            raise
        if status:
            raise ConfigError(f"reader.flush_command ended with status {status}, so nothing was flushed: {command}")

    with world.watchdog.untimed("running reader.flush_command for", index.root):
        world.first(flush)
