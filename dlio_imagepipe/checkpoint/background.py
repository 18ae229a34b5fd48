"""An asynchronous checkpoint on its way to storage, and what it does to the steps that run meanwhile."""

import threading
import time
from array import array
from collections.abc import Sequence

import numpy as np

from ..mpi.world import World
from ..results.summary import StepTimes
from .shard import Shard
from .writers.base import Writer


class BackgroundWrite:
    """Writes one checkpoint on a thread of its own, which makes no MPI call."""

    def __init__(self, writer: Writer, shards: Sequence[Shard]) -> None:
        self._writer = writer
        self._ended: float | None = None
        self._failure: Exception | None = None
        threading.Thread(target=self._write, args=(shards,), name="checkpoint", daemon=True).start()

    def _write(self, shards: Sequence[Shard]) -> None:
        try:
            self._writer.write(shards)
        except Exception as error:
            self._failure = error
        self._ended = time.monotonic()
        self._writer.progressed.set()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def wait(self) -> float:
        """Returns the time at which the write ended. It wakes only on progress, so the watchdog notices a hang."""
        while self._ended is None:
            self._writer.progressed.wait()
            self._writer.progressed.clear()
        self.raise_failure()
        return self._ended


class Overlap:
    """Sorts one rank's steps by whether any rank was still writing when they began."""

    def __init__(self) -> None:
        self._unsorted = array("d")  # each step's start, length and data wait
        self._sums = np.zeros((2, 3))  # during writes and between them: steps, their length, their waits
        self._longest_waits = [0.0, 0.0]

    def add(self, start: float, seconds: float, wait: float) -> None:
        self._unsorted.extend((start, seconds, wait))

    def sort(self, written: float) -> None:
        """Of the steps since the last call, those that began before `written` ran beside a write."""
        steps = np.array(self._unsorted).reshape(-1, 3)
        del self._unsorted[:]
        during = steps[:, 0] < written
        for kind, chosen in enumerate((steps[during], steps[~during])):
            self._sums[kind] += len(chosen), *chosen[:, 1:].sum(axis=0)
            self._longest_waits[kind] = chosen[:, 2].max(initial=self._longest_waits[kind])

    def figures(self, world: World) -> list[StepTimes | None]:
        """The times of the steps during writes and of those between them, over all ranks."""
        longest = np.max(world.all_gather(lambda: self._longest_waits), axis=0).tolist()
        return [
            StepTimes(round(steps / world.size), seconds / steps, wait / steps, peak) if steps else None
            for (steps, seconds, wait), peak in zip(world.sum(self._sums).tolist(), longest, strict=True)
        ]
