"""Checkpoints of all ranks: when they are due, their timing, and recovery. docs/checkpoints.md has the figures."""

import errno
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..config.schema import Checkpoint
from ..core import units
from ..core.errors import ConfigError
from ..core.usage import Meter
from ..mpi.abort import Failure, give_up_after
from ..mpi.world import World
from ..results.cache_state import Watch, cache_state, common_state
from ..results.figures import ratio, whole
from ..results.summary import CheckpointRead, Checkpoints, CheckpointWrite
from ..storage import absolute, is_folder, storage_for
from ..storage.base import Fetched
from .folder import CheckpointFolder
from .shard import CheckpointBuffers

_FOLDER_KEY = "workload.checkpoint.checkpoint_folder"
_CLEAN_UP_SECONDS = 1.5  # after a failure; the summary is saved next, and the storage may hang


def checkpoint_only(settings: Checkpoint, size: int, world: World) -> Checkpoints:
    checkpointer, count = Checkpointer(settings, size, world, training=False), settings.num_checkpoints_write
    with world.console.progress("Checkpoints") as advance:
        for number in range(1, count + 1):
            checkpointer.write(f"checkpoint-{number}")
            advance(number, count)
    return checkpointer.finish()


class Checkpointer:
    """All ranks make the same calls. The constructor refuses on all; a later failure is one rank's `OSError`."""

    def __init__(
        self, settings: Checkpoint, size: int, world: World, *, training: bool = True, epochs: int | None = None
    ) -> None:
        """`size` is of one checkpoint over all ranks. `epochs`, where it is known, tells how much room they need."""
        self._settings, self._world, self._training = settings, world, training
        self._writes: list[CheckpointWrite] = []
        self._lost_seconds = 0.0
        self._on_abort = ExitStack()
        self._buffers = CheckpointBuffers()
        self._sees_rank_0s_folder = True
        self._reads_only = not (training or settings.num_checkpoints_write)
        self._parent = parent = absolute(settings.checkpoint_folder)
        self._storage = storage_for(parent)
        self._recovered_rank = self._choose_recovered_rank()
        with world.watchdog.untimed("preparing the checkpoints in", parent):
            choose = CheckpointFolder.kept if self._reads_only else CheckpointFolder.new
            self._folder = world.first(lambda: choose(parent, size, world.size))
            if not self._reads_only:
                self._check_folder(self._expected_count(epochs))
            self._file_system = world.first(lambda: self._storage.describe(parent))["type"]

    def due_after_step(self, step: int) -> bool:
        every = self._settings.steps_between_checkpoints
        return every is not None and step % every == 0

    def due_after_epoch(self, epoch: int) -> bool:
        settings = self._settings
        since = epoch - settings.checkpoint_after_epoch
        by_epochs = settings.steps_between_checkpoints is None
        return by_epochs and since >= 0 and since % settings.epochs_between_checkpoints == 0

    def write(self, label: str) -> None:
        called, folder, world = time.monotonic(), self._folder, self._world
        folder.labels.append(label)
        shard = folder.shard(len(folder.labels) - 1, world.rank)
        with world.watchdog.untimed("writing a checkpoint to", folder.path), _naming_failure("written", shard.path):
            if not self._writes:
                self._on_abort.enter_context(world.on_abort(self._clean_up))
                self._storage.make_folders([folder.path])
            world.barrier()
            start = time.monotonic()
            waited = self._buffers.write(shard)
            world.barrier()
            seconds = time.monotonic() - start
            if self._settings.keep_files and world.rank == 0:
                folder.record_newest()
        waited = world.total(waited) / world.size
        self._writes.append(CheckpointWrite(label, seconds, folder.size / seconds, waited))
        self._lost_seconds += time.monotonic() - called

    def finish(self) -> Checkpoints:
        """Recover, clean up, and return the summary's section."""
        folder, wanted = self._folder, self._settings.num_checkpoints_read
        count = len(folder.labels)
        with self._world.watchdog.untimed("reading or removing the checkpoints in", folder.path):
            if self._writes and self._world.rank == 0:
                with _naming_failure("listed", folder.path):
                    folder.merge_journal()
            reads = [self._recover(count - 1 - number % count) for number in range(wanted if count else 0)]
            kept = self._reads_only or (self._settings.keep_files and count > 0)
            if not kept:
                folder.remove_shards(self._world.rank)
                self._remove_folder()
        self._on_abort.close()
        write_seconds, read_seconds = (sum(each.seconds for each in entries) for entries in (self._writes, reads))
        return Checkpoints(
            folder=folder.path if kept else self._parent,
            file_system=self._file_system,
            bytes=folder.size,
            writes=len(self._writes),
            write_seconds=write_seconds,
            write_bytes_per_second=ratio(folder.size * len(self._writes), write_seconds),
            training_seconds_lost=self._lost_seconds if self._training else None,
            reads=len(reads),
            read_seconds=read_seconds,
            read_bytes_per_second=ratio(folder.size * len(reads), read_seconds),
            cache=common_state(read.cache for read in reads) if reads else None,
            read_by_another_rank=self._recovered_rank != self._world.rank,
            per_write=self._writes,
            per_read=reads,
        )

    def _recover(self, number: int) -> CheckpointRead:
        world, witness = self._world, self._storage.witness(self._parent)
        own, shard = (self._folder.shard(number, rank) for rank in (world.rank, self._recovered_rank))
        with suppress(FileNotFoundError):  # the rank that recovers it reports that
            self._storage.evict(own.path)
        with _naming_failure("recovered", shard.path):
            self._storage.evict(shard.path)
            world.barrier()
            meter, watch = Meter([], witness.fetched_bytes), Watch(witness, world.host)
            world.barrier()
            start = time.monotonic()
            checksums = self._buffers.read(shard)
            world.barrier()
            seconds = time.monotonic() - start
            charged = meter.used([]).storage_bytes
            fetched = watch.fetched(shard.size, charged)
            self._buffers.verify(shard, checksums)
        size, bounds = self._folder.size, Fetched(*map(world.total, fetched))
        label, cache = self._folder.labels[number], cache_state(size, bounds)
        return CheckpointRead(label, seconds, size / seconds, whole(world.total(charged)), cache, witness.name)

    def _choose_recovered_rank(self) -> int:
        """The rank whose file this one recovers: with a shift, one of another host wherever the placement allows."""
        world = self._world
        if not self._settings.recovery_rank_shift:
            return world.rank
        host = world.host.first(lambda: world.rank)
        hosts = world.each(lambda: host)
        by_host = sorted(range(world.size), key=hosts.__getitem__)
        shift = max(Counter(hosts).values()) % world.size or 1
        return by_host[(by_host.index(world.rank) + shift) % world.size]

    def _check_folder(self, count: int) -> None:
        """Refuse an unusable folder now, not after hours of training. The check leaves no folder of ours behind."""
        folder, world = self._folder, self._world
        needed = count * folder.size * world.host.size // world.size

        def attempt() -> None:
            if self._settings.recovery_rank_shift and not self._sees_rank_0s_folder:
                raise ConfigError(
                    f"{world.rank_name} does not share {self._parent} with rank 0, so it cannot recover "
                    f"another rank's checkpoint. Choose a shared {_FOLDER_KEY}, or leave out recovery_rank_shift."
                )
            try:
                self._storage.make_folders([folder.path])
                free = self._storage.free_space(folder.path).bytes
            except OSError as error:
                raise ConfigError(
                    f"Checkpoints cannot be written in {self._parent}: {error.strerror}. Choose another {_FOLDER_KEY}."
                ) from error
            if free < needed:
                raise ConfigError(
                    f"The checkpoints need {units.size(needed)}, but {self._parent} has {units.size(free)} free. "
                    f"Free some, write fewer, or choose another {_FOLDER_KEY}."
                )

        try:
            world.first(attempt)
            if self._storage.is_mounted:  # every host sees an object store alike
                self._sees_rank_0s_folder = world.together(lambda: is_folder(folder.path))
            world.together(attempt)
        except ConfigError:
            self._remove_folder()
            raise
        self._remove_folder()

    def _expected_count(self, epochs: int | None) -> int:
        """How many checkpoints there will be, as far as that is known before the dataset is."""
        settings = self._settings
        if not self._training:
            return settings.num_checkpoints_write
        if settings.steps_between_checkpoints or epochs is None:
            return 1
        return len(range(settings.checkpoint_after_epoch, epochs + 1, settings.epochs_between_checkpoints))

    def _remove_folder(self) -> None:
        self._world.barrier()
        if self._world.host.rank == 0:
            self._storage.remove_folder(self._folder.path)
        self._world.barrier()

    def _clean_up(self, failure: Failure) -> None:
        """Rank 0 removes all files that it sees, once the failure is reported.

        If the failing rank removed its own at once, a rank that was reading it could report that as the cause.
        """
        rank = self._world.rank
        if rank and self._sees_rank_0s_folder:
            return
        ranks = range(rank, rank + 1) if rank else range(self._world.size)
        give_up_after(_CLEAN_UP_SECONDS, lambda: self._folder.clean_up(ranks, self._settings.keep_files))


@contextmanager
def _naming_failure(participle: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = f"Make room there, or choose another {_FOLDER_KEY}." if full else "Check that file system."
        raise OSError(f"The checkpoint {path} cannot be {participle}: {error.strerror or error}. {fix}") from error
