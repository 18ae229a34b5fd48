"""The plots that compare the points of a study."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ...core import units
from .. import comparison
from ..comparison import Row
from ..comparison_table import swept_keys
from ..wording import per_second
from . import markup, plots
from .markup import Html

_CAUSES = {"storage": plots.ORANGE, "decoding": plots.BLUE, "transfer": plots.GREEN, "synchronisation": plots.PURPLE}
_OUTCOMES = {"met": plots.GREEN, "missed": plots.RED, "too short": plots.GREY, "skipped much": plots.PURPLE}
_FORMATS: dict[str, tuple[str, plots.Format]] = {
    comparison.RATE: ("Throughput, samples/s", units.number),
    comparison.EFFICIENCY: ("Samples per CPU-second", units.number),
    comparison.CHECKPOINT_RATE: ("Checkpoint writes", per_second),
    "checkpoint_read_bytes_per_second": ("Checkpoint recovery", per_second),
    "read_bytes_per_second": ("Read rate", per_second),
    "au_percent": ("Accelerator utilisation", lambda value: f"{units.number(value)}%"),
}
_BARE = re.compile(r"[\d.e+-]+|true|false")
_MOST_BARS = 24
_RANGES = "Medians; a line spans a point's lowest and highest run."


def _bar(point: Row, figure: str, label: str, colour: str = plots.BLUE) -> plots.Bar:
    return plots.Bar(label, point[figure]["median"], point[figure]["min"], point[figure]["max"], colour)


def _values_of(point: Row, without: str | None = None) -> str:
    """A bare number says nothing, so it comes with the last word of its key."""
    return ", ".join(
        f"{key.rpartition('.')[2]}={value}" if key != "run" and _BARE.fullmatch(value) else value
        for key, value in point["settings"].items()
        if key != without
    )


def _ranked(points: Sequence[Row], figure: str, *, in_order: bool = False) -> Html:
    rows = [
        _bar(
            point, figure, _values_of(point) or "all runs", plots.BLUE if point["status"] == "complete" else plots.GREY
        )
        for point in points
        if point[figure]
    ]
    if not rows:
        return Html()
    rows = rows if in_order else sorted(rows, key=lambda row: -row.value)
    remarks = [_RANGES] if any(len(point["runs"]) > 1 for point in points) else []
    remarks += [f"The first {_MOST_BARS} of {len(rows):,}."] if len(rows) > _MOST_BARS else []
    legend = {"not finished": plots.GREY} if any(row.colour == plots.GREY for row in rows) else None
    caption, show = _FORMATS[figure]
    return markup.figure(caption, plots.bars(rows[:_MOST_BARS], show), legend, " ".join(remarks))


def rankings(points: Sequence[Row]) -> list[Html]:
    return [_ranked(points, figure) for figure in _FORMATS]


def sweep_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
    figure, keys = comparison.main_figure(points), swept_keys(points)
    measured = [point for point in points if point[figure]]
    along = [_along(measured, key, figure) for key in keys if measured and (len(keys) > 1 or _numbers(measured, key))]
    return [_ranked(points, figure), _ranked(points, comparison.EFFICIENCY), *along]


def _numbers(points: Sequence[Row], key: str) -> list[float] | None:
    try:
        numbers = [float(point["settings"][key]) for point in points]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _along(points: Sequence[Row], key: str, figure: str) -> Html:
    """A colour for each choice of the other keys, the fastest choices first."""
    fastest_first = sorted(points, key=lambda point: -point[figure]["median"])
    groups = list(dict.fromkeys(_values_of(point, key) for point in fastest_first))
    colours = dict(zip(groups, plots.SERIES, strict=False))
    shown = [(point, colours[group]) for point in points if (group := _values_of(point, key)) in colours]
    caption, show = _FORMATS[figure]
    if numbers := _numbers([point for point, _ in shown], key):
        lines: dict[str, list[tuple[float, plots.Bar]]] = {}
        for number, (point, colour) in sorted(zip(numbers, shown, strict=True), key=lambda pair: pair[0]):
            lines.setdefault(colour, []).append((number, _bar(point, figure, "", colour)))
        svg = plots.curves(lines, comparison.short_key(key), show)
    else:
        by_value: dict[str, list[plots.Bar]] = {point["settings"][key]: [] for point, _ in shown}
        for point, colour in sorted(shown, key=lambda pair: plots.SERIES.index(pair[1])):
            rows = by_value.setdefault(point["settings"][key], [])
            rows.append(_bar(point, figure, "" if rows else point["settings"][key], colour))
        svg = plots.bars([row for rows in by_value.values() for row in rows], show)
    remark = (
        f"The {len(colours)} fastest of {len(groups):,} choices of the other keys."
        if len(groups) > len(colours)
        else ""
    )
    return markup.figure(f"{caption}, by {comparison.short_key(key)}", svg, colours if any(groups) else None, remark)


def diagnosis_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
    figures = []
    if parts := conclusion.get("lost_seconds_per_step"):
        rows = [plots.Bar.of(cause, seconds, _CAUSES[cause]) for cause, seconds in parts.items()]
        figures.append(markup.figure("Time that a step loses, by cause", plots.bars(rows, units.duration)))
        rows = [
            plots.Bar.of(name, seconds, plots.BLUE)
            for name, seconds in conclusion["pass_lost_seconds_per_step"].items()
        ]
        figures.append(markup.figure("Time that a step loses, in each pass", plots.bars(rows, units.duration)))
    return [
        *figures,
        *(_ranked(points, figure, in_order=True) for figure in (comparison.RATE, "read_bytes_per_second")),
    ]


def scale_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
    figures = []
    for figure, level in (("au_percent", conclusion.get("threshold_percent")), ("read_bytes_per_second", None)):
        measured = [point for point in points if point[figure]]
        line = [
            (
                float(point["settings"]["accelerators"]),
                _bar(point, figure, "", _OUTCOMES.get(point["outcome"], plots.GREY)),
            )
            for point in measured
        ]
        if line:
            legend = {name: colour for name, colour in _OUTCOMES.items() if any(p["outcome"] == name for p in measured)}
            caption, show = _FORMATS[figure]
            svg = plots.curves({plots.BLUE: sorted(line, key=lambda pair: pair[0])}, "Accelerators", show, level)
            figures.append(
                markup.figure(caption, svg, legend, f"The dashed line is the threshold, {level:g}%." if level else "")
            )
    return figures
