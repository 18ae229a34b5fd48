"""Any runs and studies side by side, to compare systems."""

from collections.abc import Sequence
from typing import Any

from ...core import units
from .. import comparison
from ..comparison import Row
from . import markup
from .markup import Html
from .sources import Run, Study
from .study_page import all_points
from .study_plots import rankings


def comparison_page(sources: Sequence[Run | Study]) -> tuple[str, Html]:
    points = [point for source in sources for point in _points_of(source)]
    conclusion = comparison.conclude(points)
    conclusion["override"] = None
    systems = [system for source in sources for system in _systems(source)]
    unlike = [key for key in ("workload", "accelerators") if len({each[key] for each in systems if key in each}) > 1]
    if unlike:
        conclusion["evidence"].append(f"The runs differ in their {' and '.join(unlike)}, so they did unlike work.")
    names = ("results", "workload", "accelerators", "hosts", "format", "loader", "file system", "data")
    title = f"Comparison of {len(sources)} results"
    return title, markup.join(
        [
            markup.header(title, [units.count(len(points), "point")]),
            markup.verdict(conclusion, "plain"),
            markup.grid(rankings(points)),
            all_points(points, conclusion["best"]),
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
