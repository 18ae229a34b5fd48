"""The formulas that turn the ranks' records into the summary's figures. docs/metrics.md has each in words."""

import mmap
from collections.abc import Sequence
from copy import copy

import numpy as np
from msgspec.structs import asdict, replace

from ..storage.base import Fetched
from . import dlio, histogram, timeline
from .cache_state import MEMORY_MULTIPLE, STEPS_AN_EPOCH, cache_state, common_state
from .caveats import notes, unavailable
from .figures import known, ratio, whole
from .summary import (
    Evicted,
    Histograms,
    Host,
    HostWitness,
    Pass,
    Rank,
    Requests,
    Result,
    Rules,
    ShortSummary,
    Skipped,
    Summary,
    TimeBreakdown,
)
from .totals import MAX_SKIPPED_LISTED, Totals, requests_of
from .verdict import judge

_MAX_RANKS_LISTED = 256
_READS_ALL = 0.9  # a short epoch's samples may be this much smaller than the mean by chance


def add_pass(
    summary: Summary, done: Totals, epoch: int, dataset_samples: int, evicted: Evicted, *, training: bool
) -> Pass:
    ranks, samples, wall = done.ranks, round(done.ranks.samples.sum()), float(done.ranks.wall.max())
    # Hosts may keep node-local copies on different kinds of file system.
    witnesses = {host.file_system: host.witness for host in summary.hosts}
    kinds = np.array([host.file_system for host in summary.hosts])[done.host_of_rank]
    entry = Pass(
        epoch=epoch,
        steps=done.steps,
        seconds=wall,
        samples=samples,
        samples_dropped=dataset_samples - samples,
        samples_skipped=round(ranks.skipped.sum()),
        samples_per_second=samples / wall,
        au_percent=_utilisation(ranks),
        bytes_read=whole(ranks.bytes_read.sum()),
        read_bytes_per_second=ratio(ranks.bytes_read.sum(), wall),
        storage_bytes_read=whole(ranks.storage_bytes.sum()),
        decoded_bytes=whole(ranks.decoded_bytes.sum()),
        opens=whole(ranks.opens.sum()),
        reads=whole(ranks.reads.sum()),
        requests=_requests(done),
        cache=common_state(_cache(summary, ranks[kinds == kind], witness) for kind, witness in witnesses.items()),
        fetched_bytes_min=round(ranks.least_fetched.sum()),
        fetched_bytes_max=whole(ranks.most_fetched.sum()),
        evicted_percent=evicted.percent,
        eviction_opens=evicted.opens,
        cpu_seconds=float(ranks.cpu.sum()),
        peak_rss_bytes=whole(ranks.peak_rss.max()),
        time_to_first_batch_seconds=float(ranks.first_wait.max()),
        order_digest=f"{done.digest:016x}",
        **asdict(_breakdown(ranks)),
    )
    (summary.per_epoch if training else summary.per_eval).append(entry)
    skipped = [*summary.skipped, *(Skipped(int(sample_id), reason) for sample_id, reason in done.skipped)]
    summary.skipped = list(dict.fromkeys(skipped))[:MAX_SKIPPED_LISTED]
    return entry


def summarise(so_far: ShortSummary, epochs: Totals | None, warnings: Sequence[str] = ()) -> ShortSummary:
    """A copy of the summary with all that follows from its passes. `epochs` is the sum of the training epochs."""
    summary = copy(so_far)
    if isinstance(summary, Summary):
        summary.result = replace(summary.result, skipped_percent=_skipped_percent(summary))
        summary.rules, summary.epochs = _rules(summary), len(summary.per_epoch)
        if epochs:
            summary.result = _result(summary, epochs)
            summary.hosts, summary.ranks = _hosts(summary, epochs), _ranks(epochs)
            summary.histograms = Histograms(*map(histogram.describe, epochs.histograms))
            queued = max(summary.setup.lookahead_samples, epochs.ranks.peak_ready.max() * summary.setup.batch_size)
            spans = timeline.describe(epochs.spans, summary.setup.ranks)
            summary.timeline = timeline.without_bursts(spans, queued * summary.num_accelerators)
        summary.verdict = judge(summary, epochs)
        summary.result.bottleneck = summary.verdict.bottleneck
        summary.notes = [*warnings, *notes(summary), *summary.notes]
    summary.metric = dlio.metric(summary)
    summary.potential_caching = [dlio.may_cache(summary, memory) for memory in summary.host_memory_GB]
    summary.unavailable = unavailable(summary) | summary.unavailable
    return summary


