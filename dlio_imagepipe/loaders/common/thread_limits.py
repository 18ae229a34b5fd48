"""Refuses a job whose threads the process cannot start."""

import threading

from ...core.errors import ConfigError
from ..job import Job

# Half of Linux's default number of process ids. Trying for more could leave none for the rest of the host.
_MAX_THREADS = 16_384


def too_many_threads(job: Job, count: int, cause: str) -> ConfigError:
    each = f" They count for each of its {job.accelerators:,} accelerators." if job.accelerators > 1 else ""
    return ConfigError(
        f"This process cannot start {count:,} threads or workers: {cause}. Lower reader.read_threads, "
        f"reader.computation_threads or accelerators_per_rank (for an ImagePipe, threads).{each}"
    )


def check_can_start(job: Job, count: int) -> None:
    """Start that many threads once. Many limits apply, and TensorFlow aborts the process when it meets one."""
    if count > _MAX_THREADS:
        raise too_many_threads(job, count, f"the most is {_MAX_THREADS:,}")
    release, started = threading.Event(), list[threading.Thread]()
    try:
        for _ in range(count):
            thread = threading.Thread(target=release.wait, daemon=True)
            thread.start()
            started.append(thread)
    except (RuntimeError, MemoryError):
        cause = f"the system allowed {len(started):,} (see `ulimit -u`, `ulimit -v` and the cgroup's pids.max)"
        raise too_many_threads(job, count, cause) from None
    finally:
        release.set()
        for thread in started:
            thread.join()
