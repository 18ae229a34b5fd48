"""One run: its verdict, figures and plots."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...core import units
from ..timeline import without_bursts
from ..wording import per_second, percent, time_keys
from . import markup, plots
from .markup import Html
from .run_facts import checkpoint_tiles, pass_table, run_tiles, setup_facts, unmeasured
from .sources import Run

Summary = dict[str, Any]

_PARTS = {
    "compute": plots.BLUE,
    "wait": plots.ORANGE,
    "barrier": plots.PURPLE,
    "checkpoint": plots.GREEN,
    "other": plots.GREY,
}
_LATENCIES = {"open": plots.GREEN, "read": plots.BLUE, "wait": plots.ORANGE}
_MOST_RANKS, _MOST_HOSTS, _MOST_CHECKPOINTS, _MOST_BREAKS = 12, 32, 12, 20


def run_page(run: Run) -> tuple[str, Html]:
    summary = run.summary
    setup = summary.get("setup")
    title = f"{setup['workload']} on {summary['dataset']['file_system']['type']}" if setup else run.name
    return title, markup.join(
        [
            markup.header(title, [*_outline(summary), markup.when(summary.get("start"))]),
            markup.unfinished(summary["status"], summary.get("error"), "run"),
            _verdict(summary),
            run_tiles(summary),
            markup.bullets(summary.get("notes", []), "notes"),
            run_details(summary),
        ]
    )


def run_details(summary: Summary, of: str = "") -> Html:
    """`of` ends the headings, where the run is one of a study."""
    return markup.join(
        [
            markup.section(f"Over time{of}", markup.grid(_over_time(summary))),
            markup.section(f"Where the time went{of}", markup.grid(_time_spent(summary)), _hosts(summary)),
            markup.section(f"Checkpoints{of}", _checkpoints(summary)),
            markup.section(f"Epochs{of}", pass_table(summary["per_epoch"])),
            markup.section(f"Evaluation{of}", pass_table(summary.get("per_eval", []))),
            markup.section(f"What was measured{of}", setup_facts(summary)),
            markup.section(f"Not measured{of}", unmeasured(summary)),
        ]
    )


def _outline(summary: Summary) -> list[str]:
    if "setup" not in summary:
        return []
    setup = summary["setup"]
    return [
        units.count(summary["num_accelerators"], f"{setup['compute']} accelerator"),
        f"{summary['dataset']['format']} through {setup['loader']}",
        f"decoding {'on' if setup['decode'] else 'off'}",
        f"cache mode {setup['cache']}",
    ]


def _verdict(summary: Summary) -> Html:
    if summary["per_epoch"]:
        return markup.verdict(summary["verdict"], markup.mood_of(summary["verdict"]["bottleneck"]))
    if not (checkpoint := summary.get("checkpoint")):
        return markup.verdict({"headline": "No verdict: no training epoch has finished.", "evidence": []}, "unsure")
    rates = {"written": checkpoint["write_bytes_per_second"], "recovered": checkpoint["read_bytes_per_second"]}
    done = " and ".join(f"{verb} at {per_second(rate)}" for verb, rate in rates.items() if rate)
    headline = f"Checkpoints of {units.size(checkpoint['bytes'])} were {done}."
    return markup.verdict({"headline": headline, "evidence": []}, "plain")


def _over_time(summary: Summary) -> list[Html]:
    if not (spans := without_bursts(summary.get("timeline", []))):  # older summaries have them
        return []
    setup, ends = summary["setup"], [span["seconds"] for span in spans]
    breaks = [span["seconds"] for span, following in itertools.pairwise(spans) if span["epoch"] != following["epoch"]]
    breaks = breaks if len(breaks) <= _MOST_BREAKS else []

    def plot(caption: str, key: str, show: Callable[[float], str], level: float | None, level_name: str) -> Html:
        svg = plots.over_time(ends, [span[key] or 0 for span in spans], show, level, breaks)
        legend = {"measured": plots.BLUE} | ({level_name: plots.RED} if level else {})
        return markup.figure(caption, svg, legend | ({"new epoch": plots.GREY} if breaks else {}))

    ceiling = summary["result"].get("synthetic_samples_per_second") if setup["step_seconds"] else None
    figures = [plot("Throughput, samples/s", "samples_per_second", units.number, ceiling, "with synthetic data")]
    if any(span["au_percent"] for span in spans):
        figures.append(
            plot("Accelerator utilisation", "au_percent", "{:.0f}%".format, setup["au_threshold_percent"], "threshold")
        )
    return figures


def _time_spent(summary: Summary) -> list[Html]:
    if not (ranks := summary.get("ranks")):
        return []
    keys, steps = time_keys(summary["result"])
    total, slowest = summary["setup"]["ranks"], sorted(ranks, key=lambda rank: -rank[keys["wait"]])
    shown = sorted(slowest[:_MOST_RANKS], key=lambda rank: rank["rank"])
    remark = f"The {len(shown)} of {total:,} ranks that waited most." if len(shown) < total else ""
    rows = [summary["result"], *shown] if total > 1 else shown
    labels = [f"rank {row['rank']}" if "rank" in row else "mean" for row in rows]
    parts = {name: colour for name, colour in _PARTS.items() if summary["result"][keys[name]]}
    svg = plots.shares(labels, {colour: [row[keys[name]] for row in rows] for name, colour in parts.items()})
    legend = {"wait for data" if name == "wait" else name: colour for name, colour in parts.items()}
    parts_figure = markup.figure(f"Each rank's time, {steps}", svg, legend, remark)
    if total == 1:
        return [parts_figure, _latencies(summary, "Latency distributions", *_LATENCIES)]
    return [
        parts_figure,
        _stragglers(summary, slowest[:_MOST_RANKS], remark),
        _latencies(summary, "Distribution of a step's wait for data", "wait"),
        _latencies(summary, "Latency of opens and reads", "open", "read"),
    ]


def _latencies(summary: Summary, caption: str, *names: str) -> Html:
    found = {name: summary["histograms"][name] for name in names if summary["histograms"][name]}
    if not found:
        return Html()
    legend = {
        f"{'step wait' if name == 'wait' else name}: p50 {units.duration(each['p50_seconds'])}, "
        f"p99 {units.duration(each['p99_seconds'])}": _LATENCIES[name]
        for name, each in found.items()
    }
    svg = plots.latencies({_LATENCIES[name]: each["buckets"] for name, each in found.items()})
    return markup.figure(caption, svg, legend)


def _stragglers(summary: Summary, slowest: Sequence[dict[str, Any]], remark: str) -> Html:
    keys, steps = time_keys(summary["result"])
    rows = [
        plots.Bar.of(f"rank {rank['rank']}, {summary['hosts'][rank['host']]['name']}", rank[keys["wait"]], plots.ORANGE)
        for rank in slowest
    ]
    mean = f"The mean rank waited {units.duration(summary['result'][keys['wait']])}, {steps}."
    return markup.figure("Stragglers: total wait for data", plots.bars(rows, units.duration), remark=f"{remark} {mean}")


def _hosts(summary: Summary) -> Html:
    hosts = [host for host in summary.get("hosts", []) if "wait_seconds" in host]
    shown = sorted(hosts, key=lambda host: -host["wait_seconds"])[:_MOST_HOSTS]
    shows: dict[str, tuple[str, Callable[[Any], str]]] = {
        "name": ("host" if len(shown) == len(hosts) else f"the {len(shown)} hosts that waited most", str),
        "ranks": ("ranks", units.number),
        "cores": ("cores", units.number),
        "memory_bytes": ("memory", units.size),
        "samples_per_second": ("samples/s", units.number),
        "read_bytes_per_second": ("read", per_second),
        "cpu_percent": ("CPU use", percent),
        "cores_of_others": ("cores of others", "{:.1f}".format),
        "wait_seconds": ("wait for data, whole epochs", units.duration),
        "cache": ("cache", str),
    }
    return markup.table(markup.columns_of(shown, shows))


def _checkpoints(summary: Summary) -> Html:
    if not (checkpoint := summary.get("checkpoint")):
        return Html()
    figures = []
    for caption, key, colour in (("Writes", "per_write", plots.GREEN), ("Recoveries", "per_read", plots.BLUE)):
        if entries := checkpoint[key]:
            rows = [
                plots.Bar.of(each["label"], each["bytes_per_second"], colour) for each in entries[-_MOST_CHECKPOINTS:]
            ]
            remark = f"The last {len(rows)} of {len(entries):,}." if len(rows) < len(entries) else ""
            figures.append(markup.figure(caption, plots.bars(rows, per_second), remark=remark))
    place = markup.tag("p", f"In {checkpoint['folder']}, on {checkpoint['file_system']}.", kind="remark")
    return markup.join([checkpoint_tiles(checkpoint), markup.grid(figures), place])
