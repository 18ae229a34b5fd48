"""A lock between jobs on any hosts of a shared file system.

It is a file made with O_EXCL, because `flock` fails on Cray DVS and is local to a node on BeeGFS and some Lustre
mounts. The kernel does not release such a lock, so its holder rewrites it as a heartbeat.
"""

import _thread
import itertools
import os
import platform
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import base

_BEAT_SECONDS = 2.0
_SILENCE_SECONDS = 30.0  # without a heartbeat, after which a holder on another host counts as dead
_FEWEST_MISSED_BEATS = 3
_HOLDER = re.compile(r"process (?P<pid>\d+) on (?P<host>[^\s,]+).*(\n(?P<pid_space>\S+) (?P<started>\d+) )?")


class Held(Exception):
    """Another job holds the lock. The message names that job."""


class Lock(base.Lock):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        job = f", Slurm job {number}" if (number := os.environ.get("SLURM_JOB_ID")) else ""
        self._identity = (
            f"process {os.getpid()} on {platform.node()}{job}\n"
            f"{_pid_space()} {_start_time(os.getpid())} {os.urandom(8).hex()}\n"
        ).encode()
        self._acquired = False
        self._released = threading.Event()

    def acquire(self, waiting: Callable[[str], None] | None) -> None:
        """Takes over from a dead holder, and raises `Held` for a live one.

        Only time tells whether a holder on another host lives. `waiting` is given a line that announces the wait.
        With None there is no wait, and such a holder counts as alive.
        """
        self._take(self._path, waiting)
        self._acquired = True
        # Not a `threading.Thread`: the watchdog would take its activity for progress, and miss a hang.
        _thread.start_new_thread(self._beat, ())

    def check(self) -> None:
        """A holder that was suspended for long may have been taken for dead, and must then write no more."""
        found = _read(self._path)
        if not (found or b"").startswith(self._identity):
            fate = f"another job ({_name(found)}) has taken it over" if found else "it was removed"
            raise OSError(
                f"This job has lost the lock {self._path}: {fate}. It stops, so that two jobs do not write there. "
                "Run it again once the other has ended."
            )

    def release(self) -> None:
        """Any thread may call it. It does nothing if the lock is not ours."""
        self._released.set()
        with suppress(OSError):
            if self._acquired and (_read(self._path) or b"").startswith(self._identity):
                self._path.unlink()

    def _take(self, path: Path, waiting: Callable[[str], None] | None) -> None:
        while not self._create(path):
            found = _read(path)
            if found is None or not _is_abandoned(path, found, waiting):
                continue
            # Several jobs may find the holder dead. A second lock lets only one of them replace the file.
            successor = path.with_name(path.name + ".next")
            self._take(successor, waiting)
            if _read(path) == found:
                successor.replace(path)
                return
            successor.unlink()

    def _create(self, path: Path) -> bool:
        try:
            with open(path, "xb", buffering=0) as file:
                try:
                    os.pwrite(file.fileno(), self._identity, 0)
                except BaseException:
                    path.unlink()
                    raise
        except FileExistsError:
            return False
        return True

    def _beat(self) -> None:
        """The file is opened anew each time, since NFS and BeeGFS show a write to other hosts on close."""
        for count in itertools.count():
            if self._released.wait(_BEAT_SECONDS):
                return
            with suppress(OSError), open(self._path, "r+b", buffering=0) as file:
                if file.read(len(self._identity)) != self._identity:
                    return
                os.pwrite(file.fileno(), b"%d\n" % count, len(self._identity))


def _read(path: Path) -> bytes | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return file.read(1024)
    except FileNotFoundError:
        return None


def _name(content: bytes) -> str:
    return content.decode(errors="replace").partition("\n")[0] or "it has just started"


def _is_abandoned(path: Path, content: bytes, waiting: Callable[[str], None] | None) -> bool:
    """False if the lock has changed hands meanwhile. Raises `Held` if its holder lives."""
    alive = _lives_on_this_host(content)
    if alive is False:
        return True
    if alive or waiting is None:
        raise Held(_name(content))
    try:
        age = max(time.time() - path.stat().st_mtime, 0)
    except FileNotFoundError:
        return False
    # Hosts' clocks may differ, so even a file that looks old is watched for a few beats.
    patience = max(_SILENCE_SECONDS - age, _FEWEST_MISSED_BEATS * _BEAT_SECONDS)
    if content:
        waiting(f"{path.parent} is locked by {_name(content)}. Waiting up to {patience:.0f} s to see if it still runs.")
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 10)
        if (now := _read(path)) != content:
            if now and now.split(b"\n")[:2] == content.split(b"\n")[:2]:
                raise Held(_name(now))
            return False
    return True


def _lives_on_this_host(content: bytes) -> bool | None:
    """None where this host cannot tell. A file from an earlier release has only the first line."""
    holder = _HOLDER.match(content.decode(errors="replace"))
    if not holder or holder["host"] != platform.node() or holder["pid_space"] not in (None, _pid_space()):
        return None
    try:
        os.kill(int(holder["pid"]), 0)
        started = _start_time(int(holder["pid"]))
    except ProcessLookupError:
        return False
    except (OSError, OverflowError):  # another user's process, which /proc may hide
        return None
    return started is not None and holder["started"] in (None, started)


def _pid_space() -> str:
    """A process id means something only within one boot and one container."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"


def _start_time(pid: int) -> str | None:
    """Tells a process from a later one with the same id. None for one that has ended but was not yet reaped."""
    state, *fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    return None if state in "ZX" else fields[18]
