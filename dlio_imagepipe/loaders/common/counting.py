"""Counts and times what Python threads open, read and decode, as the engine's monitor does for its own."""

import dataclasses
import io
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from ...storage import storage_for
from ...storage.base import File
from ...storage.failures import raise_if_storage_failed
from ...storage.requests import READS
from ..base import LATENCY_BUCKETS, LATENCY_BUCKETS_PER_OCTAVE, Activity, Tally

_T = TypeVar("_T")
_MAX_LISTED = {"skipped": 1000, "trace": 1 << 20}  # by the field of `Tally`


def add_tally(total: Tally, other: Tally) -> None:
    for field in dataclasses.fields(Tally):
        so_far, more = getattr(total, field.name), getattr(other, field.name)
        if isinstance(so_far, list):
            so_far.extend(more[: _MAX_LISTED[field.name] - len(so_far)])
        elif more is not None:
            setattr(total, field.name, more if so_far is None else so_far + more)


def add_requests(tally: Tally) -> Tally:
    """Adds the reads that this process's Python code has sent to an object store since they were last taken."""
    counts, latency = READS.take(), np.zeros(LATENCY_BUCKETS, np.int64)
    latency[list(counts.first_byte_latency)] = list(counts.first_byte_latency.values())
    add_tally(tally, dataclasses.replace(Tally(**vars(counts)), first_byte_latency=latency))
    return tally


class Counter:
    """Shared by all of a loader's threads."""

    def __init__(self, *, tracing: bool = False) -> None:
        self._tracing = tracing
        self.misses_reads = False  # true once a reader has given samples without calling the opener
        self._lock = threading.RLock()  # the garbage collector may end an epoch, and take its tally, on any thread
        # A library such as h5py serves one thread at a time. Threads queue here, so that the wait is not timed as I/O.
        self.library_lock = threading.Lock()
        self._active: dict[int, tuple[str, str, int]] = {}  # by thread: phase, path, start
        self._reset()

    def open(self, path: str, least_buffer_bytes: int | None = None) -> BinaryIO:
        """With `least_buffer_bytes` the buffer is also at least the file system's block, as in the built-in `open`."""
        file = self.open_unbuffered(path)
        if least_buffer_bytes is None:
            return io.BufferedReader(file)
        return io.BufferedReader(file, max(least_buffer_bytes, file.block_bytes))

    def open_unbuffered(self, path: str, first_range: Sequence[int] = ()) -> "CountedFile":
        """`first_range` is the offset and the size of the first read, where they are known."""
        with self.timed("open", path):
            return CountedFile(path, self, first_range)

    def timed(self, phase: str, path: str) -> "_Timing":
        """`with` gives a list, to which its body appends the sizes in bytes of what it read or decoded."""
        return _Timing(self, phase, path)

    def preprocess(self, sleep: float) -> None:
        """Emulates preprocessing by a sleep. The watchdog counts only the time past its planned end."""
        thread = threading.get_ident()
        self._active[thread] = ("decode", "a sample", time.monotonic_ns() + int(sleep * 1e9))
        try:
            time.sleep(sleep)
        finally:
            del self._active[thread]

    def count_skipped(self, sample_id: int, reason: str) -> None:
        with self._lock:
            self._tally.skipped_count += 1
            if len(self._tally.skipped) < _MAX_LISTED["skipped"]:
                self._tally.skipped.append((sample_id, reason))

    def oldest_activity(self) -> Activity | None:
        oldest = min(self._active.copy().values(), key=lambda active: active[2], default=None)
        return Activity(oldest[0], oldest[1], (time.monotonic_ns() - oldest[2]) * 1e-9) if oldest else None

    def take(self, *, saw_all_reads: bool) -> Tally:
        """Returns the figures and resets them. `bytes_read` is None unless every read was counted."""
        saw_all_reads = saw_all_reads and not self.misses_reads
        with self._lock:
            tally, buckets, totals = self._tally, self._latency, self._totals
            self._reset()
        latency = {phase: np.array(counts, np.int64) for phase, counts in buckets.items()}
        tally.decoded_bytes = int(totals["decode"][0])
        if saw_all_reads or latency["open"].any() or latency["read"].any():
            size, tally.io_seconds, tally.io_cpu_seconds = np.add(totals["open"], totals["read"]).tolist()
            tally.bytes_read = int(size) if saw_all_reads else None
            tally.open_latency, tally.read_latency = latency["open"], latency["read"]
            tally.opens, tally.reads = int(latency["open"].sum()), int(latency["read"].sum())
        return tally

    def _reset(self) -> None:
        phases = ("open", "read", "decode")
        self._tally = Tally()
        self._latency = {phase: [0] * LATENCY_BUCKETS for phase in phases}
        self._totals = {phase: [0.0] * 3 for phase in phases}  # bytes, seconds, CPU seconds


class _Timing:
    """A class, because `contextlib.contextmanager` would cost as much as a cached read."""

    __slots__ = ("_counter", "_cpu", "_path", "_phase", "_sizes", "_start", "_thread")

    def __init__(self, counter: Counter, phase: str, path: str) -> None:
        self._counter, self._phase, self._path = counter, phase, path

    def __enter__(self) -> list[int]:
        self._thread = threading.get_ident()
        self._sizes: list[int] = []
        self._cpu, self._start = time.thread_time(), time.monotonic_ns()
        self._counter._active[self._thread] = (self._phase, self._path, self._start)
        return self._sizes

    def __exit__(self, *_: object) -> None:
        duration, cpu = time.monotonic_ns() - self._start, time.thread_time() - self._cpu
        counter, phase = self._counter, self._phase
        counter._active.pop(self._thread, None)
        bucket = min(int(LATENCY_BUCKETS_PER_OCTAVE * math.log2(duration or 1)), LATENCY_BUCKETS - 1)
        with counter._lock:
            counter._latency[phase][bucket] += 1
            totals = counter._totals[phase]
            totals[0] += sum(self._sizes)
            totals[1] += duration * 1e-9
            totals[2] += cpu
            if counter._tracing and len(counter._tally.trace) < _MAX_LISTED["trace"]:
                counter._tally.trace.append((phase, threading.get_native_id(), self._start, duration))


class CountedFile(File):
    """Times a store's file. It raises `StorageError` itself, since zipfile would take an `OSError` for a short file."""

    def __init__(self, path: str, counter: Counter, first_range: Sequence[int] = ()) -> None:
        self.name, self._counter, store = path, counter, storage_for(path)
        self._file = file = self._call(store.open_at if first_range else store.open_raw, path, *first_range)
        self.status, self.block_bytes = file.status, file.block_bytes
        # Calls that need no counting go straight to the store's file.
        vars(self).update(tell=file.tell, fileno=file.fileno, readable=file.readable, seekable=file.seekable)

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):  # the destructor calls this after a failed open too
            self._file.close()

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._call(self._file.seek, offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._counter.timed("read", self.name) as sizes:
            sizes.append(self._call(self._file.readinto, buffer) or 0)
        return sizes[0]

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        with self._counter.timed("read", self.name) as sizes:
            pieces = self._call(self._file.read_ranges, ranges)
            sizes.extend(map(len, pieces))
        return pieces

    def readall(self) -> bytes:
        with self._counter.timed("read", self.name) as sizes:
            data = self._call(self._file.readall)
            sizes.append(len(data))
        return data

    def _call(self, system_call: Callable[..., _T], *arguments: Any) -> _T:
        try:
            return system_call(*arguments)
        except OSError as error:
            raise_if_storage_failed(self.name, error)
            raise
