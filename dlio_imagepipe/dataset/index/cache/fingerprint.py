"""Fingerprints of files and folders, which tell that a cached result is stale."""

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ....core.group import Group
from ....storage.base import Status
from ..catalog import Index, statuses_of

_KERNEL_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0  # of file systems that keep whole seconds, such as Lustre, or only even ones
_CLOCK_SKEW_SECONDS = 5.0  # between this host and a file server


@dataclass(frozen=True)
class Fingerprint:
    """Covers the names, sizes and times of a set of paths. Fingerprints of subsets add up, in any order."""

    digest: int = 0
    size: int = 0
    changed_ns: int = 0  # the latest change

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        digest = (self.digest + other.digest) % (1 << 64)
        return Fingerprint(digest, self.size + other.size, max(self.changed_ns, other.changed_ns))

    @classmethod
    def of(cls, path: str, status: Status) -> "Fingerprint":
        # The change time also catches a tool that puts the modification time back, as `cp -p` and rsync do.
        facts = b"%b\0%d %d %d" % (os.fsencode(path), status.size, status.modified_ns, status.changed_ns)
        facts += status.tag.encode()  # An object's time has whole seconds.
        return cls(int.from_bytes(hashlib.blake2b(facts, digest_size=8).digest()), status.size, status.changed_ns)

    def wait_for_next_tick(self) -> None:
        """Two changes within one tick of the file system's clock get the same time, so the second would go unnoticed.

        Call this before reading what the fingerprint covers.
        """
        tick = _KERNEL_TICK_SECONDS if self.changed_ns % 10**9 else _COARSE_TICK_SECONDS
        if time.time() - self.changed_ns / 1e9 < tick + _CLOCK_SKEW_SECONDS:
            time.sleep(tick)


def fingerprint_paths(paths: Iterable[str]) -> Fingerprint:
    """A path that is gone adds nothing, which changes the fingerprint too."""
    return sum((Fingerprint.of(path, status) for path, status in statuses_of(paths) if status), Fingerprint())


def fingerprint_files(index: Index, group: Group) -> Fingerprint:
    """Covers all files of a dataset. The ranks share the `stat` calls, unless the listing gave the sizes."""
    if index.file_sizes is None or index.file_stamps is None:
        mine = range(group.rank, index.file_count, group.size)
        return sum(group.all_gather(lambda: fingerprint_paths(map(index.path, mine))), Fingerprint())
    digest = hashlib.blake2b(index.file_sizes.tobytes() + index.file_stamps.tobytes(), digest_size=8)
    for file in range(index.file_count):
        digest.update(os.fsencode(index.names[file]) + b"\0")
    return Fingerprint(int.from_bytes(digest.digest()), int(index.file_sizes.sum()))
