"""Whether a run really read its storage."""

import math
import mmap
from collections.abc import Iterable

import numpy as np

MEMORY_MULTIPLE = 5
STEPS_AN_EPOCH = 500
MOST_SKIPPED_PERCENT = 5  # beyond it, a run has measured another dataset than the one that it names

_COLD, _WARM = 0.9, 0.05  # of the bytes that we read, the share that the kernel fetched
_IN_MEMORY = ("tmpfs", "ramfs")
_COUNTED_EXACTLY = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "exfat")
_USUALLY_COUNTED = ("nfs", "nfs4")


def cache_state(ranks: np.recarray, file_system: str, *, direct: bool, one_sample_a_file: bool) -> str:
    """From our count of bytes against the kernel's. Speed is no evidence."""
    read, fetched = float(ranks.bytes_read.sum()), float((ranks.storage_bytes - ranks.stray_bytes).sum())
    if not read > 0:
        return "unknown"
    if file_system in _IN_MEMORY:
        return "warm"
    if math.isnan(fetched):
        return "unknown"
    if one_sample_a_file and not direct:  # the kernel fetches whole pages, however small a file is
        read = max(read, float(ranks.samples.sum()) * mmap.PAGESIZE)
    if fetched >= _COLD * read:
        return "bypassed" if direct else "cold"
    if fetched > _WARM * read:
        return "mixed" if file_system in _COUNTED_EXACTLY + _USUALLY_COUNTED else "unknown"
    return "warm" if file_system in _COUNTED_EXACTLY else "unknown"


def common_state(states: Iterable[str]) -> str:
    distinct = set(states)
    if len(distinct) == 1:
        return distinct.pop()
    return "mixed" if distinct and "unknown" not in distinct else "unknown"


def check_rules(stored_bytes: int, memory_bytes: int, steps: int) -> dict[str, float | bool]:
    return {
        "dataset_over_memory": stored_bytes / memory_bytes,
        "fits_in_memory": stored_bytes < memory_bytes,
        "meets_memory_rule": stored_bytes >= MEMORY_MULTIPLE * memory_bytes,
        "meets_step_rule": steps >= STEPS_AN_EPOCH,
    }
