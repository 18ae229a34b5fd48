"""Points of a study side by side: medians and spreads of their runs, the best one, and what is within the noise."""

import math
import shlex
import statistics
from collections.abc import Sequence
from typing import Any

from ..core import units
from . import demand
from .cache_state import common_state

Row = dict[str, Any]  # an entry of `points` in results.json, or of a point's `runs`

RATE = "samples_per_second"
EFFICIENCY = "samples_per_cpu_second"
CHECKPOINT_RATE = "checkpoint_write_bytes_per_second"
FIGURES = (
    RATE,
    "au_percent",
    "read_bytes_per_second",
    EFFICIENCY,
    "stored_bytes_per_sample",
    CHECKPOINT_RATE,
    "checkpoint_read_bytes_per_second",
)
TRAITS = ("loader", "access", "decode", "cache", "bottleneck")

_LEVEL = 0.01  # a smaller difference is never called one, however steady the runs
_STUDENT_95 = {2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04}
_MOST_NAMED = 5
_USABLE = ("complete", "unfinished")  # the latter has finished runs, but fewer than were asked for


def run_row(summary: dict[str, Any], folder: str) -> Row:
    result, setup, checkpoint = summary["result"], summary.get("setup", {}), summary.get("checkpoint") or {}
    cpu = result.get("cpu_seconds_per_sample")
    return {
        "folder": folder,
        **{key: result.get(key) for key in (RATE, "au_percent", "read_bytes_per_second")},
        EFFICIENCY: 1 / cpu if cpu else None,
        "stored_bytes_per_sample": summary.get("dataset", {}).get("stored_bytes_per_sample"),
        **{f"checkpoint_{key}": checkpoint.get(key) for key in ("write_bytes_per_second", "read_bytes_per_second")},
        **{key: setup.get(key) for key in ("loader", "access", "decode")},
        "cache": None if setup.get("loader") == "synthetic" else result.get("cache", checkpoint.get("cache")),
        "bottleneck": result["bottleneck"] if summary["per_epoch"] else None,
        demand.NEEDED: result.get(demand.NEEDED),
        "shrunk_by": setup.get("shrunk_by"),
        "skipped_much": summary.get("verdict", {}).get("skipped_much", False),
        "warnings": summary.get("dataset", {}).get("warnings", []),
    }


def point_row(settings: dict[str, str], runs: list[Row], status: str, reason: str | None = None) -> Row:
    row: Row = {"settings": settings, "status": status, "reason": reason}
    for figure in FIGURES:
        found = _values(runs, figure)
        row[figure] = {"median": statistics.median(found), "min": min(found), "max": max(found)} if found else None
    for trait in TRAITS:
        found = list(dict.fromkeys(_values(runs, trait)))
        several = common_state(found) if trait == "cache" else " or ".join(map(str, found))
        row[trait] = several if len(found) > 1 else found[0] if found else None
    return {**row, "runs": runs}


def _values(runs: Sequence[Row], key: str) -> list[Any]:
    return [run[key] for run in runs if run[key] is not None]


def of_runs(point: Row, key: str) -> Any:
    """The first value that a run has for a key which older results lack."""
    return next(filter(None, (run.get(key) for run in point["runs"])), None)


def demand_of(point: Row, subject: str) -> list[str]:
    return demand.comparison(of_runs(point, demand.NEEDED), median(point, "read_bytes_per_second"), subject)


def dataset_notes(points: Sequence[Row]) -> list[str]:
    """Each once, since the runs of a study print nothing themselves."""
    factors = filter(None, (of_runs(point, "shrunk_by") for point in points))
    shrunk = [f"No count of accelerators: {demand.shrinkage(factor)}, and kept the step." for factor in factors]
    warnings = [f"Warning: {text}" for point in points for text in of_runs(point, "warnings") or ()]
    return list(dict.fromkeys(shrunk + warnings))


def median(point: Row, figure: str) -> float | None:
    return point[figure]["median"] if point[figure] else None


def spread_percent(point: Row, figure: str) -> float | None:
    """(max - min) / median, of two runs or more."""
    found = point[figure]
    if len(_values(point["runs"], figure)) < 2 or not found["median"]:
        return None
    return 100 * (found["max"] - found["min"]) / found["median"]


def main_figure(points: Sequence[Row]) -> str:
    candidates = (RATE, CHECKPOINT_RATE, "checkpoint_read_bytes_per_second")
    return next((figure for figure in candidates if any(point[figure] for point in points)), RATE)


def in_words(figure: str, value: float) -> str:
    return f"{units.number(value)} samples/s" if figure == RATE else f"{units.size(value)}/s"


def overrides(point: Row) -> str:
    """As one would type them in a shell."""
    return " ".join(f"{key}={shlex.quote(value)}" for key, value in point["settings"].items())


