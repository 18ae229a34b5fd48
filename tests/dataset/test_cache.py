import os
import pickle
import shutil
import threading
import time

import numpy as np
import pytest

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.core.group import SOLO
from dlio_imagepipe.core.threads import in_threads_if_waiting
from dlio_imagepipe.dataset.index import cache, listing, open_index
from dlio_imagepipe.dataset.index.cache import fingerprint
from dlio_imagepipe.readers.npy import NpyReader


@pytest.fixture(autouse=True)
def cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def scans(monkeypatch):
    roots, scan = [], listing.Tree
    monkeypatch.setattr(listing, "Tree", lambda root: roots.append(root) or scan(root))
    return roots


def test_a_tree_is_scanned_again_only_after_a_change(tree, scans):
    root = tree("cat/deep/a.jpg")
    before = sorted(root.rglob("*"))
    assert [open_index(root).file_count for _ in range(2)] == [1, 1] and len(scans) == 1
    assert sorted(root.rglob("*")) == before
    for count in range(2, 6):
        status = os.stat(root / "cat/deep")
        tree(f"cat/deep/{count}.jpg")
        os.utime(root / "cat/deep", ns=(status.st_atime_ns, status.st_mtime_ns))
        assert open_index(root).file_count == count
    shutil.rmtree(root / "cat/deep")
    assert open_index(tree("cat/b.jpg")).file_count == 1


@pytest.mark.parametrize(("age", "fraction", "waits"), [(0, 0, [2.0]), (0, 1, [0.02]), (60, 0, [])])
def test_a_fresh_timestamp_is_outwaited_by_its_granularity(monkeypatch, age, fraction, waits):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    fingerprint.Fingerprint(changed_ns=int(time.time() - age) * 10**9 + fraction).wait_for_next_tick()
    assert slept == waits


def test_files_are_described_once_until_one_is_rewritten(tree, monkeypatch, on_ranks):
    root, opened, describe = tree(), [], NpyReader.describe
    monkeypatch.setattr(NpyReader, "describe", lambda self, path: opened.append(path) or describe(self, path))
    for name in "abc":
        np.save(root / name, np.zeros((2, 6)))
    on_ranks(2, lambda group: open_index(root, group=group))
    assert open_index(root).sample_count == 6 and len(opened) == 3
    np.save(root / "b", np.zeros((3, 4)))  # of the same size
    assert open_index(root).sample_count == 7


@pytest.mark.slow
def test_any_damage_to_the_cache_is_mended(tree, cache_home, scans):
    root = tree("cat/a.jpg", "dog/b.jpg")
    open_index(root)
    (file,) = cache_home.rglob("*.index")
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 41)]
    for count, damaged in enumerate([b"", whole[:10], whole[:-1], *flipped], 2):
        file.unlink()
        file.write_bytes(damaged)
        index = open_index(root)
        assert (index.names[1], index.folder_label(1), len(scans)) == ("dog/b.jpg", 1, count)


def test_a_cache_file_holds_only_data():
    with pytest.raises(DataError, match=r"builtins\.print"):
        cache.Cache(SOLO).store("key", (), lambda: [print])


def test_an_unwritable_or_disabled_cache_is_no_failure(tree, cache_home, on_ranks):
    root = tree("a.jpg")
    assert open_index(root, cache=False).file_count == 1 and not cache_home.exists()
    cache_home.write_text("a file where the folder should be")
    assert on_ranks(2, lambda group: open_index(root, group=group).names[0]) == ["a.jpg"] * 2


def test_pickling_copies_no_array_and_survives_a_newer_cache(tree, cache_home):
    root = tree("cat/a.jpg")
    for number in range(2000):
        os.link(root / "cat/a.jpg", root / f"cat/{number:04}.jpg")
    index = open_index(root)
    pickled = pickle.dumps(index)
    assert len(pickled) < 2000
    assert sum(file.stat().st_size for file in cache_home.rglob("*.index")) - len(index.names.blob) < 40 * 2000
    assert open_index(tree("ant/b.jpg")).names[0] == "ant/b.jpg"
    again = pickle.loads(pickled)
    assert (again.file_count, again.names[0], again.folder_label(5)) == (2001, "cat/0000.jpg", 0)
    assert pickle.loads(pickle.dumps(index.names.offsets[1:3])).tolist() == [12, 24]


def test_hosts_with_caches_of_their_own_share_one_scan(tree, cache_home, monkeypatch, on_ranks, scans):
    root, host = tree("cat/a.jpg"), threading.local()
    monkeypatch.setattr(cache, "cache_folder", lambda: str(cache_home / host.name))

    def work(group):
        host.name = "ab"[group.rank // 2]
        return open_index(root, group=group).names.blob.origin[0]

    mappings = on_ranks(4, work)
    assert len(scans) == 1
    inodes = [os.fstat(mapping.descriptor).st_ino for mapping in mappings]
    assert inodes[0] == inodes[1] != inodes[2] == inodes[3]


def test_long_unused_files_are_removed(tree, cache_home):
    root = tree("cat/a.jpg")
    open_index(root)
    (old,) = cache_home.rglob("*.index")
    os.utime(old, (0, 0))
    open_index(root / "cat")
    assert not old.exists()


def test_work_that_waits_moves_to_threads():
    def wait(number):
        time.sleep(0.01)
        return number, threading.get_ident()

    numbers, threads = zip(*in_threads_if_waiting(wait, range(40)), strict=True)
    assert numbers == tuple(range(40)) and len(set(threads)) > 2
