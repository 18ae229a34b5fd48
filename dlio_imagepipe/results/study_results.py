"""The record of a study. results.json is this record serialised, and docs/study.md defines each field."""

import statistics
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType, field

from .cache_state import checkpoint_doubt, common_state, doubt, is_in_memory, witness_names
from .overview import checkpoint_limits
from .summary import SCHEMA_VERSION, Conclusion, Histograms, ShortSummary, Summary

T = TypeVar("T")
C = TypeVar("C", bound=Conclusion)

RATE, EFFICIENCY = "samples_per_second", "samples_per_cpu_second"
CHECKPOINT_WRITE, CHECKPOINT_READ = "checkpoint_write_bytes_per_second", "checkpoint_read_bytes_per_second"
TRAITS = ("loader", "access", "decode", "cache", "bottleneck")
LATENCIES = {f"{name}_{part}_seconds": (name, part) for name in Histograms.__struct_fields__ for part in ("p50", "p99")}
LABELS = ("tag", "workload", "ranks", "hosts")


class Figures(Struct, Generic[T], kw_only=True):
    """What a study compares. A run has a number for each figure, and a point the `Range` of its runs."""

    samples_per_second: T | None = None
    au_percent: T | None = None
    read_bytes_per_second: T | None = None
    samples_per_cpu_second: T | None = None
    stored_bytes_per_sample: T | None = None
    checkpoint_write_bytes_per_second: T | None = None
    checkpoint_read_bytes_per_second: T | None = None
    loader: str | None = None
    access: str | None = None
    decode: bool | str | None = None
    cache: str | None = None
    bottleneck: str | None = None
    wait_p50_seconds: T | None = None
    wait_p99_seconds: T | None = None
    open_p50_seconds: T | None = None
    open_p99_seconds: T | None = None
    read_p50_seconds: T | None = None
    read_p99_seconds: T | None = None
    first_byte_p50_seconds: T | None = None
    first_byte_p99_seconds: T | None = None

    @property
    def reads_storage(self) -> bool:
        return self.loader != "synthetic"  # files of the first release have only the name

    def figure(self, name: str) -> T | None:
        return getattr(self, name)


FIGURES = [name for name in Figures.__struct_fields__ if name not in (*TRAITS, *LATENCIES)]


def main_figure(rows: Sequence[Figures]) -> str:
    """The figure by which these points or runs are ranked."""
    candidates = (RATE, CHECKPOINT_WRITE, CHECKPOINT_READ)
    return next((name for name in candidates if any(row.figure(name) for row in rows)), RATE)


class StudyRun(Figures[float]):
    folder: str
    needed_bytes_per_second: float | None = None
    shrunk_by: float | None = None
    skipped_much: bool | None = None  # None in files of the first release, which did not count skips
    warnings: list[str] = field(default_factory=list)
    witness: str | None = None
    doubt: str | None = None  # why the cache state is unknown, if it is
    in_memory: bool = False  # the storage itself is memory, so no setting can make a read cold
    retries: int | None = None  # this and `throttled` count timed requests to an object store
    throttled: int | None = None
    start: str | None = None
    tag: str | None = None
    workload: str | None = None
    ranks: int | None = None
    hosts: int | None = None

    @classmethod
    def of(cls, summary: ShortSummary, folder: str) -> "StudyRun":
        result = summary.result
        run = cls(
            folder,
            needed_bytes_per_second=result.needed_bytes_per_second,
            skipped_much=result.skipped_much,
            samples_per_second=result.samples_per_second,
            au_percent=result.au_percent,
            read_bytes_per_second=result.read_bytes_per_second,
            samples_per_cpu_second=1 / result.cpu_seconds_per_sample if result.cpu_seconds_per_sample else None,
            cache=result.cache,
            bottleneck=result.bottleneck if summary.per_epoch else None,
            start=summary.start,
            tag=summary.tag,
            hosts=summary.num_hosts or None,
        )
        timed = [*summary.per_epoch, *(summary.per_eval if isinstance(summary, Summary) else ()), summary.checkpoint]
        if requests := [each.requests for each in timed if each and each.requests]:
            run.retries = sum(each.retries for each in requests)
            run.throttled = sum(each.throttled for each in requests)
        if checkpoint := summary.checkpoint:
            run.checkpoint_write_bytes_per_second = checkpoint.write_bytes_per_second
            run.checkpoint_read_bytes_per_second = checkpoint.read_bytes_per_second
            run.cache, run.doubt = run.cache or checkpoint.cache, checkpoint_doubt(checkpoint)
            run.ranks = checkpoint.ranks
            run.warnings = [f"Checkpoints: {limits}."] if (limits := checkpoint_limits(checkpoint)) else []
        if isinstance(summary, Summary):
            setup, dataset = summary.setup, summary.dataset
            run.loader, run.access, run.decode = setup.loader, setup.access, setup.decode
            run.stored_bytes_per_sample, run.warnings = dataset.stored_bytes_per_sample, run.warnings + dataset.warnings
            run.cache = run.cache if run.reads_storage else None
            run.witness, run.doubt = witness_names(summary), doubt(summary) or run.doubt
            run.in_memory = is_in_memory(summary)
            run.workload, run.ranks, run.shrunk_by = setup.workload, setup.ranks, setup.shrunk_by
            for name, (call, percentile) in LATENCIES.items():
                setattr(run, name, getattr(getattr(summary.histograms, call), f"{percentile}_seconds", None))
        return run


