"""Brings a dataset into each host's cache, or drops it from there without root and checks that it is gone.

Only an open file can be dropped, and opening it caches its metadata, whose cost the epoch is to measure. So a host
drops the files that it has read, and opens the others only if a sample shows that some of those are cached too.
"""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core import units
from ..core.errors import ConfigError, DataError
from ..dataset.index import Index, with_hidden_links
from ..loaders.job import Job
from ..loaders.plan import blocks
from ..mpi.machine import memory_bytes
from ..mpi.processes import kill_tree
from ..mpi.world import World
from ..results.summary import Evicted
from ..storage import storage_for
from ..storage.failures import raise_if_storage_failed
from .checks import check_can_be_cached

T = TypeVar("T")

_EVICTING_THREADS = 16  # opens on a parallel file system are slow, and overlap
_WARMING_THREADS = 8
_READ_BYTES = 1 << 20
_SAMPLED_FILES = 256
_MAX_LEFT = 0.01  # of the sample's pages
_PLANNED_AT_ONCE = 1 << 16

# The files that this rank has read since it last dropped them, by `_key`. It outlives a run, for a study's next one.
_read: dict[tuple[str, int], NDArray[np.int64]] = {}
_NO_FILES = np.empty(0, np.int64)


def _key(index: Index) -> tuple[str, int]:
    return index.root, index.file_count


def remember_reads(job: Job, epoch: int, shards: Iterable[int]) -> None:
    """Note which files a pass has read, so that the next eviction opens only those."""
    if job.index.file_count > _SAMPLED_FILES:
        planned = (block for shard in shards for block in blocks(job, epoch, shard, samples=_PLANNED_AT_ONCE))
        files = [_read.get(_key(job.index), _NO_FILES), *(np.unique(block.spans[:, 0]) for block in planned)]
        _read[_key(job.index)] = np.unique(np.concatenate(files))


@dataclass
class Evictor:
    """Serves one run, during which nothing but its passes reads the dataset."""

    world: World
    skip_damaged: bool = False
    _emptied: set[tuple[str, int]] = field(default_factory=set)

    def evict(self, index: Index) -> Evicted:
        world, storage, place = self.world, storage_for(index.root), index.place_of_data
        with world.watchdog.untimed("evicting", index.root):
            if not world.any(world.on_every_rank(lambda: world.host.rank == 0 and storage.witness(place).evictable)):
                return Evicted(None, 0)
            checked, stayed, opened = world.sum(world.on_every_rank(lambda: self._evict_on_host(index)))
        return Evicted(float(100 * (1 - stayed / checked)) if checked else None, int(opened))

    def _evict_on_host(self, index: Index) -> NDArray[np.float64]:
        """This rank's counts: the pages checked, those that stayed, and the files opened if it had to open all."""
        host, storage = self.world.host, storage_for(index.root)
        index, read = with_hidden_links(index, host), _read.pop(_key(index), _NO_FILES)
        was_emptied = _key(index) in self._emptied
        self._emptied.add(_key(index))
        if index.file_count > _SAMPLED_FILES and index.linked is None:
            host.on_every_rank(lambda: self._count(index, read.tolist(), storage.evict))
            # A new sample each time, since a fixed one could miss the same cached files in every epoch.
            sample = host.on_rank_0(lambda: random.Random().sample(range(index.file_count), _SAMPLED_FILES))
            counts = host.on_every_rank(
                lambda: self._count(index, sample[host.rank :: host.size], storage.cached_pages)
            )
            checked, stayed = host.sum(counts)
            if stayed <= _MAX_LEFT * checked if checked else was_emptied:
                return np.array([*(counts * index.file_count / _SAMPLED_FILES), 0])
        files = range(host.rank, index.touched_count, host.size)
        return np.array([*self._count(index, files, storage.evict), len(files)], np.float64)

    def _count(self, index: Index, files: Sequence[int], pages: Callable[[str], tuple[int, int]]) -> NDArray[np.int64]:
        def count(paths: Iterable[str]) -> NDArray[np.int64]:
            counts = np.zeros(2, np.int64)
            for path in paths:
                try:
                    counts += pages(path)
                except OSError as error:
                    raise_if_storage_failed(path, error)
                    if not self.skip_damaged:
                        raise DataError(f"{path} cannot be dropped from the cache: {error.strerror}.") from error
            return counts

        return np.sum(_in_threads(index, files, _EVICTING_THREADS, count), axis=0)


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

    def on_host() -> None:
        whole = with_hidden_links(index, world.host)
        _in_threads(whole, range(world.host.rank, whole.touched_count, world.host.size), _WARMING_THREADS, read_files)

    with world.watchdog.untimed("warming the cache with", index.root):
        world.on_every_rank(on_host)


def load_into_memory(indexes: Sequence[Index], world: World) -> str:
    """For `read_type=memory`. Returns a note on the time that it took, which no epoch includes."""
    check_can_be_cached(indexes[0].root)
    size = sum(index.stored_bytes for index in indexes)
    if size > (memory := min(world.all_gather(memory_bytes))):
        raise ConfigError(
            f"workload.reader.read_type=memory keeps the dataset's {units.size(size)} on each host, but one has "
            f"{units.size(memory)} of memory. Use on_demand, or less data."
        )
    began = time.monotonic()
    for index in indexes:
        warm(index, world)
    took = units.duration(time.monotonic() - began)
    return (
        f"read_type=memory: each host loaded {units.size(size)} in {took}, before the first epoch and outside its time."
    )


def _in_threads(index: Index, files: Sequence[int], threads: int, work: Callable[[Iterable[str]], T]) -> list[T]:
    with ThreadPoolExecutor(threads, "page cache") as pool:
        return list(pool.map(work, (map(index.touched_path, files[first::threads]) for first in range(threads))))


def flush_servers(command: str, index: Index, world: World) -> None:
    import subprocess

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
        world.on_rank_0(flush)
