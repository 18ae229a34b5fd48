"""Ends a job that hangs, and names the rank, what it was doing and the file."""

import faulthandler
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from .abort import STANDARD_ERROR, Aborter, Failure
from .processes import cpu_nanoseconds, open_files

if TYPE_CHECKING:
    from ..loaders.base import Loader

_LONGEST_POLL_SECONDS = 1.0
_GRACE_SECONDS = 3.0  # lets a check with a more precise message fire first
_START_UP_SECONDS = 300.0
_GENERATOR_THREAD = "generate"  # the name of each thread that generates files
_MAX_FILES_NAMED = 4
_HINT = "Check the file system, or raise workload.reader.timeout if it is only slow."


def _describe_open_files(pids: Iterable[int], folder: str) -> str:
    paths = open_files(pids, folder)[:_MAX_FILES_NAMED]
    return f"It has open: {', '.join(paths)}." if paths else f"It has no file of {folder} open."


class _UntimedWork:
    """Work without a deadline, on this thread and later ones. It counts as hung when they use no CPU time."""

    def __init__(self, activity: str, folder: str) -> None:
        self.activity, self.folder = activity, folder
        self._earlier_threads = set(threading.enumerate()) - {threading.current_thread()}
        self._last_runs: dict[threading.Thread, tuple[int, float]] = {}  # CPU time, and when it was first seen

    def seconds_stuck(self) -> float:
        """How long all threads have used no CPU time, or any one thread of the generator."""
        now, last_runs = time.monotonic(), {}
        for thread in set(threading.enumerate()) - self._earlier_threads:
            if cpu := cpu_nanoseconds(thread):
                known = self._last_runs.get(thread)
                last_runs[thread] = known if known and known[0] == cpu else (cpu, now)
        self._last_runs = last_runs
        idle = {thread: now - since for thread, (_, since) in last_runs.items()}
        all_idle = min(idle.values(), default=0.0)
        return max([all_idle, *(seconds for thread, seconds in idle.items() if thread.name == _GENERATOR_THREAD)])


class Watchdog:
    """The main thread says what it is doing, and the loader which of its calls has run the longest."""

    def __init__(self, aborter: Aborter, rank_name: str) -> None:
        self._aborter, self._rank_name = aborter, rank_name
        self._timeout: float | None = None  # None: not running
        self._untimed: _UntimedWork | None = None
        self._loader: tuple[Loader, str] | None = None
        self._restart_timer_at = 0.0
        self._seen_working_at = 0.0  # a slow loader may be between two calls when it is asked
        self.waiting: tuple[Literal["batch", "ranks"], float] | None = None  # in a step: for what, and since when

    @contextmanager
    def running(self, timeout: float) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._watch, args=(stop, timeout), name="watchdog", daemon=True)
        self._set_timeout(timeout)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._timeout = None
            faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def untimed(self, activity: str, folder: str | os.PathLike[str]) -> Iterator[None]:
        """Around work outside the step loop. A hang is reported as "... has hung while {activity} {folder}"."""
        untimed = _UntimedWork(activity, os.path.expanduser(folder))
        with self._watching(untimed):
            untimed.folder = os.path.realpath(untimed.folder)  # which may hang already
            yield

    @contextmanager
    def starting_up(self) -> Iterator[None]:
        """Loading a framework or starting its workers may take longer than a timeout that was chosen for reads."""
        usual = self._timeout
        self._set_timeout(usual and max(usual, _START_UP_SECONDS))
        try:
            yield
        finally:
            self._untimed = self._restarted(self._untimed)
            self._set_timeout(usual)

    @contextmanager
    def loading(self, loader: "Loader") -> Iterator[None]:
        """Around a pass of the step loop, which must keep `waiting` up to date."""
        self._loader = (loader, os.path.realpath(loader.job.index.root))
        try:
            with self._watching(None):
                yield
        finally:
            self._loader = self.waiting = None

    @contextmanager
    def _watching(self, untimed: _UntimedWork | None) -> Iterator[None]:
        outer, self._untimed = self._untimed, untimed
        try:
            yield
        finally:
            self._untimed = self._restarted(outer)

    @staticmethod
    def _restarted(untimed: _UntimedWork | None) -> _UntimedWork | None:
        """Forget the threads that were started meanwhile: one that polls would look like progress and hide a hang."""
        return untimed and _UntimedWork(untimed.activity, untimed.folder)

    def _set_timeout(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._restart_fallback_timer()

    def _restart_fallback_timer(self) -> None:
        """A call that hangs with the GIL held, as h5py's do, stops this watchdog too. Python's own timer needs none.

        It prints each thread's stack, and exits with 1 unless the process is a user's program. Restarting it starts a
        thread, so that is done seldom.
        """
        if timeout := self._timeout:
            self._restart_timer_at = time.monotonic() + timeout / 4
            seconds = 1.25 * timeout + _GRACE_SECONDS
            faulthandler.dump_traceback_later(seconds, file=STANDARD_ERROR, exit=self._aborter.ends_process)

    def _watch(self, stop: threading.Event, usual_timeout: float) -> None:
        while not stop.wait(min(usual_timeout / 4, _LONGEST_POLL_SECONDS)):
            if time.monotonic() >= self._restart_timer_at:
                self._restart_fallback_timer()
            timeout = self._timeout or usual_timeout
            if problem := self._hung_untimed(timeout) or self._hung_step(timeout):
                self._aborter.abort(Failure(f"{self._rank_name} {problem}"))

    def _hung_untimed(self, timeout: float) -> str | None:
        untimed = self._untimed
        if untimed is None or (seconds := untimed.seconds_stuck()) <= timeout:
            return None
        files = _describe_open_files([os.getpid()], untimed.folder)
        return f"has hung for {seconds:.0f} s while {untimed.activity} {untimed.folder}. {files} {_HINT}"

    def _hung_step(self, timeout: float) -> str | None:
        watched, waiting = self._loader, self.waiting
        if watched is None:
            return None
        loader, folder = watched
        activity = loader.oldest_activity()
        if activity and activity.seconds > timeout:
            return f"has hung for {activity.seconds:.0f} s in the {activity.phase} of {activity.path}. {_HINT}"
        now = time.monotonic()
        if activity:
            self._seen_working_at = now
        if waiting is None:
            return None
        awaited, seconds = waiting[0], now - waiting[1]
        if awaited == "batch" and min(seconds, now - self._seen_working_at) > timeout:
            files = _describe_open_files([os.getpid(), *loader.worker_pids()], folder)
            return f"has hung for {seconds:.0f} s waiting for a batch from the loader {loader.name}. {files} {_HINT}"
        if awaited == "ranks" and seconds > 2 * (timeout + _GRACE_SECONDS):
            return (
                f"has waited {seconds:.0f} s at a step's barrier: another rank has died or stopped. "
                "Look for it in the launcher's log, or raise workload.reader.timeout if it is only slow."
            )
        return None
