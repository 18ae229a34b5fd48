"""What takes a rank's batches and computes on them."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...config.schema import Seconds
from ...config.times import draw
from ...loaders.base import Batch


class Accelerators(Protocol):
    """Those of one rank. They step together."""

    def start(self, batches: Sequence[Batch]) -> None:
        """Begin a step, with a batch for each. The host is free until `finish`."""

    def finish(self) -> tuple[float, float]:
        """Wait for the step's end. Returns the mean seconds that each computed, and then idled for the slowest."""


class Emulated:
    """Sleeps for the step time."""

    def __init__(self, step_time: Seconds, seed: Sequence[int]) -> None:
        self._step_time = step_time
        self._random = np.random.default_rng(seed) if step_time.mean and step_time.stdev else None
        self._seconds = (step_time.mean, 0.0)  # of computing, and of idling
        self.takes_time = bool(step_time.mean)
        self.due = 0.0  # when the step ends. The step loop makes it earlier after a late wake-up

    def start(self, batches: Sequence[Batch]) -> None:
        now = time.monotonic()
        if self._random:
            drawn = draw(self._step_time, self._random, len(batches))
            self._seconds = (float(drawn.mean()), float(drawn.max() - drawn.mean()))
        self.due = now + sum(self._seconds)

    def finish(self) -> tuple[float, float]:
        if (rest := self.due - time.monotonic()) > 0:
            time.sleep(rest)
        return self._seconds