def _result(summary: Summary, epochs: Totals) -> Result:
    ranks, setup, sample_bytes = epochs.ranks, summary.setup, _bytes_per_sample(summary, epochs.ranks)
    wall, samples, longest_wait = summary.seconds, float(ranks.samples.sum()), float(ranks.peak_wait.max())
    au = _utilisation(ranks)
    return replace(
        summary.result,
        samples_per_second=samples / wall,
        au_percent=au,
        au_meets_threshold=None if au is None or summary.result.skipped_much else au >= setup.au_threshold_percent,
        percent_of_synthetic=ratio(100 * samples / wall, summary.result.synthetic_samples_per_second),
        read_bytes_per_second=ratio(ranks.bytes_read.sum(), wall),
        needed_bytes_per_second=ratio((setup.real_sample_bytes or sample_bytes) * setup.batch_size, setup.step_seconds),
        decoded_bytes_per_second=ratio(ranks.decoded_bytes.sum(), wall),
        read_amplification=ratio(ranks.bytes_read.sum(), samples * sample_bytes),
        opens_per_second=ratio(ranks.opens.sum(), wall),
        reads_per_second=ratio(ranks.reads.sum(), wall),
        requests=_requests(epochs),
        cpu_seconds_per_sample=ratio(ranks.cpu.sum(), samples),
        time_to_first_batch_seconds=summary.per_epoch[0].time_to_first_batch_seconds,
        peak_rss_bytes=whole(ranks.peak_rss.max()),
        wait_p50_seconds=min(histogram.percentile(epochs.wait_histogram, 50), longest_wait),
        wait_p99_seconds=min(histogram.percentile(epochs.wait_histogram, 99), longest_wait),
        wait_max_seconds=longest_wait,
        queue_depth=known(ranks.ready.mean() / epochs.steps),
        cache=common_state(epoch.cache for epoch in summary.per_epoch),
        **asdict(_breakdown(ranks)),
    )


def _requests(done: Totals) -> Requests | None:
    totals = (done.ranks[name].sum() for name in ("requests", "retries", "throttled_requests", "backoff"))
    return None if np.isnan(done.ranks.requests).any() else requests_of(done.first_byte_histogram, *totals)


def _bytes_per_sample(summary: Summary, ranks: np.recarray) -> float:
    """The stored bytes of a sample alone. Files may hold other arrays too, which no accelerator needs."""
    dataset, read = summary.dataset, float(ranks.bytes_read.sum() / ranks.samples.sum())
    is_counted = summary.setup.bytes_counted == "reads" or ranks.reads.sum() > 0  # rchar alone misses mapped files
    reads_a_part = is_counted and 0 < read < _READS_ALL * dataset.stored_bytes_per_sample
    return dataset.needed_bytes_per_sample or (read if reads_a_part else dataset.stored_bytes_per_sample)


def _utilisation(ranks: np.recarray) -> float | None:
    return ratio(100 * ranks.running_compute.sum(), ranks.running.sum()) or None


def _breakdown(ranks: np.ndarray) -> TimeBreakdown:
    """Of the mean of these ranks."""

    def mean(seconds: np.ndarray) -> float:
        return max(float(seconds.mean()), 0.0)

    running_wait = ranks["wait"] - ranks["uncounted_wait"]
    named = ranks["wait"] + ranks["compute"] + ranks["barrier"] + ranks["checkpoint"]
    running_named = ranks["running_compute"] + ranks["running_barrier"] + ranks["running_checkpoint"] + running_wait
    return TimeBreakdown(
        wait_seconds=mean(ranks["wait"]),
        compute_seconds=mean(ranks["compute"]),
        barrier_seconds=mean(ranks["barrier"]),
        checkpoint_seconds=mean(ranks["checkpoint"]),
        other_seconds=mean(ranks["wall"] - named),
        running_wait_seconds=mean(running_wait),
        running_compute_seconds=mean(ranks["running_compute"]),
        running_barrier_seconds=mean(ranks["running_barrier"]),
        running_checkpoint_seconds=mean(ranks["running_checkpoint"]),
        running_other_seconds=mean(ranks["running"] - running_named),
    )


