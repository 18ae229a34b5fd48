"""The hosts of a job, and the share of a host's cores that each rank may use."""

import math
import os
import platform
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.cgroup import MOUNTS, cpu_quota, memory_limit, own_groups
from .world import World


@dataclass(frozen=True)
class Allowance:
    """What the kernel lets one rank run on."""

    mask: frozenset[int]
    cgroup: str = ""  # the one that sets `quota`
    quota: float = math.inf  # cores


def core_shares(ranks: Sequence[Allowance]) -> list[float]:
    """Each core is divided equally among the ranks that may run on it, and a quota among the ranks under it."""
    users = Counter(core for rank in ranks for core in rank.mask)
    shares = [sum(1 / users[core] for core in rank.mask) for rank in ranks]
    claimed: dict[str, float] = {}
    for rank, share in zip(ranks, shares, strict=True):
        claimed[rank.cgroup] = claimed.get(rank.cgroup, 0.0) + share
    shares = [share * min(1.0, rank.quota / claimed[rank.cgroup]) for rank, share in zip(ranks, shares, strict=True)]
    return [round(share, 6) for share in shares]


def core_budget(world: World) -> float:
    """Whole cores, so that threads do not outnumber them, or a part of one where ranks outnumber cores."""
    cgroup, quota = cpu_quota(own_groups(), MOUNTS)
    mine = Allowance(frozenset(os.sched_getaffinity(0)), cgroup, quota)
    share = core_shares(world.host.each(lambda: mine))[world.host.rank]
    return float(math.floor(share)) if share >= 1 else share


def installed_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_bytes() -> int:
    """What this rank may fill, the page cache included."""
    return int(min(installed_memory_bytes(), memory_limit(own_groups(), MOUNTS)[1]))


def _memory_of_host(world: World) -> int:
    """Ranks may share one limit, or have one each."""
    limits = dict(world.host.each(lambda: (memory_limit(own_groups(), MOUNTS)[0], memory_bytes())))
    return min(sum(limits.values()), installed_memory_bytes())


def memory_of_all_hosts(world: World) -> int:
    memory = _memory_of_host(world)
    return int(world.total(memory if world.host.rank == 0 else 0))


def host_facts(world: World) -> dict[str, str | int | None]:
    """Every rank must call it."""
    return {
        "name": socket.gethostname(),
        "cpu_count": os.cpu_count(),
        "allowed_cores": len(set().union(*world.host.each(lambda: os.sched_getaffinity(0)))),
        "memory_bytes": installed_memory_bytes(),
        "usable_memory_bytes": _memory_of_host(world),
        "kernel": platform.release(),
    }
