"""What changed between a baseline and a later result, beyond the noise. comparison.json is `Changes` serialised."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ..core import units
from . import tables, wording
from .measured import EVALUATION, FED, STALL, THROUGHPUT, UTILISATION, Measured, Outcome, Series
from .summary import SCHEMA_VERSION

_STANDARD_ERRORS = 3
_LEAST_NOISE = math.log(1.01)
_MAX_NOISE_OF_A_RATE = math.log(2)  # or erratic epochs would excuse any fall
# Threads wait for a core for milliseconds, whatever the storage does.
_LEAST_SECONDS = {"p50": 0.0005, "p99": 0.01, STALL: 0.05}
_MAX_NAMED = 5


class Tolerances(NamedTuple):
    rate_percent: float
    latency_percent: float | None  # None: latency is not compared


class Change(Struct):
    point: str
    figure: str
    method: str
    baseline: float
    now: float
    percent: float | None  # None: from 0
    limit_percent: float  # what the noise and the tolerance allow in that direction
    verdict: Literal["worse", "better", "same"]


class Difference(Struct):
    name: str
    baseline: str
    now: str
    points: list[str] = field(default_factory=list)


class Changes(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    baseline: str
    regressed: bool = False
    headline: str = ""
    figures: list[Change] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # each counts as a regression
    notes: list[str] = field(default_factory=list)

    def table(self, *, only_changed: bool = False) -> list[tables.Column]:
        rows = [each for each in self.figures if each.verdict != "same" or not only_changed]
        return [
            *tables.column("point", (each.point or None for each in rows)),
            *tables.column("figure", (each.figure for each in rows)),
            *tables.column("baseline", rows, lambda each: _in_words(each.figure, each.baseline)),
            *tables.column("now", rows, lambda each: _in_words(each.figure, each.now)),
            *tables.column("change", (each.percent for each in rows), "{:+,.1f}%".format),
            *tables.column("allowed", (each.limit_percent for each in rows), "{:,.1f}%".format),
            *tables.column("verdict", (each.verdict for each in rows)),
        ]

    def sentences(self) -> list[str]:
        differing = [
            f"Differs: {each.name} was {each.baseline}, and is {each.now}{_at(each.points)}."
            for each in self.differences
        ]
        return [*self.faults, *differing, *self.notes]


def compare(baseline: Outcome, results: Sequence[Outcome], tolerances: Tolerances) -> Changes:
    changes = Changes(baseline=str(baseline.folder), notes=[f"The baseline is {_title(baseline)}."])
    differing: dict[tuple[str, str, str], list[str]] = {}
    notes: dict[str, list[str]] = {}
    pairs = 0
    for result in results:
        prefix, before = f"{result.folder.name} " if results[1:] else "", len(changes.figures)
        changes.notes.append(f"It is compared with {_title(result)}.")
        if result.status != "complete":
            changes.faults.append(f"{result.folder} did not finish: its status is {result.status}.")
        for key, point in (baseline.points | result.points).items():
            old, new, name = baseline.points.get(key), result.points.get(key), (prefix + point.name).strip()
            if old is None or new is None or old.flaw:
                reason = "the baseline has no sound run of it" if new else "only the baseline has it"
                notes.setdefault(f"A point is not compared, since {reason}", []).append(name)
                continue
            pairs += 1
            changes.faults += [f"{name or 'The run'} {new.flaw.removesuffix('.')}."] if new.flaw else []
            changes.figures += _figures(name, old, new, tolerances)
            for note in _caveats(old, new, tolerances):
                notes.setdefault(note, []).append(name)
            for fact, was in old.facts.items():
                if None not in (was, now := new.facts.get(fact)) and was != now:
                    differing.setdefault((fact, wording.as_typed(was), wording.as_typed(now)), []).append(name)
        if len(changes.figures) == before:
            changes.faults.append(f"{result.folder} has no figure that is measured as one of the baseline's is.")
    changes.differences = [Difference(*each, names if len(names) < pairs else []) for each, names in differing.items()]
    changes.notes += [f"{note}{_at(names)}." for note, names in notes.items()] + baseline.remarks
    worse = [each for each in changes.figures if each.verdict == "worse"]
    changes.regressed = bool(worse or changes.faults)
    changes.headline = _headline(changes, worse)
    return changes


def noise(before: Sequence[float], after: Sequence[float]) -> float:
    """The largest log ratio of the means that chance explains. A side with one sample gets the other's variance."""
    sides = [[math.log(value) for value in side] for side in (before, after)]
    variances = [statistics.variance(side) for side in sides if side[1:]] or [0.0]
    error = variances[0] / max(len(before), 1) + variances[-1] / max(len(after), 1)
    if len(before) == len(after) > 1:  # Compare in pairs too: both runs may have a slow first epoch.
        error = min(error, statistics.variance([new - old for old, new in zip(*sides, strict=True)]) / len(before))
    return max(_STANDARD_ERRORS * math.sqrt(error), _LEAST_NOISE)


