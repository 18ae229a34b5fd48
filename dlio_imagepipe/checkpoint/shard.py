"""The content of a checkpoint's files: random bytes that can be made again, block by block, to check them."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from .._engine import crc32c, fill_random
from .plan import Files, Tensor

BLOCK_BYTES = 4 << 20
CONTENT_THREADS = 2


@dataclass(frozen=True)
class Shard:
    """One file of the plan. Its content is a pure function of these fields, and no two blocks of a job are alike."""

    stem: str  # its path, to which a writer adds an ending
    size: int
    seed: int
    first_block: int  # numbered over all ranks and files
    tensors: Sequence[Tensor] = ()
    snapshot: memoryview | None = None  # the whole content, where it is held in memory

    @property
    def blocks(self) -> int:
        return -(-self.size // BLOCK_BYTES)

    def trim(self, buffer: memoryview, block: int) -> memoryview:
        """The part of a buffer that this block takes. Only the last block is short."""
        return buffer[: min(BLOCK_BYTES, self.size - block * BLOCK_BYTES)]

    def fill(self, buffer: memoryview, block: int) -> memoryview:
        content = self.trim(buffer, block)
        fill_random(content, self.seed, self.first_block + block)
        return content

    def split(self, most: int) -> list["Shard"]:
        """Up to `most` smaller shards of whole blocks, as equal as they can be."""
        if (count := min(most, self.blocks)) <= 1:
            return [self]
        split = []
        for number in range(count):
            first, stop = (each * self.blocks // count for each in (number, number + 1))
            start, end = first * BLOCK_BYTES, min(stop * BLOCK_BYTES, self.size)
            snapshot = self.snapshot and self.snapshot[start:end]
            split.append(Shard(f"{self.stem}.{number}", end - start, self.seed, self.first_block + first, (), snapshot))
        return split

    def verify(self, checksums: Iterable[int]) -> None:
        """Compare the CRC-32C of each block that was read with that of its content."""
        buffer = new_buffer(BLOCK_BYTES)
        for block, found in zip(range(self.blocks), checksums, strict=True):
            if found != crc32c(self.fill(buffer, block)):
                raise OSError(f"the block at byte {block * BLOCK_BYTES:,} differs from what was written")


def shards_of(files: Files, prefix: str, seed: int, rank: int) -> list[Shard]:
    shards, first_block = [], rank << 32
    for name, tensors in files.items():
        shards.append(Shard(f"{prefix}-{name}", sum(tensor.size for tensor in tensors), seed, first_block, tensors))
        first_block += shards[-1].blocks
    return shards


def new_buffer(size: int) -> memoryview:
    """It starts on a page, as O_DIRECT needs, and is touched now so that no page fault is timed."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_DONTFORK)  # or a loader's workers would make each page be copied when it is next filled
    with suppress(OSError):  # a kernel may have no huge pages, with which a direct write needs fewer requests
        memory.madvise(mmap.MADV_HUGEPAGE)
    np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 0
    return memoryview(memory)[:size]


def block_checksums(pieces: Iterable[memoryview]) -> Iterator[int]:
    """The CRC-32C of each block of the joined pieces."""
    block, used = new_buffer(BLOCK_BYTES), 0
    for piece in pieces:
        while count := min(len(piece), BLOCK_BYTES - used):
            block[used : used + count], piece, used = piece[:count], piece[count:], used + count
            if used == BLOCK_BYTES:
                yield crc32c(block)
                used = 0
    if used:
        yield crc32c(block[:used])


class Snapshot:
    """A rank's whole share in host memory. Filling it stands for the copy from the accelerator."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._buffers = [new_buffer(size) for size in sizes]

    def take(self, shards: Sequence[Shard]) -> list[Shard]:
        def fill(first: int) -> None:
            for shard, buffer in zip(shards, self._buffers, strict=True):
                for block in range(first, shard.blocks, CONTENT_THREADS):
                    shard.fill(buffer[block * BLOCK_BYTES :], block)

        with ThreadPoolExecutor(CONTENT_THREADS, "checkpoint") as pool:
            list(pool.map(fill, range(CONTENT_THREADS)))
        return [replace(shard, snapshot=buffer) for shard, buffer in zip(shards, self._buffers, strict=True)]
