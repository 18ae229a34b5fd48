"""Files of plain bytes, written and read front to back, while other threads make and check their blocks."""

import mmap
import queue
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO

from ..._engine import crc32c
from ...config.schema import Checkpoint
from ...storage.base import Storage
from ..shard import BLOCK_BYTES, CONTENT_THREADS, Shard, new_buffer
from .base import Writer, naming_failure

_BUFFERS = 4  # of each stream
_ENDING = ".ckpt"


class RawWriter(Writer):
    """Each stream has a file of its own, since many file systems let only one thread at a time write to a file."""

    needs_snapshot = False

    def __init__(self, settings: Checkpoint, storage: Storage) -> None:
        super().__init__(settings, storage)
        self._direct = settings.direct
        self._free_buffers: queue.SimpleQueue[list[memoryview]] = queue.SimpleQueue()
        for _ in range(settings.streams):
            self._free_buffers.put([new_buffer(BLOCK_BYTES) for _ in range(_BUFFERS)])

    def paths(self, shards: Sequence[Shard]) -> list[str]:
        return [file.stem + _ENDING for file in self._files(shards)]

    def write(self, shards: Sequence[Shard]) -> float:
        waits = self._in_streams(self._write, self._files(shards))
        return sum(waits) / max(min(self._streams, len(waits)), 1)

    def read(self, shards: Sequence[Shard]) -> Callable[[], None]:
        files = self._files(shards)
        checksums = self._in_streams(self._read, files)

        def verify() -> None:
            for file, found in zip(files, checksums, strict=True):
                with naming_failure("recovered", file.stem + _ENDING):
                    file.verify(found)

        return verify

    def _files(self, shards: Sequence[Shard]) -> list[Shard]:
        return [file for shard in shards for file in shard.split(self._streams)]

    @contextmanager
    def _stream(self, participle: str, path: str) -> Iterator[tuple[list[memoryview], ThreadPoolExecutor]]:
        buffers = self._free_buffers.get()
        try:
            with naming_failure(participle, path), ThreadPoolExecutor(CONTENT_THREADS, "checkpoint") as pool:
                yield buffers, pool
        finally:
            self._free_buffers.put(buffers)

    def _write(self, shard: Shard) -> float:
        waited, path = 0.0, shard.stem + _ENDING
        with self._stream("written", path) as (buffers, pool), self._storage.publish(path, streaming=True) as file:
            if self._direct:
                self._storage.set_direct(file, True)
            if shard.snapshot is not None:
                for start in range(0, shard.size, BLOCK_BYTES):
                    self._write_block(file, shard.snapshot[start : start + BLOCK_BYTES])
                return waited
            first = zip(buffers, range(shard.blocks), strict=False)
            filling = deque(pool.submit(shard.fill, buffer, block) for buffer, block in first)
            for block in range(shard.blocks):
                asked = time.monotonic()
                content = filling.popleft().result()
                waited += time.monotonic() - asked
                self._write_block(file, content)
                if block + _BUFFERS < shard.blocks:
                    filling.append(pool.submit(shard.fill, buffers[block % _BUFFERS], block + _BUFFERS))
        return waited

    def _write_block(self, file: BinaryIO, content: memoryview) -> None:
        """O_DIRECT takes whole pages only, so the file's last part of a page goes through the cache."""
        self._advance()
        tail = len(content) % mmap.PAGESIZE if self._direct else 0
        while len(content) > tail:
            content = content[file.write(content[: len(content) - tail]) :]
        if tail:
            self._storage.set_direct(file, False)
        while content:
            content = content[file.write(content) :]

    def _read(self, shard: Shard) -> "array[int]":
        checksums, path = array("L"), shard.stem + _ENDING
        pending: deque[Future[int]] = deque()
        with self._stream("recovered", path) as (buffers, pool), self._storage.open_raw(path) as file:
            if file.status.size != shard.size:
                raise OSError(f"it has {file.status.size:,} bytes, where {shard.size:,} were written")
            if self._direct:
                self._storage.set_direct(file, True)
            file.expect_whole()
            for block in range(shard.blocks):
                self._advance()
                if len(pending) == _BUFFERS:
                    checksums.append(pending.popleft().result())
                buffer, filled = buffers[block % _BUFFERS], 0
                content = shard.trim(buffer, block)
                while filled < len(content):
                    if not (count := file.readinto(buffer[filled:])):  # whole pages, also past the file's end
                        raise OSError("it shrank while it was read")
                    filled += count
                pending.append(pool.submit(crc32c, content))
            checksums.extend(checksum.result() for checksum in pending)
        return checksums
