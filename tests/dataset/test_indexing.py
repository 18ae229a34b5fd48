import gzip
import os
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.index import catalog, describe, open_index
from dlio_imagepipe.dataset.index.listing import scan
from dlio_imagepipe.dataset.index.listing.splits import eval_folder, train_folder
from dlio_imagepipe.dataset.names import ListedNames
from dlio_imagepipe.readers import reader_class
from dlio_imagepipe.readers.base import Reader, ReadOptions, Samples, WriteOptions


def names(index):
    return [index.names[file] for file in range(index.file_count)]


def labels(index):
    return [index.folder_label(file) for file in range(index.file_count)]


def write_records(path, count):
    with open(path, "wb") as file:
        samples = [np.zeros((2, 2), np.uint8)] * count
        reader_class("tfrecord")().write(file, samples, np.zeros(count, np.int64), WriteOptions(dlio_layout=True))


parts = st.sampled_from([b"a", b"a-b", b"a.b", b"a0", b"B", b"\xc3\xa9", b"\xff\xfe", b"a b", b"a\n"])


@pytest.mark.slow
@settings(max_examples=25)
@given(st.sets(st.lists(parts, min_size=2, max_size=3).map(lambda path: b"/".join(path) + b".jpg"), min_size=1))
def test_ids_follow_bytewise_order_and_labels_the_top_folder(paths):
    with tempfile.TemporaryDirectory() as root:
        for path in paths:
            file = Path(root, os.fsdecode(path))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        index = open_index(root, cache=False)
    classes = sorted({path.split(b"/")[0] for path in paths})
    assert [os.fsencode(name) for name in names(index)] == sorted(paths)
    assert [os.fsencode(name) for name in index.classes] == classes
    assert labels(index) == [classes.index(path.split(b"/")[0]) for path in sorted(paths)]


@given(st.lists(st.text("aA.é/", min_size=1, max_size=4)), st.lists(st.text("a.", max_size=3), max_size=2))
def test_suffixes_are_found_as_strings_find_them(paths, suffixes):
    found = ListedNames.of(map(os.fsencode, paths)).ends_with(suffixes)
    assert found.tolist() == [path.lower().endswith(tuple(suffixes)) for path in paths]


def test_clutter_is_neither_sample_nor_class(tree):
    root = tree("cat/a.JPG", "cat/b.png", "dog/c.jpeg", "cat/._a.JPG", "cat/Thumbs.db", "cat/notes.txt", "README")
    tree(".git/d.jpg", "__MACOSX/cat/a.jpg", "index/train/a.idx")
    (root / "cat/a.JPG.bak").write_bytes((root / "cat/a.JPG").read_bytes())
    os.mkfifo(root / "cat/pipe.jpg")
    index = open_index(root)
    assert names(index) == ["cat/a.JPG", "cat/b.png", "dog/c.jpeg"]
    assert index.classes == ("cat", "dog")
    assert index.stored_bytes == sum(os.path.getsize(root / name) for name in names(index))
    assert not index.stored_bytes_estimated


def test_an_empty_class_keeps_its_label_and_index_may_be_a_class(tree):
    root = tree("index/a.jpg", "thumb/b.jpg")
    (root / "little").mkdir()
    assert labels(open_index(root)) == [0, 2]


def test_links_are_followed_but_not_in_circles(tree):
    root = tree("train/cat/a.jpg", "valid/cat/v.jpg") / "train"
    (root / "cat/b.jpg").symlink_to("a.jpg")
    (root / "dog").symlink_to("cat")
    (root / "cat/self").symlink_to(".")
    (root / "cat/up").symlink_to("../..")
    (root / "cat/knot").symlink_to("knot")
    assert names(open_index(root)) == ["cat/a.jpg", "cat/b.jpg", "dog/a.jpg", "dog/b.jpg"]


def test_a_dangling_link_is_named_skipped_on_request_and_noticed_when_mended(tree, tmp_path):
    root = tree("a.jpg")
    (root / "b.jpg").symlink_to(tmp_path / "target")
    with pytest.raises(DataError, match=r"b\.jpg is a link"):
        open_index(root)
    index = open_index(root, skip_damaged=True)
    assert names(index) == ["a.jpg"] and "b.jpg" in index.damaged[0]
    (tmp_path / "target").touch()
    assert open_index(root).file_count == 2


def test_splits_are_not_classes(tree):
    root = tree("train/cat/a.jpg", "val/cat/b.jpg")
    assert open_index(root).classes == ("cat",)
    assert (train_folder(root), eval_folder(root)) == (str(root / "train"), str(root / "val"))
    assert (train_folder(root / "val"), eval_folder(root / "val")) == (str(root / "val"), None)


