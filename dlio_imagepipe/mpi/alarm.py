"""Ends the whole job from any rank and any thread, with one message, whatever the other ranks are stuck in."""

import faulthandler
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Literal, NoReturn

from ..core.errors import ConfigError, DataError
from ..core.text import printable
from .console import Console

if TYPE_CHECKING:
    from mpi4py import MPI

STANDARD_ERROR = 2

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_SECONDS = 0.2
_UNWIND_SECONDS = 1.0  # for the main thread to remove its temporary files after a signal
_SPEAKING_SECONDS = 1.0  # the log may lie on the file system that hangs
_LAST_WORDS_SECONDS = 3.0  # and so may the results
_RANK_0_SECONDS = 6.0  # after which a rank stops waiting for rank 0 to end the job
_FLUSH_SECONDS = 0.3  # a launcher drops the output that it has not forwarded when the job is aborted
_LONGEST_END_SECONDS = 15.0  # more than all of these: Python's own timer then ends the process


class Interrupt(KeyboardInterrupt):
    """SIGINT or SIGTERM, raised in the main thread. Its argument is the signal's number."""


@dataclass(frozen=True)
class Ending:
    message: str
    status: Literal["failed", "interrupted"] = "failed"
    exit_status: int = 1

    @classmethod
    def of(cls, error: BaseException, where: str) -> "Ending":
        if isinstance(error, KeyboardInterrupt):
            name = signal.Signals(error.args[0] if isinstance(error, Interrupt) else signal.SIGINT).name
            return cls(f"Interrupted by {name}.", "interrupted")
        if isinstance(error, ConfigError | DataError | OSError):
            return cls(f"{where}: {error}")
        return cls(f"{where}: unexpected error.\n{''.join(traceback.format_exception(error)).rstrip()}")


def complain(message: str) -> None:
    with suppress(OSError):
        print(f"Error: {printable(message)}", file=sys.stderr, flush=True)


def give_up_after(seconds: float, action: Callable[[], object]) -> None:
    """For a job that is about to end: an action that takes longer is left behind."""
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(seconds)


class Alarm:
    """A rank in trouble tells rank 0, whose listening thread speaks for all, saves the results and aborts the job."""

    def __init__(self, comm: "MPI.Intracomm | None", console: Console) -> None:
        self._job = comm
        self._comm = comm.Dup() if comm else None
        self._rank = comm.rank if comm else 0
        self._console = console
        self._ending = threading.Lock()
        self._last_words: list[Callable[[Ending], None]] = []

    @contextmanager
    def last_words(self, action: Callable[[Ending], None]) -> Iterator[None]:
        """Call `action` if this rank ends the job, or is rank 0, while the block runs. It may run on any thread."""
        self._last_words.append(action)
        try:
            yield
        finally:
            self._last_words.remove(action)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle signals and other ranks' alarms. For the main thread."""
        wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        handlers = [signal.signal(number, self._interrupt) for number in _SIGNALS]
        previous = signal.set_wakeup_fd(waker)
        listener = threading.Thread(target=self._listen, args=(wakeups,), name="alarm", daemon=True)
        listener.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            os.write(waker, b"\0")
            listener.join()
            os.close(waker)
            os.close(wakeups)
            for number, handler in zip(_SIGNALS, handlers, strict=True):
                signal.signal(number, handler)

    def all_arrive(self, seconds: float) -> bool:
        """Whether every rank makes this call in time, so that the job can end in order."""
        if self._comm is None:
            return True
        request, deadline = self._comm.Ibarrier(), time.monotonic() + seconds
        while not request.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def end(self, ending: Ending) -> NoReturn:
        """The first cause is the one that is told. A later caller waits for the end.

        Nothing may unwind either. PyTorch's SIGCHLD handler would, by raising in the main thread as its workers die.
        """
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._ending.acquire()  # never released
        try:
            faulthandler.dump_traceback_later(_LONGEST_END_SECONDS, file=STANDARD_ERROR, exit=True)
            self._wind_up(ending)
        finally:
            self._abort(ending.exit_status)

    def _wind_up(self, ending: Ending) -> None:
        actions = self._last_words[::-1]
        if self._rank == 0:
            give_up_after(_SPEAKING_SECONDS, lambda: self._speak(ending))
        give_up_after(_LAST_WORDS_SECONDS, lambda: [action(ending) for action in actions])
        if self._rank != 0:
            self._tell_rank_0(ending)
            give_up_after(_SPEAKING_SECONDS, lambda: self._speak(ending))

    def _tell_rank_0(self, ending: Ending) -> None:
        """Returns only if rank 0 does not end the job."""
        if self._comm and self._threads_may_call_mpi():
            request, deadline = self._comm.isend(ending, 0), time.monotonic() + _RANK_0_SECONDS
            while time.monotonic() < deadline:
                request.Test()
                time.sleep(0.01)

    def _speak(self, ending: Ending) -> None:
        with suppress(OSError):
            self._console.clear()
        self._console.active = False
        complain(ending.message)

    def _abort(self, exit_status: int) -> NoReturn:
        if self._job:
            time.sleep(_FLUSH_SECONDS)
            os.dup2(os.open(os.devnull, os.O_WRONLY), STANDARD_ERROR)  # the library would add a message of its own
            self._job.Abort(exit_status)
        os._exit(exit_status)  # a thread may be stuck in a read, and a normal exit would wait for it

    def _threads_may_call_mpi(self) -> bool:
        from mpi4py import MPI

        return MPI.Query_thread() == MPI.THREAD_MULTIPLE

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        for other in _SIGNALS:
            signal.signal(other, lambda *_: None)
        if not self._ending.locked():
            raise Interrupt(number)

    def _listen(self, wakeups: int) -> None:
        """Python runs a signal's handler only between bytecodes, which a stuck main thread never reaches."""
        inbox = self._comm if self._comm and self._rank == 0 and self._threads_may_call_mpi() else None
        while True:
            if select.select([wakeups], [], [], _POLL_SECONDS if inbox else None)[0]:
                number = os.read(wakeups, 1)[0]
                if number == 0:
                    return
                if number in _SIGNALS:
                    time.sleep(_UNWIND_SECONDS)
                    self.end(Ending.of(Interrupt(number), ""))
            if inbox and inbox.iprobe():
                self.end(inbox.recv())
