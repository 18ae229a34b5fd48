"""TFRecord files whose samples are typed arrays, and whose labels are not one a record."""

import json

import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, read
from files import numbers, write_records
from launch import run_command
from reading import assert_same, read_all

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions


def generate(folder, format, dtype, dims=(9, 8), **write):
    settings = {"record_dims": dims, "record_element_type": dtype, "write": WriteOptions(**write)}
    return ensure_dataset(Recipe(format, "counts", 2, num_samples_per_file=3, **settings), folder / format, threads=1)


def frames_of(folder, dtype, dims=(9, 8)):
    """The same samples, as NumPy reads them from NPY files."""
    generate(folder, "npy", dtype, dims)
    return [frame for path in sorted(folder.glob("npy/train/*.npy")) for frame in np.load(path)]


def record(array, **changes):
    return {"image": array.tobytes(), "image/dtype": array.dtype.name.encode(), "image/shape": array.shape} | changes


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_loader_gives_the_generated_frames(loader, compression, tmp_path):
    folder = generate(tmp_path, "tfrecord", "uint32", compression=compression)
    assert open_index(folder).guesses == ()
    assert_same(by_id(read(loader, folder)), frames_of(tmp_path, "uint32"))


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["native", "python", "tensorflow"])
@pytest.mark.parametrize(
    ("dtype", "dims"),
    [("int8", (3, 5)), ("float16", (2, 3, 4)), ("float32", (7,)), ("int64", (7,)), ("uint64", (3, 5)), ("f8", (3, 5))],
)
def test_each_type_and_shape(loader, dtype, dims, tmp_path):
    folder = generate(tmp_path, "tfrecord", dtype, dims)
    assert_same(by_id(read(loader, folder)), frames_of(tmp_path, dtype, dims))


def test_stock_tensorflow_parses_them(tmp_path):
    tf = pytest.importorskip("tensorflow")
    generate(tmp_path, "tfrecord", "uint32")
    features = {"image": tf.io.FixedLenFeature([], tf.string), "image/shape": tf.io.FixedLenFeature([2], tf.int64)}
    found = []
    for stored in tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("tfrecord/train/*.tfrecord")))):
        parsed = tf.io.parse_single_example(stored, features)
        elements = tf.bitcast(tf.io.decode_raw(parsed["image"], tf.int32), tf.uint32)
        found.append(tf.reshape(elements, parsed["image/shape"]).numpy())
    assert_same(found, frames_of(tmp_path, "uint32"))


def test_dlios_layout_stays_raw_bytes(tmp_path):
    folder = generate(tmp_path, "tfrecord", "uint32", dlio_layout=True)
    assert_same(by_id(read("native", folder)), [frame.ravel().view("u1") for frame in frames_of(tmp_path, "uint32")])


def test_features_that_do_not_describe_the_bytes_leave_them_flat(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [record(numbers((2, 3)), **{"image/shape": (2, 4)})])
    assert_same(read_all(path)[0], [numbers((2, 3)).ravel().view("u1")])


@pytest.mark.parametrize("loader", ["native", "python", "tensorflow"])
@pytest.mark.parametrize(
    "change", [{"image/dtype": b"int32"}, {"image/shape": (2, 4)}, {"image/shape": (2, -1)}, {"label": [1, 2]}]
)
def test_later_record_that_differs_is_an_error(loader, change, tmp_path):
    first = record(numbers((2, 3), "u4"), label=1)
    with pytest.raises(DataError, match=r"a\.tfrecord"):
        read(loader, write_records(tmp_path / "a.tfrecord", [first, first | change]))


@pytest.mark.parametrize("loader", ["native", "python"])
def test_label_that_would_wrap_is_an_error_when_its_file_is_due(loader, tmp_path):
    for name, label in {"a": 1, "b": 2**63}.items():
        np.savez(tmp_path / name, x=numbers((2, 3)), y=np.uint64(label))
    with pytest.raises(DataError, match=r"b\.npz.*has the label 9\.2"):
        read(loader, tmp_path, options={"sample_axis": None})


@pytest.mark.slow
def test_detector_workload_runs_on_records(tmp_path):
    small = ["workload.dataset.record_dims=[16,16]", "workload.dataset.num_files_train=2"]
    done = run_command("workload=detector", "format=tfrecord", *small, "output=out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (manifest,) = tmp_path.rglob("dlio_imagepipe.json")
    assert json.loads(manifest.read_text())["recipe"]["record_element_type"] == "uint32"
    assert {(sample.dtype.name, sample.shape) for sample in by_id(read("native", manifest.parent))} == {
        ("uint32", (16, 16))
    }
