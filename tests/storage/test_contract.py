"""What any store must do. A new one joins by a branch in the fixture `root`."""

import errno
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from memory_storage import MemoryStorage

from dlio_imagepipe import storage
from dlio_imagepipe.core.errors import ConfigError, DataError, StorageError
from dlio_imagepipe.storage import exists, is_file, is_folder, open_file, status_of, storage_for
from dlio_imagepipe.storage.failures import reading

CONTENT = random.Random(0).randbytes(100_000)


@pytest.fixture(params=["posix", "memory", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path, monkeypatch):
    if request.param == "posix":
        return str(tmp_path)
    if request.param == "s3":
        return request.getfixturevalue("s3")
    monkeypatch.setitem(storage._stores, "memory", MemoryStorage())
    return "memory://bucket/prefix"


@pytest.fixture
def store(root):
    return storage_for(root)


def put(path, content=CONTENT):
    storage_for(path).make_folders([os.path.dirname(path)])
    with storage_for(path).publish(path) as file:
        file.write(content)
    return path


def get(path):
    with open_file(path) as file:
        return file.read()


def names(folder):
    return sorted(entry.name for entry in storage_for(folder).list(folder))


def test_a_listing_has_one_level_and_agrees_with_the_status(root, store):
    for name in ("a", "b c", "é", "sub/x", "sub/deep/y", "subway"):
        put(f"{root}/{name}", name.encode())
    entries = {entry.name: entry for entry in store.list(root)}
    assert sorted(entries) == ["a", "b c", "sub", "subway", "é"]
    for name, entry in entries.items():
        status = status_of(f"{root}/{name}")
        assert entry.kind == status.kind == ("folder" if name == "sub" else "file")
        assert entry.status in (None, status)
    assert status_of(f"{root}/é").size == 2
    assert names(f"{root}/sub") == names(f"{root}/sub/") == ["deep", "x"]
    assert is_folder(f"{root}/sub") and not is_file(f"{root}/sub") and not exists(f"{root}/su")


def test_what_is_missing_is_damage_and_no_failure_of_the_store(root, store):
    path = f"{root}/missing"
    assert status_of(path) is None and status_of(put(f"{root}/file") + "/below") is None
    store.remove(path)
    with pytest.raises(FileNotFoundError):
        list(store.list(path))
    with pytest.raises(DataError, match="missing cannot be read: No such file") as raised, reading(path):
        store.open(path)
    assert not isinstance(raised.value, StorageError)


def test_ranges_and_seeks_give_the_files_bytes(root, store):
    path, choose = put(f"{root}/file"), random.Random(1).randrange
    ranges = [(choose(110_000), choose(20_000)) for _ in range(50)] + [(0, 0), (0, 1 << 60)]
    expected = [CONTENT[offset : offset + size] for offset, size in ranges]
    with store.open_raw(path) as file:
        assert file.read_ranges(ranges) == expected
        assert file.status == status_of(path)
    with store.open(path) as file:
        for (offset, size), piece in zip(ranges[:-1], expected, strict=False):
            assert file.seek(offset) == offset and file.read(size) == piece
        assert file.seek(-3, os.SEEK_END) == file.tell() == len(CONTENT) - 3


@pytest.mark.parametrize("streaming", [False, True])
def test_a_file_appears_whole_or_not_at_all(root, store, streaming):
    path = put(f"{root}/file", b"old")
    stamp = status_of(path).stamp
    with pytest.raises(KeyboardInterrupt), store.publish(path, streaming=streaming) as file:
        file.write(CONTENT)
        raise KeyboardInterrupt
    assert (names(root), get(path), status_of(path).stamp) == (["file"], b"old", stamp)
    with store.publish(path, streaming=streaming) as file:
        file.write(CONTENT)
        assert get(path) == b"old"
    assert (names(root), get(path)) == (["file"], CONTENT) and status_of(path).stamp != stamp


def test_a_writer_can_seek_and_read_back(root, store):
    with store.publish(f"{root}/file") as file:
        file.write(b"....body")
        file.seek(0)
        file.write(b"head")
        assert file.read() == b"body"
    assert get(f"{root}/file") == b"headbody"


def test_discarding_leaves_nothing_of_a_write_in_progress(root, store):
    finished = put(f"{root}/finished")
    with pytest.raises(KeyboardInterrupt), store.publish(f"{root}/file", streaming=True) as file:
        file.write(CONTENT)
        store.discard(f"{root}/file")
        store.discard(finished)
        assert names(root) == ["finished"]
        raise KeyboardInterrupt


def test_appending_and_removing(root, store):
    for line in (b"one\n", b"two\n"):
        store.append(f"{root}/journal", line)
    store.remove_folder(root)
    assert get(f"{root}/journal") == b"one\ntwo\n"
    store.remove(f"{root}/journal")
    assert not exists(f"{root}/journal")


def test_many_threads_publish_in_bulk_and_a_sidecar_comes_first(root, store):
    writer = store.bulk_writer([root])

    def write(number):
        path = f"{root}/{number}"
        with writer.create(path) as file:
            file.write(b"%d" % number)
            with writer.create(path + ".idx", sidecar=True) as sidecar:
                sidecar.write(b"index")
            assert get(path + ".idx") == b"index" and not exists(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(20)))
    writer.flush()
    writer.commit([root])
    writer.abandon()
    assert [get(f"{root}/{number}") for number in range(20)] == [b"%d" % number for number in range(20)]
    assert len(names(root)) == 40


def test_a_library_gets_a_path_that_opens_or_a_reason(root, store):
    path = put(f"{root}/file")
    if store.is_mounted:
        with open(store.local_path(path, "A library"), "rb") as file:
            assert file.read() == CONTENT
    else:
        with pytest.raises(ConfigError, match=f"A library opens files by their local path, so it cannot read {path}"):
            store.local_path(path, "A library")


def test_eviction_keeps_the_bytes_and_claims_only_what_it_checked(root, store):
    path = put(f"{root}/file")
    checked, stayed = store.evict(path)
    assert 0 <= stayed <= checked and store.cached_pages(path) == (checked, stayed)
    assert get(path) == CONTENT


def test_a_store_reaches_a_worker_process_with_its_settings(root, store, monkeypatch):
    path, sent = put(f"{root}/file"), pickle.dumps(storage.stores_in_use())
    monkeypatch.setattr(storage, "_stores", {})
    storage.use_stores(*pickle.loads(sent))
    assert storage_for(path) is not store and get(path) == CONTENT
    assert storage.absolute(root + "/") == root


def test_an_unknown_scheme_is_refused_and_a_colon_in_a_name_is_not():
    with pytest.raises(ConfigError, match="No store reads gopher:// URLs"):
        storage_for("gopher://bucket/data")
    assert all(storage_for(path).is_mounted for path in ("run:1/data", "/data/a://b", "data/a://b", ""))


@pytest.mark.parametrize(
    ("number", "kind"), [(errno.ENOENT, DataError), (errno.ETIMEDOUT, StorageError), (errno.EIO, StorageError)]
)
def test_an_errno_blames_the_file_or_the_storage(number, kind):
    with pytest.raises(DataError, match="some/file") as raised, reading("some/file"):
        raise OSError(number, os.strerror(number))
    assert type(raised.value) is kind


def test_a_refusal_is_not_taken_for_damage():
    with pytest.raises(ConfigError, match="local path"), reading("memory://file", ValueError):
        MemoryStorage().local_path("memory://file", "A library")
