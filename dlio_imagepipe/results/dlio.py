"""DLIO's result files and keys, filled with measured figures."""

import math
import os
import statistics
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from .figures import ratio
from .folder import LOG, unwritable, write_json
from .rank import RankRecord
from .summary import Pass, ShortSummary, Summary

_MOST_STEPS_LISTED = 50_000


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
    measured = [value for value in values if value is not None]
    return {
        f"{name}_mean_{unit}": statistics.fmean(measured) if measured else None,
        f"{name}_stdev_{unit}": statistics.pstdev(measured) if measured else None,
    }


class RankFiles:
    """One rank's `<rank>_output.json` and `<rank>_per_epoch_stats.json`. An epoch is one block."""

    def __init__(self, rank: int, memory_bytes: int) -> None:
        self._rank = rank
        self._output: dict[str, Any] = {"host_memory_GB": memory_bytes / 2**30, "host_cpu_count": os.cpu_count()}
        self._stats: dict[str, dict[str, Any]] = {}
        self.steps_wanted = _MOST_STEPS_LISTED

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
        span = {"start": timestamp(began), "end": timestamp(began + record.wall), "duration": f"{record.wall:.2f}"}
        self._stats.setdefault(str(epoch), dict(span))[block] = span

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)  # hosts need not share it
        write_json(folder / f"{self._rank}_output.json", self._output)
        write_json(folder / f"{self._rank}_per_epoch_stats.json", self._stats)
