"""DLIO's result files and keys, filled with measured figures."""

import itertools
import math
import os
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from .figures import ratio
from .folder import LOG, unwritable, write_json
from .rank import RankRecord
from .summary import CheckpointRead, CheckpointWrite, Pass, ShortSummary, Summary

_MAX_STEPS_LISTED = 50_000
_MAX_MEMORY_LISTINGS = 1000
_HOST_KEYS = ("hostname", "host_processor_name", "host_cpuinfo", "host_meminfo")

# Sites' scripts match these labels exactly. Each has a key of `metric`, with {} for mean or stdev, and its decimals.
_METRIC_LINES = (
    ("Training Accelerator Utilization [AU] (%)", "train_au_{}_percentage", 4),
    ("Training Throughput (samples/second)", "train_throughput_{}_samples_per_second", 4),
    ("Training I/O Throughput (MB/second)", "train_io_{}_MB_per_second", 4),
    ("train_au_meet_expectation", "train_au_meet_expectation", None),
    ("Checkpoint save duration (seconds)", "save_checkpoint_duration_{}_seconds", 4),
    ("Checkpoint save I/O Throughput (GB/second)", "save_checkpoint_io_{}_GB_per_second", 4),
    ("Checkpoint load duration (seconds)", "load_checkpoint_duration_{}_seconds", 4),
    ("Checkpoint load I/O Throughput (GB/second)", "load_checkpoint_io_{}_GB_per_second", 4),
    ("Eval Accelerator Utilization [AU] (%)", "eval_au_{}_percentage", 4),
    ("Eval Throughput (samples/second)", "eval_throughput_{}_samples_per_second", 6),
    ("Eval Throughput (MB/second)", "eval_io_{}_MB_per_second", 6),
    ("eval_au_meet_expectation", "eval_au_meet_expectation", None),
)


def timestamp(monotonic: float | None = None) -> str:
    """Local time, as DLIO writes it: now, or at an earlier reading of `time.monotonic`."""
    ago = 0.0 if monotonic is None else time.monotonic() - monotonic
    return datetime.fromtimestamp(time.time() - ago).isoformat(timespec="microseconds")


def log(folder: Path, *lines: str) -> None:
    try:
        with open(folder / LOG, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(f"{timestamp()} {line}\n" for line in lines)
    except OSError as error:
        raise unwritable(folder / LOG, error) from error


def proc_listing(name: str) -> dict[str, str]:
    """The `key: value` lines of a file in /proc. Of cpuinfo, those of the first processor."""
    with open(f"/proc/{name}", errors="backslashreplace") as file:
        pairs = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() != "processor"}


def may_cache(summary: ShortSummary, memory_gb: float) -> int:
    """DLIO's `potential_caching`: 1 if a host's share of the dataset fits in its memory."""
    return int(summary.data_size_per_host_GB < memory_gb)


def metric_lines(summary: ShortSummary) -> str:
    """The block that ends DLIO's log. A figure that was not measured is `nan`, which parses as a number."""
    figures = {key: math.nan if value is None else value for key, value in summary.metric.items()}
    lines = [f"Number of Simulated Accelerators: {summary.num_accelerators} "]
    for label, key, decimals in _METRIC_LINES:
        if key.format("mean") in figures:
            mean, stdev = figures[key.format("mean")], figures[key.format("stdev")]
            lines.append(f"{label}: {mean:.{decimals}f} ({stdev:.{decimals}f})" if decimals else f"{label}: {mean}")
    return "\n[METRIC] ".join(["Averaged metric over all steps/epochs", "=" * 58, *lines, "=" * 58])


def metric(summary: ShortSummary) -> dict[str, Any]:
    """The summary's `metric` section. DLIO's MB and GB are 2^20 and 2^30 bytes."""
    found: dict[str, Any] = {}
    if isinstance(summary, Summary):
        threshold = math.inf if summary.result.skipped_much else summary.setup.au_threshold_percent
        found |= _passes("train", summary.per_epoch, threshold) | _passes("eval", summary.per_eval, threshold)
    if checkpoint := summary.checkpoint:
        found["checkpoint_size_GB"] = checkpoint.bytes / 2**30
        for name, entries in (("save", checkpoint.per_write), ("load", checkpoint.per_read)):
            if entries:
                rates = [each.bytes_per_second / 2**30 for each in entries]
                found |= _mean_and_stdev(f"{name}_checkpoint_io", "GB_per_second", rates)
                found |= _mean_and_stdev(f"{name}_checkpoint_duration", "seconds", [each.seconds for each in entries])
    return found


