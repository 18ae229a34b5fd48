"""A sweep, a diagnosis, a scaling curve, or a comparison of any runs and studies."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ... import units
from .. import comparison
from ..comparison import Row
from ..comparison_table import columns, per_second, swept_keys
from . import markup, plots
from .markup import Html
from .run_page import run_details
from .sources import Run, Study

_TITLES = {"sweep": "Sweep", "diagnose": "Diagnosis", "scale": "Scaling"}
_CAUSES = {"storage": plots.ORANGE, "decoding": plots.BLUE, "transfer": plots.GREEN, "synchronisation": plots.PURPLE}
_OUTCOMES = {"met": plots.GREEN, "missed": plots.RED, "too short": plots.GREY}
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


def study_page(study: Study) -> tuple[str, Html]:
    results = study.results
    kind, points = results["kind"], results["points"]
    title = f"{_TITLES[kind]} of {results['workload']}"
    conclusion = results["conclusion"] or (comparison.conclude(points) if kind == "sweep" else None)
    runs = units.count(sum(len(point["runs"]) for point in points), "run")
    outline = [units.count(len(points), "point"), runs, units.count(results["ranks"], "rank")]
    chosen = _chosen(kind, points, conclusion) if conclusion else None
    summary = None if chosen is None else study.typical_run(points[chosen], comparison.main_figure(points))
    figures = {"sweep": _sweep_plots, "diagnose": _diagnosis_plots, "scale": _scale_plots}[kind](
        points, conclusion or {}
    )
    advice = "Best" if kind == "sweep" else "Try"
    name = "" if chosen is None else comparison.label(points[chosen])
    return title, markup.join(
        [
            markup.header(title, [*outline, markup.when(results["start"])]),
            markup.unfinished(results["status"], results["error"], "study"),
            markup.verdict(conclusion, _mood(kind, conclusion), advice) if conclusion else None,
            markup.grid(figures),
            markup.section("All points", markup.table(columns(points), chosen), _reasons(points)),
            markup.section(f"Notes: {name}", markup.bullets(summary.get("notes", []), "notes")) if summary else None,
            run_details(summary, f": {name}") if summary else None,
        ]
    )


def comparison_page(sources: Sequence[Run | Study]) -> tuple[str, Html]:
    points = [point for source in sources for point in _points_of(source)]
    conclusion = comparison.conclude(points)
    conclusion["override"] = None
    systems = [system for source in sources for system in _systems(source)]
    if unlike := [
        name for name in ("workload", "accelerators") if len({each.get(name) for each in systems} - {None}) > 1
    ]:
        conclusion["evidence"].append(f"The runs differ in their {' and '.join(unlike)}, so they did unlike work.")
    figures = [_ranked(points, figure) for figure in _FORMATS]
    names = ("results", "workload", "accelerators", "hosts", "format", "loader", "file system", "data")
    title = f"Comparison of {len(sources)} results"
    return title, markup.join(
        [
            markup.header(title, [units.count(len(points), "point")]),
            markup.verdict(conclusion, "plain"),
            markup.grid(figures),
            markup.section("All points", markup.table(columns(points), conclusion["best"]), _reasons(points)),
            markup.section("Each verdict", markup.facts({source.name: _headline(source) for source in sources})),
            markup.section("Systems", markup.table(markup.columns_of(systems, {name: (name, str) for name in names}))),
        ]
    )


def _points_of(source: Run | Study) -> list[Row]:
    if isinstance(source, Study):
        return [point | {"settings": {"run": source.name, **point["settings"]}} for point in source.results["points"]]
    summary = source.summary
    runs = [comparison.run_row(summary, source.name)]
    return [comparison.point_row({"run": source.name}, runs, summary["status"], summary.get("error"))]


def _systems(source: Run | Study) -> list[dict[str, Any]]:
    """A study has a row for each system that its points differ in."""
    if isinstance(source, Run):
        return [_system(source.name, source.summary)]
    summaries = (source.typical_run(point, comparison.RATE) for point in source.results["points"] if point["runs"])
    rows = (_system(source.name, summary) for summary in summaries if summary)
    unlike = {tuple(row.values()): row for row in rows}
    return list(unlike.values()) or [{"results": source.name, "workload": source.results["workload"]}]


def _system(name: str, summary: dict[str, Any]) -> dict[str, Any]:
    if "setup" not in summary:
        return {"results": name}
    return {
        "results": name,
        "workload": summary["setup"]["workload"],
        "accelerators": f"{summary['num_accelerators']} {summary['setup']['accelerator'] or ''}",
        "hosts": summary["num_hosts"],
        "format": summary["dataset"]["format"],
        "loader": summary["setup"]["loader"],
        "file system": summary["dataset"]["file_system"]["type"],
        "data": summary["dataset"]["path"],
    }


def _headline(source: Run | Study) -> str:
    content = source.results if isinstance(source, Study) else source.summary
    verdict = content.get("conclusion") or content.get("verdict") or {"headline": "No verdict."}
    status = [] if content["status"] == "complete" else [f"Status: {content['status']}."]
    return "\n".join([*status, verdict["headline"], *content.get("notes", [])])


def _mood(kind: str, conclusion: dict[str, Any]) -> str:
    if kind == "scale":
        return {None: "unsure", 0: "bad"}.get(conclusion["accelerators"], "good")
    return markup.mood_of(conclusion.get("bottleneck"))


def _chosen(kind: str, points: Sequence[Row], conclusion: dict[str, Any]) -> int | None:
    """The point whose run is shown in full."""
    if kind == "sweep":
        return conclusion["best"]
    wanted = {"pass": "cold"} if kind == "diagnose" else {"accelerators": str(conclusion["accelerators"])}
    measured = [place for place, point in enumerate(points) if point["runs"]]
    return next((place for place in measured if points[place]["settings"] == wanted), measured[0])


def _reasons(points: Sequence[Row]) -> Html:
    return markup.bullets(
        [f"{comparison.label(point)}: {point['reason']}" for point in points if point["reason"]], "notes"
    )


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


def _sweep_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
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


def _diagnosis_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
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


def _scale_plots(points: Sequence[Row], conclusion: dict[str, Any]) -> list[Html]:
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
