"""Limits how often a growing file is rewritten. A save after every epoch would take quadratic time."""

import time
from collections.abc import Callable

_UNTHROTTLED_SAVES = 16
_MIN_GAP_FACTOR = 20  # times the CPU time of the last save, so that saves take about 5% of a job at most


class SaveThrottle:
    """Runs the first saves at once, and leaves out a later one that comes too soon after the last."""

    def __init__(self) -> None:
        self._saves = 0
        self._due = 0.0

    def run(self, save: Callable[[], object]) -> None:
        if self._saves >= _UNTHROTTLED_SAVES and time.monotonic() < self._due:
            return
        before = time.thread_time()
        save()
        self._saves += 1
        self._due = time.monotonic() + _MIN_GAP_FACTOR * (time.thread_time() - before)