class Range(Struct):
    median: float
    min: float
    max: float


class Point(Figures[Range]):
    settings: dict[str, str]
    status: str
    reason: str | None = None
    runs: list[StudyRun] = field(default_factory=list)
    outcome: str | UnsetType | None = UNSET  # only task=scale sets it

    @classmethod
    def of(cls, settings: dict[str, str], runs: list[StudyRun], status: str, reason: str | None = None) -> "Point":
        point = cls(settings, status, reason, runs)
        for name in (*FIGURES, *LATENCIES):
            if found := point.values(name):
                setattr(point, name, Range(statistics.median(found), min(found), max(found)))
        for name in TRAITS:
            setattr(point, name, point.label(name))
        point.cache = point.cache and common_state(point.values("cache"))
        return point

    def values(self, name: str) -> list[Any]:
        """A field of each run that has it."""
        return [value for run in self.runs if (value := getattr(run, name)) is not None]

    def label(self, name: str) -> Any:
        """The value of a field that its runs share, or else all their values in words."""
        found = list(dict.fromkeys(self.values(name)))
        return " or ".join(map(str, found)) if found[1:] else next(iter(found), None)

    def median(self, name: str) -> float | None:
        return found.median if (found := self.figure(name)) else None

    def spread_percent(self, name: str) -> float | None:
        """(max - min) / median, of two runs or more."""
        found = self.figure(name)
        enough = len(self.values(name)) > 1
        return 100 * (found.max - found.min) / found.median if found and found.median and enough else None

    @property
    def median_run(self) -> StudyRun:
        """Of two in the middle, the slower."""
        figure = main_figure(self.runs)
        return sorted(self.runs, key=lambda run: run.figure(figure) or 0)[(len(self.runs) - 1) // 2]

    @property
    def date(self) -> str | None:
        """When its first run started, to the second."""
        return min(found)[:19].replace("T", " ") if (found := self.values("start")) else None

    @property
    def folder(self) -> str | None:
        return self.median_run.folder if self.runs else None

    @property
    def needed_bytes_per_second(self) -> float | None:
        return next(iter(self.values("needed_bytes_per_second")), None)

    @property
    def shrunk_by(self) -> float | None:
        return next(iter(self.values("shrunk_by")), None)

    @property
    def retries(self) -> int | None:
        return sum(found) if (found := self.values("retries")) else None

    @property
    def throttled(self) -> int | None:
        return sum(found) if (found := self.values("throttled")) else None

    @property
    def skipped_much(self) -> bool:
        return any(run.skipped_much for run in self.runs)


class Ranking(Conclusion):
    best: int | None = None  # this and `within_noise` are positions in `points`
    within_noise: list[int] = field(default_factory=list)


class Diagnosis(Conclusion):
    bottleneck: str = "unknown"
    lost_seconds_per_step: dict[str, float] | None = None
    pass_lost_seconds_per_step: dict[str, float] = field(default_factory=dict)


class Scaling(Conclusion, kw_only=True):
    accelerators: int | None
    is_lower_bound: bool
    threshold_percent: float
    needed_bytes_per_second: float | None = None


class StudyResults(Struct, Generic[C], kw_only=True):
    schema_version: int = SCHEMA_VERSION
    status: str = "failed"  # until the study ends, so that a killed job's file says so
    error: str | None = None
    conclusion: C | None = None
    kind: Literal["sweep", "diagnose", "scale"]
    tag: str | None = None
    start: str
    workload: str
    ranks: int
    points: list[Point]


RESULTS_OF_KIND = {"sweep": StudyResults[Ranking], "diagnose": StudyResults[Diagnosis], "scale": StudyResults[Scaling]}
