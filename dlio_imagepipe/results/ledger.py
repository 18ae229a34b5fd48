"""Rank 0's running account of a run's finished passes. It grows with epochs and ranks, never with steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..loaders.base import LATENCY_BUCKETS
from .cache_state import MOST_SKIPPED_PERCENT, cache_state, common_state
from .figures import HISTOGRAMS, Pass, add_tables, ratio, time_parts, utilisation, whole

MOST_SKIPPED_LISTED = 1000
_MOST_SPANS = 512


@dataclass(frozen=True)
class Context:
    """What is known before the first epoch. The dictionaries go into the summary as they are."""

    setup: dict[str, Any]
    dataset: dict[str, Any]
    hosts: list[dict[str, Any]]
    host_of_rank: NDArray[np.int64]
    cores_of_rank: NDArray[np.float64]
    versions: dict[str, Any]
    trains: bool = True  # if not, `dataset` is the evaluation set
    eval_files: int = 0
    lookahead_samples: int = 0  # how far the loader can read ahead of one accelerator
    preprocess_seconds: float = 0.0
    real_sample_bytes: float | None = None  # where size=quick shrank the samples
    warnings: tuple[str, ...] = ()

    @property
    def accelerators(self) -> int:
        return self.setup["ranks"] * self.setup["accelerators_per_rank"]

    @property
    def needed_rate(self) -> float | None:
        """The stored bytes a second that keep one accelerator of the real workload busy."""
        sample_bytes = self.real_sample_bytes or self.dataset["stored_bytes_per_sample"]
        return ratio(sample_bytes * self.setup["batch_size"], self.setup["step_seconds"])


def _evened(spans: NDArray[np.float64]) -> NDArray[np.float64]:
    """A step that repays a late wake-up gets that time back, or its rate would exceed what accelerators can take."""
    samples, compute, wall = spans.T
    lost = np.minimum.accumulate(np.cumsum(wall - compute)[::-1])[::-1]
    return np.column_stack([samples, compute, compute + np.diff(lost.clip(0), prepend=0)])


class Ledger:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.per_epoch: list[dict[str, Any]] = []
        self.per_eval: list[dict[str, Any]] = []
        self.ranks: np.recarray | None = None  # over all training epochs
        self.histograms = np.zeros((len(HISTOGRAMS), LATENCY_BUCKETS), np.int64)
        self.skipped: dict[str, dict[str, Any]] = {}
        self._spans = np.zeros((0, 4))  # samples, compute, wall, epoch

    @property
    def wall(self) -> float:
        return sum(epoch["seconds"] for epoch in self.per_epoch)

    @property
    def skipped_percent(self) -> float:
        """The share of the dataset that the worst pass did not read, with the files that the index left out."""
        dataset, passes = self.context.dataset, self.per_epoch + self.per_eval
        replaced = max((min(each["samples_skipped"] / each["samples"], 1.0) for each in passes), default=0.0)
        left_out = dataset["files_left_out"] / (dataset["files"] + dataset["files_left_out"])
        return 100 * (left_out + replaced * (1 - left_out))

    @property
    def skipped_much(self) -> bool:
        return self.skipped_percent > MOST_SKIPPED_PERCENT

    def add_epoch(self, done: Pass) -> dict[str, Any]:
        entry = self._entry(done)
        self.ranks = done.ranks if self.ranks is None else add_tables(self.ranks, done.ranks)
        self.histograms += done.histograms
        self._add_spans(done)
        self.per_epoch.append(entry)
        return entry

    def add_eval(self, done: Pass) -> dict[str, Any]:
        self.per_eval.append(self._entry(done))
        return self.per_eval[-1]

    def cache_of(self, ranks: np.recarray, file_system: str) -> str:
        setup, dataset = self.context.setup, self.context.dataset
        one_sample_a_file = dataset["files"] == dataset["samples"]
        return cache_state(ranks, file_system, direct=setup["cache"] == "direct", one_sample_a_file=one_sample_a_file)

    def timeline(self) -> list[dict[str, Any]]:
        ranks = self.context.setup["ranks"]
        ends = np.cumsum(self._spans[:, 2]) / ranks
        return [
            {
                "epoch": int(epoch),
                "seconds": end,
                "samples_per_second": samples / (wall / ranks),
                "au_percent": min(100 * compute / wall, 100.0) if compute else None,
            }
            for (samples, compute, wall, epoch), end in zip(self._spans.tolist(), ends.tolist(), strict=True)
        ]

    def _add_spans(self, done: Pass) -> None:
        reached = _evened(done.spans[done.spans[:, 2] > 0])
        spans = np.vstack([self._spans, np.column_stack([reached, np.full(len(reached), done.epoch)])])
        while len(spans) > _MOST_SPANS:  # merge the shortest neighbours, so that spans stay alike in length
            at = int(np.argmin(spans[:-1, 2] + spans[1:, 2]))
            spans[at + 1, :3] += spans[at, :3]
            spans = np.delete(spans, at, axis=0)
        self._spans = spans

    def _cache(self, ranks: np.recarray) -> str:
        """Hosts may keep node-local copies on different kinds of file system."""
        kinds = np.array([host["file_system"] for host in self.context.hosts])[self.context.host_of_rank]
        return common_state(self.cache_of(ranks[kinds == kind].view(np.recarray), kind) for kind in np.unique(kinds))

    def _entry(self, done: Pass) -> dict[str, Any]:
        for sample_id, reason in done.skipped:
            if len(self.skipped) < MOST_SKIPPED_LISTED:
                self.skipped.setdefault(f"{sample_id} {reason}", {"id": int(sample_id), "reason": reason})
        ranks = done.ranks
        samples = round(ranks.samples.sum())
        return {
            "epoch": done.epoch,
            "steps": done.steps,
            "seconds": done.wall,
            "samples": samples,
            "samples_dropped": done.dataset_samples - samples,
            "samples_skipped": round(ranks.skipped.sum()),
            "samples_per_second": samples / done.wall,
            "au_percent": utilisation(ranks),
            "bytes_read": whole(ranks.bytes_read.sum()),
            "read_bytes_per_second": ratio(ranks.bytes_read.sum(), done.wall),
            "storage_bytes_read": whole(ranks.storage_bytes.sum()),
            "decoded_bytes": whole(ranks.decoded_bytes.sum()),
            "opens": whole(ranks.opens.sum()),
            "reads": whole(ranks.reads.sum()),
            "cache": self._cache(ranks),
            "evicted_percent": done.evicted_percent,
            "cpu_seconds": float(ranks.cpu.sum()),
            "peak_rss_bytes": whole(ranks.peak_rss.max()),
            "time_to_first_batch_seconds": float(ranks.first_wait.max()),
            **time_parts(ranks),
            "order_digest": f"{done.digest:016x}",
        }
