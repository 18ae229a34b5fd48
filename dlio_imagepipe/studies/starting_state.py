"""The state of the clients at the start of each run of a study, which must not depend on the run before it."""

import ctypes
import gc

from ..benchmark.eviction import Evictor, warm
from ..config.schema import Reader
from ..dataset.index import Index
from ..mpi.machine import memory_bytes
from ..mpi.world import World
from ..storage import storage_for

CACHE_SHARE = 0.5  # of a host's memory


def cache_room(world: World) -> int:
    """The bytes that the smallest host can be trusted to keep in its page cache."""
    return int(CACHE_SHARE * min(world.all_gather(memory_bytes)))


def set_cache(reader: Reader, index: Index, world: World) -> None:
    """`keep` starts warm if the dataset fits in memory. Any other run starts cold; `evict` does that itself."""
    if reader.cache == "evict" or reader.data_loader == "synthetic" or storage_for(index.root).counts_requests:
        return
    fits = index.stored_bytes <= cache_room(world)
    if reader.cache == "keep" and fits:
        warm(index, world)
    else:
        Evictor(world, skip_damaged=True).evict(index)
    world.barrier()


def release_memory() -> None:
    """Give free memory back to the kernel, or it would count towards the next run's peak."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)
