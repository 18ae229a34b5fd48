"""Writes and recovers the checkpoints of all ranks, and times that."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ..config.schema import Checkpoint, Model
from ..core import units
from ..core.errors import ConfigError
from ..core.usage import Meter
from ..mpi.abort import Failure, give_up_after
from ..mpi.machine import memory_of_host
from ..mpi.world import World
from ..results import wording
from ..results.cache_state import Watch, cache_state, common_state
from ..results.dlio import timestamp
from ..results.figures import ratio, whole
from ..results.summary import CheckpointRead, Checkpoints, CheckpointWrite
from ..results.totals import collect_requests
from ..storage import absolute, is_folder, storage_for
from ..storage.base import Fetched
from ..storage.requests import READS, WRITES
from .background import BackgroundWrite, Overlap
from .folder import CheckpointFolder
from .plan import bytes_of, layout_of, plan_for
from .schedule import Schedule
from .shard import Shard, Snapshot, shards_of
from .writers import writer_for
from .writers.base import FOLDER_KEY, naming_failure

_CLEAN_UP_SECONDS = 1.5  # after a failure; the summary is saved next, and the storage may hang


def checkpoint_only(
    settings: Checkpoint, model: Model, world: World, tell: Callable[[str], None] = lambda line: None
) -> Checkpoints:
    """`tell` gets a line for each write and recovery, outside their times, so that a later fault loses no figure."""
    checkpointer = Checkpointer(settings, model, world, training=False)
    checkpointer.tell = tell
    for number in range(1, settings.num_checkpoints_write + 1):
        if number > 1:
            checkpointer.schedule.pause()
        checkpointer.write(f"checkpoint-{number}")
    return checkpointer.finish()


class _Started(NamedTuple):
    """The times at which a checkpoint was due, its snapshot began, and its writes began."""

    epoch: int
    due: float
    snapshot: float
    writing: float


class Checkpointer:
    """All ranks make the same calls. The constructor raises on all ranks; later, only the failing rank raises."""

    def __init__(
        self, settings: Checkpoint, model: Model, world: World, *, training: bool = True, epochs: int | None = None
    ) -> None:
        """`epochs`, where it is known, tells how much room the checkpoints need."""
        self._settings, self._world = settings, world
        self.schedule = Schedule(settings, training, epochs)
        self._plan = plan = plan_for(model, settings, world.size)
        self._own_bytes = bytes_of(plan.files(world.rank))
        self.tell: Callable[[str], None] = lambda line: None
        self._writes: list[CheckpointWrite] = []
        self._writes_told = 0
        self._background: tuple[BackgroundWrite, _Started] | None = None
        self._overlap = Overlap()
        self._lost_seconds = 0.0
        self._on_abort = ExitStack()
        self._sees_rank_0s_folder = True
        self._reads_only = not (training or settings.num_checkpoints_write)
        self._parent = parent = absolute(settings.checkpoint_folder)
        self._storage = storage_for(parent)
        self._recovered_rank = self._choose_recovered_rank()
        with world.watchdog.starting_up():
            self._writer = world.on_every_rank(lambda: writer_for(settings, self._storage))
        with world.watchdog.untimed("preparing the checkpoints in", parent):
            choose = CheckpointFolder.kept if self._reads_only else CheckpointFolder.new
            self._folder = world.on_rank_0(lambda: choose(parent, plan.size, world.size, layout_of(plan, settings)))
            if not self._reads_only:
                self._check_folder()
            self._file_system = world.on_rank_0(lambda: self._storage.describe(parent))["type"]
            self._snapshot = self._make_snapshot()

    def count_step(self, start: float, seconds: float, wait: float) -> None:
        """Take note of a training step and its wait for data."""
        if self._settings.asynchronous:
            self._overlap.add(start, seconds, wait)
        if self._background:
            self._background[0].raise_failure()

    def write(self, label: str, epoch: int = 1) -> None:
        """Returns when training may go on."""
        called, folder, world = time.monotonic(), self._folder, self._world
        with world.watchdog.untimed("writing a checkpoint to", folder.path):
            world.barrier()
            due = time.monotonic()
            self._await_background()
            folder.labels.append(label)
            if len(folder.labels) == 1:
                WRITES.start_timed_work()
                self._on_abort.enter_context(world.on_abort(self._clean_up))
                with naming_failure("written", folder.path):
                    self._storage.make_folders([folder.path])
            shards, snapshot_began = self._shards(len(folder.labels) - 1, world.rank), time.monotonic()
            shards = self._snapshot.take(shards) if self._snapshot else shards
            world.barrier()
            started = _Started(epoch, due, snapshot_began, time.monotonic())
            if self._settings.asynchronous:
                self._background = BackgroundWrite(self._writer, shards), started
            else:
                waited = self._writer.write(shards)
                self._record(started, time.monotonic(), waited)
        self._lost_seconds += time.monotonic() - called
        self._tell_writes()

    def finish(self) -> Checkpoints:
        """Wait for the last write, recover, clean up, and return the summary's section."""
        folder, settings, plan, world = self._folder, self._settings, self._plan, self._world
        count = len(folder.labels)
        with world.watchdog.untimed("writing a checkpoint to", folder.path):
            self._await_background()
        self._tell_writes()
        self._snapshot = None  # recovery may need its memory
        with world.watchdog.untimed("reading or removing the checkpoints in", folder.path):
            if self._writes and world.rank == 0:
                with naming_failure("listed", folder.path):
                    folder.merge_journal()
            READS.start_timed_work()
            reads: list[CheckpointRead] = []
            for number in range(settings.num_checkpoints_read if count else 0):
                if reads or self._writes:
                    self.schedule.pause()
                reads.append(self._recover(count - 1 - number % count))
                self.tell(
                    f"{self._line('Read', reads[-1], len(reads), settings.num_checkpoints_read)} {reads[-1].cache}"
                )
            requests = collect_requests(world, WRITES.take(), READS.take()) if self._storage.counts_requests else None
            kept = self._reads_only or (settings.keep_files and count > 0)
            if not kept:
                folder.remove(self._paths(range(count), [world.rank]))
                self._remove_folder()
        self._on_abort.close()
        write_seconds, read_seconds = (sum(each.seconds for each in entries) for entries in (self._writes, reads))
        during, between = self._overlap.figures(world)
        return Checkpoints(
            folder=folder.path if kept else self._parent,
            file_system=self._file_system,
            bytes=folder.size,
            writes=len(self._writes),
            write_seconds=write_seconds,
            write_bytes_per_second=ratio(folder.size * len(self._writes), write_seconds),
            training_seconds_lost=self._lost_seconds if self.schedule.training else None,
            reads=len(reads),
            read_seconds=read_seconds,
            read_bytes_per_second=ratio(folder.size * len(reads), read_seconds),
            cache=common_state(read.cache for read in reads) if reads else None,
            read_by_another_rank=self._recovered_rank != world.rank,
            per_write=self._writes,
            per_read=reads,
            writer=settings.writer,
            streams=settings.streams,
            direct=settings.direct,
            asynchronous=settings.asynchronous,
            files=round(world.total(len(self._writer.paths(shards_of(plan.files(world.rank), "", 0, world.rank))))),
            ranks=world.size,
            full_ranks=plan.full_ranks,
            full_bytes=plan.full_size,
            shrunk_by=plan.shrunk_by,
            steps_during_writes=during,
            steps_between_writes=between,
            requests=requests,
        )

    def _tell_writes(self) -> None:
        for done in self._writes[self._writes_told :]:
            self._writes_told += 1
            self.tell(self._line("Write", done, self._writes_told, self._settings.num_checkpoints_write))

    def _line(self, verb: str, done: CheckpointWrite | CheckpointRead, number: int, count: int) -> str:
        moved = f"{units.size(self._folder.size)} in {units.duration(done.seconds)}"
        return f"{f'{verb} {number}/{count}':<12} {moved}: {wording.per_second(done.bytes_per_second)}"

    def _shards(self, number: int, rank: int) -> list[Shard]:
        return self._folder.shards(number, self._plan.files(rank), rank)

    def _paths(self, numbers: Iterable[int], ranks: Iterable[int]) -> Iterator[str]:
        for number in numbers:
            for rank in ranks:
                yield from self._writer.paths(self._shards(number, rank))

    def _await_background(self) -> None:
        """One checkpoint is written at a time, since there is one snapshot."""
        written = -math.inf
        if self._background:
            write, started = self._background
            self._record(started, write.wait(), 0.0)
            self._background, written = None, started.writing + self._writes[-1].seconds
        self._overlap.sort(written)

    def _record(self, started: _Started, ended: float, waited: float) -> None:
        """Record a write once this rank's files are durable. Each time is the slowest rank's."""
        folder, world = self._folder, self._world
        own = ended - started.writing, started.writing - started.snapshot, started.writing - started.due
        seconds, snapshot, before_writes = map(max, zip(*world.all_gather(lambda: own), strict=True))
        if self._settings.keep_files and world.rank == 0:
            with naming_failure("listed", folder.path):
                folder.record_newest()
        self._writes.append(
            CheckpointWrite(
                folder.labels[-1],
                seconds,
                folder.size / seconds,
                world.total(waited) / world.size,
                snapshot_seconds=snapshot if self._snapshot else 0.0,
                stall_seconds=before_writes + (0.0 if self._settings.asynchronous else seconds),
                durable_seconds=before_writes + seconds,
                start=timestamp(started.writing),
                epoch=started.epoch,
            )
        )

    def _recover(self, number: int) -> CheckpointRead:
        world, witness = self._world, self._storage.witness(self._parent)
        for path in self._paths([number], {world.rank, self._recovered_rank}):
            with naming_failure("recovered", path), suppress(FileNotFoundError):  # the read reports that
                self._storage.evict(path)
        shards = self._shards(number, self._recovered_rank)
        world.barrier()
        meter, watch = Meter([], witness.fetched_bytes), Watch(witness, world.host)
        world.barrier()
        start = time.monotonic()
        verify = self._writer.read(shards)
        world.barrier()
        seconds = time.monotonic() - start
        charged = meter.used([]).storage_bytes
        fetched = watch.fetched(sum(shard.size for shard in shards), charged)
        verify()
        size, bounds = self._folder.size, Fetched(*map(world.total, fetched))
        label, cache = self._folder.labels[number], cache_state(size, bounds, direct=self._settings.direct)
        charged_to_all = whole(world.total(charged))
        return CheckpointRead(label, seconds, size / seconds, charged_to_all, cache, witness.name, timestamp(start))

    def _make_snapshot(self) -> Snapshot | None:
        settings, world = self._settings, self._world
        if not (self._writer.needs_snapshot or (settings.asynchronous and not self._reads_only)):
            return None
        needed, memory = world.host.total(self._own_bytes), memory_of_host(world)

        def check() -> None:
            if needed > memory:
                raise ConfigError(
                    f"PyTorch's writers and asynchronous checkpoints hold each rank's share in memory. The host of "
                    f"rank {world.rank} needs {units.size(needed)} for that, and has {units.size(memory)}. Use more "
                    "hosts, or workload.checkpoint.writer=raw with asynchronous=false."
                )

        world.on_every_rank(check)
        shards = shards_of(self._plan.files(world.rank), "", 0, world.rank)
        return None if self._reads_only else Snapshot(shard.size for shard in shards)

    def _choose_recovered_rank(self) -> int:
        """The rank whose file this one recovers: with a shift, one of another host wherever the placement allows."""
        world = self._world
        if not self._settings.recovery_rank_shift:
            return world.rank
        host = world.host.on_rank_0(lambda: world.rank)
        hosts = world.all_gather(lambda: host)
        by_host = sorted(range(world.size), key=hosts.__getitem__)
        shift = max(Counter(hosts).values()) % world.size or 1
        return by_host[(by_host.index(world.rank) + shift) % world.size]

    def _check_folder(self) -> None:
        """Refuse an unusable folder now, not after hours of training. The check leaves no folder of ours behind."""
        folder, world = self._folder, self._world
        host_bytes = world.host.total(self._own_bytes)

        def attempt(size: float) -> None:
            needed = self.schedule.expected_writes * size
            if self._settings.recovery_rank_shift and not self._sees_rank_0s_folder:
                raise ConfigError(
                    f"{world.rank_name} does not share {self._parent} with rank 0, so it cannot recover "
                    f"another rank's checkpoint. Choose a shared {FOLDER_KEY}, or leave out recovery_rank_shift."
                )
            try:
                self._storage.make_folders([folder.path])
                if world.rank == 0:
                    self._storage.check_writable(folder.path)
                free = self._storage.free_space(folder.path).bytes
            except OSError as error:
                raise ConfigError(
                    f"Checkpoints cannot be written in {self._parent}: {error.strerror}. Choose another {FOLDER_KEY}."
                ) from error
            if free < needed:
                raise ConfigError(
                    f"The checkpoints need {units.size(needed)}, but {self._parent} has {units.size(free)} free. "
                    f"Free some, write fewer, or choose another {FOLDER_KEY}."
                )

        try:
            world.on_rank_0(lambda: attempt(host_bytes))
            if self._storage.is_mounted:  # every host sees an object store alike
                self._sees_rank_0s_folder = world.on_every_rank(lambda: is_folder(folder.path))
            shared = not world.any(not self._sees_rank_0s_folder)
            world.on_every_rank(lambda: attempt(folder.size if shared else host_bytes))
            if self._settings.direct:
                world.on_rank_0(self._check_direct)
        except ConfigError:
            self._remove_folder()
            raise
        self._remove_folder()

    def _check_direct(self) -> None:
        path = os.path.join(self._folder.path, "direct")
        try:
            with self._storage.publish(path, streaming=True) as file:
                self._storage.set_direct(file, True)
            self._storage.remove(path)
        except OSError as error:
            raise ConfigError(
                f"{self._parent} takes no direct writes: {error.strerror}. Leave out workload.checkpoint.direct."
            ) from error

    def _remove_folder(self) -> None:
        self._world.barrier()
        if self._world.host.rank == 0:
            self._storage.remove_folder(self._folder.path)
        self._world.barrier()

    def _clean_up(self, failure: Failure) -> None:
        """Rank 0 removes all files that it sees, once the failure is reported.

        If the failing rank removed its own at once, a rank that was reading it could report that as the cause.
        """
        rank, self._writer.stopped = self._world.rank, True
        if rank and self._sees_rank_0s_folder:
            return
        ranks = range(rank, rank + 1) if rank else range(self._world.size)
        numbers, keep = range(len(self._folder.labels)), self._settings.keep_files
        unfinished, unwanted = self._paths(numbers[-1:], ranks), self._paths(() if keep else numbers, ranks)
        give_up_after(_CLEAN_UP_SECONDS, lambda: self._folder.clean_up(unfinished, unwanted, is_rank_0=not rank))
