"""Whether a run really read its storage."""

import math
from collections.abc import Iterable

from ..storage.base import Witness
from .summary import HostWitness

# A full study has a dataset of this many times the hosts' memory, and epochs of this many steps.
MEMORY_MULTIPLE = 5
STEPS_AN_EPOCH = 500

_COLD, _WARM = 0.9, 0.05  # of the bytes that we read, the share that came from the storage


def cache_state(read: float, fetched: float, witness: Witness | HostWitness, *, direct: bool = False) -> str:
    """Compare the bytes that we read with those that the witness saw come from the storage. Speed is no evidence."""
    if read > 0 and witness.in_memory:
        return "warm"
    if not read > 0 or math.isnan(fetched):
        return "unknown"
    state = "cold" if fetched >= _COLD * read else "mixed" if fetched > _WARM * read else "warm"
    if state not in witness.proves:
        return "unknown"
    return "bypassed" if state == "cold" and direct else state


def common_state(states: Iterable[str]) -> str:
    distinct = set(states)
    if len(distinct) == 1:
        return distinct.pop()
    return "mixed" if distinct and "unknown" not in distinct else "unknown"
