"""Whether a run really read its storage."""

import math
from collections import defaultdict
from collections.abc import Iterable

from ..core import units
from ..core.communicator import Communicator
from ..storage.base import Fetched, Witness
from .summary import Checkpoints, Pass, Summary

# A full study has a dataset of this many times the hosts' memory, and epochs of this many steps.
MEMORY_MULTIPLE = 5
STEPS_AN_EPOCH = 500

_COLD, _WARM = 0.9, 0.05  # of the bytes that we read, the share that came from the storage


class Watch:
    """Bounds the bytes that reads fetch from the storage. Make it, pass a barrier, read, and then call `fetched`."""

    def __init__(self, witness: Witness, host: Communicator) -> None:
        self._witness, self._host = witness, host
        self._before = witness.host_counters() if host.rank == 0 else {}

    def fetched(self, read: float, charged: float) -> Fetched:
        """Every rank gives its own counts. A host's first rank gets the host's bounds, and the others zeros."""
        read, charged = self._host.total(read), self._host.total(charged)
        if self._host.rank:
            return Fetched(0, 0)
        after = self._witness.host_counters()
        counted: dict[str, float] = defaultdict(lambda: math.nan)
        for key in self._before.keys() | after.keys():
            growth = after.get(key, math.nan) - self._before.get(key, 0 if self._before else math.nan)
            counted[key[0]] = counted.get(key[0], 0) + (growth if growth >= 0 else math.nan)  # someone reset it
        least, most = self._witness.bounds(read, charged, counted)
        return Fetched(least if least > 0 else 0, most if most >= 0 else math.inf)  # NaN means no bound


def cache_state(read: float, fetched: Fetched, *, direct: bool = False) -> str:
    """Cold, mixed or warm, if both bounds of the fetched bytes give that state. It is never guessed from speed."""
    least, most = ("cold" if each >= _COLD * read else "mixed" if each > _WARM * read else "warm" for each in fetched)
    if not read > 0 or least != most:
        return "unknown"
    return "bypassed" if least == "cold" and direct else least


def common_state(states: Iterable[str]) -> str:
    distinct = set(states)
    if len(distinct) == 1:
        return distinct.pop()
    return "mixed" if distinct and "unknown" not in distinct else "unknown"


def witness_names(summary: Summary) -> str:
    return ", ".join(dict.fromkeys(host.witness.name for host in summary.hosts))


def is_in_memory(summary: Summary) -> bool:
    return any(host.witness.in_memory for host in summary.hosts)


def _cannot_tell(witnesses: str, file_system: str, subject: str) -> str:
    reason = "no counter here can tell" if witnesses == "none" else f"the witness ({witnesses}) cannot tell"
    return f"Not proved: {reason} whether {file_system} or the clients' caches served {subject}."


def checkpoint_doubt(done: Checkpoints) -> str | None:
    names = ", ".join(dict.fromkeys(each.witness for each in done.per_read if each.cache == "unknown"))
    return _cannot_tell(names, done.file_system, "the recovery of checkpoints") if names else None


def _is_partly_cached(epoch: Pass) -> bool:
    return epoch.fetched_bytes_max is not None and epoch.fetched_bytes_max < _COLD * (epoch.bytes_read or 0)


def doubt(summary: Summary) -> str | None:
    """Why the cache state is unknown, if it is. It has no figure of one run, so that a study can say it once."""
    passes = summary.per_epoch or summary.per_eval
    unknown = [epoch for epoch in passes if epoch.cache == "unknown" and epoch.bytes_read != 0]
    if not (unknown and summary.setup.reads_storage):
        return None
    kind, names = summary.dataset.file_system["type"], witness_names(summary)
    if any(_is_partly_cached(epoch) for epoch in unknown):
        found = f"No storage result: the witness ({names}) proves that the clients' caches served a part of the reads."
    else:
        found = _cannot_tell(names, kind, "the reads")
    if summary.rules.fits_in_memory:
        return f"{found} The dataset fits in the clients' memory."
    times = units.number(round(summary.rules.dataset_over_memory, 1))
    return f"{found} The dataset outgrows the clients' memory: it is {times} times as large."
