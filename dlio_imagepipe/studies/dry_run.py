"""`dry_run=true`: what the command would need, and whether that fits. Nothing is written."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..benchmark.output import asked_folder
from ..config import Config, Point
from ..config.fitting import unshrunk_length
from ..core import units
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError, StorageError
from ..dataset.index import listing_once, saving_nothing
from ..mpi.machine import memory_of_host
from ..mpi.world import World
from ..results import comparison, tables, terminal, wording
from ..storage import storage_for
from . import diagnose, scale
from .baseline import Baseline
from .needs import Data, JobSize, Needs, Planner, Room
from .starting_state import CACHE_SHARE

_DOES_NOT_FIT = 5
_SEARCH = "task=scale doubles through these counts until one misses the threshold, and then bisects."
_USES = {"train": "training", "eval": "evaluation"}


class Row(NamedTuple):
    """A point, a pass of a diagnosis, or a count of accelerators."""

    label: str
    config: Config
    needs: Needs
    runs: int


class Limit(NamedTuple):
    name: str
    needed: float
    available: float  # infinite: not known
    unit: str

    def in_words(self, value: float) -> str:
        if value == math.inf:
            return "not known"
        return {"bytes": units.size, "seconds": _time, "count": "{:,.0f}".format}[self.unit](value)


def dry_run(points: Sequence[Point], config: Config, world: World) -> int:
    """`config` is that of the first point that can run. Returns the exit status."""
    if config.task == "run":
        Baseline(config, world, "sweep").expect([point.swept for point in points])
    elif config.task != "generate":
        Baseline(config, world, config.task)
    size, rate = _job_size(config, world), config.plan.storage_MB_per_second
    planner = Planner(size, world, rate * 1e6 if rate else math.inf)
    rows, refusals = list[Row](), []
    with saving_nothing(), listing_once():
        for point in points:
            try:
                if point.config is None:
                    raise ConfigError(point.refusal)
                rows += list(_rows_of(point.swept, point.config, planner))
            except (ConfigError, DataError) as error:
                if len(points) == 1 or isinstance(error, StorageError):
                    raise
                refusals.append(f"{comparison.label(point.swept)}: {error}")
    if not rows:
        raise ConfigError(f"No point of the sweep can run. The first: {refusals[0]}")
    return world.on_rank_0(lambda: _tell(config, rows, refusals, size, world))


def _job_size(config: Config, world: World) -> JobSize:
    plan, memory = config.plan, memory_of_host(world)
    ranks, hosts = plan.ranks or world.size, round(world.total(world.host.rank == 0))
    if plan.hosts and plan.hosts > ranks:
        raise ConfigError(
            f"plan.hosts={plan.hosts} is more than the job's {units.count(ranks, 'rank')}. Set plan.ranks."
        )
    hosts, memory = (
        plan.hosts or min(hosts, ranks),
        sum(world.all_gather(lambda: memory * (world.host.rank == 0))) // hosts,
    )
    cores = world.host.total(core_budget(world.host)) * hosts / ranks
    cores = max(cores, 1) if plan.hosts else cores  # other hosts have a core for each rank, whatever this one has
    return world.on_rank_0(lambda: JobSize(ranks, hosts, round((plan.host_memory_GB or 0) * 2**30) or memory, cores))


def _rows_of(swept: dict[str, str], config: Config, planner: Planner) -> Iterator[Row]:
    size = planner.size
    runs: list[tuple[dict[str, str], Config, int]] = [({}, config, 0 if config.task == "generate" else config.repeats)]
    if config.task == "diagnose":
        diagnose.check(config)
        part, room = planner.data_of(config).parts["train"], int(CACHE_SHARE * size.host_memory)
        trials = diagnose.passes_of(config, part.index.root, part.stored_bytes, part.samples, room, size.host_ranks)
        runs = [(each.settings, each.config, config.repeats * (1 + each.warm_up)) for each in trials if each.config]
    elif config.task == "scale":
        scale.check(config)
        base, counts = scale.on_one_dataset(config, size.ranks, size.memory), [config.accelerators_per_rank]
        most = planner.data_of(base).parts["train"].samples // (base.workload.reader.batch_size * size.ranks)
        while counts[-1] < (count := scale.next_count(counts[-1], None, config.max_accelerators_per_rank)) <= most:
            counts.append(count)
        runs = [
            ({"accelerators": str(count * size.ranks)}, replace(base, accelerators_per_rank=count), config.repeats)
            for count in counts
        ]
    for settings, each, count in runs:
        yield Row(comparison.label(swept | settings) if swept or settings else "", each, planner.needs_of(each), count)


def _tell(config: Config, rows: Sequence[Row], refusals: Sequence[str], size: JobSize, world: World) -> int:
    datasets = list(dict.fromkeys(row.needs.data for row in rows if row.needs.data))
    memory = units.size(size.host_memory) + ("" if config.plan.host_memory_GB else ", as here")
    lines = [
        ("Dry run", "Nothing is written. Figures with ~ are estimates."),
        ("Job", f"{units.count(size.ranks, 'rank')} on {units.count(size.hosts, 'host')}; a host's memory is {memory}"),
        *(("Dataset", _describe(each, size)) for each in datasets),
        *(("Refused", refusal) for refusal in refusals),
        *(("Note", note) for note in dict.fromkeys(_notes(rows))),
        ("Note", _SEARCH * (config.task == "scale")),
    ]
    world.say("\n".join(text for each in lines for text, _ in terminal.rows(*each, world.console.width)))
    limits, faults = _limits(rows, datasets, size)
    for table in (_of_rows([row for row in rows if row.runs]), _of_limits(limits)):
        world.say("".join(f"\n{line}" for line in tables.as_lines(table)))
    faults += [
        f"{each.name}: about {each.in_words(each.needed)} needed, and {each.in_words(each.available)} available"
        for each in limits
        if each.needed > each.available
    ]
    if faults:
        world.fail_gate(f"It does not fit: {'; '.join(faults)}.")
        return _DOES_NOT_FIT
    world.say(f"\nIt fits{' all limits that are known' * any(each.available == math.inf for each in limits)}.", "bold")
    return 0


def _describe(data: Data, size: JobSize) -> str:
    parts = [
        f"{part.index.file_count:,} {part.index.reader.name} files with {part.samples:,} samples, "
        f"{'~' * part.is_estimate}{units.size(part.stored_bytes)}, for {_USES[split]}"
        for split, part in data.parts.items()
    ]
    stored = sum(part.stored_bytes for part in data.parts.values())
    state = f"is in {data.folder}"
    if data.unwritten:
        state = f"takes ~{_time(data.seconds)} to generate in {data.folder}{' on each host' * data.node_local}"
    return f"{'; '.join(parts)}. It is ~{units.number(stored / size.memory)} x the hosts' memory, and {state}"


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    for _, config, needs, runs in rows:
        yield from config.warnings
        yield from (guess for part in (needs.data.parts.values() if needs.data else ()) for guess in part.index.guesses)
        if (needs.data and unshrunk_length(config)) or (needs.checkpoints and needs.checkpoints.shrunk_by > 1):
            yield "The samples or checkpoints are shrunken. For the workload's own, plan with size=full."
        if runs and not config.plan.storage_MB_per_second:
            yield "Times leave out all waiting for the storage. Give its speed as plan.storage_MB_per_second=RATE."
        if needs.steps and config.compute != "emulated":
            yield f"Times leave out the steps of compute={config.compute}, which only a run can measure."
        if needs.epochs and config.workload.train.duration:
            yield "train.duration may end a run sooner, so its steps, bytes and checkpoints are upper bounds."
        if config.resume:
            yield "Runs that resume=true would take over are counted too."


def _of_rows(rows: Sequence[Row]) -> list[tables.Column]:
    needs, whole = [row.needs for row in rows], "{:,}".format
    saves = [each.checkpoints for each in needs]
    return [
        *tables.column("point", (row.label or None for row in rows)),
        *tables.column("runs", (row.runs for row in rows), whole),
        *tables.column("epochs", (each.epochs or None for each in needs), whole),
        *tables.column("steps", (each.steps.get("train") for each in needs), whole),
        *tables.column("evaluation steps", (each.steps.get("eval") for each in needs), whole),
        *tables.column("read", (each.read_bytes or None for each in needs), lambda size: f"~{units.size(size)}"),
        *tables.column("rate needed", (each.read_rate for each in needs), lambda rate: f"~{wording.per_second(rate)}"),
        *tables.column("checkpoints written", (each and each.writes for each in saves), whole),
        *tables.column("recovered", (each and each.reads for each in saves), whole),
        *tables.column("files each", (each and each.files for each in saves), whole),
        *tables.column("size each", (each and each.bytes for each in saves), units.size),
        *tables.column("least time", (each.seconds or None for each in needs), lambda time: f"~{_time(time)}"),
    ]


def _of_limits(limits: Sequence[Limit]) -> list[tables.Column]:
    def verdict(limit: Limit) -> str | None:
        return None if limit.available == math.inf else "yes" if limit.needed <= limit.available else "NO"

    return [
        *tables.column("in all", (each.name for each in limits)),
        *tables.column("needed", limits, lambda each: f"~{each.in_words(each.needed)}"),
        *tables.column("available", limits, lambda each: each.in_words(each.available)),
        *tables.column("fits", map(verdict, limits)),
    ]


def _limits(rows: Sequence[Row], datasets: Sequence[Data], size: JobSize) -> tuple[list[Limit], list[str]]:
    """With the faults that no figure shows."""
    lasting, passing = [data.unwritten for data in datasets if data.unwritten], []
    faults = {
        f"{needs.data.folder} holds no dataset yet, and this command generates none: run it with task=generate first"
        for _, config, needs, _ in rows
        if needs.data and needs.data.unwritten and not config.workload.workflow.generate_data
    }
    for _, config, needs, runs in rows:
        if needs.checkpoints and needs.checkpoints.writes:
            if config.workload.checkpoint.keep_files:
                lasting += [needs.checkpoints.room] * runs
            else:
                passing.append(needs.checkpoints.room)
    mounts = {room.folder: "" for room in (*lasting, *passing)}
    for folder in mounts:
        mounts[folder] = storage_for(folder).describe(folder)["mount_point"]
    written = {Path(folder) for folder in mounts if storage_for(folder).is_mounted}
    written |= {asked_folder(row.config) for row in rows[:1] if row.runs}
    faults |= {f"{path} cannot be written, since {obstacle}" for path in written if (obstacle := _obstacle(path))}
    limits = []
    for mount, folder in {mount: folder for folder, mount in mounts.items()}.items():
        kept, removed = ([room for room in rooms if mounts[room.folder] == mount] for rooms in (lasting, passing))
        limits += _room_on(mount, folder, kept, removed)
    if memory := max(row.needs.host_memory for row in rows):
        limits.append(Limit("memory of a host, at least", memory, size.host_memory, "bytes"))
    seconds = sum(data.seconds for data in datasets) + sum(row.runs * row.needs.seconds for row in rows)
    limits.append(Limit("time, at least", seconds, 60 * (rows[0].config.plan.minutes or math.inf), "seconds"))
    return limits, sorted(faults)


def _room_on(mount: str, folder: str, kept: Sequence[Room], removed: Sequence[Room]) -> list[Limit]:
    """Each of `removed` is gone before the next is written."""
    try:
        free = storage_for(folder).free_space(folder)
    except OSError as error:
        raise ConfigError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from error
    rooms = [*kept, *sorted(removed, key=lambda room: room.bytes)[-1:]]
    inodes = sum(room.inodes for room in kept) + max((room.inodes for room in removed), default=0)
    space = sum(room.bytes + room.inodes * free.block_bytes // 2 for room in rooms)  # a last block is half used
    return [
        Limit(f"space on {mount}", space, free.bytes, "bytes"),
        Limit(f"{'inodes' if storage_for(folder).is_mounted else 'objects'} on {mount}", inodes, free.files, "count"),
    ]


def _obstacle(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return f"{nearest} is no folder"
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is closed to this user"


def _time(seconds: float) -> str:
    return units.rough_duration(seconds) if seconds >= 100 else units.duration(seconds)
