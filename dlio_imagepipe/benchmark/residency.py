"""Whether a small dataset is in the page cache before an epoch.

The kernel's count of fetched bytes includes library code that is paged in, which can outweigh a small dataset.
"""

import threading
from contextlib import suppress

from ..dataset.index import Index, some_of
from ..mpi.world import World
from ..storage import storage_for

_SMALL_BYTES = 4 << 30  # libraries stay under the 5% of a larger dataset that a warm epoch may fetch
_MOST_FILES = 256
_MOST_SECONDS = 0.5


def is_resident(index: Index, world: World) -> bool:
    """Checks a sample of the files on this rank's host. False where the store cannot tell."""
    return index.stored_bytes <= _SMALL_BYTES and not index.may_hide_links and world.host.first(lambda: _probe(index))


def _probe(index: Index) -> bool:
    """It ends at the first file that is not cached, so it warms nothing. A storage that hangs is left to the epoch."""
    resident, late = threading.Event(), threading.Event()

    def check() -> None:
        paths = map(index.touched_path, some_of(index.touched_count, _MOST_FILES))
        with suppress(OSError):
            counts = ((0, 0) if late.is_set() else storage_for(path).cached_pages(path) for path in paths)
            if all(0 < checked == cached for checked, cached in counts):
                resident.set()

    thread = threading.Thread(target=check, name="residency", daemon=True)
    thread.start()
    thread.join(_MOST_SECONDS)
    late.set()
    return resident.is_set()
