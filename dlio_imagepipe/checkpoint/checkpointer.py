"""Checkpoints of all ranks: when they are due, their timing, and recovery. docs/checkpoints.md has the figures."""

import errno
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..config.schema import Workload
from ..core.errors import ConfigError
from ..core.usage import Meter
from ..mpi.alarm import Ending, give_up_after
from ..mpi.world import World
from ..results.cache_state import cache_state, common_state
from ..results.figures import RankFigures, as_table, ratio, whole
from ..storage.mounts import describe_file_system
from .file import Mover, drop_from_cache
from .store import FOLDER_KEY, Store

_CLEAN_UP_SECONDS = 1.5  # after a failure; the summary is saved next, and the storage may hang


def checkpoint_only(workload: Workload, world: World) -> dict[str, Any]:
    checkpointer, count = Checkpointer(workload, world), workload.checkpoint.num_checkpoints_write
    with world.console.progress("Checkpoints") as advance:
        for number in range(1, count + 1):
            checkpointer.write(f"checkpoint-{number}")
            advance(number, count)
    return checkpointer.finish()


class Checkpointer:
    """All ranks make the same calls. The constructor refuses on all; a later failure is one rank's `OSError`."""

    def __init__(self, workload: Workload, world: World) -> None:
        self._workload, self._settings, self._world = workload, workload.checkpoint, world
        self._writes: list[dict[str, Any]] = []
        self._lost_seconds = 0.0
        self._guard = ExitStack()
        self._mover = Mover()
        self._shared = True  # this rank sees rank 0's folder
        self._reads_only = not (workload.workflow.train or self._settings.num_checkpoints_write)
        parent = Path(self._settings.checkpoint_folder).expanduser().absolute()
        opener = Store.kept if self._reads_only else Store.new
        self._source = self._choose_source()
        with world.watchdog.untimed("preparing the checkpoints in", parent):
            self._store = world.first(lambda: opener(parent, workload.model.model_size_bytes, world.size))
            if not self._reads_only:
                self._try_folder()
            self._file_system = world.first(lambda: describe_file_system(str(parent))["type"])

    def due_after_step(self, step: int) -> bool:
        every = self._settings.steps_between_checkpoints
        return every is not None and step % every == 0

    def due_after_epoch(self, epoch: int) -> bool:
        settings = self._settings
        since = epoch - settings.checkpoint_after_epoch
        by_epochs = settings.steps_between_checkpoints is None
        return by_epochs and since >= 0 and since % settings.epochs_between_checkpoints == 0

    def write(self, label: str) -> None:
        called, store, world = time.monotonic(), self._store, self._world
        store.labels.append(label)
        share = store.share(len(store.labels) - 1, world.rank)
        with world.watchdog.untimed("writing a checkpoint to", store.folder), _explained("written", share.path):
            if not self._writes:
                self._guard.enter_context(world.alarm.last_words(self._abandon))
                store.make()
            world.barrier()
            start = time.monotonic()
            waited = self._mover.write(share)
            world.barrier()
            seconds = time.monotonic() - start
            if self._settings.keep_files and world.rank == 0:
                store.record_newest()
        waited = world.total(waited) / world.size
        self._writes.append({**self._timing(label, seconds), "content_wait_seconds": waited})
        self._lost_seconds += time.monotonic() - called

    def finish(self) -> dict[str, Any]:
        """Recover, clean up, and return the summary's section."""
        store, wanted = self._store, self._settings.num_checkpoints_read
        count = len(store.labels)
        with self._world.watchdog.untimed("reading or removing the checkpoints in", store.folder):
            if self._writes and self._world.rank == 0:
                with _explained("listed", store.folder):
                    store.complete_manifest()
            reads = [self._recover(count - 1 - number % count) for number in range(wanted if count else 0)]
            kept = self._reads_only or (self._settings.keep_files and count > 0)
            if not kept:
                store.remove_share(self._world.rank)
                self._remove_folder()
        self._guard.close()
        return {
            "folder": str(store.folder if kept else store.folder.parent),
            "file_system": self._file_system,
            "bytes": store.size,
            **self._totals("write", self._writes),
            "training_seconds_lost": self._lost_seconds if self._workload.workflow.train else None,
            **self._totals("read", reads),
            "cache": common_state(read["cache"] for read in reads) if reads else None,
            "read_by_another_rank": self._source != self._world.rank,
            "per_write": self._writes,
            "per_read": reads,
        }

    def _recover(self, number: int) -> dict[str, Any]:
        world = self._world
        own, share = (self._store.share(number, rank) for rank in (world.rank, self._source))
        with suppress(FileNotFoundError):  # its reader says so
            drop_from_cache(own.path)
        with _explained("recovered", share.path):
            drop_from_cache(share.path)
            world.barrier()
            meter = Meter([])
            world.barrier()
            start = time.monotonic()
            checksums = self._mover.read(share)
            world.barrier()
            seconds = time.monotonic() - start
            fetched = meter.used([]).storage_bytes
            self._mover.verify(share, checksums)
        totals = as_table(world.sum(RankFigures(bytes_read=share.size, storage_bytes=fetched).row())[np.newaxis])
        return {
            **self._timing(self._store.labels[number], seconds),
            "storage_bytes_read": whole(totals.storage_bytes[0]),
            "cache": cache_state(totals, self._file_system, direct=False, one_sample_a_file=False),
        }

    def _timing(self, label: str, seconds: float) -> dict[str, Any]:
        return {"label": label, "seconds": seconds, "bytes_per_second": self._store.size / seconds}

    def _totals(self, name: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
        seconds = sum(entry["seconds"] for entry in entries)
        return {
            f"{name}s": len(entries),
            f"{name}_seconds": seconds,
            f"{name}_bytes_per_second": ratio(self._store.size * len(entries), seconds),
        }

    def _choose_source(self) -> int:
        """The rank whose file this one recovers: with a shift, one of another host wherever the placement allows."""
        world = self._world
        if not self._settings.recovery_rank_shift:
            return world.rank
        host = world.host.first(lambda: world.rank)
        hosts = world.each(lambda: host)
        by_host = sorted(range(world.size), key=hosts.__getitem__)
        shift = max(Counter(hosts).values()) % world.size or 1
        return by_host[(by_host.index(world.rank) + shift) % world.size]

    def _try_folder(self) -> None:
        """Before hours of training. It leaves nothing of ours, since the run may still be refused."""
        store, world = self._store, self._world

        def attempt() -> None:
            if self._settings.recovery_rank_shift and not self._shared:
                raise ConfigError(
                    f"{world.whereabouts} does not share {store.folder.parent} with rank 0, so it cannot recover "
                    f"another rank's checkpoint. Choose a shared {FOLDER_KEY}, or leave out recovery_rank_shift."
                )
            try:
                store.make()
                store.check_room(self._planned() * store.size * world.host.size // world.size)
            except OSError as error:
                raise ConfigError(
                    f"Checkpoints cannot be written in {store.folder.parent}: {error.strerror}. "
                    f"Choose another {FOLDER_KEY}."
                ) from error

        try:
            world.first(attempt)
            self._shared = world.together(store.folder.is_dir)
            world.together(attempt)
        except ConfigError:
            self._remove_folder()
            raise
        self._remove_folder()

    def _planned(self) -> int:
        """How many checkpoints there will be, as far as that is known before the dataset is."""
        train = self._workload.train
        if not self._workload.workflow.train:
            return self._settings.num_checkpoints_write
        if self._settings.steps_between_checkpoints or train.duration is not None:
            return 1
        first, every = self._settings.checkpoint_after_epoch, self._settings.epochs_between_checkpoints
        return len(range(first, train.epochs + 1, every))

    def _remove_folder(self) -> None:
        self._world.barrier()
        if self._world.host.rank == 0:
            with suppress(OSError):
                self._store.folder.rmdir()
        self._world.barrier()

    def _abandon(self, ending: Ending) -> None:
        """Rank 0 acts after the cause has been told. Earlier, a rank that missed its file could be told instead."""
        rank = self._world.rank
        if rank and self._shared:
            return
        ranks = range(rank, rank + 1) if rank else range(self._world.size)
        give_up_after(_CLEAN_UP_SECONDS, lambda: self._store.remove_rest(ranks, self._settings.keep_files))


@contextmanager
def _explained(participle: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = f"Make room there, or choose another {FOLDER_KEY}." if full else "Check that file system."
        raise OSError(f"The checkpoint {path} cannot be {participle}: {error.strerror or error}. {fix}") from error
