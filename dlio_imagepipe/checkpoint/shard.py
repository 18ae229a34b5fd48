"""One rank's file of a checkpoint: written and read front to back, while other threads make and check its blocks."""

import mmap
import time
from array import array
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from .._engine import crc32c, fill_random
from ..storage import storage_for

BLOCK_BYTES = 4 << 20

_BUFFERS = 4
_THREADS = 2


@dataclass(frozen=True)
class Shard:
    """A file and its content, which is a pure function of `seed` and `rank`. No two blocks of a job are alike."""

    path: str
    size: int
    seed: int
    rank: int

    @property
    def blocks(self) -> int:
        return -(-self.size // BLOCK_BYTES)

    def trim(self, buffer: memoryview, block: int) -> memoryview:
        """The part of a buffer that this block takes. Only the last block is short."""
        return buffer[: min(BLOCK_BYTES, self.size - block * BLOCK_BYTES)]

    def fill(self, buffer: memoryview, block: int) -> memoryview:
        content = self.trim(buffer, block)
        fill_random(content, self.seed, self.rank << 32 | block)
        return content


class CheckpointBuffers:
    """Owns the only memory that checkpoints need, whatever their size."""

    def __init__(self) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        self._buffers = [memoryview(mmap.mmap(-1, BLOCK_BYTES, flags)) for _ in range(_BUFFERS)]

    def write(self, shard: Shard) -> float:
        """The file appears once it is whole and durable. Returns the seconds that writing waited for content."""
        waited = 0.0
        publishing = storage_for(shard.path).publish(shard.path, streaming=True)
        with publishing as file, ThreadPoolExecutor(_THREADS, "checkpoint") as pool:
            first = zip(self._buffers, range(shard.blocks), strict=False)
            filling = deque(pool.submit(shard.fill, buffer, block) for buffer, block in first)
            for block in range(shard.blocks):
                asked = time.monotonic()
                content = filling.popleft().result()
                waited += time.monotonic() - asked
                while content:
                    content = content[file.write(content) :]
                if block + _BUFFERS < shard.blocks:
                    filling.append(pool.submit(shard.fill, self._buffers[block % _BUFFERS], block + _BUFFERS))
        return waited

    def read(self, shard: Shard) -> "array[int]":
        """Returns each block's checksum, which `verify` judges later, outside the timing."""
        checksums = array("L")
        pending: deque[Future[int]] = deque()
        with storage_for(shard.path).open_raw(shard.path) as file, ThreadPoolExecutor(_THREADS, "checkpoint") as pool:
            if file.status.size != shard.size:
                raise OSError(f"it has {file.status.size:,} bytes, where {shard.size:,} were written")
            file.expect_whole()
            for block in range(shard.blocks):
                if len(pending) == _BUFFERS:
                    checksums.append(pending.popleft().result())
                rest = content = shard.trim(self._buffers[block % _BUFFERS], block)
                while rest:
                    if not (count := file.readinto(rest)):
                        raise OSError("it shrank while it was read")
                    rest = rest[count:]
                pending.append(pool.submit(crc32c, content))
            checksums.extend(checksum.result() for checksum in pending)
        return checksums

    def verify(self, shard: Shard, checksums: "array[int]") -> None:
        for block, found in zip(range(shard.blocks), checksums, strict=True):
            if found != crc32c(shard.fill(self._buffers[0], block)):
                raise OSError(f"the block at byte {block * BLOCK_BYTES:,} differs from what was written")
