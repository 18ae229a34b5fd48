"""A finished result, ours or DLIO's, reduced to what a comparison needs: figures, how they were measured, settings."""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..config.settings import canonical
from ..core.errors import DataError
from .comparison import label
from .folder import LOG, RESULTS, SETTINGS, SUMMARY, read_summary
from .settings import dlios_settings, our_settings
from .sources import Run, Study, find_sources
from .study_results import LATENCIES, Scaling
from .summary import Pass, ShortSummary, Summary

Key = frozenset[tuple[str, str]]  # a point's swept settings

THROUGHPUT, UTILISATION, READ, EVALUATION = "samples/s", "utilisation", "read", "evaluation samples/s"
WRITTEN, RECOVERED, STALL, FED = "checkpoint write", "checkpoint read", "checkpoint stall", "accelerators fed"

_WHOLE, _MEAN = "over whole epochs", "as the mean of whole epochs"
_LATER_DLIO = "as DLIO after 2.0.0 does, for two steps fewer"
_FEW_SETTINGS = f"The baseline has no {SETTINGS}, so most of its settings are unknown."
_LEAST_CALLS = {"p50": 10, "p99": 1000}  # with fewer, a percentile rests on a handful of slow calls


class Series(NamedTuple):
    value: float
    samples: list[float]  # of the epochs, checkpoints or repeats


@dataclass
class Measured:
    """A run, or the runs of one point."""

    name: str = ""
    figures: dict[str, dict[str, Series]] = field(default_factory=dict)  # by name, and then by method
    facts: dict[str, Any] = field(default_factory=dict)  # settings, hosts and versions
    flaw: str | None = None  # why it is no valid measurement, worded to follow its name

    def add(self, name: str, method: str, value: float | None, samples: Iterable[float | None] = ()) -> None:
        """Without `value`, the figure is the mean of `samples`. DLIO writes 0 or NaN where it measured nothing."""
        found = [each for each in samples if each and 0 < each < math.inf]
        if value or found:
            self.figures.setdefault(name, {})[method] = Series(value or statistics.fmean(found), found)


@dataclass
class Outcome:
    """A whole results folder."""

    folder: Path
    kind: str  # "sweep" for a plain run too, which is a sweep of one point
    start: str
    tag: str | None
    status: str
    points: dict[Key, Measured]
    remarks: list[str] = field(default_factory=list)
    is_dlios: bool = False


def key_of(settings: dict[str, str]) -> Key:
    return frozenset((canonical(key), value) for key, value in settings.items())


def read_outcome(path: Path) -> Outcome:
    """`path` is a results folder or a file in it."""
    path = path.expanduser().absolute()
    folder = path.parent if path.is_file() else path
    with suppress(OSError, ValueError, RecursionError):  # `find_sources` has the message
        content = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(content, dict) and "metric" in content and "schema_version" not in content:
            return _of_dlio(folder, content)
    first, *others = find_sources([path])
    if others:
        raise DataError(f"{path} holds {len(others) + 1:,} results. Name one of them, such as {others[-1].folder}.")
    return outcome_of(first)


def outcome_of(source: Run | Study) -> Outcome:
    if isinstance(source, Run):
        summary, points = source.summary, {key_of({}): _of_run(source.summary, source.folder)}
        lacks = [] if (source.folder / SETTINGS).exists() else [_FEW_SETTINGS]
        return Outcome(source.folder, "sweep", summary.start, summary.tag, summary.status, points, lacks)
    results, points = source.results, {}
    for point in results.points:
        folders = [source.folder / run.folder for run in point.runs]
        for folder in (folder for folder in folders if not (folder / SUMMARY).exists()):
            raise DataError(f"{folder / SUMMARY} is missing. A comparison needs the runs' folders beside {RESULTS}.")
        measured = points[key_of(point.settings)] = _of_repeats([_of_run(read_summary(one), one) for one in folders])
        measured.name = label(point.settings) if point.settings else ""
        measured.flaw = f"was refused: {point.reason}" if point.reason else measured.flaw
    if isinstance(scaling := results.conclusion, Scaling) and scaling.accelerators is not None:
        points[key_of({})] = Measured(figures={FED: {"by the search": Series(scaling.accelerators, [])}})
    return Outcome(source.folder, results.kind, results.start, results.tag, results.status, points)