def _passes(phase: str, passes: list[Pass], threshold: float) -> dict[str, Any]:
    if not passes:
        return {}
    au = [each.au_percent if each.compute_seconds else 0.0 for each in passes]
    throughput = [each.samples_per_second for each in passes]
    io = [each.read_bytes_per_second and each.read_bytes_per_second / 2**20 for each in passes]
    found = _mean_and_stdev(f"{phase}_au", "percentage", au)
    mean = found[f"{phase}_au_mean_percentage"]
    return found | {
        f"{phase}_au_percentage": au,
        f"{phase}_au_meet_expectation": "success" if mean is not None and mean >= threshold else "fail",
        f"{phase}_throughput_samples_per_second": throughput,
        **_mean_and_stdev(f"{phase}_throughput", "samples_per_second", throughput),
        **_mean_and_stdev(f"{phase}_io", "MB_per_second", io),
    }


def _mean_and_stdev(name: str, unit: str, values: Sequence[float | None]) -> dict[str, Any]:
    import statistics  # slow to load, and not needed before an epoch has ended

    measured = [value for value in values if value is not None]
    return {
        f"{name}_mean_{unit}": statistics.fmean(measured) if measured else None,
        f"{name}_stdev_{unit}": statistics.pstdev(measured) if measured else None,
    }


class RankFiles:
    """One rank's `<rank>_output.json` and `<rank>_per_epoch_stats.json`. An epoch is one block."""

    def __init__(self, rank: int, memory_bytes: int) -> None:
        self._rank, self._memory_gb = rank, memory_bytes / 2**30
        self._output: dict[str, dict[str, Any]] = {}
        self._stats: dict[str, dict[str, Any]] = {}
        self.steps_wanted = _MAX_STEPS_LISTED

    def add(self, record: RankRecord, epoch: int, *, training: bool) -> None:
        times, began = record.step_times()[: self.steps_wanted], record.began
        self.steps_wanted -= len(times)
        block = "block1" if training else "eval"
        output = self._output.setdefault(str(epoch), {})
        for key, value in {
            "load": (times[:, 1] - times[:, 0]).round(7).tolist(),
            "compute": (times[:, 2] - times[:, 1]).round(7).tolist(),
            "proc": (times[:, 3] - times[:, 0]).round(7).tolist(),
            "au": ratio(100 * record.running_compute, record.running),
            "throughput": record.samples / record.wall,
        }.items():
            output.setdefault(key, {})[block] = value
        if epoch <= _MAX_MEMORY_LISTINGS:
            output["host_meminfo"] = proc_listing("meminfo")
        span = {"start": timestamp(began), "end": timestamp(began + record.wall), "duration": f"{record.wall:.2f}"}
        self._stats.setdefault(str(epoch), dict(span))[block] = span

    def write(self, folder: Path, summary: ShortSummary) -> None:
        if not self._stats:  # DLIO gives a run of checkpoints alone one epoch, without steps
            self._stats["1"] = span = {"start": summary.start, "end": timestamp()}
            self._output["1"] = span | {key: {} for key in ("load", "compute", "proc", "au", "throughput")}
        stats, stats_of_dlio_2 = ({epoch: dict(each) for epoch, each in self._stats.items()} for _ in range(2))
        if checkpoint := summary.checkpoint:
            for epoch, writes in itertools.groupby(checkpoint.per_write, lambda each: str(each.epoch)):
                for number, span in enumerate(map(_checkpoint_span, writes), 1):
                    stats[epoch][f"save_ckpt{number}"] = span
                    stats_of_dlio_2[epoch][f"ckpt{number}"] = span | {"duration": f"{span['duration']:.2f}"}
            for number, span in enumerate(map(_checkpoint_span, checkpoint.per_read), 1):
                stats[next(reversed(stats))][f"load_ckpt{number}"] = span
        host = {key: getattr(summary, key) for key in _HOST_KEYS} | {
            "host_memory_GB": self._memory_gb,
            "host_cpu_count": os.cpu_count(),
            "potential_caching": may_cache(summary, self._memory_gb),
        }
        folder.mkdir(parents=True, exist_ok=True)  # hosts need not share it
        write_json(folder / f"{self._rank}_output.json", host | self._output)
        write_json(folder / f"{self._rank}_per_epoch_stats.json", stats)
        if self._rank == 0:
            write_json(folder / "per_epoch_stats.json", stats_of_dlio_2)


def _checkpoint_span(done: CheckpointWrite | CheckpointRead) -> dict[str, Any]:
    end = datetime.fromisoformat(str(done.start)) + timedelta(seconds=done.seconds)
    span = {"start": done.start, "end": end.isoformat(timespec="microseconds")}
    return span | {"duration": done.seconds, "throughput": done.bytes_per_second / 2**30}
