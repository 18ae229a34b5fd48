"""The summary as lines to be taken in at a glance: what was measured, the figures, then the verdict."""

import textwrap
from typing import Any

from ..core import units
from . import demand, wording

Line = tuple[str, str]  # text, and its style on a terminal

_LABEL_WIDTH = 13
_LOG_WIDTH = 120


def _rows(label: str, text: str, width: int | None, style: str = "") -> list[Line]:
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


def opening(summary: dict[str, Any], width: int | None) -> list[Line]:
    setup, dataset = summary["setup"], summary["dataset"]
    kind = " ".join(word for word in (setup["compute"], setup["accelerator"]) if word and word != "none")
    accelerators = units.count(summary["num_accelerators"], f"{kind} accelerator")
    rows = {
        "Workload": f"{setup['workload']}: {accelerators}, batch {setup['batch_size']:,}, {wording.step_time(setup)}",
        "Data": f"{dataset['path']} on {dataset['file_system']['type']}",
        "Format": wording.contents(dataset),
        "Loader": f"{setup['loader']} ({setup['route']})",
        "Reading": f"{setup['access']} access, decoding {'on' if setup['decode'] else 'off'}"
        f"{', checksums on' if setup['checksum'] else ''}, cache mode {setup['cache']}",
        "Clients": wording.clients(summary),
        "Changed": ", ".join(wording.changes(setup)),
    }
    return [line for label, text in rows.items() for line in _rows(label, text, width)]


def pass_line(name: str, entry: dict[str, Any]) -> str:
    parts = [f"{units.number(entry['samples_per_second'])} samples/s"]
    if entry["read_bytes_per_second"]:
        parts.append(f"{units.size(entry['read_bytes_per_second'])}/s {entry['cache']}")
    if entry["au_percent"] is not None:
        parts.append(f"utilisation {entry['au_percent']:.1f}% after the first step")
    steps = f"{units.count(entry['steps'], 'step')} in {units.duration(entry['seconds'])}"
    return f"{name.ljust(_LABEL_WIDTH - 1)} {steps}: {', '.join(parts)}"


def closing(summary: dict[str, Any], width: int | None) -> list[Line]:
    rows = _figures(summary) if summary["per_epoch"] else []
    if checkpoint := summary["checkpoint"]:
        rows.append(("Checkpoints", _checkpoint(checkpoint), ""))
    rows += [("Note", note, "yellow") for note in summary.get("notes", [])]
    lines = [("", ""), *(line for label, text, style in rows for line in _rows(label, text, width, style))]
    if summary["per_epoch"]:
        verdict = summary["verdict"]
        colour = {"none": "green", "unknown": "yellow"}.get(verdict["bottleneck"], "red")
        lines += [("", ""), *_rows("Verdict", verdict["headline"], width, f"bold {colour}")]
        lines += _rows("", " ".join(verdict["evidence"]), width)
        lines += _rows("Try", verdict["override"] or "", width, "bold")
    return lines


def _figures(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    result, setup = summary["result"], summary["setup"]
    throughput = f"{units.number(result['samples_per_second'])} samples/s"
    if setup["step_seconds"] and result["percent_of_synthetic"] is not None:
        throughput += f", {result['percent_of_synthetic']:.1f}% of synthetic"
    rows = [("Throughput", f"{throughput}, {wording.WHOLE_EPOCHS}", "bold")]
    if result["read_bytes_per_second"] is not None:
        rows.append(("Read", _reading(result, setup), "bold"))
    rows += [("Needed", sentence, "bold") for sentence in demand.of_run(summary)]
    keys, steps = wording.time_keys(result)
    if result["au_percent"] is not None:
        rows.append(
            ("Utilisation", f"{result['au_percent']:.1f}%, {wording.threshold_outcome(summary)}, {steps}", "bold")
        )
    latencies = [
        f"{name} p50 {units.duration(found['p50_seconds'])}, p99 {units.duration(found['p99_seconds'])}"
        for name in ("open", "read")
        if (found := summary["histograms"][name])
    ]
    waits = ", ".join(f"{name} {units.duration(result[f'wait_{name}_seconds'])}" for name in ("p50", "p99", "max"))
    parts = {name: result[key] for name, key in keys.items()}
    shares = ", ".join(f"{name} {100 * part / sum(parts.values()):.1f}%" for name, part in parts.items() if part)
    cost = f"{units.duration(result['cpu_seconds_per_sample'] or 0)} of CPU a sample"
    if result["peak_rss_bytes"] is not None:
        cost += f", {units.size(result['peak_rss_bytes'])} of memory a rank at most"
    return [
        *rows,
        ("Time", f"{shares}, {steps}", ""),
        ("Latency", "; ".join(latencies), ""),
        (
            "Data wait",
            f"{waits}, {wording.WHOLE_EPOCHS}; first batch {units.duration(result['time_to_first_batch_seconds'])}",
            "",
        ),
        ("Cost", cost, ""),
    ]


def _reading(result: dict[str, Any], setup: dict[str, Any]) -> str:
    text = f"{units.size(result['read_bytes_per_second'])}/s, cache {result['cache']}"
    if setup["bytes_counted"] == "rchar":
        text += ", by the kernel's rchar"
    if result["decoded_bytes_per_second"] and setup["decode"]:
        text += f"; {units.size(result['decoded_bytes_per_second'])}/s decoded"
    return text


def _checkpoint(section: dict[str, Any]) -> str:
    parts = [f"{units.size(section['bytes'])} on {section['file_system']}"]
    if section["writes"]:
        parts.append(f"{section['writes']:,} written at {units.size(section['write_bytes_per_second'])}/s")
    if section["reads"]:
        parts.append(
            f"{section['reads']:,} read {section['cache']} at {units.size(section['read_bytes_per_second'])}/s"
        )
    if section["training_seconds_lost"]:
        parts.append(f"{units.duration(section['training_seconds_lost'])} of training lost")
    return ", ".join(parts) if section["writes"] or section["reads"] else "none was due"
