"""One rank's file of a checkpoint: written and read front to back, while other threads make and check its blocks."""

import mmap
import os
import time
from array import array
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from .._engine import crc32c, fill_random
from ..storage.durable import sync_folder

BLOCK_BYTES = 4 << 20
PARTIAL = ".partial"

_BUFFERS = 4
_THREADS = 2


@dataclass(frozen=True)
class Share:
    """A file and its content, which is a pure function of `seed` and `rank`. No two blocks of a job are alike."""

    path: Path
    size: int
    seed: int
    rank: int

    @property
    def blocks(self) -> int:
        return -(-self.size // BLOCK_BYTES)

    def fit(self, buffer: memoryview, block: int) -> memoryview:
        return buffer[: min(BLOCK_BYTES, self.size - block * BLOCK_BYTES)]

    def make(self, buffer: memoryview, block: int) -> memoryview:
        content = self.fit(buffer, block)
        fill_random(content, self.seed, self.rank << 32 | block)
        return content


class Mover:
    """Owns the only memory that checkpoints need, whatever their size."""

    def __init__(self) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        self._buffers = [memoryview(mmap.mmap(-1, BLOCK_BYTES, flags)) for _ in range(_BUFFERS)]

    def write(self, share: Share) -> float:
        """The file gets its name once it is whole and synced. Returns the seconds that writing waited for content."""
        partial = share.path.with_name(share.path.name + PARTIAL)
        with FileIO(partial, "x") as file:
            waited = self._write_blocks(file, share)
            os.fsync(file.fileno())
        partial.rename(share.path)
        sync_folder(share.path.parent)
        return waited

    def _write_blocks(self, file: FileIO, share: Share) -> float:
        waited = 0.0
        with ThreadPoolExecutor(_THREADS, "checkpoint") as pool:
            first = zip(self._buffers, range(share.blocks), strict=False)
            coming = deque(pool.submit(share.make, buffer, block) for buffer, block in first)
            for block in range(share.blocks):
                asked = time.monotonic()
                content = coming.popleft().result()
                waited += time.monotonic() - asked
                while content:
                    content = content[file.write(content) :]
                if block + _BUFFERS < share.blocks:
                    coming.append(pool.submit(share.make, self._buffers[block % _BUFFERS], block + _BUFFERS))
        return waited

    def read(self, share: Share) -> "array[int]":
        """Returns each block's checksum, which `verify` judges later, outside the timing."""
        checksums = array("L")
        pending: deque[Future[int]] = deque()
        with FileIO(share.path) as file, ThreadPoolExecutor(_THREADS, "checkpoint") as pool:
            if (size := os.fstat(file.fileno()).st_size) != share.size:
                raise OSError(f"it has {size:,} bytes, where {share.size:,} were written")
            for block in range(share.blocks):
                if len(pending) == _BUFFERS:
                    checksums.append(pending.popleft().result())
                rest = content = share.fit(self._buffers[block % _BUFFERS], block)
                while rest:
                    if not (count := file.readinto(rest)):
                        raise OSError("it shrank while it was read")
                    rest = rest[count:]
                pending.append(pool.submit(crc32c, content))
            checksums.extend(checksum.result() for checksum in pending)
        return checksums

    def verify(self, share: Share, checksums: "array[int]") -> None:
        for block, found in zip(range(share.blocks), checksums, strict=True):
            if found != crc32c(share.make(self._buffers[0], block)):
                raise OSError(f"the block at byte {block * BLOCK_BYTES:,} differs from what was written")


def drop_from_cache(path: Path) -> None:
    with FileIO(path) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
