"""What takes a rank's batches and computes on them."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...config.schema import Config, Seconds
from ...core.errors import ConfigError
from ...loaders.base import Batch
from .models import RealAccelerator


class Accelerators(Protocol):
    """Those of one rank. They step together."""

    def start(self, batches: Sequence[Batch]) -> None:
        """Begin a step, with a batch for each. The host is free until `finish`."""

    def finish(self) -> tuple[float, float]:
        """Wait for the step's end. Returns the mean seconds that each computed, and then idled for the slowest."""

    def close(self) -> None: ...


class Emulated:
    """Sleeps for the step time."""

    def __init__(self, step_time: Seconds, seed: Sequence[int]) -> None:
        self._step_time = step_time
        self._random = np.random.default_rng(seed)
        self._due = self._mean = self._longest = 0.0
        self.overshoot = 0.0  # how late the last sleep ended
        self.carried = 0.0  # what the next is to make up; the step loop agrees it with the other ranks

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

    def close(self) -> None:
        """It holds nothing."""


def make_accelerators(config: Config, rank: int, gpu: int | None, training: bool) -> Accelerators:
    workload = config.workload
    if config.compute != "emulated":
        if config.accelerators_per_rank > 1:
            raise ConfigError(
                f"compute={config.compute} runs one model a rank, but accelerators_per_rank is "
                f"{config.accelerators_per_rank}. Start a rank for each GPU instead."
            )
        return RealAccelerator(config.compute, workload.model.name, workload.reader.layout, gpu, training)
    step_time = workload.train.computation_time if training else workload.evaluation.eval_time
    return Emulated(step_time, (workload.train.seed % 2**64, rank, training))
