"""What takes a rank's batches and computes on them."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...config.schema import Seconds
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
        self._random = np.random.default_rng(seed)
        self._due = self._mean = self._longest = 0.0
        self.overshoot = 0.0  # how late the last sleep ended
        self.carried = 0.0  # how much shorter the next sleep is, to make up for that; the same on all ranks

    def start(self, batches: Sequence[Batch]) -> None:
        now = time.monotonic()
        self._mean = self._longest = self._step_time.mean
        if self._step_time.stdev:
            drawn = self._random.normal(self._step_time.mean, self._step_time.stdev, len(batches)).clip(0)
            self._mean, self._longest = float(drawn.mean()), float(drawn.max())
        self._due = now + self._longest - self.carried

    def finish(self) -> tuple[float, float]:
        if not self._step_time.mean:
            return 0.0, 0.0
        if (rest := self._due - time.monotonic()) > 0:
            time.sleep(rest)
        self.overshoot = time.monotonic() - self._due
        return self._mean, self._longest - self._mean
