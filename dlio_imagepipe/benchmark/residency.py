"""Whether a small dataset is in the page cache before an epoch.

The kernel's count of fetched bytes includes library code that is paged in, which can outweigh a small dataset.
"""

import threading
from contextlib import suppress

from ..dataset.index import Index, fixed_random_subset
from ..mpi.world import World
from ..storage import storage_for

# A larger dataset needs no probe: loading libraries reads under 5% of its size, so byte counters prove a warm cache.
_SMALL_BYTES = 4 << 30
_MAX_FILES = 256
_MAX_SECONDS = 0.5


def is_resident(index: Index, world: World) -> bool:
    """Checks a sample of the files on this rank's host. False where the store cannot tell."""
    return (
        index.stored_bytes <= _SMALL_BYTES and not index.may_hide_links and world.host.on_rank_0(lambda: _probe(index))
    )


def _probe(index: Index) -> bool:
    """Stops at the first uncached file, so it warms nothing. It runs on a thread, since the storage may hang."""
    resident, late = threading.Event(), threading.Event()

    def check() -> None:
        paths = map(index.touched_path, fixed_random_subset(index.touched_count, _MAX_FILES))
        with suppress(OSError):
            counts = ((0, 0) if late.is_set() else storage_for(path).cached_pages(path) for path in paths)
            if all(0 < checked == cached for checked, cached in counts):
                resident.set()

    thread = threading.Thread(target=check, name="residency", daemon=True)
    thread.start()
    thread.join(_MAX_SECONDS)
    late.set()
    return resident.is_set()
