"""What rank 0 prints: colour and a live bar on a terminal, plain lines in a log. Text is never taken as markup."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.text import printable

if TYPE_CHECKING:
    import rich.console
    import rich.progress

Advance = Callable[[int, int], None]  # (done, total)

_LOG_SECONDS = 10.0  # between progress lines in a log
_BAR_SECONDS = 0.2
_LAUNCHER_PROGRAMS = ("mpirun", "mpiexec", "prterun", "orterun")


class Console:
    """An inactive console prints nothing, so every rank can make the same calls."""

    def __init__(self, active: bool) -> None:
        self.active = active
        self.width = _terminal_width() if active else None  # None: not a terminal
        self._bar: rich.progress.Progress | None = None

    @cached_property
    def _rich(self) -> "rich.console.Console":
        from rich.console import Console as RichConsole

        return RichConsole(force_terminal=True, width=self.width, markup=False, emoji=False, highlight=False)

    def say(self, text: str = "", style: str = "") -> None:
        """`style` is rich's, such as "bold red"."""
        if not self.active:
            return
        if self.width and (style or self._bar):
            self._rich.print(printable(text), style=style or None, soft_wrap=True)
        else:
            try:
                print(printable(text), flush=True)
            except BrokenPipeError:  # as after `| head`. The work goes on, and its results are written
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            except OSError as error:
                raise OSError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from error

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        """The bar is made here, so that importing rich costs no timed step. A log shows only long work."""
        if self.active and self.width:
            self._bar = self._new_bar(label)
        interval = _BAR_SECONDS if self.width else _LOG_SECONDS
        due = time.monotonic() + interval

        def advance(done: int, total: int) -> None:
            nonlocal due
            if self.active and time.monotonic() >= due:
                self._draw(label, done, total)
                due = time.monotonic() + interval

        try:
            yield advance
        finally:
            self.clear()

    def clear(self) -> None:
        """Take the bar away and give the cursor back."""
        bar, self._bar = self._bar, None
        if bar:
            bar.stop()

    def _new_bar(self, label: str) -> "rich.progress.Progress":
        from rich import progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=self._rich,
            auto_refresh=False,  # its thread would take the GIL from the step loop at any moment
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(printable(label).ljust(12), total=None)
        bar.start()
        return bar

    def _draw(self, label: str, done: int, total: int) -> None:
        if bar := self._bar:
            bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)
        else:
            self.say(f"{label}: {done:,} of {total:,}")


def _ancestors() -> Iterator[tuple[int, str]]:
    """The id and the program's name of this process's parent, of its parent, and so on."""
    pid = os.getppid()
    while pid > 1:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        yield pid, head.partition("(")[2]
        pid = int(tail.split()[1])


def _terminal_width() -> int | None:
    """The columns of the terminal that shows our output; None when it goes to a log.

    MPICH gives each rank a pipe and Open MPI a pseudo-terminal, wherever the output ends, so the launcher is asked.
    """
    try:
        launchers = (pid for pid, name in _ancestors() if name.startswith(_LAUNCHER_PROGRAMS))
        output = os.readlink(f"/proc/{next(launchers, os.getpid())}/fd/1")
        if not output.startswith(("/dev/pts/", "/dev/tty")) or os.environ.get("TERM") == "dumb":
            return None
        descriptor = os.open(output, os.O_WRONLY | os.O_NOCTTY)
        try:
            return os.get_terminal_size(descriptor).columns or 80
        finally:
            os.close(descriptor)
    except OSError:
        return None