def _figures(point: str, old: Measured, new: Measured, tolerances: Tolerances) -> Iterator[Change]:
    for figure, methods in old.figures.items():
        method = next((each for each in methods if each in new.figures.get(figure, ())), None)
        tolerance = tolerances.latency_percent if _least_seconds(figure) else tolerances.rate_percent
        if method and tolerance is not None:
            yield _change(point, figure, method, methods[method], new.figures[figure][method], tolerance)


def _change(point: str, figure: str, method: str, old: Series, new: Series, tolerance: float) -> Change:
    rose, spread, least = new.value > old.value, noise(old.samples, new.samples), _least_seconds(figure)
    spread = spread if least else min(spread, _MAX_NOISE_OF_A_RATE)
    if least and not rose:  # A time cannot fall by over 100%, so a fall counts from the same factor as a rise.
        tolerance = 100 * tolerance / (100 + tolerance)
    limit = max(100 * abs(math.expm1(spread if rose else -spread)), tolerance, 100 * least / (old.value or 1))
    percent = 100 * (new.value / old.value - 1) if old.value else None
    moved = rose if percent is None else abs(percent) > limit
    verdict: Literal["worse", "better"] = "worse" if rose == bool(least) else "better"
    return Change(point, figure, method, old.value, new.value, percent, limit, verdict if moved else "same")


def _least_seconds(figure: str) -> float:
    """The smallest change of a time that counts. 0 for a rate."""
    return next((seconds for ending, seconds in _LEAST_SECONDS.items() if figure.endswith(ending)), 0.0)


def _caveats(old: Measured, new: Measured, tolerances: Tolerances) -> Iterator[str]:
    for figure, methods in old.figures.items():
        if not new.figures or (_least_seconds(figure) and tolerances.latency_percent is None):
            continue
        if not (own := new.figures.get(figure)):
            yield f"Not compared: {figure}, which only the baseline has"
        elif not methods.keys() & own.keys():
            yield f"Not compared: {figure}, which was measured {next(iter(methods))}, and now {next(iter(own))}"
        elif next(iter(methods)) != next(iter(own)):
            yield f"For both, {figure} is taken {next(each for each in methods if each in own)}"
    rates = [side.figures[THROUGHPUT].values() for side in (old, new) if THROUGHPUT in side.figures]
    if rates[1:] and not any(series.samples[1:] for side in rates for series in side):
        yield "Single epochs show no noise, so the tolerance alone decides"


def _headline(changes: Changes, worse: list[Change]) -> str:
    count = units.count(len(changes.figures), "figure")
    if worse:
        first = worse[0]
        before, after = (_in_words(first.figure, value) for value in (first.baseline, first.now))
        moved = f"{first.figure} {'rose' if first.now > first.baseline else 'fell'} from {before} to {after}"
        return f"Worse than the baseline in {len(worse):,} of {count}: {moved}{_at([first.point])}."
    if changes.faults:
        return f"Short of the baseline: {changes.faults[0]}"
    if better := sum(each.verdict == "better" for each in changes.figures):
        return f"Better than the baseline in {better:,} of {count}, and worse in none."
    return f"No change beyond the noise and the tolerance, in {count}."


def _in_words(figure: str, value: float) -> str:
    if figure in (THROUGHPUT, EVALUATION, FED):
        return units.number(value)
    if figure == UTILISATION:
        return wording.percent(value)
    return units.duration(value) if _least_seconds(figure) else wording.per_second(value)


def _title(outcome: Outcome) -> str:
    tag = f", tag {outcome.tag}" if outcome.tag else ""
    return f"{outcome.folder}, of {outcome.start[:16].replace('T', ' ')}{tag}"


def _at(points: Sequence[str]) -> str:
    more = f"; and {len(points) - _MAX_NAMED:,} more" if points[_MAX_NAMED:] else ""
    return f" ({'; '.join(points[:_MAX_NAMED])}{more})" if any(points) else ""
