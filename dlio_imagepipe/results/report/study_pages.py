"""What the report shows of a study, or of several results side by side."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ...core import units
from .. import comparison, study_tables, tables
from ..sources import Run, Study
from ..study_results import Diagnosis, Point, Ranking, Scaling, StudyRun
from ..summary import Summary
from . import mood_of, study_charts

_STUDY_TITLES = {"sweep": "Sweep", "diagnose": "Diagnosis", "scale": "Scaling"}
_SYSTEM_HEADINGS = ("results", "workload", "accelerators", "hosts", "format", "loader", "file system", "data")


def page_of(sources: Sequence[Run | Study]) -> dict[str, Any]:
    """The variables of page.html."""
    first, *others = sources
    content = _study(first) if isinstance(first, Study) and not others else _comparison(sources)
    return content | {"study_tables": study_tables, "label": comparison.label}


def _study(study: Study) -> dict[str, Any]:
    """One point is marked, and its typical run is shown in full."""
    results, points = study.results, study.results.points
    conclusion = results.conclusion or (comparison.conclude(points) if results.kind == "sweep" else None)
    marked, mood = None, "plain"
    if isinstance(conclusion, Ranking):
        marked = conclusion.best
    elif isinstance(conclusion, Diagnosis):
        marked, mood = _measured_point(points, {"pass": "cold"}), mood_of(conclusion.bottleneck)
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
