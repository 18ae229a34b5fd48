"""Runs an iterator ahead of its consumer, on threads."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..base import CLOSING_SECONDS

if TYPE_CHECKING:  # it imports Pillow, which the engine's loaders do not need
    from .fetching import Fetcher

_T = TypeVar("_T")
_Result = queue.SimpleQueue[tuple[Any, BaseException | None]]  # receives one item, or the error that took its place


class Prefetcher(Iterator[_T]):
    """Yields the items of `source` in order, with at most `depth` of them begun and not yet taken.

    With `fetchers`, there is a thread for each, and an item is replaced by `load(fetcher, item)`.
    The consumer waits in Python, so Ctrl-C works. The threads are daemons, unlike an executor's, so a read that
    hangs cannot keep the process alive.
    """

    def __init__(
        self,
        source: Generator[Any, None, None],
        depth: int,
        fetchers: Sequence["Fetcher | None"] = (None,),
        load: Callable[[Any, Any], _T] = lambda fetcher, item: item,
    ) -> None:
        self._source, self._fetchers, self._load = source, fetchers, load
        self._source_lock = threading.Lock()
        self._free_slots = threading.Semaphore(depth)
        self._results: queue.SimpleQueue[_Result | None] = queue.SimpleQueue()
        self._finished: deque[None] = deque()  # one entry for each ready item: a counter that needs no lock
        self._stopped = False
        self.threads = [
            threading.Thread(target=self._run, args=(fetcher,), name="dlio-prefetch", daemon=True)
            for fetcher in fetchers
        ]
        for thread in self.threads:
            thread.start()

    def __next__(self) -> _T:
        result = None if self._stopped else self._results.get()
        if result is None:
            raise StopIteration
        item, error = result.get()
        if error:
            self.stop()
            raise error
        self._finished.pop()
        self._free_slots.release()
        return item

    def ready(self) -> int:
        return len(self._finished)

    def stop(self) -> None:
        self._stopped = True
        for fetcher in filter(None, self._fetchers):
            fetcher.cancelled = True
        self._results.put(None)
        self._free_slots.release(len(self.threads))

    def _run(self, fetcher: "Fetcher | None") -> None:
        while self._free_slots.acquire() and not self._stopped and self._advance(fetcher):
            pass
        if fetcher:
            fetcher.close()
        with self._source_lock:
            self._source.close()

    def _advance(self, fetcher: "Fetcher | None") -> bool:
        result = _Result()
        try:
            with self._source_lock:
                try:
                    item = next(self._source)
                finally:
                    self._results.put(result)
            item = self._load(fetcher, item)
        except BaseException as error:  # also StopIteration at the end, and SystemExit from a user's last step
            result.put((None, error))
            return False
        self._finished.append(None)
        result.put((item, None))
        return True


def join_all(threads: Sequence[threading.Thread]) -> None:
    """Waits until the threads have closed their files: h5py crashes if a thread is inside it while Python exits."""
    deadline = time.monotonic() + CLOSING_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector may call this on any thread
            thread.join(max(deadline - time.monotonic(), 0))
