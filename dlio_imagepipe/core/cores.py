"""How many cores a process may use, by its affinity mask, its cgroup's quota and the other ranks on its host."""

import math
import os
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .cgroup import MOUNTS, cpu_quota, own_groups
from .group import Group


@dataclass(frozen=True)
class CpuLimits:
    """What the kernel lets one rank run on."""

    mask: frozenset[int]
    cgroup: str = ""  # the one that sets `quota`
    quota: float = math.inf  # cores


def core_shares(ranks: Sequence[CpuLimits]) -> list[float]:
    """Each core is divided equally among the ranks that may run on it, and a quota among the ranks under it."""
    users = Counter(core for rank in ranks for core in rank.mask)
    shares = [sum(1 / users[core] for core in rank.mask) for rank in ranks]
    claimed: dict[str, float] = {}
    for rank, share in zip(ranks, shares, strict=True):
        claimed[rank.cgroup] = claimed.get(rank.cgroup, 0.0) + share
    shares = [share * min(1.0, rank.quota / claimed[rank.cgroup]) for rank, share in zip(ranks, shares, strict=True)]
    return [round(share, 6) for share in shares]


def usable_cores() -> int:
    """For a process that knows of no other rank. A quota is rounded up, so that all of it can be used."""
    return math.ceil(core_shares([_own_limits()])[0])


def core_budget(group: Group) -> float:
    """This rank's share: whole cores, so that threads do not outnumber them, or a fraction where ranks do."""
    host = platform.node()
    ranks = enumerate(group.all_gather(lambda: (host, _own_limits())))
    local = {rank: limits for rank, (its_host, limits) in ranks if its_host == host}
    share = core_shares(list(local.values()))[list(local).index(group.rank)]
    return float(math.floor(share)) if share >= 1 else share


def _own_limits() -> CpuLimits:
    return CpuLimits(frozenset(os.sched_getaffinity(0)), *cpu_quota(own_groups(), MOUNTS))
