"""A store like an object store, in memory: whole objects under flat keys, and no folders, renames or locks."""

import errno
import io
import os
import time
from collections import Counter
from contextlib import contextmanager

from dlio_imagepipe.storage.base import Entry, File, Status, Storage


def missing(path):
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


class MemoryFile(File):
    block_bytes = 4096

    def __init__(self, content, status):
        self._content, self.status = io.BytesIO(content), status

    def readinto(self, buffer):
        return self._content.readinto(buffer)

    def seek(self, offset, whence=os.SEEK_SET):
        return self._content.seek(offset, whence)


class Upload(io.BytesIO):
    """As a streaming upload, it cannot go back."""

    def seek(self, *_):
        raise io.UnsupportedOperation("seek")


class MemoryStorage(Storage):
    scheme = "memory"

    def __init__(self):
        self.objects = {}  # by path: content and status
        self.published = []  # paths, in order
        self.calls = Counter()

    def status(self, path):
        self.calls["status"] += 1
        if path in self.objects:
            return self.objects[path][1]
        return Status("folder") if any(self._below(path)) else None

    def list(self, folder):
        self.calls["list"] += 1
        entries = {}
        for rest, status in self._below(folder):
            name, slash, _ = rest.partition("/")
            entries[name] = Entry(name, "folder", Status("folder")) if slash else Entry(name, "file", status)
        if not entries:
            raise missing(folder)
        yield from entries.values()

    def open_raw(self, path):
        self.calls["open"] += 1
        if path not in self.objects:
            raise missing(path)
        return MemoryFile(*self.objects[path])

    @contextmanager
    def publish(self, path, *, streaming=False):
        file = Upload() if streaming else io.BytesIO()
        yield file
        content, now = file.getvalue(), time.time_ns()
        self.objects[path] = content, Status("file", len(content), now, now)
        self.published.append(path)

    def remove(self, path):
        self.objects.pop(path, None)

    def _below(self, folder):
        prefix = os.path.join(folder, "")
        return ((key[len(prefix) :], one[1]) for key, one in self.objects.copy().items() if key.startswith(prefix))
