"""Fingerprints of files and folders, by which a cached index is known to be stale."""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from ...core.threads import in_threads_if_waiting
from ...storage.presence import status_of

_KERNEL_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0  # file systems that keep whole seconds, such as Lustre, or even ones
_CLOCK_SKEW_SECONDS = 5.0  # between this host and a file server
_PATHS_A_TASK = 64


@dataclass(frozen=True)
class Stamp:
    """Of a set of paths. The stamps of its parts add up to the same stamp however it is divided."""

    digest: int = 0
    size: int = 0
    changed_ns: int = 0  # the latest change

    def __add__(self, other: "Stamp") -> "Stamp":
        digest = (self.digest + other.digest) % (1 << 64)
        return Stamp(digest, self.size + other.size, max(self.changed_ns, other.changed_ns))

    @classmethod
    def of(cls, path: str | bytes, status: os.stat_result) -> "Stamp":
        # The change time also catches a tool that puts the modification time back, as `cp -p` and rsync do.
        facts = b"%b\0%d %d %d" % (os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        digest = int.from_bytes(hashlib.blake2b(facts, digest_size=8).digest(), "little")
        return cls(digest, status.st_size, status.st_ctime_ns)

    def outwait_tick(self) -> None:
        """Call between taking a stamp and reading what it covers, so that any later change gets a later time."""
        tick = _KERNEL_TICK_SECONDS if self.changed_ns % 10**9 else _COARSE_TICK_SECONDS
        if time.time() - self.changed_ns / 1e9 < tick + _CLOCK_SKEW_SECONDS:
            time.sleep(tick)


def file_stamp(status: os.stat_result) -> int:
    """A 32-bit hash of a file's size and modification time. The engine computes the same when it opens a file."""
    mixed = (status.st_size * 0x9E3779B97F4A7C15 + status.st_mtime_ns) * 0xD6E8FEB86659FD93
    return mixed % 2**64 >> 32


def stamp_paths(paths: Iterable[str | bytes]) -> Stamp:
    """A path that is gone adds nothing, which changes the stamp too."""
    rest = iter(paths)
    parts = iter(lambda: list(islice(rest, _PATHS_A_TASK)), [])
    return sum(in_threads_if_waiting(_stamp_in_turn, parts), Stamp())


def _stamp_in_turn(paths: Iterable[str | bytes]) -> Stamp:
    return sum((Stamp.of(path, status) for path in paths if (status := status_of(path))), Stamp())
