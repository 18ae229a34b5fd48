"""The figures and settings of one run, as tiles, tables and lists."""

from collections.abc import Callable, Sequence
from typing import Any

from ...core import units
from .. import demand, wording
from ..cache_state import MEMORY_MULTIPLE, STEPS_AN_EPOCH
from ..wording import per_second, percent
from . import markup
from .markup import Html

_MOST_PASSES = 50
_PASS_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "epoch": ("epoch", str),
    "steps": ("steps", units.number),
    "seconds": ("time", units.duration),
    "samples_per_second": ("samples/s", units.number),
    "au_percent": ("utilisation", percent),
    "read_bytes_per_second": ("read", per_second),
    "bytes_read": ("bytes read", units.size),
    "storage_bytes_read": ("from storage", units.size),
    "evicted_percent": ("evicted", percent),
    "cache": ("cache", str),
}


def run_tiles(summary: dict[str, Any]) -> Html:
    if not summary["per_epoch"]:
        return Html()
    result, setup = summary["result"], summary["setup"]
    synthetic = result["percent_of_synthetic"] if setup["step_seconds"] else None
    counted = ", by the kernel's rchar" if setup["bytes_counted"] == "rchar" else ""
    figures = [
        (
            "Samples/s",
            result["samples_per_second"],
            units.number,
            f"{synthetic:.1f}% of synthetic, {wording.WHOLE_EPOCHS}" if synthetic else "",
        ),
        (
            "Utilisation",
            result["au_percent"],
            percent,
            f"{wording.threshold_outcome(summary)}, {wording.AFTER_FIRST_STEP}",
        ),
        ("Read", result["read_bytes_per_second"], per_second, f"cache {result['cache']}{counted}"),
        ("Needed", result.get(demand.NEEDED), demand.megabytes, "by one accelerator of the real workload"),
        (
            "Wait for data, p99",
            result["wait_p99_seconds"],
            units.duration,
            f"at most {units.duration(result['wait_max_seconds'])}, {wording.WHOLE_EPOCHS}",
        ),
        ("CPU a sample", result["cpu_seconds_per_sample"], units.duration, f"on {units.count(setup['cores'], 'core')}"),
        ("Peak memory", result["peak_rss_bytes"], units.size, "of the largest rank"),
    ]
    return markup.tiles((name, show(value), remark) for name, value, show, remark in figures if value is not None)


def checkpoint_tiles(checkpoint: dict[str, Any]) -> Html:
    written = f"{units.count(checkpoint['writes'], 'checkpoint')} in {units.duration(checkpoint['write_seconds'])}"
    figures = [
        (
            "Size",
            checkpoint["bytes"],
            units.size,
            "over all ranks" if checkpoint["writes"] or checkpoint["reads"] else "none was due",
        ),
        ("Write, with fsync", checkpoint["write_bytes_per_second"], per_second, written),
        ("Recovery", checkpoint["read_bytes_per_second"], per_second, f"cache {checkpoint['cache']}, verified"),
        ("Training time lost", checkpoint["training_seconds_lost"], units.duration, ""),
    ]
    return markup.tiles((name, show(value), remark) for name, value, show, remark in figures if value is not None)


def pass_table(passes: Sequence[dict[str, Any]]) -> Html:
    more = f"The first {_MOST_PASSES} of {len(passes):,}; summary.json has all." if len(passes) > _MOST_PASSES else ""
    table = markup.table(markup.columns_of(passes[:_MOST_PASSES], _PASS_COLUMNS))
    return markup.join([table, more and markup.tag("p", more, kind="remark")])


def setup_facts(summary: dict[str, Any]) -> Html:
    if "setup" not in summary:
        return Html()
    setup, dataset, rules = summary["setup"], summary["dataset"], summary["rules"]
    mount, kept = dataset["file_system"], {True: "met", False: "not met"}
    tuning = ("read_threads", "computation_threads", "prefetch_size", "transfer_size")
    versions = summary["versions"] | summary["versions"]["engine"]
    return markup.facts(
        {
            "Workload": f"{setup['workload']}, accelerator {setup['accelerator'] or 'unnamed'}, "
            f"batch {setup['batch_size']:,}, {wording.step_time(setup)}, feed {setup['feed']}",
            "Data": f"{dataset['path']}\n{wording.contents(dataset)}",
            "File system": f"{mount['type']}: {mount['source']} at {mount['mount_point']} ({mount['options']})",
            "Stripes": mount.get("stripe"),
            "Loader": f"{setup['loader']} ({setup['route']})",
            "Reading": ", ".join(
                f"{key}={wording.as_typed(setup[key])}" for key in ("access", "decode", "checksum", "cache")
            ),
            "Rank 0 ran with": ", ".join(f"{key}={setup[key]}" for key in tuning if setup[key] is not None),
            "Clients": wording.clients(summary),
            "Changed": "\n".join(wording.changes(setup)),
            "Full-size rules": f"{MEMORY_MULTIPLE} times the hosts' memory: {kept[rules['meets_memory_rule']]}. "
            f"{STEPS_AN_EPOCH} steps an epoch: {kept[rules['meets_step_rule']]}.",
            "Versions": ", ".join(f"{name} {version}" for name, version in versions.items() if name != "engine"),
        }
    )


def unmeasured(summary: dict[str, Any]) -> Html:
    by_reason: dict[str, list[str]] = {}
    for key, reason in summary.get("unavailable", {}).items():
        by_reason.setdefault(reason, []).append(key)
    return markup.facts({reason: ", ".join(keys) for reason, keys in by_reason.items()}) if by_reason else Html()
