"""Runs an iterator ahead of its consumer, on threads."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_Worker = AbstractContextManager[Callable[[Any], Any]]
_Outcome = tuple[Any, BaseException | None]

_CLOSING_SECONDS = 2.0


class Ahead(Generic[_T]):
    """The items of `source` in order, each through one of `workers`, with at most `depth` begun and not yet taken.

    The consumer waits in Python, where Ctrl-C is heard. The threads are daemons, so a read that hangs cannot keep
    the process alive.
    """

    def __init__(self, source: Generator[Any, None, None], depth: int, workers: Sequence[_Worker] = ()) -> None:
        self._source = source
        self._source_lock = threading.Lock()
        self._room = threading.Semaphore(depth)
        self._promises: queue.SimpleQueue[queue.SimpleQueue[_Outcome] | None] = queue.SimpleQueue()
        self._stopped = False
        self._threads = [
            threading.Thread(target=self._run, args=(worker,), name="dlio-ahead", daemon=True)
            for worker in workers or [nullcontext(lambda item: item)]
        ]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[_T]:
        return self

    def __next__(self) -> _T:
        promise = None if self._stopped else self._promises.get()
        if promise is None:
            raise StopIteration
        item, error = promise.get()
        if error:
            self.stop()
            raise error
        self._room.release()
        return item

    def begun(self) -> int:
        """Items that `source` has given, and the consumer has not taken."""
        return self._promises.qsize()

    def stop(self) -> None:
        self._stopped = True
        self._promises.put(None)
        self._room.release(len(self._threads))

    def join(self) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may run on any
                thread.join(max(deadline - time.monotonic(), 0))

    def _run(self, worker: _Worker) -> None:
        with worker as work:
            while self._room.acquire() and not self._stopped and self._advance(work):
                pass
        with self._source_lock:
            self._source.close()

    def _advance(self, work: Callable[[Any], Any]) -> bool:
        promise: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        try:
            with self._source_lock:
                try:
                    item = next(self._source)
                finally:
                    self._promises.put(promise)
            promise.put((work(item), None))
        except Exception as error:
            promise.put((None, error))
            return False
        return True