def _skipped_percent(summary: Summary) -> float:
    """The share of the dataset that the worst pass did not read, with the files that the index left out."""
    dataset, passes = summary.dataset, summary.per_epoch + summary.per_eval
    replaced = max((min(each.samples_skipped / each.samples, 1.0) for each in passes), default=0.0)
    left_out = max(  # one damaged file may hold most of the samples
        dataset.files_left_out / (dataset.files + dataset.files_left_out),
        ratio(dataset.bytes_left_out, dataset.stored_bytes + dataset.bytes_left_out) or 0.0,
    )
    return 100 * (left_out + replaced * (1 - left_out))


def _rules(summary: Summary) -> Rules:
    stored, memory = summary.dataset.stored_bytes, sum(host.usable_memory_bytes for host in summary.hosts)
    return Rules(
        dataset_over_memory=stored / memory,
        fits_in_memory=stored < memory,
        meets_memory_rule=stored >= MEMORY_MULTIPLE * memory,
        meets_step_rule=any(epoch.steps >= STEPS_AN_EPOCH for epoch in summary.per_epoch),
    )


def _cache(summary: Summary, ranks: np.ndarray, witness: HostWitness) -> str:
    read, direct = float(ranks["bytes_read"].sum()), summary.setup.cache == "direct"
    if read > 0 and witness.in_pages and summary.dataset.files == summary.dataset.samples and not direct:
        read = max(read, float(ranks["samples"].sum()) * mmap.PAGESIZE)  # the kernel fetches a page of any small file
    return cache_state(read, Fetched(ranks["least_fetched"].sum(), ranks["most_fetched"].sum()), direct=direct)


def _ranks(epochs: Totals) -> list[Rank]:
    """Of a large job, the ranks that waited most, and as many spread evenly over the rest."""
    ranks, hosts = epochs.ranks, epochs.host_of_rank
    listed = np.argsort(-ranks.wait, kind="stable")
    if len(listed) > _MAX_RANKS_LISTED:
        half = _MAX_RANKS_LISTED // 2
        listed = np.concatenate([listed[:half], listed[np.linspace(half, len(listed) - 1, half).round().astype(int)]])
    return [
        Rank(
            rank=rank,
            host=int(hosts[rank]),
            cpu_seconds=float(ranks.cpu[rank]),
            bytes_read=whole(ranks.bytes_read[rank]),
            peak_rss_bytes=whole(ranks.peak_rss[rank]),
            **asdict(_breakdown(np.asarray(ranks[rank : rank + 1]))),
        )
        for rank in sorted(listed.tolist())
    ]


def _hosts(summary: Summary, epochs: Totals) -> list[Host]:
    wall, ends = summary.seconds, np.cumsum([host.ranks for host in summary.hosts])
    groups = np.split(np.asarray(epochs.ranks)[np.argsort(epochs.ranks.host, kind="stable")], ends[:-1])
    return [
        replace(
            host,
            samples_per_second=float(own["samples"].sum()) / wall,
            read_bytes_per_second=ratio(own["bytes_read"].sum(), wall),
            cpu_percent=ratio(100 * own["cpu"].sum(), wall * host.cores),
            cores_of_others=_cores_of_others(host, own),
            throttled_seconds=float(own["throttled"].max()),
            wait_seconds=float(own["wait"].mean()),
            cache=_cache(summary, own, host.witness),
        )
        for host, own in zip(summary.hosts, groups, strict=True)
    ]


def _cores_of_others(host: Host, own: np.ndarray) -> float | None:
    """The kernel counts in ticks, so a short epoch can seem to have more busy cores than there are."""
    wall = own["wall"].mean()
    busy = host.allowed_cores * np.minimum(own["cores_busy"].mean(), wall)
    return known(np.maximum(busy - own["cpu"].sum(), 0) / wall)