def _of_repeats(runs: Sequence[Measured]) -> Measured:
    """With repeats, a figure's samples are the runs and not the epochs, since runs show the noise better."""
    if len(runs) < 2:
        return runs[0] if runs else Measured(flaw="has no finished run")
    point = Measured(facts=runs[0].facts, flaw=next((run.flaw for run in runs if run.flaw), None))
    for name, methods in runs[0].figures.items():
        for method in methods:
            values = [found.value for run in runs if (found := run.figures.get(name, {}).get(method))]
            point.add(name, method, statistics.median(values), values)
    return point


def _of_run(summary: ShortSummary, folder: Path) -> Measured:
    run = Measured(facts=our_settings(folder / SETTINGS))
    if summary.result.skipped_much:
        run.flaw = f"skipped {summary.result.skipped_percent:.0f}% of the dataset as damaged"
    if done := summary.checkpoint:
        run.facts |= {
            "program": "dlio_imagepipe",
            "checkpoint bytes": done.bytes,
            "checkpoint cache": done.cache,
            "checkpoint file system": done.file_system,
            "ranks": done.ranks,
            "hosts": summary.num_hosts or None,
        }
        writes, reads = ([each.bytes_per_second for each in entries] for entries in (done.per_write, done.per_read))
        run.add(WRITTEN, "until it is durable", done.write_bytes_per_second, writes)
        run.add(RECOVERED, "after eviction", done.read_bytes_per_second, reads)
        if done.asynchronous:
            run.add(STALL, "for each checkpoint", None, (each.stall_seconds for each in done.per_write))
    if isinstance(summary, Summary):
        _add_passes(run, summary)
        run.facts = _facts(summary) | run.facts
    return run


def _add_passes(run: Measured, summary: Summary) -> None:
    result, epochs, setup = summary.result, summary.per_epoch, summary.setup
    steps = _steps_counted(setup.exclude_start_steps, setup.exclude_end_steps)
    rates, busy = [each.samples_per_second for each in epochs], [each.au_percent for each in epochs]
    run.add(THROUGHPUT, _WHOLE, result.samples_per_second, rates)
    run.add(UTILISATION, f"over all epochs, {steps}", result.au_percent, busy)
    if not result.checkpoint_seconds:  # DLIO stops its clock for a checkpoint between steps
        run.add(THROUGHPUT, _MEAN, None, rates)
        run.add(THROUGHPUT, f"{_LATER_DLIO}, {steps}", None, map(_rate_of_later_dlio, epochs))
        run.add(UTILISATION, f"as the mean of epochs, {steps}", None, busy)
    run.add(EVALUATION, _MEAN, None, (each.samples_per_second for each in summary.per_eval))
    counted = f"by counting {summary.setup.bytes_counted}"
    run.add(READ, counted, result.read_bytes_per_second, (each.read_bytes_per_second for each in epochs))
    for call, percentile in LATENCIES.values():
        histogram = getattr(summary.histograms, call)
        if histogram and histogram.count >= _LEAST_CALLS[percentile]:
            method = "for each step" if call == "wait" else f"in {summary.setup.loader}, {counted}"
            run.add(f"{call.replace('_', ' ')} {percentile}", method, getattr(histogram, f"{percentile}_seconds"))


def _rate_of_later_dlio(epoch: Pass) -> float | None:
    seconds = sum(epoch.breakdown(running=True).values())
    return epoch.samples * (1 - 2 / epoch.steps) / seconds if seconds else None


def _steps_counted(first: int, last: int) -> str:
    return f"without the first {first} and last {last} steps"


def _facts(summary: Summary) -> dict[str, Any]:
    setup, dataset, versions = summary.setup, summary.dataset, dict(summary.versions)
    versions |= versions.pop("engine", {})
    return {
        "program": "dlio_imagepipe",
        "name": setup.workload,
        "reader.data_loader": setup.loader,
        "reader.decode": setup.decode,
        "reader.batch_size": setup.batch_size,
        "accelerators": summary.num_accelerators,
        "ranks": setup.ranks,
        "hosts": summary.num_hosts,
        "cores": setup.cores,
        "cache state": summary.result.cache,
        "files": dataset.files,
        "stored bytes": None if dataset.stored_bytes_estimated else dataset.stored_bytes,
        "file system": dataset.file_system.get("type"),
        "mount options": dataset.file_system.get("options"),
        "kernel": " and ".join(sorted({host.kernel for host in summary.hosts})),
        **{f"version of {name}": version for name, version in versions.items()},
    }


