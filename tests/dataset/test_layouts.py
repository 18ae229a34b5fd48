import pickle

import files
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlio_imagepipe import DataError, ImagePipe, _engine
from dlio_imagepipe.dataset.index import layouts as layouts_module
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.index.layouts import Layouts
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.layout import RecordLayout, needs_library

FILES = 40
any_word = st.integers(-(2**63), 2**63 - 1)


@st.composite
def related_layouts(draw):
    """Of a few lengths, around the limit of a patch, and differing in some words."""
    layouts = []
    for length in draw(st.lists(st.sampled_from([5, 8, 9, 31, 128, 129, 300]), min_size=1, max_size=3)):
        base = np.random.default_rng(length).integers(-(2**63), 2**63, length)
        for changes in draw(st.lists(st.dictionaries(st.integers(0, length - 1), any_word), min_size=2, max_size=4)):
            layouts.append(base.copy())
            layouts[-1][list(changes)] = list(changes.values())
    return draw(st.permutations(layouts))


def assert_holds(packed, layouts):
    for file, layout in enumerate(layouts):
        np.testing.assert_array_equal(packed.of_file(file)[: len(layout)], layout, strict=True)


@given(related_layouts())
@pytest.mark.slow
def test_packed_layouts_come_back(layouts):
    assert_holds(Layouts.packed([1] * len(layouts), layouts), layouts)


def test_layouts_are_kept_whole_once_the_patches_are_full(monkeypatch):
    layouts = [RecordLayout(np.arange(3) * size).words() for size in range(100, 120)]
    layouts[:0] = [RecordLayout(np.arange(4) * size).words() for size in (1, 2)]
    monkeypatch.setattr(layouts_module, "_LAST_PATCH_START", 20)
    packed = Layouts.packed([2] * 22, layouts)
    assert packed.patch_starts[:2].all() and not packed.patch_starts[2:].any()
    assert_holds(packed, layouts)


@pytest.mark.parametrize(("count", "offsets"), [(1, 1000), (20, 21)])
def test_a_long_or_cheap_layout_is_not_copied(count, offsets):
    packed = Layouts.packed([count] * 2, [RecordLayout(np.arange(offsets) * size).words() for size in (20, 30)])
    assert np.shares_memory(packed.of_file(1), packed.words)


def test_a_patch_hides_no_need_for_the_library():
    layouts = [RecordLayout(np.arange(3)).words() for _ in range(2)]
    layouts[1][4] = True
    packed = Layouts.packed([2, 2], layouts)
    assert needs_library(packed.words, packed.starts[:-1], decode=True)
    assert not needs_library(packed.words, packed.first(1).starts[:-1], decode=True)


@pytest.mark.parametrize(
    ("columns", "patch", "cause"),
    [
        ([1, 0], b"", "truncated"),
        ([1, 0], b"\x09\x00", "truncated"),
        ([1, 0], b"\x06", "truncated"),
        ([2, 0], b"\x06\x01\x01", "truncated"),
        ([-1], b"\x06\x01", "truncated"),
        ([1, 48], b"\x06\x01", "outside the limits"),
        ([1, -1], b"\x06\x01", "outside the limits"),
    ],
)
def test_a_damaged_patch_is_refused(columns, patch, cause):
    with pytest.raises(DataError, match=cause):
        _engine.patched_layout(np.array([*range(6), *columns]), np.frombuffer(patch, np.uint8))


def write_tfrecord(stem, samples):
    records = [files.example({"image": sample.tobytes()}) for sample in samples]
    stem.with_suffix(".tfrecord").write_bytes(b"".join(map(files.frame, records)))


def write_hdf5(stem, samples):
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        file.create_dataset("data", data=samples, chunks=(1, *samples.shape[1:]), compression="gzip")
        file["labels"] = np.arange(len(samples))


def write_dlio_npz(stem, samples):
    np.savez(stem, x=np.ascontiguousarray(np.moveaxis(samples, 0, -1)), y=np.arange(len(samples)))


WRITERS = {"tfrecord": write_tfrecord, "npy": np.save, "hdf5": write_hdf5, "npz": write_dlio_npz}


def write_tree(root, kind, count):
    """Each file has a shape of its own, and lies in a class folder."""
    random, stored = np.random.default_rng(count), []
    (root / "class").mkdir()
    for number in range(FILES):
        samples = random.integers(0, 16, (count, *random.integers(8, 40, 2)), np.uint8)
        WRITERS[kind](root / "class" / f"part_{number:04}", samples)
        stored += list(samples)
    return stored


def index_bytes(index):
    arrays = [index.names.offsets, index.file_labels, index.sample_labels, *vars(index.layouts).values()]
    return sum(array.nbytes for array in arrays if array is not None)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("kind", WRITERS)
def test_files_that_differ_take_40_bytes_a_sample(tmp_path, kind, count):
    stored = write_tree(tmp_path, kind, count)
    index = open_index(tmp_path, options=ReadOptions(checksum=True))
    assert index.sample_count == len(stored)
    assert index_bytes(index) <= 40 * len(stored)
    assert all(b"_map_again" in pickle.dumps(array) for array in vars(index.layouts).values() if array is not None)
    for loader in ("native", "python"):
        with ImagePipe(tmp_path, batch_size=1, loader=loader, checksum=True) as pipe:
            found = {int(batch.ids[0]): batch.data.tobytes() for batch in pipe.epoch(0)}
        assert found == {number: sample.tobytes() for number, sample in enumerate(stored)}
