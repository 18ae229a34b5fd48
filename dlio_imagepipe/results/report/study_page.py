"""A sweep, a diagnosis or a scaling curve."""

from collections.abc import Sequence
from typing import Any

from ...core import units
from .. import comparison
from ..comparison import Row
from ..comparison_table import columns
from . import markup
from .markup import Html
from .run_page import run_details
from .sources import Study
from .study_plots import diagnosis_plots, scale_plots, sweep_plots

_TITLES = {"sweep": "Sweep", "diagnose": "Diagnosis", "scale": "Scaling"}
_PLOTS = {"sweep": sweep_plots, "diagnose": diagnosis_plots, "scale": scale_plots}


def study_page(study: Study) -> tuple[str, Html]:
    results = study.results
    kind, points = results["kind"], results["points"]
    title = f"{_TITLES[kind]} of {results['workload']}"
    conclusion = results["conclusion"] or (comparison.conclude(points) if kind == "sweep" else None)
    runs = units.count(sum(len(point["runs"]) for point in points), "run")
    outline = [units.count(len(points), "point"), runs, units.count(results["ranks"], "rank")]
    chosen = _chosen(kind, points, conclusion) if conclusion else None
    summary = None if chosen is None else study.typical_run(points[chosen], comparison.main_figure(points))
    advice = "Best" if kind == "sweep" else "Try"
    name = "" if chosen is None else comparison.label(points[chosen])
    return title, markup.join(
        [
            markup.header(title, [*outline, markup.when(results["start"])]),
            markup.unfinished(results["status"], results["error"], "study"),
            markup.verdict(conclusion, _mood(kind, conclusion), advice) if conclusion else None,
            markup.grid(_PLOTS[kind](points, conclusion or {})),
            all_points(points, chosen),
            markup.section(f"Notes: {name}", markup.bullets(summary.get("notes", []), "notes")) if summary else None,
            run_details(summary, f": {name}") if summary else None,
        ]
    )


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


def all_points(points: Sequence[Row], marked: int | None) -> Html:
    reasons = [f"{comparison.label(point)}: {point['reason']}" for point in points if point["reason"]]
    return markup.section("All points", markup.table(columns(points), marked), markup.bullets(reasons, "notes"))