class _DlioMetric(msgspec.Struct):
    train_throughput_samples_per_second: list[float | None] = []
    train_au_percentage: list[float | None] = []
    eval_throughput_samples_per_second: list[float | None] = []
    train_io_mean_MB_per_second: float | None = None
    save_checkpoint_io_mean_GB_per_second: float | None = None
    load_checkpoint_io_mean_GB_per_second: float | None = None


class _DlioSummary(msgspec.Struct):
    start: str
    metric: _DlioMetric
    num_accelerators: int
    num_hosts: int | None = None
    num_files_train: int | None = None


def _of_dlio(folder: Path, content: dict[str, Any]) -> Outcome:
    try:
        summary = msgspec.convert(content, _DlioSummary)
    except msgspec.ValidationError as error:
        raise DataError(f"{folder / SUMMARY} is neither ours nor a whole summary of DLIO ({error}).") from error
    settings = dlios_settings(folder / ".hydra" / SETTINGS) or dlios_settings(folder / "dlio_config" / SETTINGS)
    metric, remarks = summary.metric, []
    facts = {"program": "DLIO", "accelerators": summary.num_accelerators, "hosts": summary.num_hosts}
    run = Measured(facts=facts | {"files": summary.num_files_train, "reader.decode": True} | settings)
    if not settings:
        remarks.append("The baseline has no readable .hydra/config.yaml, so most of its settings are unknown.")
    if (is_later := _is_later_dlio(folder)) is None:
        remarks.append(f"Without its {LOG}, the baseline's rates are taken to be defined as in DLIO 2.0.0.")
    steps = _steps_counted(settings.get("metric.exclude_start_steps", 1), settings.get("metric.exclude_end_steps", 0))
    run.add(
        THROUGHPUT, f"{_LATER_DLIO}, {steps}" if is_later else _MEAN, None, metric.train_throughput_samples_per_second
    )
    run.add(UTILISATION, f"as the mean of epochs, {steps}", None, metric.train_au_percentage)
    run.add(EVALUATION, _MEAN, None, _evaluation_rates(folder, summary))
    run.add(READ, "as samples times their nominal size", None, [metric.train_io_mean_MB_per_second])
    run.add(WRITTEN, "by one rank's clock, with no fsync", None, [metric.save_checkpoint_io_mean_GB_per_second])
    run.add(RECOVERED, "by one rank's clock", None, [metric.load_checkpoint_io_mean_GB_per_second])
    remarks.append("DLIO's summary has no latencies.")
    return Outcome(folder, "sweep", summary.start, None, "complete", {key_of({}): run}, remarks, is_dlios=True)


def _evaluation_rates(folder: Path, summary: _DlioSummary) -> list[float]:
    """DLIO lists each rank's own rates one after another, where for training it adds them up."""
    rates, count = [rate or 0.0 for rate in summary.metric.eval_throughput_samples_per_second], 0
    for name in ("per_epoch_stats.json", "0_per_epoch_stats.json"):
        with suppress(OSError, msgspec.DecodeError, RecursionError):
            epochs = msgspec.json.decode((folder / name).read_bytes(), type=dict[str, dict[str, Any]])
            count = sum("eval" in epoch for epoch in epochs.values())
    if summary.num_accelerators == 1 or len(rates) == count:
        return rates
    return [sum(rates[each::count]) for each in range(count)] if len(rates) == count * summary.num_accelerators else []


def _is_later_dlio(folder: Path) -> bool | None:
    """DLIO's results name no version. Those after 2.0.0 log each block's step time."""
    if (folder / "0_per_epoch_stats.json").exists():
        return True
    try:
        with open(folder / LOG, "rb") as log:
            return any(b"Computation time per step" in line for line in log)
    except OSError:
        return None
