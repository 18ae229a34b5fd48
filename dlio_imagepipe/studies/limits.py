"""What a dry run prints: the needs of its runs, and their sum beside the space, memory and time that there are."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..config.schema import PlannedJob
from ..core import units
from ..core.errors import ConfigError
from ..mpi.world import World
from ..results import tables, terminal, wording
from ..storage import storage_for
from .needs import Data, JobSize, Needs, Room

_DOES_NOT_FIT = 5
_USES = {"train": "training", "eval": "evaluation"}


class Row(NamedTuple):
    """A point, a pass of a diagnosis, or a count of accelerators."""

    label: str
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


def tell(
    rows: Sequence[Row],
    remarks: Sequence[tuple[str, str]],
    plan: PlannedJob,
    size: JobSize,
    results: Path | None,
    world: World,
) -> int:
    """Returns the exit status. `remarks` are labelled lines, and `results` is the folder that the runs would write."""
    datasets = list(dict.fromkeys(row.needs.data for row in rows if row.needs.data))
    memory = units.size(size.host_memory) + ("" if plan.host_memory_GB else ", as here")
    lines = [
        ("Dry run", "Nothing is written. Figures with ~ are estimates."),
        ("Job", f"{units.count(size.ranks, 'rank')} on {units.count(size.hosts, 'host')}; a host's memory is {memory}"),
        *(("Dataset", _describe(each, size)) for each in datasets),
        *remarks,
    ]
    world.say("\n".join(text for each in lines for text, _ in terminal.rows(*each, world.console.width)))
    limits, faults = _storage_limits(rows, datasets, results)
    if held := max(row.needs.host_memory for row in rows):
        limits.append(Limit("memory of a host, at least", held, size.host_memory, "bytes"))
    seconds = sum(data.seconds for data in datasets) + sum(row.runs * row.needs.seconds for row in rows)
    limits.append(Limit("time, at least", seconds, 60 * (plan.minutes or math.inf), "seconds"))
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
    contents = "; ".join(
        f"{_counted(each.index.file_count, f'{each.index.reader.name} file')} with {_counted(each.samples, 'sample')}, "
        f"{'~' * each.is_estimate}{units.size(each.stored_bytes)}, for {_USES[split]}"
        for split, each in data.splits.items()
    )
    stored = sum(each.stored_bytes for each in data.splits.values())
    state = f"is in {data.folder}"
    if data.unwritten:
        state = f"takes ~{_time(data.seconds)} to generate in {data.folder}{' on each host' * data.node_local}"
    return f"{contents}. It is ~{units.number(stored / size.memory)} x the hosts' memory, and {state}"


def _counted(count: int, noun: str) -> str:
    """Exact, unlike `units.count`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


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


def _storage_limits(
    rows: Sequence[Row], datasets: Sequence[Data], results: Path | None
) -> tuple[list[Limit], list[str]]:
    """Space and inodes on each file system, and the folders that are missing or cannot be written."""
    kept, removed = [data.unwritten for data in datasets if data.unwritten], []
    faults = {
        f"{needs.data.folder} holds no dataset yet, and this command generates none: run it with task=generate first"
        for _, needs, _ in rows
        if needs.data and needs.data.unwritten and not needs.workload.workflow.generate_data
    }
    for _, needs, runs in rows:
        if needs.checkpoints and needs.checkpoints.writes:
            if needs.workload.checkpoint.keep_files:
                kept += [needs.checkpoints.room] * runs
            else:
                removed.append(needs.checkpoints.room)
    folders = dict.fromkeys(room.folder for room in (*kept, *removed))
    mounts = {folder: storage_for(folder).describe(folder)["mount_point"] for folder in folders}
    written = [Path(folder) for folder in folders if storage_for(folder).is_mounted] + ([results] if results else [])
    faults |= {f"{path} cannot be written, since {obstacle}" for path in written if (obstacle := _obstacle(path))}
    limits = []
    for mount, folder in {mount: folder for folder, mount in mounts.items()}.items():
        rooms = ([room for room in each if mounts[room.folder] == mount] for each in (kept, removed))
        limits += _room_on(mount, folder, *rooms)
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
