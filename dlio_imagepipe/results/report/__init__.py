"""report.html: one file that opens offline, for a run, a study, or any set of their folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...core import units
from ...core.text import printable
from .. import cache_state, overview, tables, wording
from ..folder import COMPARISON, read_record, write_text
from ..sources import Run, find_sources
from ..summary import Conclusion, Summary
from . import run_charts


def write_report(folders: Sequence[Path], destination: Path) -> None:
    """`destination` is the file. A folder without readable results is a `DataError`."""
    first, *others = sources = find_sources(folders)
    if isinstance(first, Run) and not others:
        content = _run(first)
    else:
        from .study_pages import page_of

        content = page_of(sources)
    if (compared := destination.with_name(COMPARISON)).exists():
        from ..changes import Changes

        content["changes"] = read_record(compared, lambda _: Changes)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # markup is a subclass of str
    )
    helpers = {"overview": overview, "run_charts": run_charts, "tables": tables, "cache_state": cache_state}
    write_text(destination, templates.get_template("page.html").render(content, **helpers))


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
            page |= {"verdict": summary.verdict, "mood": mood_of(summary.verdict.bottleneck)}
    return page


def mood_of(bottleneck: str) -> str:
    return {"none": "good", "unknown": "unsure"}.get(bottleneck, "bad")
