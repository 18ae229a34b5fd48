"""The memory and other facts of a job's hosts."""

import os
import platform
import socket

from ..core.cgroup import MOUNTS, memory_limit, own_groups
from .world import World


def installed_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def memory_bytes() -> int:
    """What this rank may fill, the page cache included."""
    return int(min(installed_memory_bytes(), memory_limit(own_groups(), MOUNTS)[1]))


def memory_of_host(world: World) -> int:
    """Ranks may share one limit, or have one each."""
    limits = dict(world.host.all_gather(lambda: (memory_limit(own_groups(), MOUNTS)[0], memory_bytes())))
    return min(sum(limits.values()), installed_memory_bytes())


def memory_of_all_hosts(world: World) -> int:
    memory = memory_of_host(world)
    return int(world.total(memory if world.host.rank == 0 else 0))


def host_facts(world: World) -> dict[str, str | int | None]:
    """Every rank must call it."""
    return {
        "name": socket.gethostname(),
        "cpu_count": os.cpu_count(),
        "allowed_cores": len(set().union(*world.host.all_gather(lambda: os.sched_getaffinity(0)))),
        "memory_bytes": installed_memory_bytes(),
        "usable_memory_bytes": memory_of_host(world),
        "kernel": platform.release(),
    }
