"""Threads for work that mostly waits for a file system."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

METADATA_THREADS = 16
_TRIAL_SECONDS = 0.02  # a shorter wait does not start the threads

T = TypeVar("T")
R = TypeVar("R")


def in_threads(work: Callable[[T], R], items: Iterable[T], threads: int = METADATA_THREADS) -> Iterator[R]:
    """Like `Executor.map`, but takes items only as results are used: memory is bounded and an error ends it soon."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_threads_if_waiting(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but it turns to threads once the work is seen to spend most of its time waiting.

    Threads hide a server's latency. On cached metadata they only compete for the GIL, and take twice as long.
    """
    items = iter(items)
    wall, cpu = time.perf_counter(), time.thread_time()
    for item in items:
        yield work(item)
        if time.perf_counter() - wall > _TRIAL_SECONDS + 3 * (time.thread_time() - cpu):
            yield from in_threads(work, items)
            return