def test_a_class_may_be_called_train(tree):
    assert open_index(tree("bus/a.png", "train/b.png")).classes == ("bus", "train")


def test_a_file_and_a_list_of_files(tree):
    root = tree("cat/a.jpg", "cat/b.jpg", "dog/c.jpg")
    assert names(open_index(root / "cat/b.jpg")) == ["b.jpg"]
    index = open_index([root / "dog/c.jpg", str(root / "cat/a.jpg")])
    assert (names(index), labels(index)) == (["cat/a.jpg", "dog/c.jpg"], [0, 1])
    for files, message in [([], "empty"), ([root / "cat/a.jpg"] * 2, "twice"), ([root / "cat"], "is a folder")]:
        with pytest.raises(DataError, match=message):
            open_index(files)


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ((), {}, "is empty"),
        (("notes.txt",), {}, "no samples of a known format.*notes.txt"),
        (("a.jpg", "b.jpg", "c.npy"), {}, "2 jpeg, 1 npy"),
        (("a.jpg",), {"format": "hdf5"}, "no hdf5 files, only 1 jpeg"),
    ],
)
def test_folders_without_one_kind_of_sample(tree, files, arguments, message):
    with pytest.raises(DataError, match=message):
        open_index(tree(*files), **arguments)


def test_missing_unreadable_and_endless_folders(tree, monkeypatch):
    root = tree("cat/a.jpg")
    for source in (root / "absent", ""):
        with pytest.raises(DataError, match="does not exist"):
            open_index(source)
    monkeypatch.setattr(scan, "MAX_DEPTH", 0)
    with pytest.raises(DataError, match="folders deep"):
        open_index(root)

    def denied(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "scandir", denied)
    with pytest.raises(DataError, match="cannot be read: Permission denied"):
        open_index(root)


def test_the_image_format_that_is_read_is_the_one_named(tree):
    assert open_index(tree("a.png"), format="jpeg").reader.name == "png"


def test_stored_bytes_of_many_files_are_flagged_as_an_estimate(tree, monkeypatch):
    root = tree(*(f"{number}.jpg" for number in range(6)))
    monkeypatch.setattr(catalog, "MAX_FILES_SIZED", 2)
    index = open_index(root)
    assert index.stored_bytes_estimated and index.stored_bytes == 6 * os.path.getsize(root / "0.jpg")


def test_files_of_many_and_of_no_samples(tmp_path, on_ranks):
    for name, shape in {"a": (0, 4, 5), "b": (3, 4, 5), "c": (2, 4, 6)}.items():
        np.savez(tmp_path / name, images=np.zeros(shape, ">u4"), labels=np.arange(shape[0]) + 7)
    for index in [open_index(tmp_path, cache=False), *on_ranks(2, lambda group: open_index(tmp_path, group=group))]:
        assert [index.locate(sample) for sample in (0, 2, 3)] == [(0, 0), (0, 2), (1, 0)]
        assert names(index) == ["b.npz", "c.npz"]
        assert index.sample_labels.tolist() == [7, 8, 9, 7, 8]
        assert (index.reader.spec.dtype, index.reader.spec.shape) == (np.uint32, (4, None))


def test_shards_without_a_suffix_beside_empty_ones_and_text(tree):
    root = tree("README", "labels")
    (root / "train-0-of-3").write_bytes(gzip.compress(b""))
    (root / "train-1-of-3").touch()
    write_records(root / "train-2-of-3", 3)
    index = open_index(root)
    assert (index.reader.name, names(index), index.sample_count) == ("tfrecord", ["train-2-of-3"], 3)


def test_a_damaged_file_stops_all_ranks_or_is_listed(tmp_path, on_ranks):
    np.save(tmp_path / "b.npy", np.zeros((2, 3)))
    (tmp_path / "c.npy").write_bytes(b"junk")

    def fails(group):
        with pytest.raises(DataError, match=r"c\.npy") as caught:
            open_index(tmp_path, group=group)
        return str(caught.value)

    assert len(set(on_ranks(3, fails))) == 1
    (tmp_path / "a.npy").write_bytes(b"junk")
    index = open_index(tmp_path, skip_damaged=True)
    assert names(index) == ["b.npy"] and "a.npy" in index.damaged[0] and "c.npy" in index.damaged[1]


