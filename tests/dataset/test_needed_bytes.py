"""An accelerator needs the samples, and not the other arrays that their files hold."""

import json
import os

import h5py
import numpy as np
import pytest
from launch import run_command

from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.index.describe import sample_bytes_by_many_files
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.storage import storage_for
from dlio_imagepipe.storage.mounts import describe_file_system


def write_hdf5(file, **arrays):
    with h5py.File(file, "w") as opened:
        opened.update(arrays)


def write_files(folder, shapes, unused_bytes, write=np.savez, suffix="npz"):
    store = storage_for(str(folder))
    store.make_folders([str(folder)])
    for number, shape in enumerate(shapes):
        with store.bulk_writer([str(folder)]).create(f"{folder}/{number}.{suffix}", sidecar=True) as file:
            write(file, image=np.ones(shape, np.uint8), unused=np.ones(unused_bytes, np.uint8))


def indexed(folder):
    return open_index(folder, options=ReadOptions("image", sample_axis=None))


@pytest.mark.parametrize(("write", "suffix"), [(np.savez, "npz"), (write_hdf5, "h5")])
@pytest.mark.parametrize("unused_bytes", [300, 30_000])
def test_unopened_files_of_one_sample_tell_their_samples_bytes(tmp_path, write, suffix, unused_bytes):
    write_files(tmp_path, [(10, 10), (20, 30), (5, 8)], unused_bytes, write, suffix)
    index = indexed(tmp_path)
    assert index.layouts is None and sample_bytes_by_many_files(index) == 740


def test_of_many_files_it_is_estimated_without_the_damaged(tmp_path):
    sides = np.random.default_rng(1).integers(40, 60, (200, 2))
    write_files(tmp_path, sides, 3000)
    for number in range(1, 200, 20):
        (path := tmp_path / f"{number}.npz").write_bytes(bytes(path.stat().st_size))
    assert sample_bytes_by_many_files(indexed(tmp_path)) == pytest.approx(sides.prod(axis=1).sum(), rel=0.03)


def test_files_that_their_samples_fill_get_no_estimate(tmp_path):
    write_files(tmp_path, [(100, 100)] * 3, 8)
    assert indexed(tmp_path).sample_bytes is None


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("store", ["tmp_path", "s3"])
def test_needed_leaves_out_unused_arrays(request, tmp_path, store, loader):
    write_files(data := f"{request.getfixturevalue(store)}/data", [(32, 32)] * 8, 3000)
    keys = ("dataset.key=image", "dataset.sample_axis=null", "reader.batch_size=2", "train.computation_time=0.01")
    command = ["workload=unet3d_h100", "format=npz", f"data={data}", f"loader={loader}", "output=out"]
    done = run_command(*command, *(f"workload.{key}" for key in (*keys, "train.epochs=1")), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "out/summary.json").read_text())["result"]
    assert result["needed_bytes_per_second"] == pytest.approx(32 * 32 * 2 / 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["keep", "evict"])
def test_the_estimate_leaves_a_cold_dataset_cold(tmp_path, cache):
    if describe_file_system(str(tmp_path))["type"] not in ("ext4", "xfs", "btrfs"):
        pytest.skip("the kernel's count of reads is exact only on a block device")
    sides = np.array([(8, 8)] + [(32, 32)] * 399)  # The first file alone would give far too little.
    write_files(data := tmp_path / "data", sides, 3000)
    for path in data.iterdir():
        with open(path) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    keys = ("dataset.key=image", "dataset.label_key=''", "dataset.sample_axis=null", "reader.decode=false")
    command = ["workload=detector", f"data={data}", f"workload.reader.cache={cache}", "output=out"]
    done = run_command(*command, *(f"workload.{key}" for key in keys), cwd=tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    first = summary["per_epoch"][0]
    assert first["cache"] == "cold" and not first["eviction_opens"]
    assert summary["dataset"]["needed_bytes_per_sample"] == pytest.approx(sides.prod(axis=1).mean(), rel=0.02)
