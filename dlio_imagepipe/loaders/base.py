"""What every loader provides: the batches of one shard's epoch, and counts of its reads."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from ..core.errors import ConfigError
from ..core.latency import LATENCY_BUCKETS as LATENCY_BUCKETS
from ..core.latency import LATENCY_BUCKETS_PER_OCTAVE as LATENCY_BUCKETS_PER_OCTAVE
from ..storage.requests import READS
from .job import Job, check_global_batch

CLOSING_SECONDS = 2.0  # how long `close` waits for threads or workers that are stuck in a read

# The config key that puts more reads in flight. None if no key does, as when one lock serialises a process's reads.
ReadSetting = Literal["read_threads", "computation_threads"] | None


@dataclass(frozen=True)
class Batch:
    """Samples on the first axis of `data`. The arrays are the caller's: keeping them changes no later batch."""

    data: Any  # a NumPy array, or with device="cuda" an array that is taken by DLPack
    labels: NDArray[np.int64]  # -1 where there is none
    ids: NDArray[np.int64]
    targets: Any = None  # a NumPy array, if the pipe has targets


@dataclass
class Tally:
    """What a loader did since it was last asked. A field is None if this loader cannot measure it."""

    bytes_read: int | None = None  # counted at the reads
    opens: int | None = None
    reads: int | None = None
    open_latency: NDArray[np.int64] | None = None
    read_latency: NDArray[np.int64] | None = None
    io_seconds: float | None = None  # wall time inside opens and reads, summed over threads
    io_cpu_seconds: float | None = None  # the part of it that was spent on a core
    decode_cpu_seconds: float | None = None
    decoded_bytes: int | None = None  # of samples after decompression, before transforms
    requests: int | None = None  # to an object store, with every attempt. The next five are of these too
    retries: int | None = None
    throttled: int | None = None  # answered with 503 or 429
    backoff_seconds: float | None = None  # summed over requests
    received_bytes: int | None = None  # of objects, with those of attempts that failed
    first_byte_latency: NDArray[np.int64] | None = None
    skipped_count: int = 0
    skipped: list[tuple[int, str]] = field(default_factory=list)  # (id, why), the first thousand
    trace: list[tuple[str, int, int, int]] = field(default_factory=list)  # (name, thread, monotonic ns, duration ns)


@dataclass(frozen=True)
class Activity:
    """What one of a loader's threads is doing, and for how long it has been."""

    phase: str  # "open", "read" or "decode"
    path: str
    seconds: float


@dataclass(frozen=True)
class Concurrency:
    """What a loader really runs with. A field is None if the backend decides, or has no such setting."""

    read_threads: int | None = None  # in this process and its workers, for all its accelerators
    decode_threads: int | None = None
    prefetch: int | None = None  # batches, per shard
    lookahead_samples: int = 0  # roughly how far a shard's reading can get ahead of the consumer
    read_setting: ReadSetting = "read_threads"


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
    """One way to fetch, decode and batch samples. Its constructor raises `ConfigError` for a job that it cannot do.

    Code outside this folder never tests a loader's name. It asks the attributes here.
    """

    name: ClassVar[str]
    reads_storage: ClassVar[bool] = True  # if false, every batch is the same array in memory
    uses_engine: ClassVar[bool] = False  # the C++ engine reads and decodes
    checks_images: ClassVar[bool] = False  # the engine decodes or checks each image, so a cut one is refused
    can_skip: ClassVar[bool] = False  # it honours on_error="skip"
    can_read_direct = False  # it honours O_DIRECT

    def __init__(self, job: Job) -> None:
        if job.drop_last or not job.index.sample_count:
            check_global_batch(job.index.root, job.index.sample_count, job.batch_size, job.shards)
        if job.on_error == "skip" and not self.can_skip:
            raise ConfigError(
                f"The loader {self.name} cannot skip damaged samples. Use the loader native or tf_native."
            )
        if job.direct and job.storage.counts_requests:
            raise ConfigError(
                f"Direct I/O does not apply to {job.index.root}: no read of an object store is cached on this host. "
                "Turn it off (direct=False; for the command, reader.cache=keep)."
            )
        if job.direct and not self.can_read_direct:
            raise ConfigError(
                f"The loader {self.name} cannot read {job.index.root} with O_DIRECT: only the engine's own reads can. "
                + "".join(f"A library reads files with: {reason}. " for reason in job.index.library_reasons)
                + "Use the loader native on a layout that it reads itself, or turn direct I/O off "
                "(direct=False; for the command, reader.cache=evict)."
            )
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
    def full_route(self) -> str:
        return "; ".join(filter(None, (self.route, self.job.index.reader.route_note)))

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        """Gives "reads" if `Tally.bytes_read` counts every read. Otherwise the kernel's count is used."""
        return "rchar"

    @property
    def transfer_bytes(self) -> int | None:
        """The most bytes in one read. None where a library chooses."""
        return None

    @property
    def concurrency(self) -> Concurrency:
        return Concurrency(lookahead_samples=self.job.queue_batches * self.job.batch_size)

    @property
    def undetected_damage(self) -> tuple[str, ...]:
        """A sentence for each kind of damaged image that this loader would deliver without an error."""
        if not self.job.decodes_images or not self.reads_storage:
            return ()
        if not self.checks_images:
            return (f"The loader {self.name} decodes without the engine's check, so a cut JPEG may pass as whole.",)
        return (
            "A JPEG passes as whole if it is cut exactly between two scans, if it is arithmetic-coded and cut, or if "
            "bytes within a scan have changed.",
        )

    @abstractmethod
    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        """Start reading. Streams of several shards may run at once."""

    def prepare(self) -> None:  # noqa: B027
        """Pay a framework's one-time start-up now, so that no timed epoch does. Nothing may be read."""

    def take_tally(self) -> Tally:
        return Tally()

    def warn_of_skips_and_retries(self, epoch: int, stacklevel: int = 1) -> None:
        """Tells a library user of the samples replaced and the requests retried since the last call."""
        is_remote = self.job.storage.counts_requests
        if self.job.on_error != "skip" and not is_remote:
            return
        tally, found = self.take_tally(), []
        own = READS.take_unreported() if is_remote else (0, 0)
        if retries := (tally.retries or 0) + own[0]:
            found.append(f"retried {retries} requests, {(tally.throttled or 0) + own[1]} of them for throttling")
        if tally.skipped_count:
            found.append(f"replaced {tally.skipped_count} damaged samples, such as {tally.skipped[0][1]}")
        if not found:
            return
        message = f"Epoch {epoch} {', and '.join(found)}"
        frame = sys._getframe(1)
        for _ in range(stacklevel - 1):
            frame = frame.f_back or frame
        # `warnings.warn` keeps a registry, and would drop a later pass's warning that has the same text.
        module = frame.f_globals.get("__name__", "<unknown>")
        warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)

    def batch_pool(self) -> _engine.Pool | None:
        """The engine's pool of batch buffers, which can be page-locked, if the batches come from one."""
        return None

    def oldest_activity(self) -> Activity | None:
        """The open, read or decode that has run longest. A watchdog may call this from any thread."""
        return None

    def worker_pids(self) -> list[int]:
        """Live worker processes, whose CPU time, memory and reads belong to this loader."""
        return []

    def close(self) -> None:  # noqa: B027
        """Stop all threads and processes. Batches that were delivered stay valid."""


@contextmanager
def needs_package(loader: str, package: str, remedy: str) -> Iterator[None]:
    """Put this around a loader's import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in (package, package.partition(".")[0]):
            raise
        raise ConfigError(f"The loader {loader} needs {package}, which is not installed. Run {remedy}.") from None
