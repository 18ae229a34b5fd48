"""What one rank measures in one pass over the dataset, which is an epoch or an evaluation."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from ..core.latency import LATENCY_BUCKETS, bucket_of
from ..core.usage import Usage
from ..loaders.base import Tally

SPANS_A_PASS = 64


@dataclass
class RankRecord:
    """The step loop fills it. Rank 0 receives the float fields: times are seconds, and NaN is not measured."""

    planned_steps: int = 1
    logged_steps: int = 0  # how many steps are also kept one by one
    counted: range = range(1, 2**63 - 1)  # the steps that utilisation covers
    steps: int = 0
    digest: int = 0
    host: float = 0.0  # the lowest rank on this rank's host
    cores: float = 0.0  # this rank's share of the host's
    began: float = 0.0  # time.monotonic()
    wall: float = 0.0
    wait: float = 0.0
    compute: float = 0.0
    barrier: float = 0.0
    checkpoint: float = 0.0
    transfer: float = 0.0  # the part of `wait` that went to copies to the GPU
    first_wait: float = 0.0
    uncounted_wait: float = 0.0
    running: float = 0.0  # `wall`, in the counted steps alone; the next three likewise
    running_compute: float = 0.0
    running_barrier: float = 0.0
    running_checkpoint: float = 0.0
    samples: float = 0.0
    skipped: float = 0.0
    ready: float = 0.0  # batches that were waiting, summed over steps
    bytes_read: float = math.nan
    storage_bytes: float = math.nan  # what the kernel fetched from the storage, and not from the page cache
    least_fetched: float = 0.0  # with the next, the bounds of a host's bytes from storage; on its first rank
    most_fetched: float = math.inf
    decoded_bytes: float = math.nan
    opens: float = math.nan
    reads: float = math.nan
    requests: float = math.nan  # to an object store
    retries: float = 0.0
    throttled_requests: float = 0.0
    backoff: float = 0.0  # summed over threads
    io: float = math.nan  # inside opens and reads, summed over threads
    io_cpu: float = math.nan
    decode_cpu: float = math.nan
    cpu: float = math.nan
    queued: float = math.nan  # runnable, but waiting for a core
    throttled: float = 0.0  # stopped by a cgroup's quota
    cores_busy: float = math.nan  # how long the rank's cores ran any program, on average
    peak_wait: float = 0.0
    peak_ready: float = 0.0
    peak_rss: float = math.nan
    # Lists, since NumPy's indexing would be the slowest part of a step. A span has samples, compute and wall seconds.
    waits: list[int] = field(default_factory=lambda: [0] * LATENCY_BUCKETS)
    spans: list[tuple[float, float, float]] = field(default_factory=lambda: [(0.0, 0.0, 0.0)] * SPANS_A_PASS)
    tally: Tally = field(default_factory=Tally)
    _log: "array[float]" = field(default_factory=lambda: array("d"))

    def add_step(self, times: Sequence[float], compute: float, idle: float, samples: int) -> None:
        """`times` are the step's start, and the ends of its wait for data, compute, barrier and any checkpoint."""
        start, fed, computed, synchronised, end = times
        wait, barrier = fed - start, idle + synchronised - computed
        self.wall = end - self.began
        self.samples += samples
        self.wait += wait
        self.peak_wait = max(self.peak_wait, wait)
        self.compute += compute
        self.barrier += barrier
        self.checkpoint += end - synchronised
        if self.steps in self.counted:
            self.running += end - start
            self.running_compute += compute
            self.running_barrier += barrier
            self.running_checkpoint += end - synchronised
        else:
            self.uncounted_wait += wait
        if not self.steps:
            self.first_wait = wait
        self.waits[bucket_of(wait)] += 1
        span = self.steps * SPANS_A_PASS // self.planned_steps
        so_far = self.spans[span]
        self.spans[span] = (so_far[0] + samples, so_far[1] + compute, so_far[2] + end - start)
        if self.steps < self.logged_steps:
            self._log.extend(times)
        self.steps += 1

    def add_counts(self, tally: Tally, usage: Usage, *, counted_at_reads: bool) -> None:
        """Take the loader's and the kernel's counts of the whole pass."""

        def number(count: float | None) -> float:
            return math.nan if count is None else count

        self.tally, self.skipped = tally, tally.skipped_count
        self.bytes_read = number(tally.bytes_read) if counted_at_reads else usage.rchar
        self.storage_bytes, self.decoded_bytes = usage.storage_bytes, number(tally.decoded_bytes)
        self.opens, self.reads = number(tally.opens), number(tally.reads)
        self.io, self.io_cpu = number(tally.io_seconds), number(tally.io_cpu_seconds)
        self.cpu, self.decode_cpu = usage.cpu_seconds, number(tally.decode_cpu_seconds)
        self.queued, self.throttled = usage.queued_seconds, usage.throttled_seconds
        self.cores_busy = usage.cores_busy_seconds
        if tally.requests is not None:  # The kernel counts no bytes from a socket.
            self.requests, self.retries = tally.requests, tally.retries or 0
            self.throttled_requests = tally.throttled or 0
            self.backoff, self.storage_bytes = tally.backoff_seconds or 0.0, tally.received_bytes or math.nan
            self.bytes_read = self.bytes_read if counted_at_reads else self.storage_bytes

    def step_times(self) -> NDArray[np.float64]:
        """A row for each logged step: its start, and the ends of its wait, compute, barrier and checkpoint."""
        return np.array(self._log, np.float64).reshape(-1, 5)

    def row(self) -> NDArray[np.float64]:
        return np.array([getattr(self, name) for name in COLUMNS], np.float64)


COLUMNS = [each.name for each in fields(RankRecord) if each.type is float]


def as_table(rows: NDArray[np.float64]) -> np.recarray:
    """A row for each rank, with the float fields of `RankRecord` as columns."""
    return np.ascontiguousarray(rows).view([(name, np.float64) for name in COLUMNS]).reshape(-1).view(np.recarray)
