"""report.html: one file that opens offline, for a run, a study, or any set of their folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from msgspec.structs import replace

from ...core import units
from ...core.text import printable
from .. import cache_state, comparison, overview, tables, wording
from ..changes import Changes
from ..folder import COMPARISON, read_record, write_text
from ..sources import Run, Study, find_sources
from ..study_results import Diagnosis, Point, Ranking, Scaling, StudyRun
from ..summary import Conclusion, Summary
from . import run_charts, study_charts

_STUDY_TITLES = {"sweep": "Sweep", "diagnose": "Diagnosis", "scale": "Scaling"}
_SYSTEM_HEADINGS = ("results", "workload", "accelerators", "hosts", "format", "loader", "file system", "data")


def write_report(folders: Sequence[Path], destination: Path) -> None:
    """`destination` is the file. A folder without readable results is a `DataError`."""
    first, *others = sources = find_sources(folders)
    content = _comparison(sources) if others else _run(first) if isinstance(first, Run) else _study(first)
    if (compared := destination.with_name(COMPARISON)).exists():
        content["changes"] = read_record(compared, lambda _: Changes)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # markup is a subclass of str
    )
    helpers = {"overview": overview, "run_charts": run_charts, "tables": tables, "label": comparison.label}
    page = templates.get_template("page.html").render(content, **helpers, cache_state=cache_state)
    write_text(destination, page)


def _run(source: Run) -> dict[str, Any]:
    summary = source.summary
    page: dict[str, Any] = {"title": source.name, "record": summary, "subject": "run", "run": summary}
    page |= {"verdict": Conclusion("No verdict: no training epoch has finished."), "mood": "unsure"}
    if done := summary.checkpoint:
        rates = {"written": done.write_bytes_per_second, "recovered": done.read_bytes_per_second}
        speeds = " and ".join(f"{verb} at {wording.per_second(rate)}" for verb, rate in rates.items() if rate)
        limits = f": {limits}" if (limits := overview.checkpoint_limits(done)) else ""
        headline = f"Checkpoints of {units.size(done.bytes)} were {speeds}{limits}."
        page |= {"verdict": Conclusion(headline), "mood": "unsure" if done.shrunk_by > 1 else "plain"}
    if isinstance(summary, Summary):
        setup = summary.setup
        page["title"] = f"{setup.workload} on {summary.dataset.file_system['type']}"
        page["outline"] = [
            units.count(summary.num_accelerators, f"{setup.compute} accelerator"),
            f"{summary.dataset.format} through {setup.loader}",
            f"decoding {'on' if setup.decode else 'off'}",
            f"cache mode {setup.cache}",
        ]
        if summary.per_epoch or summary.verdict.skipped_much:
            page |= {"verdict": summary.verdict, "mood": _mood(summary.verdict.bottleneck)}
    return page


def _study(study: Study) -> dict[str, Any]:
    """One point is marked, and its typical run is shown in full."""
    results, points = study.results, study.results.points
    conclusion = results.conclusion or (comparison.conclude(points) if results.kind == "sweep" else None)
    marked, mood = None, "plain"
    if isinstance(conclusion, Ranking):
        marked = conclusion.best
    elif isinstance(conclusion, Diagnosis):
        marked, mood = _measured_point(points, {"pass": "cold"}), _mood(conclusion.bottleneck)
    elif isinstance(conclusion, Scaling):
        marked = _measured_point(points, {"accelerators": str(conclusion.accelerators)})
        mood = {None: "unsure", 0: "bad"}.get(conclusion.accelerators, "good")
    runs = sum(len(point.runs) for point in points)
    return {
        "title": f"{_STUDY_TITLES[results.kind]} of {results.workload}",
        "outline": [units.count(len(points), "point"), units.count(runs, "run"), units.count(results.ranks, "rank")],
        "record": results,
        "subject": "study",
        "verdict": conclusion,
        "mood": mood,
        "charts": study_charts.of_study(results),
        "points": points,
        "marked": marked,
        "run": None if marked is None else study.typical_run(points[marked]),
    }


def _measured_point(points: Sequence[Point], wanted: dict[str, str]) -> int:
    measured = [at for at, point in enumerate(points) if point.runs]
    return next((at for at in measured if points[at].settings == wanted), measured[0])


def _mood(bottleneck: str) -> str:
    return {"none": "good", "unknown": "unsure"}.get(bottleneck, "bad")


def _comparison(sources: Sequence[Run | Study]) -> dict[str, Any]:
    points = [point for source in sources for point in _points_of(source)]
    conclusion = comparison.conclude(points)
    conclusion.override = None
    rows = dict.fromkeys(row for source in sources for row in _systems(source))
    systems = dict(zip(_SYSTEM_HEADINGS, zip(*rows, strict=True), strict=True))
    if unlike := [name for name in ("workload", "accelerators") if len(set(systems[name]) - {None}) > 1]:
        conclusion.evidence.append(f"The runs differ in their {' and '.join(unlike)}, so they did unlike work.")
    return {
        "title": f"Comparison of {len(sources)} results",
        "outline": [units.count(len(points), "point")],
        "verdict": conclusion,
        "mood": "plain",
        "charts": study_charts.rankings(points),
        "points": points,
        "marked": conclusion.best,
        "sources": sources,
        "systems": [column for name, values in systems.items() for column in tables.column(name, values)],
    }


def _points_of(source: Run | Study) -> list[Point]:
    name = {"run": source.name}
    if isinstance(source, Study):
        return [
            replace(
                point,
                settings=name | point.settings,
                runs=[replace(run, folder=f"{source.name}/{run.folder}") for run in point.runs],
            )
            for point in source.results.points
        ]
    return [Point.of(name, [StudyRun.of(source.summary, source.name)], source.summary.status, source.summary.error)]


def _systems(source: Run | Study) -> list[tuple[str | int | None, ...]]:
    """Rows under `_SYSTEM_HEADINGS`. A study has one for each point."""
    if isinstance(source, Run):
        summaries, workload = [source.summary], None
    else:
        summaries = [run for point in source.results.points if (run := source.typical_run(point))]
        workload = source.results.workload
    rows: list[tuple[str | int | None, ...]] = []
    for run in summaries:
        if isinstance(run, Summary):
            setup, dataset = run.setup, run.dataset
            clients = (setup.workload, f"{run.num_accelerators} {setup.accelerator or ''}", run.num_hosts)
            rows.append(
                (source.name, *clients, dataset.format, setup.loader, dataset.file_system["type"], dataset.path)
            )
    return rows or [(source.name, workload, *[None] * 6)]
