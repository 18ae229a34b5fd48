"""The summary as lines to be taken in at a glance: what was measured, the figures, then the verdict."""

import textwrap
from collections.abc import Sequence

from ..core import units
from . import overview, wording
from .summary import Pass, Setup, ShortSummary, Summary

Line = tuple[str, str]  # text, and its style on a terminal

_LABEL_WIDTH = 13
_LOG_WIDTH = 120
_BOLD = ("Throughput", "Read", "Needed", "Utilisation")


def rows(label: str, text: str, width: int | None, style: str = "") -> list[Line]:
    """Paths and overrides are never broken, so that they can be copied."""
    lines = textwrap.wrap(
        text,
        max(min(width or _LOG_WIDTH, _LOG_WIDTH), 40),
        initial_indent=label.ljust(_LABEL_WIDTH),
        subsequent_indent=" " * _LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [(line, style) for line in lines]


def opening(summary: Summary, warnings: Sequence[str], width: int | None) -> list[Line]:
    lines = [line for label, text in overview.settings(summary).items() for line in rows(label, text, width)]
    return [*lines, *((f"Warning: {warning}", "yellow") for warning in warnings), ("", "")]


def pass_line(name: str, done: Pass, setup: Setup) -> str:
    figures = [f"{units.number(done.samples_per_second)} samples/s"]
    if done.read_bytes_per_second:
        figures.append(f"{wording.per_second(done.read_bytes_per_second)} {done.cache}")
    if done.au_percent is not None:
        figures.append(f"utilisation {done.au_percent:.1f}% {wording.counted_steps(setup, 'the')}")
    steps = f"{units.count(done.steps, 'step')} in {units.duration(done.seconds)}"
    return f"{name.ljust(_LABEL_WIDTH - 1)} {steps}: {', '.join(figures)}"


def closing(summary: ShortSummary, warnings: Sequence[str], width: int | None) -> list[Line]:
    """`opening` has printed the `warnings`, so they are left out."""
    full = summary if isinstance(summary, Summary) else None
    figures = overview.figures(full) if full and full.per_epoch else []
    figures += overview.checkpoint_figures(summary.checkpoint) if summary.checkpoint else []
    entries = [(name, f"{value} ({remark})", "bold" if name in _BOLD else "") for name, value, remark in figures]
    if full:
        entries += _time_rows(full) if full.per_epoch else []
        entries += [("Note", note, "yellow") for note in full.notes if note not in warnings]
    lines = [("", ""), *(line for label, text, style in entries for line in rows(label, text, width, style))]
    if full and (full.per_epoch or full.verdict.skipped_much):
        verdict = full.verdict
        colour = {"none": "green", "unknown": "yellow"}.get(verdict.bottleneck, "red")
        lines += [("", ""), *rows("Verdict", verdict.headline, width, f"bold {colour}")]
        lines += rows("", " ".join(verdict.evidence), width) + rows("Try", verdict.override or "", width, "bold")
    return lines


def _time_rows(summary: Summary) -> list[tuple[str, str, str]]:
    """The report shows these as plots."""
    running = summary.result.shows_running_time
    phases = summary.result.breakdown(running=running)
    shares = ", ".join(f"{name} {100 * time / sum(phases.values()):.1f}%" for name, time in phases.items() if time)
    latencies = [
        f"{name} p50 {units.duration(found.p50_seconds)}, p99 {units.duration(found.p99_seconds)}"
        for name, found in (("open", summary.histograms.open), ("read", summary.histograms.read))
        if found
    ]
    steps = wording.counted_steps(summary.setup) if running else wording.WHOLE_EPOCHS
    return [("Time", f"{shares} ({steps})", ""), ("Latency", "; ".join(latencies), "")]
