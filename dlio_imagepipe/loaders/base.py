"""What every backend provides: the batches of one shard's epoch, and an account of how it got them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from .job import Job
from .plan import check_size

# Bucket i of a latency histogram counts times from 2^(i/8) up to 2^((i+1)/8) nanoseconds.
LATENCY_BUCKETS_PER_OCTAVE = 8
LATENCY_BUCKETS = 44 * LATENCY_BUCKETS_PER_OCTAVE


@dataclass(frozen=True)
class Batch:
    """Samples on the first axis of `data`. The arrays are the caller's: keeping them changes no later batch."""

    data: Any  # a NumPy array, or with device="cuda" an array that is taken by DLPack
    labels: NDArray[np.int64]  # -1 where there is none
    ids: NDArray[np.int64]


@dataclass
class Tally:
    """What a loader did since it was last asked. None: this loader cannot tell."""

    bytes_read: int | None = None  # counted at the reads
    opens: int | None = None
    reads: int | None = None
    open_latency: NDArray[np.int64] | None = None
    read_latency: NDArray[np.int64] | None = None
    io_seconds: float | None = None  # wall time inside opens and reads, summed over threads
    io_cpu_seconds: float | None = None  # the part of it that was spent on a core
    decode_cpu_seconds: float | None = None
    decoded_bytes: int | None = None  # of samples after decompression, before transforms
    skipped_count: int = 0
    skipped: list[tuple[int, str]] = field(default_factory=list)  # (id, why), the first thousand
    trace: list[tuple[str, int, int, int]] = field(default_factory=list)  # (name, thread, monotonic ns, duration ns)


@dataclass(frozen=True)
class Activity:
    """A piece of work that a loader's thread is inside."""

    phase: str  # "open", "read" or "decode"
    path: str
    seconds: float


@dataclass(frozen=True)
class Concurrency:
    """What a loader really runs with. None: the backend decides, or has no such thing."""

    read_threads: int | None = None  # in this process and its workers, for all its accelerators
    decode_threads: int | None = None
    prefetch: int | None = None  # batches, per shard
    lookahead_samples: int = 0  # roughly how far a shard's reading can get ahead of the consumer


class Stream(ABC):
    """One shard's epoch. Reading starts when it is made, never goes past the epoch's end, and stops at `close`."""

    def __iter__(self) -> "Stream":
        return self

    @abstractmethod
    def __next__(self) -> Batch:
        """Wait for the next batch. Signal handlers run during the wait."""

    def ready(self) -> int | None:
        """How many whole batches are waiting; None where the backend does not tell."""
        return None

    @abstractmethod
    def close(self) -> None: ...


class Loader(ABC):
    """One backend. Its constructor refuses, by `ConfigError`, a job that it cannot do."""

    name: ClassVar[str]
    can_skip: ClassVar[bool] = False  # on_error="skip"
    can_read_direct = False

    def __init__(self, job: Job) -> None:
        check_size(job)
        job.check_supported(self.name, can_skip=self.can_skip, can_read_direct=self.can_read_direct)
        self.job = job

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        """About how many threads the loader starts. The default is the engine's number."""
        return job.read_thread_count + job.decode_thread_count

    @property
    @abstractmethod
    def route(self) -> str:
        """The path that samples really take, in a few words for the results."""

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        """Whether `Tally.bytes_read` is whole, or the kernel's count for this process and its workers must serve."""
        return "rchar"

    @property
    def transfer_bytes(self) -> int | None:
        """The most bytes in one read. None where a library chooses."""
        return None

    @property
    def concurrency(self) -> Concurrency:
        return Concurrency(lookahead_samples=self.job.queue_batches * self.job.batch_size)

    @abstractmethod
    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        """Start reading. Streams of several shards may run at once."""

    def prepare(self) -> None:  # noqa: B027
        """Pay a framework's one-time start-up now, so that no timed epoch does. Nothing may be read."""

    def take_tally(self) -> Tally:
        return Tally()

    def oldest_activity(self) -> Activity | None:
        """For a watchdog, from any thread."""
        return None

    def worker_pids(self) -> list[int]:
        """Live worker processes, whose CPU time, memory and reads belong to this loader."""
        return []

    def close(self) -> None:  # noqa: B027
        """Stop all threads and processes. Batches that were delivered stay valid."""
