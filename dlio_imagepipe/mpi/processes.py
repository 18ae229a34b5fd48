"""A rank's threads and processes, as the watchdog needs them.

psutil would not do: it stats each open file, which hangs with the file system, and counts CPU time in whole ticks.
"""

import os
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def open_files(pids: Iterable[int], folder: str) -> list[str]:
    """Those at or below `folder`, which is a real path."""
    paths = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(OSError):
                paths.add(os.readlink(descriptor))
    return sorted(path for path in paths if Path(path).is_relative_to(folder))


def cpu_nanoseconds(thread: threading.Thread) -> int | None:
    """None once the thread has ended, or where the kernel does not count."""
    try:
        return int(Path(f"/proc/self/task/{thread.native_id}/schedstat").read_text().split()[0]) or None
    except OSError:
        return None


def kill_tree(pid: int) -> None:
    """A process and its descendants. They stay in our process group, so that a launcher's kill reaches them too."""
    children: list[str] = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    with suppress(ProcessLookupError, PermissionError):  # as for a command under sudo
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(int(child))
