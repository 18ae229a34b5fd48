"""The content of summary.json. docs/metrics.md has each formula."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from . import dlio, histogram
from .cache_state import check_rules, common_state
from .caveats import notes, unavailable
from .client import cores_of_others
from .demand import NEEDED
from .figures import HISTOGRAMS, RankFigures, as_table, known, ratio, running_parts, time_parts, utilisation, whole
from .ledger import Ledger
from .timeline import without_bursts
from .verdict import judge

SCHEMA_VERSION = 1
_MOST_RANKS_LISTED = 256
_MAIN_FIGURES = (
    "samples_per_second",
    "au_percent",
    "percent_of_synthetic",
    "read_bytes_per_second",
    "cpu_seconds_per_sample",
    "time_to_first_batch_seconds",
    "peak_rss_bytes",
)


@dataclass
class Course:
    """How the run went, and what was measured outside its epochs."""

    start: str = field(default_factory=dlio.timestamp)
    end: str | None = None
    status: str = "failed"
    error: str | None = None
    startup_seconds: float | None = None
    synthetic_rate: float | None = None
    checkpoint: dict[str, Any] | None = None
    gpu: dict[str, Any] = field(default_factory=dict)
    gpu_reason: str = ""
    notes: list[str] = field(default_factory=list)


def summarise(course: Course, ledger: Ledger | None) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "status": course.status,
        "error": course.error,
        "start": course.start,
        "end": course.end,
        "result": {**dict.fromkeys(_MAIN_FIGURES), "bottleneck": "unknown"},
        "per_epoch": [],
        "checkpoint": course.checkpoint,
    }
    if ledger is not None:
        summary |= _sections(course, ledger)
        summary["notes"] = [*ledger.context.warnings, *notes(summary), *course.notes]
    if course.checkpoint:
        summary["metric"] = summary.get("metric", {}) | dlio.checkpoint_metric(course.checkpoint)
    summary["unavailable"] = unavailable(summary, course.gpu_reason)
    return summary


def _sections(course: Course, ledger: Ledger) -> dict[str, Any]:
    context, verdict = ledger.context, judge(ledger)
    measured = ledger.ranks is not None
    ranks = ledger.ranks if ledger.ranks is not None else as_table(RankFigures().row()[np.newaxis])
    result = _result(course, ledger, ranks) if measured else dict.fromkeys(_MAIN_FIGURES)
    steps = max((epoch["steps"] for epoch in ledger.per_epoch), default=0)
    memory = sum(host["usable_memory_bytes"] for host in context.hosts)
    queued = max(context.lookahead_samples, ranks.peak_ready.max() * context.setup["batch_size"]) * context.accelerators
    return {
        "result": {**result, "bottleneck": verdict.bottleneck},
        "verdict": asdict(verdict),
        "setup": context.setup,
        "dataset": context.dataset,
        "rules": check_rules(context.dataset["stored_bytes"], memory, steps),
        "per_epoch": ledger.per_epoch,
        "per_eval": ledger.per_eval,
        **dlio.summary_keys(ledger),
        "gpu": course.gpu,
        "skipped": list(ledger.skipped.values()),
        "hosts": _hosts(ledger, ranks) if measured else context.hosts,
        "ranks": _ranks(ledger, ranks) if measured else [],
        "histograms": dict(zip(HISTOGRAMS, map(histogram.describe, ledger.histograms), strict=True)),
        "timeline": without_bursts(ledger.timeline(), queued),
        "versions": context.versions,
    }


def _result(course: Course, ledger: Ledger, ranks: np.recarray) -> dict[str, Any]:
    wall, samples, context = ledger.wall, float(ranks.samples.sum()), ledger.context
    au, longest_wait = utilisation(ranks), float(ranks.peak_wait.max())
    steps = sum(epoch["steps"] for epoch in ledger.per_epoch)
    return {
        "samples_per_second": samples / wall,
        "au_percent": au,
        "au_meets_threshold": None
        if au is None or ledger.skipped_much
        else au >= context.setup["au_threshold_percent"],
        "synthetic_samples_per_second": course.synthetic_rate,
        "percent_of_synthetic": ratio(100 * samples / wall, course.synthetic_rate or math.nan),
        "read_bytes_per_second": ratio(ranks.bytes_read.sum(), wall),
        NEEDED: context.needed_rate,
        "decoded_bytes_per_second": ratio(ranks.decoded_bytes.sum(), wall),
        "read_amplification": ratio(ranks.bytes_read.sum(), samples * context.dataset["stored_bytes_per_sample"]),
        "opens_per_second": ratio(ranks.opens.sum(), wall),
        "reads_per_second": ratio(ranks.reads.sum(), wall),
        "cpu_seconds_per_sample": ratio(ranks.cpu.sum(), samples),
        "time_to_first_batch_seconds": ledger.per_epoch[0]["time_to_first_batch_seconds"],
        "startup_seconds": course.startup_seconds,
        "peak_rss_bytes": whole(ranks.peak_rss.max()),
        **time_parts(ranks),
        **running_parts(ranks),
        "wait_p50_seconds": min(histogram.percentile(ledger.histograms[0], 50), longest_wait),
        "wait_p99_seconds": min(histogram.percentile(ledger.histograms[0], 99), longest_wait),
        "wait_max_seconds": longest_wait,
        "queue_depth": known(ranks.ready.mean() / steps),
        "skipped_percent": ledger.skipped_percent,
        "cache": common_state(epoch["cache"] for epoch in ledger.per_epoch),
    }


def _ranks(ledger: Ledger, ranks: np.recarray) -> list[dict[str, Any]]:
    listed = np.argsort(-ranks.wait, kind="stable")
    if len(listed) > _MOST_RANKS_LISTED:
        half = _MOST_RANKS_LISTED // 2
        listed = np.concatenate([listed[:half], listed[np.linspace(half, len(listed) - 1, half).round().astype(int)]])
    return [
        {
            "rank": rank,
            "host": int(ledger.context.host_of_rank[rank]),
            **time_parts(ranks[rank : rank + 1].view(np.recarray)),
            **running_parts(ranks[rank : rank + 1].view(np.recarray)),
            "cpu_seconds": float(ranks.cpu[rank]),
            "bytes_read": whole(ranks.bytes_read[rank]),
            "peak_rss_bytes": whole(ranks.peak_rss[rank]),
        }
        for rank in sorted(listed.tolist())
    ]


def _hosts(ledger: Ledger, ranks: np.recarray) -> list[dict[str, Any]]:
    context, wall = ledger.context, ledger.wall
    ends = np.cumsum([host["ranks"] for host in context.hosts])
    groups = np.split(ranks[np.argsort(context.host_of_rank, kind="stable")], ends[:-1])
    return [
        {
            **host,
            "samples_per_second": float(own["samples"].sum()) / wall,
            "read_bytes_per_second": ratio(own["bytes_read"].sum(), wall),
            "cpu_percent": ratio(100 * own["cpu"].sum(), wall * host["cores"]),
            "cores_of_others": cores_of_others(host, own),
            "throttled_seconds": float(own["throttled"].max()),
            "wait_seconds": float(own["wait"].mean()),
            "cache": ledger.cache_of(own.view(np.recarray), host["file_system"]),
        }
        for host, own in zip(context.hosts, groups, strict=True)
    ]
