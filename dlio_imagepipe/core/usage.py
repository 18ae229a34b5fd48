"""The kernel's account of a rank and its worker processes. NaN stands for a count that this kernel does not keep."""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .cgroup import MOUNTS, own_groups, throttled_seconds

_clock_start: float | None = None  # None: the process's own start
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")

ByteCounter = Callable[[int], float]  # a running total, by process id


@dataclass(frozen=True)
class Usage:
    """What a rank and its workers used between two readings."""

    cpu_seconds: float
    queued_seconds: float  # runnable, but waiting for a core
    rchar: float  # bytes that read calls returned, from a cache or not
    storage_bytes: float  # bytes that came from the storage
    throttled_seconds: float  # stopped by a CPU quota
    cores_busy_seconds: float  # how long the cores that the rank may use were busy with any work, on average


def _stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, which is field 3 in proc(5)."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _numbers(path: str) -> dict[str, float]:
    """The lines of the form `name: number` in a file of /proc."""
    with suppress(OSError):
        lines = (line.split() for line in Path(path).read_text(errors="replace").splitlines())
        return {words[0].rstrip(":"): float(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}
    return {}


def read_bytes(pid: int) -> float:
    """What the kernel has fetched from storage for a process."""
    return _numbers(f"/proc/{pid}/io").get("read_bytes", math.nan)


def _counters(pid: int, fetched_bytes: ByteCounter) -> dict[tuple[str, int], float]:
    """Keyed by process or thread id, so that one that starts or ends between two readings spoils no difference."""
    counters = {}
    for task in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError):
            delay = Path(f"/proc/{pid}/task/{task}/schedstat").read_text().split()[1]
            counters["queued_seconds", int(task)] = int(delay) / 1e9
    if pid == os.getpid():
        counters["cpu_seconds", pid] = time.process_time()
    else:
        counters["cpu_seconds", pid] = sum(map(int, _stat_fields(pid)[11:13])) / _TICKS_A_SECOND
    counters["rchar", pid] = _numbers(f"/proc/{pid}/io").get("rchar", math.nan)
    counters["storage_bytes", pid] = fetched_bytes(pid)
    return counters


def _cores_busy_seconds() -> float:
    """User, nice, system and stolen time. Interrupts are left out, since the job's own reads cause them."""
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    with suppress(OSError):
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu"))
        if ticks := [sum(map(int, words[1:4] + words[8:9])) for words in lines if words[0] in names]:
            return sum(ticks) / len(ticks) / _TICKS_A_SECOND
    return math.nan


def _reading(workers: Iterable[int], fetched_bytes: ByteCounter) -> dict[tuple[str, int], float]:
    counters = {
        ("throttled_seconds", 0): throttled_seconds(own_groups(), MOUNTS),
        ("cores_busy_seconds", 0): _cores_busy_seconds(),
    }
    for pid in (*workers, os.getpid()):
        with suppress(FileNotFoundError, ProcessLookupError):  # a worker may just have ended
            counters.update(_counters(pid, fetched_bytes))
    return counters


class Meter:
    def __init__(self, workers: Iterable[int], fetched_bytes: ByteCounter = read_bytes) -> None:
        self._fetched_bytes = fetched_bytes
        self._start = _reading(workers, fetched_bytes)

    def used(self, workers: Iterable[int]) -> Usage:
        """What was used since the meter was made. A worker that started later counts from its start."""
        totals = dict.fromkeys(Usage.__dataclass_fields__, 0.0)
        for key, value in _reading(workers, self._fetched_bytes).items():
            totals[key[0]] += value - self._start.get(key, 0.0)
        return Usage(**totals)


def peak_rss_bytes(workers: Iterable[int]) -> float:
    own = _numbers("/proc/self/status").get("VmHWM", math.nan)
    return 1024 * (own + sum(_numbers(f"/proc/{pid}/status").get("VmHWM", 0.0) for pid in workers))


def forget_peak_rss() -> None:
    """Reset the peak, so that generation or an earlier point of a sweep does not count for this run."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def restart_clock() -> None:
    """For a run in a notebook, whose process may be hours old."""
    global _clock_start
    _clock_start = time.monotonic()


def process_age_seconds() -> float:
    """Since the process's start, or since `restart_clock`."""
    if _clock_start is not None:
        return time.monotonic() - _clock_start
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(_stat_fields(os.getpid())[19]) / _TICKS_A_SECOND
