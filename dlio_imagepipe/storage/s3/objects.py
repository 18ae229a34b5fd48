"""Reading an object as a file, and writing one as a stream."""

import errno
import io
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ...core.errors import DataError, StorageError
from ...core.threads import in_threads
from ..base import File, Status
from .client import Client, Refused

_LEAST_BYTES, _MAX_AHEAD_BYTES = 64 << 10, 4 << 20
_NEAR_BYTES = 256 << 10  # fetching a gap of this size costs less than another request
_MAX_PARTS = 10_000
_PARTS_A_SIZE = 2000  # the part size then doubles, since the size of a stream is not known


def status_from(answer: dict[str, Any], size: int) -> Status:
    """A listing may tell fractions of a second, but a header never does."""
    modified = int(answer["LastModified"].timestamp()) * 10**9 if "LastModified" in answer else 0
    return Status("file", size, modified, modified, tag=answer.get("ETag", "").strip('"'))


class Object(File):
    """Opening it fetches a first range, which also tells its status. Reads in a row fetch ever larger ranges."""

    block_bytes = _LEAST_BYTES

    def __init__(self, client: Client, path: str, offset: int, size: int) -> None:
        self._client, self.name = client, path
        self._pool: ThreadPoolExecutor | None = None
        self._ahead: dict[int, Future[bytes]] = {}  # pieces by offset, after `expect_whole`
        self._position = self._sequential_bytes = 0
        try:
            self.status, self._piece = self._get(offset, max(size, 1))
        except Refused as refusal:
            if refusal.code != "InvalidRange":
                raise
            answer = client.read("head_object", path)  # the object is empty, or ends before the offset
            self.status, self._piece = status_from(answer, answer["ContentLength"]), b""
        self._piece_at = offset
        self._first = self._piece, offset  # a library comes back to it after reading a file's last bytes

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.status.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        into = memoryview(buffer).cast("B")
        wanted = min(len(into), self.status.size - self._position)
        if wanted <= 0:
            return 0
        if not 0 <= self._position - self._piece_at < len(self._piece):
            in_first = 0 <= self._position - self._first[1] < len(self._first[0])
            self._piece, self._piece_at = self._first if in_first else (self._next_piece(wanted), self._position)
        piece = memoryview(self._piece)[self._position - self._piece_at :][:wanted]
        into[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def readall(self) -> bytes:
        pieces = []
        while piece := self.read(max(self.status.size - self._position, 0)):
            pieces.append(piece)
        return b"".join(pieces)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        return list(in_threads(lambda each: self._fetch(*each), ranges))

    def expect_whole(self) -> None:
        self._pool = self._pool or ThreadPoolExecutor(self._client.settings.parts_in_flight, "s3 read")

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self._piece, self._first = b"", (b"", 0)
        super().close()

    def _next_piece(self, wanted: int) -> bytes:
        settings, gap = self._client.settings, self._position - self._piece_at - len(self._piece)
        if self._pool and gap == 0:
            offsets = range(self._position, self.status.size, settings.part_bytes)
            for offset in offsets[: settings.parts_in_flight + 1]:
                if offset not in self._ahead:
                    self._ahead[offset] = self._pool.submit(self._fetch, offset, settings.part_bytes)
            return self._ahead.pop(self._position).result()
        self._ahead.clear()
        self._sequential_bytes = self._sequential_bytes + len(self._piece) if 0 <= gap <= _NEAR_BYTES else 0
        return self._fetch(self._position, max(wanted, _LEAST_BYTES, min(self._sequential_bytes, _MAX_AHEAD_BYTES)))

    def _fetch(self, offset: int, size: int) -> bytes:
        if (size := min(size, self.status.size - offset)) <= 0:
            return b""
        try:
            status, content = self._get(offset, size)
            if (status.size, status.stamp) == (self.status.size, self.status.stamp):
                return content
        except Refused as refusal:
            if refusal.code != "InvalidRange":
                raise
        raise DataError(f"{self.name} was replaced while it was read. Do not change a dataset during a run.")

    def _get(self, offset: int, size: int) -> tuple[Status, bytes]:
        answer = self._client.read("get_object", self.name, Range=f"bytes={offset}-{offset + size - 1}")
        content, content_range = answer["Body"], answer.get("ContentRange")
        total = int(content_range.rpartition("/")[2]) if content_range else len(content)
        first = int(content_range.split()[-1].partition("-")[0]) if content_range else 0
        if content and (first, len(content)) != (offset, min(size, total - offset)):
            raise StorageError(f"{self.name} cannot be read: the server sent another range than it was asked for.")
        if total and not content:
            raise StorageError(f"{self.name} cannot be read: the server sent no bytes of it.")
        return status_from(answer, total), content


class Upload(io.RawIOBase):
    """Sends a small object in one request, and a large one in parts. It holds only the parts that are in flight."""

    def __init__(self, client: Client, path: str) -> None:
        self._client, self._path = client, path
        self._pending = bytearray()
        self._parts: list[Future[str]] = []  # their ETags
        self._pool = ThreadPoolExecutor(client.settings.parts_in_flight, "s3 write")
        self._lock = threading.Lock()  # another thread may abort
        self._id: str | None = None
        self._aborted = False

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        whole = rest = memoryview(content).cast("B")
        while rest:
            part_bytes = self._client.settings.part_bytes << len(self._parts) // _PARTS_A_SIZE
            if len(self._pending) >= part_bytes:
                self._send_part()
                continue
            room = part_bytes - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
        return len(whole)

    def finish(self) -> None:
        if self._parts:
            self._send_part()
            parts = [{"PartNumber": number, "ETag": part.result()} for number, part in enumerate(self._parts, 1)]
            self._client.write(
                "complete_multipart_upload", self._path, UploadId=self._id, MultipartUpload={"Parts": parts}
            )
        else:
            self._client.write("put_object", self._path, Body=self._pending)
        self._id = None

    def abort(self) -> None:
        """Removes the parts, unless the object is finished."""
        with self._lock:
            self._aborted = True
            self._pool.shutdown(wait=False, cancel_futures=True)
            if self._id:
                abort_upload(self._client, self._path, self._id)
                self._id = None

    def _send_part(self) -> None:
        if len(self._parts) == _MAX_PARTS:
            raise StorageError(f"{self._path} needs more than {_MAX_PARTS:,} parts. Raise storage.part_bytes.")
        if len(self._parts) >= (in_flight := self._client.settings.parts_in_flight):
            self._parts[-in_flight].result()
        with self._lock:
            if self._aborted:
                raise StorageError(f"The upload of {self._path} was aborted.")
            self._id = self._id or self._client.write("create_multipart_upload", self._path)["UploadId"]
            part = {"UploadId": self._id, "PartNumber": len(self._parts) + 1, "Body": self._pending}
            self._parts.append(self._pool.submit(lambda: self._client.write("upload_part", self._path, **part)["ETag"]))
        self._pending = bytearray()


def abort_upload(client: Client, path: str, upload_id: str, **key: str) -> None:
    """A failure here must not hide the one that ended the upload."""
    with suppress(OSError, StorageError):
        client.write("abort_multipart_upload", path, UploadId=upload_id, **key)
