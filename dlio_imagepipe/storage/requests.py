"""Counts the requests that this process's Python code sends to object stores. The engine counts its own."""

import os
import threading
from collections import Counter
from dataclasses import dataclass, field

from ..core.latency import bucket_of


@dataclass
class RequestCounts:
    requests: int = 0  # every attempt
    retries: int = 0
    throttled: int = 0
    backoff_seconds: float = 0.0
    received_bytes: int = 0  # of objects
    first_byte_latency: Counter[int] = field(default_factory=Counter)  # of reads, by histogram bucket


class RequestLog:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock, self._counts = threading.RLock(), RequestCounts()
        self._unreported = RequestCounts()
        self.all_received_bytes = 0  # never reset by `take`

    def count_attempt(self, *, throttled: bool) -> None:
        with self._lock:
            self._counts.requests += 1
            self._counts.throttled += throttled

    def count_retry(self, backoff_seconds: float) -> None:
        with self._lock:
            self._counts.retries += 1
            self._counts.backoff_seconds += backoff_seconds

    def count_body(self, size: int, first_byte_seconds: float) -> None:
        with self._lock:
            self._counts.received_bytes += size
            self._counts.first_byte_latency[bucket_of(first_byte_seconds)] += 1
            self.all_received_bytes += size

    def take(self) -> RequestCounts:
        """The counts since the last call."""
        with self._lock:
            counts, self._counts = self._counts, RequestCounts()
        return counts

    def start_timed_work(self) -> None:
        """Drop the counts so far, which belong to no result. `take_unreported` gets their retries and throttling."""
        with self._lock:
            counts = self.take()
            self._unreported.retries += counts.retries
            self._unreported.throttled += counts.throttled

    def take_unreported(self) -> tuple[int, int]:
        """The retries and the throttled requests that no result has."""
        with self._lock:
            self.start_timed_work()
            counts, self._unreported = self._unreported, RequestCounts()
        return counts.retries, counts.throttled


# They are counted apart, so that a checkpoint in the middle of an epoch does not count as the loader's work.
READS, WRITES = RequestLog(), RequestLog()
