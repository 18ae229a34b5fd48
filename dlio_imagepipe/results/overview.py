"""A run's settings and main figures in words. The terminal prints them as rows, and the report as lists and tiles."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from ..core import units
from .cache_state import checkpoint_doubt, witness_names
from .summary import Checkpoints, Requests, Summary
from .wording import WHOLE_EPOCHS, as_typed, counted_steps, megabytes, per_second, percent


class Figure(NamedTuple):
    name: str
    value: str
    remark: str


def settings(summary: Summary) -> dict[str, str]:
    setup, dataset = summary.setup, summary.dataset
    kind = " ".join(word for word in (setup.compute, setup.accelerator) if word and word != "none")
    accelerators = units.count(summary.num_accelerators, f"{kind} accelerator")
    step = f"a step of {units.duration(setup.step_seconds)}" if setup.step_seconds else "no step time"
    counts = f"{units.count(dataset.samples, 'sample')} in {units.count(dataset.files, 'file')}"
    size = ("about " if dataset.stored_bytes_estimated else "") + units.size(dataset.stored_bytes)
    return {
        "Tag": summary.tag or "",
        "Workload": f"{setup.workload}: {accelerators}, batch {setup.batch_size:,}, {step}",
        "Data": f"{dataset.path} on {dataset.file_system['type']}",
        "Format": f"{dataset.format}: {counts}, {size}",
        "Loader": f"{setup.loader} ({setup.route})",
        "Reading": f"{setup.access} access, decoding {'on' if setup.decode else 'off'}"
        f"{', checksums on' if setup.checksum else ''}, cache mode {setup.cache}",
        "Clients": f"{units.count(setup.ranks, 'rank')} on {units.count(summary.num_hosts, 'host')}, "
        f"{units.count(setup.cores, 'core')}",
        "Changed": ", ".join(
            f"{key.removeprefix('workload.').removesuffix('.mean')}={as_typed(new)} (was {as_typed(old)})"
            for key, (old, new) in setup.changes.items()
        ),
    }


def figures(summary: Summary) -> list[Figure]:
    result, setup = summary.result, summary.setup
    synthetic = _phrase(result.percent_of_synthetic if setup.step_seconds else None, "{} of synthetic, ", percent)
    cache = f"cache {result.cache}" + (", by the kernel's rchar" if setup.bytes_counted == "rchar" else "")
    cache += "" if (names := witness_names(summary)) == "none" else f", witness {names}"
    decoded = _phrase((setup.decode and result.decoded_bytes_per_second) or None, "; {} decoded", per_second)
    read = _phrase(result.read_bytes_per_second or None, "; this run read {} in all", megabytes)
    user = "by one accelerator of the real workload" if setup.shrunk_by else "by one accelerator, of this data"
    outcome = f"{'meets' if result.au_meets_threshold else 'misses'} {setup.au_threshold_percent:g}%"
    outcome += " on shrunken samples" if setup.shrunk_by else ""
    outcome = "not judged" if result.au_meets_threshold is None else outcome
    waits = _phrase(result.wait_p50_seconds, "p50 {}, ") + _phrase(result.wait_max_seconds, "max {}, ")
    first_batch = _phrase(result.time_to_first_batch_seconds, "; first batch {}")
    found = [
        Figure(
            "Throughput", _phrase(result.samples_per_second, "{} samples/s", units.number), synthetic + WHOLE_EPOCHS
        ),
        Figure("Read", _phrase(result.read_bytes_per_second, "{}", per_second), cache + decoded),
        _requests(result.requests),
        Figure("Needed", _phrase(result.needed_bytes_per_second, "{}", megabytes), f"{user}{read}"),
        Figure("Utilisation", _phrase(result.au_percent, "{}", percent), f"{outcome}, {counted_steps(setup)}"),
        Figure("Data wait", _phrase(result.wait_p99_seconds, "p99 {}"), waits + WHOLE_EPOCHS + first_batch),
        Figure("CPU", _phrase(result.cpu_seconds_per_sample, "{}"), "for each sample"),
        Figure("Memory", _phrase(result.peak_rss_bytes, "{}", units.size), "the peak of the largest rank"),
    ]
    return [figure for figure in found if figure.value]


def checkpoint_figures(done: Checkpoints) -> list[Figure]:
    place = f"over all ranks, on {done.file_system}" if done.writes or done.reads else "none was due"
    durable = "until the store confirmed each object" if done.requests else "with fsync"
    written = f"{units.count(done.writes, 'checkpoint')} in {units.duration(done.write_seconds)}, {durable}"
    recovered = f"{units.count(done.reads, 'checkpoint')}, cache {done.cache}, verified"
    recovered += f". {doubt.removesuffix('.')}" if (doubt := checkpoint_doubt(done)) else ""
    method = f"{units.count(done.streams, 'stream')} a rank" + ", direct" * done.direct
    method += ", asynchronous" * done.asynchronous
    limits = checkpoint_limits(done)
    found = [
        Figure("Checkpoint", units.size(done.bytes), place),
        Figure("Full size", _phrase(done.full_bytes if limits else None, "{}", units.size), limits),
        Figure("Writer", done.writer, method),
        Figure("Written", _phrase(done.write_bytes_per_second, "{}", per_second), written),
        Figure("Recovered", _phrase(done.read_bytes_per_second, "{}", per_second), recovered),
        _requests(done.requests, " for checkpoints"),
        Figure("Stalled", _phrase(done.training_seconds_lost, "{}"), "the seconds of training lost to checkpoints"),
        *(_asynchronous_figures(done) if done.asynchronous and done.writes else ()),
    ]
    return [figure for figure in found if figure.value]


def checkpoint_limits(done: Checkpoints) -> str:
    """How the run falls short of the job that it stands for. Empty if it does not."""
    limits = []
    if done.ranks != done.full_ranks:
        limits.append(f"a subset, {done.ranks:,} of {done.full_ranks:,} ranks")
    if done.shrunk_by > 1:
        limits.append(f"shrunk {units.number(done.shrunk_by)} times, so no storage result")
    return "this run is " + " and ".join(limits) if limits else ""


def _asynchronous_figures(done: Checkpoints) -> list[Figure]:
    stall = fmean(each.stall_seconds or 0 for each in done.per_write)
    durable = fmean(each.durable_seconds or 0 for each in done.per_write)
    found = [
        Figure("Stall", units.duration(stall), "for each checkpoint: the snapshot, and any wait for the one before"),
        Figure("Durable", units.duration(durable), "after each checkpoint was due"),
    ]
    if during := done.steps_during_writes:
        between = done.steps_between_writes
        usual = "no step ran without one"
        if between:
            usual = f"else {units.duration(between.mean_wait_seconds)} of {units.duration(between.mean_seconds)}"
        remark = f"the mean data wait in a step of {units.duration(during.mean_seconds)} beside a write; {usual}"
        found.append(Figure("Meanwhile", units.duration(during.mean_wait_seconds), remark))
    return found


def _requests(requests: Requests | None, purpose: str = "") -> Figure:
    if requests is None:
        return Figure("Requests", "", "")
    first_byte = _phrase(requests.first_byte_p50_seconds, "; first byte p50 {}")
    first_byte += _phrase(requests.first_byte_p99_seconds, ", p99 {}")
    remark = f"{requests.retries:,} retried, {requests.throttled:,} throttled{first_byte}"
    return Figure("Requests", f"{requests.count:,}{purpose}", remark)


def _phrase(value: float | None, phrase: str, show: Callable[[float], str] = units.duration) -> str:
    """The value in `phrase`, or an empty text if it was not measured."""
    return "" if value is None else phrase.format(show(value))
