"""What a summary does not show: the notes that limit its meaning, and why a figure is missing."""

from msgspec import Struct
from msgspec.structs import asdict

from ..core import units
from . import wording
from .cache_state import MEMORY_MULTIPLE, STEPS_AN_EPOCH, doubt, is_in_memory
from .summary import ShortSummary, Summary

_EVICTED_ENOUGH = 99.0
_AMPLIFIED = 2.0


def notes(summary: Summary) -> list[str]:
    epochs, setup, dataset = summary.per_epoch, summary.setup, summary.dataset
    if not setup.reads_storage:
        return ["No storage result: the synthetic loader reads nothing."]
    if not epochs:
        return _witness_notes(summary)
    found = _witness_notes(summary) + _storage_notes(summary)
    if factor := setup.shrunk_by:
        found.insert(0, wording.no_count(factor))
    if summary.verdict.bottleneck != "cpu":  # that verdict names the binding itself
        found += next(filter(None, map(wording.binding, summary.hosts)), [])
    if any(epoch.bytes_read == 0 for epoch in epochs):
        found.append("No storage result: an epoch delivered samples without reading a byte.")
    if summary.result.requests:
        found += _request_notes(summary)
    elif setup.cache == "evict":
        found += _eviction_notes(summary)
    amplification = summary.result.read_amplification or 0
    if amplification >= _AMPLIFIED and setup.access == "random" and dataset.samples > dataset.files:
        found.append(
            f"Random access read {units.number(amplification)} times the bytes that it delivered. "
            "workload.reader.access=sequential reads each once."
        )
    if skipped := sum(epoch.samples_skipped for epoch in epochs + summary.per_eval):
        found.append(f"Replaced {units.count(skipped, 'damaged sample')}; summary.json lists them under skipped.")
    return found


def _request_notes(summary: Summary) -> list[str]:
    found = ["Nothing was evicted: no client caches an object store's reads."] if summary.setup.cache == "evict" else []
    passes = [each.requests for each in summary.per_epoch + summary.per_eval if each.requests]
    if retries := sum(each.retries for each in passes):
        throttled, slept = sum(each.throttled for each in passes), sum(each.backoff_seconds for each in passes)
        found.append(
            f"The figures include {units.count(retries, 'retried request')}, {throttled:,} of them throttled, and "
            f"{units.duration(slept)} of back-off over all threads."
        )
    return found


def _witness_notes(summary: Summary) -> list[str]:
    found = [text] if (text := doubt(summary)) else []
    for epoch in [each for each in summary.per_epoch if each.cache == "unknown" and each.bytes_read][-1:]:
        if fetched := wording.fetched_range(epoch):
            read = units.size(epoch.bytes_read or 0)
            found.append(f"Epoch {epoch.epoch} read {read}, for which the storage sent {fetched}.")
    shared = [host.witness.name for host in summary.hosts if host.witness.counts_host]
    if shared and any(epoch.cache in ("cold", "bypassed", "mixed") for epoch in summary.per_epoch):
        found.append(f"The witness ({shared[0]}) counts for a whole host, so other jobs there can add to it.")
    return found


def _eviction_notes(summary: Summary) -> list[str]:
    witnesses = [host.witness for host in summary.hosts]
    caches = dict.fromkeys(witness.own_cache for witness in witnesses if witness.own_cache)
    found = [f"Eviction could not drop {' or '.join(caches)}."] if caches else []
    opened = [str(each.epoch) for each in summary.per_epoch if each.eviction_opens]
    if opened and any(witness.counts_host for witness in witnesses):
        epochs = "every epoch" if len(opened) == len(summary.per_epoch) > 1 else f"epoch {', '.join(opened)}"
        found.append(f"Eviction had to open every file before {epochs}, which may have cached their metadata.")
    return found + (_page_cache_notes(summary) if any(witness.evictable for witness in witnesses) else [])


