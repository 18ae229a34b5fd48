"""Phrases that the terminal and the report share."""

import json
from typing import Any

from ..core import units
from .figures import TIME_PARTS

AFTER_FIRST_STEP = "after each epoch's first step"
WHOLE_EPOCHS = "over whole epochs"


def per_second(count: float) -> str:
    return f"{units.size(count)}/s"


def percent(value: float) -> str:
    return f"{value:.1f}%"


def step_time(setup: dict[str, Any]) -> str:
    return f"a step of {units.duration(setup['step_seconds'])}" if setup["step_seconds"] else "no step time"


def contents(dataset: dict[str, Any]) -> str:
    about = "about " if dataset["stored_bytes_estimated"] else ""
    counts = f"{units.count(dataset['samples'], 'sample')} in {units.count(dataset['files'], 'file')}"
    return f"{dataset['format']}: {counts}, {about}{units.size(dataset['stored_bytes'])}"


def clients(summary: dict[str, Any]) -> str:
    setup, hosts = summary["setup"], units.count(summary["num_hosts"], "host")
    return f"{units.count(setup['ranks'], 'rank')} on {hosts}, {units.count(setup['cores'], 'core')}"


def changes(setup: dict[str, Any]) -> list[str]:
    return [
        f"{key.removeprefix('workload.').removesuffix('.mean')}={as_typed(new)} (was {as_typed(old)})"
        for key, (old, new) in setup["changes"].items()
    ]


def as_typed(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def threshold_outcome(summary: dict[str, Any]) -> str:
    if summary["result"]["au_meets_threshold"] is None:
        return "not judged"
    outcome = "meets" if summary["result"]["au_meets_threshold"] else "misses"
    shrunken = " on shrunken samples" if summary["setup"].get("shrunk_by") else ""
    return f"{outcome} {summary['setup']['au_threshold_percent']:g}%{shrunken}"


def time_keys(result: dict[str, Any]) -> tuple[dict[str, str], str]:
    """The keys of the parts of time that belong beside the utilisation, and the steps that they cover."""
    running = result["au_percent"] is not None and "running_wait_seconds" in result  # older summaries lack them
    keys = {name: f"{'running_' if running else ''}{name}_seconds" for name in TIME_PARTS}
    return keys, AFTER_FIRST_STEP if running else WHOLE_EPOCHS
