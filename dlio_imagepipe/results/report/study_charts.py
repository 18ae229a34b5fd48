"""The charts that compare the points of a study."""

import math
import re
from collections.abc import Iterator, Sequence

from ...core import units
from ..comparison import short_key
from ..study_results import (
    CHECKPOINT_READ,
    CHECKPOINT_WRITE,
    EFFICIENCY,
    RATE,
    Diagnosis,
    Point,
    Scaling,
    StudyResults,
    main_figure,
)
from ..study_tables import swept_keys
from ..wording import per_second
from . import plots
from .plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Bar, Chart

_CAUSES = {"storage": ORANGE, "decoding": BLUE, "transfer": GREEN, "synchronisation": PURPLE}
_OUTCOMES = {"met": GREEN, "missed": RED, "too short": GREY, "skipped much": PURPLE}
_FORMATS: dict[str, tuple[str, plots.Format]] = {
    RATE: ("Throughput, samples/s", units.number),
    EFFICIENCY: ("Samples per CPU-second", units.number),
    CHECKPOINT_WRITE: ("Checkpoint writes", per_second),
    CHECKPOINT_READ: ("Checkpoint recovery", per_second),
    "read_bytes_per_second": ("Read rate", per_second),
    "au_percent": ("Accelerator utilisation", lambda value: f"{units.number(value)}%"),
}
_BARE = re.compile(r"[\d.e+-]+|true|false")
_MAX_BARS = 24


def of_study(results: StudyResults) -> Iterator[Chart]:
    points, conclusion = results.points, results.conclusion
    if results.kind == "scale":
        threshold = conclusion.threshold_percent if isinstance(conclusion, Scaling) else None
        yield from _by_accelerators(points, "au_percent", threshold)
        yield from _by_accelerators(points, "read_bytes_per_second", None)
    elif results.kind == "diagnose":
        if isinstance(conclusion, Diagnosis) and conclusion.lost_seconds_per_step:
            losses = {
                "by cause": conclusion.lost_seconds_per_step,
                "in each pass": conclusion.pass_lost_seconds_per_step,
            }
            for caption, lost in losses.items():
                rows = [Bar.of(name, seconds, _CAUSES.get(name, BLUE)) for name, seconds in lost.items()]
                yield Chart(f"Time that a step loses, {caption}", plots.bars(rows, units.duration))
        yield from rankings(points, (RATE, "read_bytes_per_second"), in_order=True)
    else:
        figure, keys = main_figure(points), swept_keys(points)
        yield from rankings(points, (figure, EFFICIENCY))
        if measured := [point for point in points if point.figure(figure)]:
            yield from (_along(measured, key, figure) for key in keys if len(keys) > 1 or _numbers(measured, key))


def rankings(points: Sequence[Point], figures: Sequence[str] = (*_FORMATS,), in_order: bool = False) -> Iterator[Chart]:
    for figure in figures:
        rows = [
            _bar(point, figure, _values_of(point) or "all runs", BLUE if point.status == "complete" else GREY)
            for point in points
            if point.figure(figure)
        ]
        rows = rows if in_order else sorted(rows, key=lambda row: -row.value)
        repeated = any(len(point.runs) > 1 for point in points)
        remark = "Medians; a line spans a point's lowest and highest run. " if repeated else ""
        remark += f"The first {_MAX_BARS} of {len(rows):,}." if len(rows) > _MAX_BARS else ""
        legend = {"not finished": GREY} if any(row.colour == GREY for row in rows) else None
        caption, show = _FORMATS[figure]
        if rows:
            yield Chart(caption, plots.bars(rows[:_MAX_BARS], show), legend, remark)


def _bar(point: Point, figure: str, label: str, colour: str) -> Bar:
    found = getattr(point, figure)
    return Bar(label, found.median, found.min, found.max, colour)


def _values_of(point: Point, without: str | None = None) -> str:
    """A bare number says nothing, so it comes with the last word of its key."""
    return ", ".join(
        f"{key.rpartition('.')[2]}={value}" if key != "run" and _BARE.fullmatch(value) else value
        for key, value in point.settings.items()
        if key != without
    )


def _numbers(points: Sequence[Point], key: str) -> list[float] | None:
    try:
        numbers = [float(point.settings[key]) for point in points]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _along(points: Sequence[Point], key: str, figure: str) -> Chart:
    """The figure over one swept key, with a colour for each choice of the other keys, the fastest choices first."""
    fastest_first = sorted(points, key=lambda point: -(point.median(figure) or 0))
    groups = list(dict.fromkeys(_values_of(point, key) for point in fastest_first))
    colours = dict(zip(groups, plots.SERIES, strict=False))
    shown = [(point, colours[group]) for point in points if (group := _values_of(point, key)) in colours]
    caption, show = _FORMATS[figure]
    if numbers := _numbers([point for point, _ in shown], key):
        lines: dict[str, list[tuple[float, Bar]]] = {}
        for number, (point, colour) in zip(numbers, shown, strict=True):
            lines.setdefault(colour, []).append((number, _bar(point, figure, "", colour)))
        svg = plots.curves(lines, short_key(key), show)
    else:
        by_value: dict[str, list[Bar]] = {point.settings[key]: [] for point, _ in shown}
        for point, colour in sorted(shown, key=lambda pair: plots.SERIES.index(pair[1])):
            rows = by_value[point.settings[key]]
            rows.append(_bar(point, figure, "" if rows else point.settings[key], colour))
        svg = plots.bars([row for rows in by_value.values() for row in rows], show)
    remark = (
        f"The {len(colours)} fastest of {len(groups):,} choices of the other keys." if groups[len(colours) :] else ""
    )
    return Chart(f"{caption}, by {short_key(key)}", svg, colours if any(groups) else None, remark)


def _by_accelerators(points: Sequence[Point], figure: str, level: float | None) -> Iterator[Chart]:
    if measured := [point for point in points if point.figure(figure)]:
        line = [
            (float(point.settings["accelerators"]), _bar(point, figure, "", _OUTCOMES.get(str(point.outcome), GREY)))
            for point in measured
        ]
        legend = {name: colour for name, colour in _OUTCOMES.items() if any(each.outcome == name for each in measured)}
        caption, show = _FORMATS[figure]
        remark = f"The dashed line is the threshold, {level:g}%." if level else ""
        yield Chart(caption, plots.curves({BLUE: line}, "Accelerators", show, level), legend, remark)
