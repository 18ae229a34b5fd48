"""The charts of one run."""

import itertools
from collections.abc import Iterator

from ...core import units
from .. import wording
from ..summary import Checkpoints, Summary
from ..timeline import without_bursts
from . import plots
from .plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Bar, Chart

_PHASES = {"compute": BLUE, "wait": ORANGE, "barrier": PURPLE, "checkpoint": GREEN, "other": GREY}
_LATENCIES = {"open": GREEN, "read": BLUE, "wait": ORANGE, "first_byte": ORANGE}
_MAX_RANKS, _MAX_CHECKPOINTS, _MAX_BREAKS = 12, 12, 20


def over_time(summary: Summary) -> Iterator[Chart]:
    spans, setup = without_bursts(summary.timeline), summary.setup  # the first release left the bursts in
    breaks = [span.seconds for span, following in itertools.pairwise(spans) if span.epoch != following.epoch]
    breaks = breaks if len(breaks) <= _MAX_BREAKS else []

    def chart(caption: str, values: list[float], show: plots.Format, level: float | None, level_name: str) -> Chart:
        legend = {"measured": BLUE} | ({level_name: RED} if level else {}) | ({"new epoch": GREY} if breaks else {})
        return Chart(caption, plots.over_time([span.seconds for span in spans], values, show, level, breaks), legend)

    ceiling = summary.result.synthetic_samples_per_second if setup.step_seconds else None
    if rates := [span.samples_per_second for span in spans]:
        yield chart("Throughput, samples/s", rates, units.number, ceiling, "with synthetic data")
    if any(busy := [span.au_percent or 0.0 for span in spans]):
        yield chart("Accelerator utilisation", busy, "{:.0f}%".format, setup.au_threshold_percent, "threshold")


def time_spent(summary: Summary) -> Iterator[Chart]:
    running, total = summary.result.shows_running_time, summary.setup.ranks
    steps = wording.counted_steps(summary.setup) if running else wording.WHOLE_EPOCHS
    mean = summary.result.breakdown(running=running)
    times = {rank.rank: rank.breakdown(running=running) for rank in summary.ranks}
    slowest = sorted(summary.ranks, key=lambda rank: -times[rank.rank]["wait"])[:_MAX_RANKS]
    remark = f"The {len(slowest)} of {total:,} ranks that waited most. " if len(slowest) < total else ""
    rows = {"mean": mean} if total > 1 else {}
    rows |= {f"rank {number}": times[number] for number in sorted(rank.rank for rank in slowest)}
    colours = {name: colour for name, colour in _PHASES.items() if mean[name]}
    svg = plots.shares(list(rows), {colour: [row[name] for row in rows.values()] for name, colour in colours.items()})
    legend = {"wait for data" if name == "wait" else name: colour for name, colour in colours.items()}
    yield Chart(f"Each rank's time, {steps}", svg, legend, remark)
    if total == 1:
        yield from _latencies(summary, "Latency distributions", *_LATENCIES)
        return
    waits = [
        Bar.of(f"rank {rank.rank}, {summary.hosts[rank.host].name}", times[rank.rank]["wait"], ORANGE)
        for rank in slowest
    ]
    remark += f"The mean rank waited {units.duration(mean['wait'])}, {steps}."
    yield Chart("Stragglers: total wait for data", plots.bars(waits, units.duration), remark=remark)
    yield from _latencies(summary, "Distribution of a step's wait for data", "wait")
    yield from _latencies(summary, "Latency of opens and reads", "open", "read", "first_byte")


def _latencies(summary: Summary, caption: str, *names: str) -> Iterator[Chart]:
    if found := {name: each for name in names if (each := getattr(summary.histograms, name))}:
        legend = {
            f"{'step wait' if name == 'wait' else name.replace('_', ' ')}: p50 {units.duration(each.p50_seconds)}, "
            f"p99 {units.duration(each.p99_seconds)}": _LATENCIES[name]
            for name, each in found.items()
        }
        yield Chart(caption, plots.latencies({_LATENCIES[name]: each.buckets for name, each in found.items()}), legend)


def checkpoints(done: Checkpoints) -> Iterator[Chart]:
    for caption, entries, colour in (("Writes", done.per_write, GREEN), ("Recoveries", done.per_read, BLUE)):
        if rows := [Bar.of(each.label, each.bytes_per_second, colour) for each in entries[-_MAX_CHECKPOINTS:]]:
            remark = f"The last {len(rows)} of {len(entries):,}." if len(rows) < len(entries) else ""
            yield Chart(caption, plots.bars(rows, wording.per_second), remark=remark)
