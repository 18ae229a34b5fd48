"""Points side by side: the best one, and which others are within the noise of it."""

import math
import shlex
import statistics
from collections.abc import Sequence

from ..core import units
from . import wording
from .study_results import EFFICIENCY, RATE, Point, Ranking, main_figure

_LEAST_DIFFERENCE = 0.01  # a smaller one counts as noise, however steady the runs
# Critical values of Student's t by degrees of freedom.
_STUDENT_95 = {2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04}
_MAX_NAMED = 5
_USABLE = ("complete", "unfinished")  # the latter has finished runs, but fewer than were asked for


def _in_words(figure: str, value: float) -> str:
    return f"{units.number(value)} samples/s" if figure == RATE else wording.per_second(value)


def in_brief(point: Point) -> str:
    figure = main_figure([point])
    rate, busy, read = map(point.median, (figure, "au_percent", "read_bytes_per_second"))
    words = ["done" if rate is None else _in_words(figure, rate)]
    words += [] if busy is None else [f"utilisation {busy:.1f}%"]
    words += [wording.per_second(read)] if read else []
    return ", ".join(words + ([f"cache {point.cache}"] if point.cache else []))


def label(settings: dict[str, str]) -> str:
    named = (value if key in ("run", "pass") else f"{short_key(key)}={value}" for key, value in settings.items())
    return " ".join(named) or "this workload"


def short_key(key: str) -> str:
    return key.removeprefix("workload.")


def demand_of(point: Point, subject: str) -> list[str]:
    return wording.demand(
        point.needed_bytes_per_second, point.median("read_bytes_per_second"), point.shrunk_by, subject
    )


def dataset_notes(points: Sequence[Point]) -> list[str]:
    """The warnings and caveats of all runs, each once. The runs of a study print nothing themselves."""
    shrunk = [wording.no_count(point.shrunk_by) for point in points if point.shrunk_by]
    warnings = [f"Warning: {text}" for point in points for run in point.runs for text in run.warnings]
    unknown = (run for point in points for run in point.runs if run.cache == "unknown")
    doubts = [run.doubt or "Not proved: the clients' caches may have served the reads." for run in unknown]
    return list(dict.fromkeys(shrunk + doubts + _retries(points) + warnings))


def _retries(points: Sequence[Point]) -> list[str]:
    if not (retries := sum(point.retries or 0 for point in points)):
        return []
    throttled = sum(point.throttled or 0 for point in points)
    return [f"The figures include {units.count(retries, 'retried request')}, {throttled:,} of them throttled."]


def how_to_read_storage(points: Sequence[Point]) -> str:
    """The advice for points whose reads memory served."""
    if any(run.in_memory for point in points for run in point.runs):
        return wording.MOVE_THE_DATA
    return "workload.reader.cache=evict reads storage."


def within_noise(first: Sequence[float], second: Sequence[float]) -> bool | None:
    """Student's test at 95% on the rates' logarithms. None where a side has one run, which says nothing of noise."""
    if min(len(first), len(second)) < 2:
        return None
    sides = [[math.log(rate) for rate in side] for side in (first, second)]
    freedom = len(first) + len(second) - 2
    variance = sum(statistics.variance(side) * (len(side) - 1) for side in sides) / freedom
    critical = _STUDENT_95[max(degrees for degrees in _STUDENT_95 if degrees <= freedom)]
    noise = critical * math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return abs(statistics.fmean(sides[0]) - statistics.fmean(sides[1])) <= max(noise, _LEAST_DIFFERENCE)


def conclude(points: Sequence[Point]) -> Ranking:
    """Ranks the points. The synthetic loader reads nothing, so it is ranked only if no other loader ran."""
    figure, notes = main_figure(points), dataset_notes(points)
    rates = {at: point.median(figure) or 0.0 for at, point in enumerate(points)}
    measured = [at for at, point in enumerate(points) if point.figure(figure) and point.status in _USABLE]
    loading = [at for at in measured if points[at].reads_storage] or measured
    ranked = [at for at in loading if not points[at].skipped_much]
    if unjudged := len(loading) - len(ranked):
        notes.insert(0, f"Not compared: {units.count(unjudged, 'point')} that skipped much of the dataset as damaged.")
    if not ranked:
        return Ranking("No verdict: too much was skipped." if unjudged else "No run has finished.", notes)
    first, *others = sorted(ranked, key=lambda at: -rates[at])
    best, rate = points[first], _in_words(figure, rates[first])
    noisy = {at: within_noise(best.values(figure), points[at].values(figure)) for at in others}
    ties = [at for at in others if noisy[at]]
    if len(points) == 1:
        headline = f"{rate}, the median of {units.count(len(best.values(figure)), 'run')}."
    else:
        headline = f"{'Fastest, but within the noise' if ties else 'Fastest'}: {label(best.settings)}, at {rate}."
    evidence = _ties(best, [points[at] for at in ties], figure)
    for outcome, lead in ((False, "The nearest that is clearly slower"), (None, "The next")):
        for at in [at for at in others if noisy[at] is outcome][:1]:
            evidence.append(
                f"{lead} is {label(points[at].settings)}, {100 - 100 * rates[at] / rates[first]:.1f}% behind."
            )
    if None in noisy.values():
        evidence.append("Single runs cannot tell a difference from noise. A sweep with repeats=3 can.")
    evidence += [*_caveats([points[at] for at in ranked], figure), *demand_of(best, "the fastest point"), *notes]
    override = " ".join(f"{key}={shlex.quote(value)}" for key, value in best.settings.items())
    return Ranking(headline, evidence, override or None, first, ties)


def _ties(best: Point, ties: list[Point], figure: str) -> list[str]:
    spread = best.spread_percent(figure)
    found = [] if spread is None else [f"Its runs spread over {spread:.1f}% of their median."]
    if ties:
        more = f"; and {len(ties) - _MAX_NAMED} more" if len(ties) > _MAX_NAMED else ""
        found.append(f"Within the noise of it: {'; '.join(label(tie.settings) for tie in ties[:_MAX_NAMED])}{more}.")
        cheapest = max([best, *ties], key=lambda point: point.median(EFFICIENCY) or 0)
        if cheapest is not best:
            found.append(f"Of these, {label(cheapest.settings)} needs the least CPU.")
    return found


def _caveats(points: Sequence[Point], figure: str) -> list[str]:
    found, states = [], {point.cache for point in points if point.cache}
    if len({point.decode for point in points} - {None}) > 1:
        found.append("Some points decode and others only fetch bytes, so they do different work.")
    if states == {"warm"}:
        found.append(f"No storage result: all of it was read from memory. {how_to_read_storage(points)}")
    elif len(states) > 1:
        found.append(f"The cache states differ: {', '.join(sorted(states))}.")
    if len(points) > 1 and figure == RATE and all(point.bottleneck == "none" for point in points):
        outcome = "met the threshold" if any(point.shrunk_by for point in points) else "kept its accelerators fed"
        found.append(f"Every point {outcome}. accelerator=none shows how fast each can load.")
    return found
