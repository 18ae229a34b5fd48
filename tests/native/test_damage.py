import os

import h5py
import numpy as np
import pytest
from files import numbers
from library_helpers import batches, image_tree, joined, numbered_files

from dlio_imagepipe import DataError, ImagePipe
from dlio_imagepipe import transforms as T

every = pytest.mark.parametrize("loader", ["native", "tf_native", "python"])
CORNER = [T.RandomCrop(2)]


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.slow
@every
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 1, 30, 700, -20, -1])
def test_a_truncated_image_is_named_whatever_the_crop(tmp_path, loader, suffix, kept):
    paths = image_tree(tmp_path, 4, suffix)
    paths[2].write_bytes(paths[2].read_bytes()[:kept])
    with ImagePipe(tmp_path, 2, transforms=CORNER, loader=loader, shuffle=False) as pipe:
        steps = pipe.epoch(0)
        assert next(steps).ids.tolist() == [0, 1]
        with pytest.raises(DataError, match=str(paths[2])):
            next(steps)


@every
def test_bytes_after_an_image_are_harmless(tmp_path, loader):
    (path,) = image_tree(tmp_path, 1)
    (before,) = batches(tmp_path, batch_size=1, loader=loader)
    path.write_bytes(path.read_bytes() + b"\xff\xe1 trailer")
    assert np.array_equal(batches(tmp_path, batch_size=1, loader=loader)[0].data, before.data)


@every
def test_a_name_that_is_not_utf8(tmp_path, loader):
    (path,) = image_tree(tmp_path, 1)
    path = path.rename(path.with_name(os.fsdecode(b"caf\xe9.jpg")))
    assert len(batches(tmp_path, batch_size=1, loader=loader)) == 1
    path.write_bytes(b"junk")
    with pytest.raises(DataError, match="caf\udce9"):
        batches(tmp_path, batch_size=1, loader=loader)


@every
@pytest.mark.parametrize("change", [os.remove, lambda path: os.truncate(path, 200)])
def test_a_file_that_vanishes_or_shrinks(tmp_path, loader, change):
    with ImagePipe(numbered_files(tmp_path, [8, 8], (50,)), 4, loader=loader) as pipe:
        change(tmp_path / "part001.npy")
        with pytest.raises(DataError, match=r"part001\.npy"):
            list(pipe.epoch(0))


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("sample_axis", [0, None])
def test_an_npz_checksum(tmp_path, loader, sample_axis):
    np.savez(tmp_path / "a.npz", x=numbers((4, 2000)))
    flip_byte(tmp_path / "a.npz", 20_000)
    with pytest.raises(DataError, match=r"a\.npz.*(CRC|checksum)"):
        batches(tmp_path, batch_size=1, loader=loader, sample_axis=sample_axis)
    assert batches(tmp_path, batch_size=1, sample_axis=sample_axis, checksum=False)


@every
def test_skipping_takes_the_next_readable_sample(tmp_path, loader):
    paths = image_tree(tmp_path, 12)
    for damaged in (3, 4, 11):
        paths[damaged].write_bytes(b"junk")
    with pytest.warns(UserWarning, match="replaced 3 damaged samples"):
        steps = batches(tmp_path, batch_size=4, transforms=CORNER, loader=loader, shuffle=False, on_error="skip")
    assert joined(steps, "ids").tolist() == [0, 1, 2, 5, 5, 5, 6, 7, 8, 9, 10, 0]
    assert np.array_equal(steps[0].data[3], steps[1].data[1])
    assert steps[0].labels.tolist() == [0, 0, 0, 1]


@every
@pytest.mark.parametrize("access", ["random", "sequential"])
def test_skipping_loses_only_the_damaged_chunk(tmp_path, loader, access):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", data=np.arange(60).repeat(9).reshape(60, 9), chunks=(10, 9), compression="gzip")
        offset = data.id.get_chunk_info(2).byte_offset
    flip_byte(tmp_path / "a.h5", offset + 20)
    with pytest.warns(UserWarning, match="replaced 10 damaged"):
        steps = batches(tmp_path, batch_size=6, loader=loader, access=access, on_error="skip")
    assert sorted(joined(steps, "ids")) == [*range(20), *[30] * 10, *range(30, 60)]
    assert np.array_equal(joined(steps, "data")[:, 0], joined(steps, "ids"))


@every
def test_skipping_ends_when_nothing_is_readable(tmp_path, loader):
    for path in image_tree(tmp_path, 6):
        path.write_bytes(b"junk")
    with pytest.raises(DataError, match="No sample of the dataset is readable"):
        batches(tmp_path, batch_size=2, loader=loader, on_error="skip")


@pytest.mark.parametrize("loader", ["native", "python"])
def test_skipping_does_not_search_a_whole_vanished_dataset(tmp_path, loader):
    *lost, last = (tmp_path / f"{number:04}.jpg" for number in range(1100))
    image_tree(tmp_path, 1)[0].rename(last)
    for path in lost:
        os.link(last, path)
    with ImagePipe(tmp_path, 1, loader=loader, shuffle=False, on_error="skip") as pipe:
        for path in lost:
            path.unlink()
        with pytest.raises(DataError, match="No sample is readable in 1000 files in a row"):
            next(pipe.epoch(0))