def label(point: Row) -> str:
    settings = point["settings"]
    named = (value if key in ("run", "pass") else f"{short_key(key)}={value}" for key, value in settings.items())
    return " ".join(named) or "this workload"


def short_key(key: str) -> str:
    return key.removeprefix("workload.")


def within_noise(first: Sequence[float], second: Sequence[float]) -> bool | None:
    """Student's test at 95% on the rates' logarithms. None where a side has one run, which says nothing of noise."""
    if min(len(first), len(second)) < 2:
        return None
    sides = [[math.log(rate) for rate in side] for side in (first, second)]
    freedom = len(first) + len(second) - 2
    variance = sum(statistics.variance(side) * (len(side) - 1) for side in sides) / freedom
    critical = _STUDENT_95[max(degrees for degrees in _STUDENT_95 if degrees <= freedom)]
    noise = critical * math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return abs(statistics.fmean(sides[0]) - statistics.fmean(sides[1])) <= max(noise, _LEVEL)


def conclude(points: Sequence[Row]) -> dict[str, Any]:
    """`best` and `within_noise` are positions in `points`. The synthetic loader is a ceiling, never a choice."""
    figure = main_figure(points)
    measured = [place for place, point in enumerate(points) if point[figure] and point["status"] in _USABLE]
    loading = [place for place in measured if points[place]["loader"] != "synthetic"] or measured
    entrants = [place for place in loading if not of_runs(points[place], "skipped_much")]
    notes = dataset_notes(points)
    if unjudged := len(loading) - len(entrants):
        notes.insert(0, f"Not compared: {units.count(unjudged, 'point')} that skipped much of the dataset as damaged.")
    if not entrants:
        headline = "No verdict: too much was skipped." if unjudged else "No run has finished."
        return {"headline": headline, "evidence": notes, "override": None, "best": None, "within_noise": []}
    first, *others = sorted(entrants, key=lambda place: -points[place][figure]["median"])
    best, rate = points[first], in_words(figure, points[first][figure]["median"])
    runs = _values(best["runs"], figure)
    noisy = {place: within_noise(runs, _values(points[place]["runs"], figure)) for place in others}
    ties = [place for place in others if noisy[place]]
    if len(points) == 1:
        headline = f"{rate}, the median of {units.count(len(runs), 'run')}."
    else:
        headline = f"{'Fastest, but within the noise' if ties else 'Fastest'}: {label(best)}, at {rate}."
    evidence = [*_differences(points, first, noisy, figure), *_caveats([points[place] for place in entrants], figure)]
    return {
        "headline": headline,
        "evidence": [*evidence, *demand_of(best, "the fastest point"), *notes],
        "override": overrides(best) or None,
        "best": first,
        "within_noise": ties,
    }


def _differences(points: Sequence[Row], first: int, noisy: dict[int, bool | None], figure: str) -> list[str]:
    best, found = points[first], []
    if (spread := spread_percent(best, figure)) is not None:
        found.append(f"Its runs spread over {spread:.1f}% of their median.")
    if ties := [points[place] for place, tied in noisy.items() if tied]:
        more = f"; and {len(ties) - _MOST_NAMED} more" if len(ties) > _MOST_NAMED else ""
        found.append(f"Within the noise of it: {'; '.join(map(label, ties[:_MOST_NAMED]))}{more}.")
        thrifty = max([best, *ties], key=lambda point: median(point, EFFICIENCY) or 0)
        if thrifty is not best:
            found.append(f"Of these, {label(thrifty)} needs the least CPU.")
    for outcome, lead in ((False, "The nearest that is clearly slower"), (None, "The next")):
        if slower := next((points[place] for place, tied in noisy.items() if tied is outcome), None):
            lag = 100 * (1 - slower[figure]["median"] / best[figure]["median"])
            found.append(f"{lead} is {label(slower)}, {lag:.1f}% behind.")
    if None in noisy.values():
        found.append("Single runs cannot tell a difference from noise. A sweep with repeats=3 can.")
    return found


def _caveats(points: Sequence[Row], figure: str) -> list[str]:
    found, states = [], {point["cache"] for point in points} - {None}
    if len({point["decode"] for point in points} - {None}) > 1:
        found.append("Some points decode and others only fetch bytes, so they do different work.")
    if states == {"warm"}:
        found.append("No storage result: all of it was read from memory. workload.reader.cache=evict reads storage.")
    elif len(states) > 1:
        found.append(f"The cache states differ: {', '.join(sorted(states))}.")
    if len(points) > 1 and figure == RATE and all(point["bottleneck"] == "none" for point in points):
        shrunken = any(of_runs(point, "shrunk_by") for point in points)
        outcome = "met the threshold" if shrunken else "kept its accelerators fed"
        found.append(f"Every point {outcome}. accelerator=none shows how fast each can load.")
    return found
