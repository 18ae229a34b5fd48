"""On an object store each call is a request, so the index takes all it can from the listing."""

import numpy as np
import pytest
from memory_storage import MemoryStorage

from dlio_imagepipe import storage
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import failing_files, inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import Reader

URL = "memory://bucket/data"


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setitem(storage._stores, "memory", MemoryStorage())
    return storage.storage_for(URL)


class TextReader(Reader):
    name, suffixes = "text", (".txt",)

    def open(self, path, opener, layout):
        pytest.fail("The reader was not refused.")


def put_array(store, name, samples):
    with store.publish(f"{URL}/{name}.npy") as file:
        np.save(file, np.zeros((samples, 5, 6, 3), np.uint8))


def sizes(store, index):
    return [len(store.objects[index.path(file)][0]) for file in range(index.file_count)]


def test_sizes_come_from_the_listing_and_follow_their_files(store):
    for number in range(60):
        for name in (f"cat/{number}.jpg", f"cat/{number}/deep.jpg", f"dog/{number}.jpg"):
            with store.publish(f"{URL}/{name}") as file:
                file.write(bytes(len(store.objects)))
    for classes in (None, ["dog"]):
        store.calls.clear()
        index = open_index(URL, classes=classes, keep_cold=True)
        assert index.file_sizes.tolist() == sizes(store, index) and index.stored_bytes == sum(sizes(store, index))
        assert store.calls["status"] < 10 and not store.calls["open"]


def test_the_listing_tells_whether_cached_layouts_still_hold(store):
    for number in range(30):
        put_array(store, number, number)
    open_index(URL)
    store.calls.clear()
    index = open_index(URL)
    assert (index.file_count, index.file_sizes.tolist()) == (29, sizes(store, index))
    assert store.calls["status"] < 10 and store.calls["open"] < 15
    put_array(store, 7, 8)
    assert open_index(URL).sample_count == index.sample_count + 1


def test_a_generated_dataset_is_not_listed_and_can_be_inspected(store):
    ensure_dataset(Recipe("npy", "noise", 50, num_subfolders_train=2, record_length_bytes=4), URL)
    assert store.calls["status"] < 25
    store.calls.clear()
    index = open_index(URL)
    assert store.calls["list"] <= 2 and store.calls["status"] < 10  # only the folder above train/ is listed
    assert "2 (0, 1), 25 files each" in "".join(inspect_dataset(index).lines()) and not failing_files(index)


def test_a_list_across_buckets_and_a_plug_in_for_local_paths_are_refused(store):
    put_array(store, "a", 2)
    store.objects["memory://other/b.npy"] = store.objects[f"{URL}/a.npy"]
    with pytest.raises(DataError, match="no folder in common"):
        open_index(list(store.objects))
    with pytest.raises(ConfigError, match="The reader text opens files by their local path"):
        open_index(URL, reader=TextReader)
