"""Phrases that the verdict, the notes, the terminal and the report share."""

import json
from typing import Any

from ..core import units
from .summary import Host, Pass, Setup

WHOLE_EPOCHS = "over whole epochs"
MOVE_THE_DATA = "The file system itself is memory: put the dataset on the storage under test."


def counted_steps(setup: Setup, whose: str = "each epoch's") -> str:
    """The steps that utilisation covers."""
    ends = (("after", "first", setup.exclude_start_steps), ("before", "last", setup.exclude_end_steps))
    phrases = [f"{side} {whose} {end} {f'{n:,} steps' if n > 1 else 'step'}" for side, end, n in ends if n]
    return " and ".join(phrases) or "over all steps"


def per_second(count: float) -> str:
    return f"{units.size(count)}/s"


def megabytes(rate: float) -> str:
    """The needed and the measured rate have one unit, so that they compare at a glance."""
    return f"{units.number(rate / 1e6)} MB/s"


def percent(value: float) -> str:
    return f"{value:.1f}%"


def fetched_range(done: Pass) -> str | None:
    """What the witness saw come from the storage, or None if it saw nothing."""
    least = units.size(done.fetched_bytes_min)
    if done.fetched_bytes_max is None:
        return f"at least {least}" if done.fetched_bytes_min else None
    most = units.size(done.fetched_bytes_max)
    return most if least == most else f"{least} to {most}" if done.fetched_bytes_min else f"at most {most}"


def as_typed(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def shrinkage(factor: float) -> str:
    return (
        f"the samples are {units.number(round(factor, 1 if factor < 10 else None))} times smaller than the workload's"
    )


def no_count(factor: float) -> str:
    return f"No count of accelerators: {shrinkage(factor)}, but the step is the same. See size=full."


def demand(
    needed: float | None, measured: float | None, shrunk_by: float | None, subject: str = "this run"
) -> list[str]:
    """One sentence, or none where the workload has no step time."""
    if not needed:
        return []
    rate, found = megabytes(needed), f"; {subject} read {megabytes(measured)} in all" if measured else ""
    need = f"of the real workload needs {rate}" if shrunk_by else f"needs {rate} of this data"
    return [f"One accelerator {need}{found}."]


def binding(host: Host) -> list[str]:
    """One sentence, or none where the job may use all cores of the host."""
    if host.allowed_cores >= (present := host.cpu_count or 0):
        return []
    return [
        f"The job is bound to {host.allowed_cores:,} of the {units.count(present, 'core')} of {host.name}. Open MPI "
        "binds one or two ranks to a core each: use mpirun --bind-to none, or with srun --cpus-per-task=N."
    ]