def test_the_bytes_of_the_samples_alone_and_of_damaged_files(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, x_train=np.zeros((900, 28), np.uint8), x_test=np.zeros((200, 28), np.uint8))
    (tmp_path / "c.npz").write_bytes(b"junk")
    index = open_index(tmp_path, options=ReadOptions(key="x_test"), skip_damaged=True)
    with zipfile.ZipFile(tmp_path / "a.npz") as archive:
        member = archive.getinfo("x_test.npy").compress_size
    assert index.sample_bytes == pytest.approx(2 * member, abs=2 * 128)  # with or without the NPY headers
    assert (index.first_files(1).sample_bytes, index.damaged_bytes) == (index.sample_bytes // 2, 4)
    write_records(tmp_path / "d.tfrecord", 3)
    assert open_index(tmp_path / "d.tfrecord").sample_bytes == os.path.getsize(tmp_path / "d.tfrecord")


def test_types_may_not_differ(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 3), np.uint8))
    np.save(tmp_path / "b.npy", np.zeros((2, 3), np.uint16))
    with pytest.raises(DataError, match=r"a\.npy holds uint8.*b\.npy holds uint16"):
        open_index(tmp_path)


@pytest.mark.parametrize("arguments", [{"one_sample_a_file": True}, {"options": ReadOptions(sample_axis=None)}])
def test_only_the_first_one_sample_file_is_opened(tmp_path, arguments):
    np.save(tmp_path / "a.npy", np.zeros((1, 3), np.int16))
    (tmp_path / "b.npy").write_bytes(b"would fail if it were opened")
    index = open_index(tmp_path, **arguments)
    assert (index.layouts, index.sample_count, index.reader.spec.dtype) == (None, 2, np.int16)


def test_many_one_sample_files_keep_no_layouts(tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "_MAX_LAYOUTS_OF_ONE_SAMPLE", 1)
    for name in "ab":
        np.save(tmp_path / name, np.zeros((1, 3)))
    index = open_index(tmp_path)
    assert (index.layouts, index.sample_count, index.reader.spec.shape) == (None, 2, (3,))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["npy", "npz", "hdf5", "tfrecord"])
def test_files_that_are_alike_share_a_layout(tmp_path, format):
    kind, stored = reader_class(format), []
    for number in range(60):
        samples = [np.full((4, 4), 2 * number + i, np.uint8) for i in range(3 if number % 7 == 3 else 2)]
        with open(tmp_path / f"img_{number:02}_of_60{kind.suffixes[0]}", "w+b") as file:
            kind().write(file, samples, np.zeros(len(samples), np.int64), WriteOptions(dlio_layout=True))
        stored += samples
    index = open_index(tmp_path, options=ReadOptions(checksum=False))
    arrays = [index.names.offsets, index.sample_labels, *vars(index.layouts).values()]
    assert sum(array.nbytes for array in arrays if array is not None) <= 40 * len(stored)
    for loader in ("native", "python"):
        (batch,) = ImagePipe(tmp_path, batch_size=len(stored), loader=loader, checksum=False).epoch(0)
        np.testing.assert_array_equal(batch.data.reshape(-1, 4, 4), np.array(stored)[batch.ids])


@pytest.mark.parametrize("master", ["a_master.h5", "z_master.h5"])
def test_linked_frames_count_once(tmp_path, master):
    with h5py.File(tmp_path / master, "w") as links:
        for number in (1, 2):
            with h5py.File(tmp_path / f"data_{number}.h5", "w") as file:
                file["entry/data/data"] = np.zeros((3, 4, 4), np.uint32)
            links[f"entry/data/data_{number:06}"] = h5py.ExternalLink(f"data_{number}.h5", "entry/data/data")
    index = open_index(tmp_path)
    assert (names(index), index.sample_count) == ([master], 6)
    assert index.stored_bytes == open_index(tmp_path / master).stored_bytes
    with h5py.File(tmp_path / "data_2.h5", "w") as file:
        file["entry/data/data"] = np.zeros((5, 4, 4), np.uint32)
    assert open_index(tmp_path / master).sample_count == 8


class TextReader(Reader):
    name, suffixes = "text", (".txt",)

    @contextmanager
    def open(self, path, opener, layout):
        yield lambda first, count: Samples([np.fromfile(path, np.uint8)])


def test_a_plug_in_chooses_its_files(tree):
    index = open_index(tree("a/one.txt", "b/two.TXT", "b/other.jpg"), reader=TextReader)
    assert (type(index.reader), names(index), index.sample_count) == (TextReader, ["a/one.txt", "b/two.TXT"], 2)


@pytest.mark.parametrize("format", ["hdf5", "jpeg", "npy", "npz", "png", "tfrecord"])
def test_dlio_datasets(shared_data, format):
    index = open_index(shared_data / "dlio" / format)
    assert (index.reader.name, index.file_count, index.classes) == (format, 4, ("0", "1"))
    assert index.sample_count == (4 if format in ("jpeg", "png") else 12)
