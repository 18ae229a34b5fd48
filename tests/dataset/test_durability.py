"""Generation against a model of a power cut: only what a call has committed counts as being on storage."""

import errno
import fcntl
import os
import stat
from pathlib import Path

import pytest

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset, find_dataset
from dlio_imagepipe.dataset.manifest import MANIFEST_NAME, UNFINISHED_NAME
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers import FORMATS
from dlio_imagepipe.readers.base import WriteOptions
from dlio_imagepipe.storage import durable


def recipe(format="tfrecord"):
    return Recipe(format, "noise", 6, 2, 1, 2, 0, 400, write=WriteOptions(dlio_layout=True))


class Storage:
    def __init__(self, root, monkeypatch, local):
        self.root, self.sizes, self.names, self.fsynced, self.checked = root, {}, set(), [], 0
        monkeypatch.setattr(durable, "syncfs_commits", lambda folder: local)
        monkeypatch.setattr(durable, "sync_file_system", self.syncfs if local else lambda folder: None)
        monkeypatch.setattr(os, "fsync", self.fsync)
        for call in ("rename", "replace"):
            monkeypatch.setattr(os, call, self.checking(getattr(os, call)))

    def fsync(self, descriptor):
        self.fsynced.append(Path(os.readlink(f"/proc/self/fd/{descriptor}")))
        self.commit(self.fsynced[-1])

    def syncfs(self, folder):
        for path in self.root.rglob("*"):
            self.commit(path)

    def commit(self, path):
        if path.is_dir():
            self.names.update(path.iterdir())
        else:
            self.sizes[path.stat().st_ino] = path.stat().st_size

    def has_bytes(self, path):
        return self.sizes.get(path.stat().st_ino) == path.stat().st_size

    def holds(self, path):
        return path in self.names and (path.is_dir() or self.has_bytes(path))

    def checking(self, rename):
        def checked(source, target):
            name, folder = os.path.basename(target), self.root / "new" / "data"
            assert self.has_bytes(Path(source))
            assert name == UNFINISHED_NAME or self.holds(folder / UNFINISHED_NAME)
            if name.endswith(".tfrecord"):
                assert self.holds(folder / "index" / Path(target).relative_to(folder).parts[0] / f"{name}.idx")
            if name == MANIFEST_NAME:
                assert all(map(self.holds, self.root.rglob("[!.]*")))
            self.checked += 1
            rename(source, target)

        return checked


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_no_name_vouches_for_what_is_not_on_storage(tmp_path, monkeypatch, format, local):
    storage = Storage(tmp_path.resolve(), monkeypatch, local)
    folder = Path(ensure_dataset(recipe(format), storage.root / "new" / "data", threads=2))
    assert storage.holds(folder / MANIFEST_NAME) and storage.checked == 10
    assert any("img_" in path.name for path in storage.fsynced) != local


def test_syncfs_is_trusted_only_where_it_is_known():
    assert durable.syncfs_commits("/dev/shm") and not durable.syncfs_commits("/proc")


def test_a_file_system_without_flock_or_fsync_of_folders(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(durable, "syncfs_commits", lambda folder: False)
    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and unsupported())
    assert ensure_dataset(recipe(), tmp_path) == find_dataset(recipe(), tmp_path)


def test_a_file_that_the_server_refuses_gets_no_name(tmp_path, monkeypatch):
    def fsync(descriptor):
        if "img_3_" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(durable, "syncfs_commits", lambda folder: False)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DataError, match=r"img_3_.*Input/output error"):
        ensure_dataset(recipe(), tmp_path)
    assert not list(tmp_path.rglob("*img_3_*")) and find_dataset(recipe(), tmp_path) is None
