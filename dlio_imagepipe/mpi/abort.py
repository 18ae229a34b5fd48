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
_WAKE_SIGNAL = signal.SIGURG  # wakes the main thread from a wait, and is harmless if it arrives late
_POLL_SECONDS = 0.2  # between rank 0's checks for another rank's failure
_UNWIND_SECONDS = 1.0  # for the main thread to remove its temporary files after a signal
# Printing and cleaning up have limits, since the log and the results may lie on the file system that hangs.
_PRINT_SECONDS, _CLEANUP_SECONDS = 1.0, 3.0
_RANK_0_SECONDS = 6.0  # after which a rank stops waiting for rank 0 to end the job
_FLUSH_SECONDS = 0.3  # a launcher drops the output that it has not forwarded when the job is aborted
_LONGEST_ABORT_SECONDS = 15.0  # Python's own timer then ends the process


class Interrupt(KeyboardInterrupt):
    """SIGINT or SIGTERM, raised in the main thread. Its argument is the signal's number."""


@dataclass(frozen=True)
class Failure:
    """Why a job ends early."""

    message: str
    status: Literal["failed", "interrupted"] = "failed"
    exit_status: int = 1

    @classmethod
    def of(cls, error: BaseException, rank_name: str) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            name = signal.Signals(error.args[0] if isinstance(error, Interrupt) else signal.SIGINT).name
            return cls(f"Interrupted by {name}.", "interrupted")
        if isinstance(error, ConfigError | DataError | OSError):
            return cls(f"{rank_name}: {error}")
        return cls(f"{rank_name}: unexpected error.\n{''.join(traceback.format_exception(error)).rstrip()}")


def print_error(message: str) -> None:
    with suppress(OSError):
        print(f"Error: {printable(message)}", file=sys.stderr, flush=True)


def give_up_after(seconds: float, action: Callable[[], object]) -> None:
    """Run `action`, but stop waiting for it after `seconds`. Only for a job that is about to end."""
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(seconds)


class Aborter:
    """A failing rank tells rank 0, whose listening thread prints the message, saves the results and aborts the job."""

    ends_process = True  # which the watchdog's fallback timer then does too

    def __init__(self, comm: "MPI.Intracomm | None", console: Console) -> None:
        self.cleanups: list[Callable[[Failure], None]] = []  # the last one runs first
        self._comm = comm.Dup() if comm else None  # its messages cannot mix with those of the job
        self._job_comm = comm
        self._rank = comm.rank if comm else 0
        self._console = console
        self._aborting = threading.Lock()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle signals and other ranks' failures. For the main thread."""
        wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        handlers = [signal.signal(number, self._interrupt) for number in _SIGNALS]
        previous = signal.set_wakeup_fd(waker)
        listener = threading.Thread(target=self._listen, args=(wakeups,), name="aborter", daemon=True)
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

    def all_arrive(self, seconds: float = 3.0) -> bool:
        """Whether every rank makes this call in time, so that the job can end without an abort."""
        return self._comm is None or _completes(self._comm.Ibarrier(), seconds)

    def abort(self, failure: Failure) -> NoReturn:
        """The first failure is the one that is reported. A later caller waits for the end."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # PyTorch's handler would raise here as its workers die
        self._aborting.acquire()  # never released
        try:
            faulthandler.dump_traceback_later(_LONGEST_ABORT_SECONDS, file=STANDARD_ERROR, exit=True)
            cleanups = self.cleanups[::-1]  # copied first, since the main thread may be leaving their blocks
            if self._rank == 0:
                give_up_after(_PRINT_SECONDS, lambda: self._print(failure))
            _clean_up(failure, cleanups)
            if self._comm and self._rank != 0:
                if _threads_may_call_mpi() and _completes(self._comm.isend(failure, 0), _RANK_0_SECONDS):
                    time.sleep(_RANK_0_SECONDS)
                give_up_after(_PRINT_SECONDS, lambda: self._print(failure))  # rank 0 has not ended the job
        finally:
            self._exit(failure.exit_status)

    def _print(self, failure: Failure) -> None:
        with suppress(OSError):
            self._console.clear()
        self._console.active = False
        print_error(failure.message)

    def _exit(self, exit_status: int) -> NoReturn:
        if self._job_comm:
            time.sleep(_FLUSH_SECONDS)
            os.dup2(os.open(os.devnull, os.O_WRONLY), STANDARD_ERROR)  # the library would add a message of its own
            self._job_comm.Abort(exit_status)
        os._exit(exit_status)  # a thread may be stuck in a read, and a normal exit would wait for it

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        for other in _SIGNALS:
            signal.signal(other, lambda *_: None)
        if not self._aborting.locked():
            raise Interrupt(number)

    def _listen(self, wakeups: int) -> None:
        """Python runs a signal's handler only between bytecodes, which a stuck main thread never reaches."""
        inbox = self._comm if self._comm and self._rank == 0 and _threads_may_call_mpi() else None
        while True:
            if select.select([wakeups], [], [], _POLL_SECONDS if inbox else None)[0]:
                number = os.read(wakeups, 1)[0]
                if number == 0:  # `listening` has ended
                    return
                if number in _SIGNALS:
                    time.sleep(_UNWIND_SECONDS)
                    self.abort(Failure.of(Interrupt(number), ""))
            if inbox and inbox.iprobe():
                self.abort(inbox.recv())


class _Aborted(BaseException):
    """Unwinds a failed run past every handler that would take its error for a refusal and carry on."""


class RaisingAborter(Aborter):
    """For one rank inside a user's program: it runs the cleanups, and `listening` then raises the first error."""

    ends_process = False
    _error: BaseException | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """SIGINT and SIGTERM stay the program's own."""
        self._unwound = threading.Event()
        previous = signal.signal(_WAKE_SIGNAL, self._unwind)
        try:
            yield
        except _Aborted:
            pass
        finally:
            self._unwound.set()
            signal.signal(_WAKE_SIGNAL, previous)
        if self._error:
            raise self._error

    def abort(self, failure: Failure) -> NoReturn:
        with self._aborting:
            if self._error is None:
                self._error = sys.exception() or TimeoutError(failure.message)  # the watchdog has no exception
                _clean_up(failure, self.cleanups[::-1])
        if threading.current_thread() is threading.main_thread():
            raise _Aborted
        threading.Thread(target=self._wake_main_thread, daemon=True).start()
        raise SystemExit  # ends only the watchdog's thread

    def _wake_main_thread(self) -> None:
        """Repeatedly, since it may wait for a hung thread again while it unwinds."""
        while not self._unwound.is_set():
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE_SIGNAL)
            self._unwound.wait(_CLEANUP_SECONDS)

    def _unwind(self, number: int, frame: FrameType | None) -> None:
        if self._error and not self._unwound.is_set():
            raise _Aborted


def _clean_up(failure: Failure, cleanups: list[Callable[[Failure], None]]) -> None:
    give_up_after(_CLEANUP_SECONDS, lambda: [cleanup(failure) for cleanup in cleanups])


def _completes(request: "MPI.Request", seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _threads_may_call_mpi() -> bool:
    from mpi4py import MPI

    return MPI.Query_thread() == MPI.THREAD_MULTIPLE
