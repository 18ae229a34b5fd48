"""DLIO's result files and keys, filled with measured figures."""

import math
import os
import statistics
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .figures import RankFigures, ratio
from .folder import LOG, unwritable, write_json
from .ledger import Ledger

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


def summary_keys(ledger: Ledger) -> dict[str, Any]:
    context = ledger.context
    per_file = context.dataset["samples"] / context.dataset["files"]
    threshold = math.inf if ledger.skipped_much else context.setup["au_threshold_percent"]
    return {
        "num_accelerators": context.accelerators,
        "num_hosts": len(context.hosts),
        "host_memory_GB": [host["memory_bytes"] / 2**30 for host in context.hosts],
        "host_cpu_count": [host["cpu_count"] for host in context.hosts],
        "num_files_train": context.dataset["files"] if context.trains else 0,
        "num_files_eval": context.eval_files,
        "num_samples_per_file": int(per_file) if per_file.is_integer() else per_file,
        "epochs": len(ledger.per_epoch),
        "metric": _metric("train", ledger.per_epoch, threshold) | _metric("eval", ledger.per_eval, threshold),
    }


def _metric(phase: str, passes: list[dict[str, Any]], threshold: float) -> dict[str, Any]:
    if not passes:
        return {}
    au = [entry["au_percent"] if entry["compute_seconds"] else 0.0 for entry in passes]
    throughput = [entry["samples_per_second"] for entry in passes]
    io = [None if (rate := entry["read_bytes_per_second"]) is None else rate / 2**20 for entry in passes]
    metric: dict[str, Any] = {f"{phase}_au_percentage": au, f"{phase}_throughput_samples_per_second": throughput}
    for name, unit, values in (
        ("au", "percentage", au),
        ("throughput", "samples_per_second", throughput),
        ("io", "MB_per_second", io),
    ):
        measured = [value for value in values if value is not None]
        metric[f"{phase}_{name}_mean_{unit}"] = statistics.fmean(measured) if measured else None
        metric[f"{phase}_{name}_stdev_{unit}"] = statistics.pstdev(measured) if measured else None
    mean = metric[f"{phase}_au_mean_percentage"]
    metric[f"{phase}_au_meet_expectation"] = "success" if mean is not None and mean >= threshold else "fail"
    return metric


def checkpoint_metric(section: dict[str, Any]) -> dict[str, float]:
    """The keys under `metric` for the summary's `checkpoint` section. DLIO's GB is 2^30 bytes."""
    metric = {"checkpoint_size_GB": section["bytes"] / 2**30}
    for phase, entries in (("save", section["per_write"]), ("load", section["per_read"])):
        for name, unit, values in (
            ("io", "GB_per_second", [entry["bytes_per_second"] / 2**30 for entry in entries]),
            ("duration", "seconds", [entry["seconds"] for entry in entries]),
        ):
            if values:
                metric[f"{phase}_checkpoint_{name}_mean_{unit}"] = statistics.fmean(values)
                metric[f"{phase}_checkpoint_{name}_stdev_{unit}"] = statistics.pstdev(values)
    return metric


class RankFiles:
    """One rank's `<rank>_output.json` and `<rank>_per_epoch_stats.json`. An epoch is one block."""

    def __init__(self, rank: int, memory_bytes: int) -> None:
        self._rank = rank
        self._output: dict[str, Any] = {"host_memory_GB": memory_bytes / 2**30, "host_cpu_count": os.cpu_count()}
        self._stats: dict[str, dict[str, Any]] = {}
        self.steps_wanted = _MOST_STEPS_LISTED

    def add(
        self, epoch: int, began: float, figures: RankFigures, times: NDArray[np.float64], *, training: bool
    ) -> None:
        """`times` has a row a step: its start, and the ends of its wait, compute, barrier and checkpoint."""
        times = times[: self.steps_wanted]
        self.steps_wanted -= len(times)
        block = "block1" if training else "eval"
        output = self._output.setdefault(str(epoch), {})
        for key, value in {
            "load": (times[:, 1] - times[:, 0]).round(7).tolist(),
            "compute": (times[:, 2] - times[:, 1]).round(7).tolist(),
            "proc": (times[:, 3] - times[:, 0]).round(7).tolist(),
            "au": ratio(100 * figures.running_compute, figures.running),
            "throughput": figures.samples / figures.wall,
        }.items():
            output.setdefault(key, {})[block] = value
        span = {"start": timestamp(began), "end": timestamp(began + figures.wall), "duration": f"{figures.wall:.2f}"}
        self._stats.setdefault(str(epoch), dict(span))[block] = span

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)  # hosts need not share it
        write_json(folder / f"{self._rank}_output.json", self._output)
        write_json(folder / f"{self._rank}_per_epoch_stats.json", self._stats)
