"""Sends one loader's batches to a GPU, each by one asynchronous copy that starts a step early."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...cuda.device_memory import IDLE_BUFFERS, DeviceArray, Gpu
from ...cuda.page_locks import PageLocks
from ..base import Batch, Loader, Stream
from .rebatching import IteratorStream

# A stream waits when this many of its copies are unfinished, so a consumer cannot queue work without bound.
_COPIES_IN_FLIGHT = 3


@dataclass
class CopyTally:
    """Totals over the copies that have finished."""

    copies: int = 0
    page_locked: int = 0
    bytes: int = 0
    seconds: float = 0.0  # between CUDA events
    held_seconds: float = 0.0  # how long they delayed the consumer, page-locking and queueing included
    exposed_seconds: float = 0.0  # the part of `seconds` during which the consumer waited


@dataclass
class _Copy:
    host: NDArray | None  # holds the engine's buffer out of its pool until the copy has finished
    device: DeviceArray
    page_locked: bool
    held_seconds: float = 0.0  # how long it has delayed the consumer
    exposed_seconds: float = 0.0  # the part of that delay during which bytes were moving
    seconds: float | None = None


class Copier:
    """With `wait`, a batch is handed over only when it has arrived, which measures what the step did not hide."""

    def __init__(self, gpu: Gpu, loader: Loader, *, wait: bool = False) -> None:
        self.tally = CopyTally()
        self._gpu, self._waits = gpu, wait
        self._copies_once = wait and not loader.reads_storage
        self._locks = PageLocks(gpu.driver, pool) if (pool := loader.batch_pool()) else None
        self._host_buffers = loader.job.queue_batches + _COPIES_IN_FLIGHT + 1
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._most_streams = 1
        self._in_flight: deque[_Copy] = deque()
        self._lock = threading.RLock()
        self._close = weakref.finalize(self, _close, gpu, self._locks, self._in_flight, os.getpid())

    def wrap(self, stream: Stream) -> Stream:
        if self._copies_once:
            return IteratorStream(self._copied_once(stream), stream.close)
        wrapped = _DeviceStream(self, stream)
        self._streams.add(wrapped)
        self._most_streams = max(self._most_streams, len(self._streams))
        return wrapped

    def send(self, data: NDArray) -> DeviceArray:
        copy = self._start(data)
        self._hand_over(copy)
        return copy.device

    def close(self) -> None:
        """Batches that were delivered stay valid."""
        with self._lock:
            self._close()

    def _copied_once(self, stream: Stream) -> Iterator[Batch]:
        """The synthetic batch never changes. A copy each step would slow that baseline, and flatter every loader."""
        data = None
        for batch in stream:
            if data is None or len(data) != len(batch.data):
                data = self.send(batch.data)
            yield Batch(data, batch.labels, batch.ids)

    def _start(self, data: NDArray) -> _Copy:
        host = np.ascontiguousarray(data)
        with self._lock:
            began, address, streams = time.perf_counter(), host.ctypes.data, self._most_streams
            self._retire(leave=_COPIES_IN_FLIGHT * streams - 1)
            locked = bool(self._locks and self._locks.lock(address, self._host_buffers * streams))
            copy = _Copy(host, DeviceArray(self._gpu, host.shape, host.dtype, host.nbytes), locked)
            queued = time.perf_counter()
            copy.device._fill(address)
            copy.exposed_seconds = 0.0 if locked else time.perf_counter() - queued  # a pageable copy blocks the call
            self._in_flight.append(copy)
            # After the copy is queued, so that it need not wait for the step that it is to overlap.
            self._gpu.reclaim(IDLE_BUFFERS * streams)
            copy.held_seconds = time.perf_counter() - began
            return copy

    def _hand_over(self, copy: _Copy) -> None:
        if not self._waits:
            return
        with self._lock:
            began = time.perf_counter()
            if copy.seconds is None and not copy.device._has_arrived():
                copy.device._wait()
                waited = time.perf_counter() - began
                copy.held_seconds += waited
                copy.exposed_seconds += waited
            self._retire(leave=len(self._in_flight))
            self.tally.exposed_seconds += min(copy.exposed_seconds, copy.seconds or 0.0)
            self.tally.held_seconds += copy.held_seconds

    def _retire(self, leave: int) -> None:
        """Give back the host buffers of finished copies, and wait until at most `leave` are unfinished."""
        while self._in_flight and (len(self._in_flight) > leave or self._in_flight[0].device._has_arrived()):
            copy = self._in_flight[0]
            copy.seconds, copy.host = copy.device._wait(), None
            self._in_flight.popleft()
            if copy.device.nbytes:
                self.tally.copies += 1
                self.tally.page_locked += copy.page_locked
                self.tally.bytes += copy.device.nbytes
                self.tally.seconds += copy.seconds


def _close(gpu: Gpu, locks: PageLocks | None, in_flight: deque[_Copy], owner: int) -> None:
    if os.getpid() != owner:
        return
    if in_flight:
        in_flight[-1].device._wait()
        in_flight.clear()
    if locks:
        locks.close()
    gpu.reclaim(0)


class _DeviceStream(Stream):
    def __init__(self, copier: Copier, stream: Stream) -> None:
        self._copier, self._stream = copier, stream
        self._ahead: tuple[Batch, _Copy | None] | BaseException | None = None

    def __next__(self) -> Batch:
        ahead, self._ahead = self._ahead, None
        if isinstance(ahead, BaseException):
            raise ahead
        batch, copy = ahead or self._send()
        if self._stream.ready():  # only if it is ready: waiting for the next batch would delay this one
            try:
                self._ahead = self._send()
            except (Exception, SystemExit) as error:  # raised at the next step, to which it belongs
                self._ahead = error
        if copy:
            self._copier._hand_over(copy)
        return batch

    def ready(self) -> int | None:
        ready = self._stream.ready()
        return None if ready is None else ready + (self._ahead is not None)

    def close(self) -> None:
        self._ahead = None
        self._copier._streams.discard(self)
        self._stream.close()

    def _send(self) -> tuple[Batch, _Copy | None]:
        batch = next(self._stream)
        if isinstance(batch.data, DeviceArray):  # the loader decoded it on the GPU
            return batch, None
        copy = self._copier._start(batch.data)
        return replace(batch, data=copy.device), copy