def _page_cache_notes(summary: Summary) -> list[str]:
    evicted = [epoch.evicted_percent for epoch in summary.per_epoch if epoch.evicted_percent is not None]
    if not evicted:
        return ["Eviction could not be checked: the kernel tells that only for files that one owns or can write."]
    if min(evicted) >= _EVICTED_ENOUGH:
        return []
    kind = summary.dataset.file_system["type"]
    return [f"Eviction did not work: {100 - min(evicted):.0f}% of the dataset stayed in memory on {kind}."]


def _storage_notes(summary: Summary) -> list[str]:
    if is_in_memory(summary):
        return [f"No storage result on {summary.dataset.file_system['type']}. {wording.MOVE_THE_DATA}"]
    rules, found = summary.rules, []
    states = {epoch.cache for epoch in summary.per_epoch}
    if rules.fits_in_memory and not states <= {"cold", "bypassed"}:
        advice = "size=full or workload.reader.cache=evict" if summary.setup.cache == "keep" else "size=full"
        return [f"No storage result: the dataset fits in memory. To measure storage, use {advice}."]
    if states & {"cold", "bypassed"}:
        fresh = ", and this dataset is freshly generated" if summary.dataset.freshly_generated else ""
        found.append(f"The cache state speaks of the clients alone: servers and drives have caches too{fresh}.")
    elif summary.dataset.freshly_generated:
        found.append("The dataset is freshly generated, so servers may still hold it in memory.")
    missed = [] if rules.meets_memory_rule else [f"{MEMORY_MULTIPLE} times the hosts' memory"]
    missed += [] if rules.meets_step_rule else [f"{STEPS_AN_EPOCH} steps an epoch"]
    if missed:
        found.append(f"Smaller than a full study, which needs {' and '.join(missed)}: see size=full.")
    return found


def unavailable(summary: ShortSummary) -> dict[str, str]:
    """The reason for each figure that is None, by its dotted key. The GPU's figures come with a reason of their own."""
    missing = [("metric", key) for key, value in summary.metric.items() if value is None]
    for name in ("result", "histograms", "per_epoch", "per_eval", "ranks", "hosts", "checkpoint"):
        section = getattr(summary, name, None) or []
        for entry in [section] if isinstance(section, Struct) else section:
            missing += [(name, key) for key, value in asdict(entry).items() if value is None]
    return {f"{name}.{key}": _reason(summary, name, key) for name, key in dict.fromkeys(missing)}


def _reason(summary: ShortSummary, name: str, key: str) -> str:
    if key in ("requests", "first_byte"):
        return "no object store was read" if name != "checkpoint" else "the checkpoints are in no object store"
    if name == "checkpoint":
        return "that part of checkpointing did not run"
    if not isinstance(summary, Summary) or not (summary.per_epoch or name == "per_eval"):
        return "no training epoch has finished"
    setup = summary.setup
    if "synthetic" in key:
        return "the synthetic pass follows the last epoch, and the run did not get there"
    if key == "au_meets_threshold" and summary.result.au_percent is not None:
        return "too much of the dataset was skipped"
    if key == "needed_bytes_per_second":
        return "the workload has no step time"
    if key.startswith("au_") or "_au_" in key:
        passes = summary.per_eval if "eval" in name + key else summary.per_epoch
        if not passes[-1].compute_seconds:
            return "the workload has no step time"
        if (setup.exclude_start_steps, setup.exclude_end_steps) == (1, 0):
            return "an epoch has only one step"
        return "metric.exclude_start_steps and exclude_end_steps leave no step to count"
    if key == "fetched_bytes_max":
        return "no counter gives an upper bound on this storage"
    if key == "evicted_percent" and summary.result.requests:
        return "no client caches an object store's reads"
    if key == "evicted_percent":
        return "the kernel does not tell for these files" if setup.cache == "evict" else "reader.cache is not evict"
    if key in ("storage_bytes_read", "peak_rss_bytes", "cores_of_others") or (
        setup.bytes_counted == "rchar" and any(part in key for part in ("read_", "bytes_read", "_io_"))
    ):
        return "this kernel does not keep that count in /proc"
    return f"the loader {setup.loader} does not measure it"
