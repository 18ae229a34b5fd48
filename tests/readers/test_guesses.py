"""A choice that may be wrong is refused, or comes with one warning that its option silences."""

import errno
import os

import h5py
import numpy as np
import pytest
from backend_helpers import read
from files import encoded_image, example, frame, numbers, write_records
from PIL import Image

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError, StorageError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.npz import NpzReader

IMAGES, LABELS = numbers((6, 8, 10, 3), "u1"), np.array([2, 0, 1, 1, 0, 2])
JPEG, PNG, RAW = encoded_image("JPEG")[0], encoded_image("PNG")[0], numbers(300, "u1").tobytes()
NAMED = ("npz", "h5")


def save(path, arrays):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".tfrecord":
        write_records(path, [arrays])
    else:
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                if np.asarray(array).dtype == object:
                    file.create_dataset(name, data=array, dtype=h5py.vlen_dtype("u1"))
                else:
                    file[name] = array
    return path


def guesses(source, **options):
    return open_index(source, options=ReadOptions(**options), cache=False).guesses


def assert_warns_once(source, words, **silencer):
    (guess,) = guesses(source)
    ((name, value),) = silencer.items()
    assert words in guess and f"{name}={value!r} (workload.dataset.{name}=" in guess
    assert guesses(source, **silencer) == ()


def ragged():
    return np.array([np.zeros(side + 1, "u1") for side in range(6)], object)


def with_lists(path, context, lists):
    """A SequenceExample, whose feature lists are its second field."""
    path.write_bytes(frame(example(context) + b"\x12" + example(lists)[1:]))
    return path


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize("name", ["images", "blobs"])
@pytest.mark.parametrize("beside", [{"labels": LABELS}, {"rate": 3.0}, {"boxes": np.ones((6, 4)), "y": LABELS}])
def test_nothing_takes_the_place_of_unreadable_samples(suffix, name, beside, tmp_path):
    path = save(tmp_path / f"a.{suffix}", {name: ragged(), **beside})
    with pytest.raises(DataError, match=rf"no numeric samples: it has {name} \(.*variable.*name it with key"):
        guesses(path)
    assert open_index(path, options=ReadOptions(key=min(beside))).reader.options.key == min(beside)


@pytest.mark.parametrize("suffix", [*NAMED, "tfrecord"])
def test_labels_do_not_take_the_place_of_samples_stored_as_text(suffix, tmp_path):
    faces, labels = (b"/9j/4AAQ", 1) if suffix == "tfrecord" else (np.array([b"/9j/4AAQ"] * 6), LABELS)
    with pytest.raises(DataError, match="no numeric samples: it has faces"):
        guesses(save(tmp_path / f"a.{suffix}", {"faces": faces, "label": labels}))


def test_context_does_not_take_the_place_of_feature_lists(tmp_path):
    with pytest.raises(DataError, match=r"frames \(a SequenceExample's feature list\)"):
        guesses(with_lists(tmp_path / "a.tfrecord", {"label": 1}, {"frames": 0}))
    path = with_lists(tmp_path / "b.tfrecord", {"image": JPEG}, {"frames": 0})
    with pytest.raises(DataError, match="Only its context can be read"):
        guesses(path, key="frames")
    assert_warns_once(path, "frames (a SequenceExample's feature list)", key="image")


@pytest.mark.parametrize(
    ("suffix", "arrays", "key", "words"),
    [
        ("npz", {"images": ragged(), "pose": np.ones((6, 7))}, "pose", "images (pickled"),
        ("h5", {"shapes": IMAGES, "pose": np.ones((6, 7))}, "pose", "also has shapes"),
        ("npz", {"labels": IMAGES}, "labels", "looks like labels"),
        ("h5", {"entry/data/data": IMAGES, "entry/data/other": IMAGES}, "entry/data/data", "entry/data/other"),
        ("tfrecord", {"image": RAW, "depth": RAW}, "image", "also has depth"),
        ("tfrecord", {"image": RAW, "mask": PNG}, "mask", "also has image"),
        ("tfrecord", {"image": RAW, "dtype": b"float32"}, "image", "float32 values"),
        ("tfrecord", {"image": b"/data/train/0001.jpeg"}, "image", "text in 'image'"),
    ],
)
def test_doubtful_key(suffix, arrays, key, words, tmp_path):
    assert_warns_once(save(tmp_path / f"a.{suffix}", arrays), words, key=key)


def test_png_named_as_a_label_is_not_the_sample(tmp_path):
    assert open_index(save(tmp_path / "a.tfrecord", {"image": RAW, "label": PNG})).reader.options.key == "image"


@pytest.mark.parametrize("format", ["GIF", "WebP", "TIFF", "BMP"])
def test_image_that_is_not_decoded(format, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "image", format)
    path = save(tmp_path / "a.tfrecord", {"image/encoded": (tmp_path / "image").read_bytes()})
    assert_warns_once(path, f"a {format} image", key="image/encoded")


def test_sixteen_bit_png_in_a_record(tmp_path):
    Image.fromarray(numbers((4, 5), "u2")).save(tmp_path / "image", "PNG")
    (guess,) = guesses(save(tmp_path / "a.tfrecord", {"image": (tmp_path / "image").read_bytes()}))
    assert "only the high byte" in guess


def test_serialized_tensor(tmp_path):
    tf = pytest.importorskip("tensorflow")
    for array in (IMAGES[0], np.ones(300, "f4"), np.ones((200, 2), "u4")):
        path = save(tmp_path / "a.tfrecord", {"x": tf.io.serialize_tensor(array).numpy()})
        assert_warns_once(path, "a serialized tensor", key="x")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (np.eye(3, dtype="f4")[LABELS], "one-hot"),
        (LABELS.astype("S1"), "holds strings"),
        (LABELS / 2, "holds 0.5"),
        (LABELS + 0j, "complex128"),
        (LABELS[:5], "shape (5,), for 6 samples"),
        (np.arange(3), "would fit sample_axis=3"),
        (np.array(1), "would fit sample_axis=None"),
        (LABELS.astype("u8") + 2**63, "no int64"),
    ],
)
def test_unusable_labels(suffix, labels, words, tmp_path):
    path = save(tmp_path / f"a.{suffix}", {"images": IMAGES, "labels": labels})
    assert_warns_once(path, words, label_key="")
    with pytest.raises(DataError, match="whole number"):
        guesses(path, label_key="labels")


@pytest.mark.parametrize(("label", "words"), [(1.0, "floats"), (b"cat", "bytes"), ([0, 1, 0], "3 integers")])
def test_unusable_label_of_a_record(label, words, tmp_path):
    path = save(tmp_path / "a.tfrecord", {"image": JPEG, "label": label})
    assert_warns_once(path, words, label_key="")
    with pytest.raises(DataError, match=words):
        guesses(path, label_key="label")


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize(
    ("arrays", "label_key", "words"),
    [
        ({"fine_labels": LABELS, "coarse_labels": LABELS}, "coarse_labels", "coarse_labels, fine_labels"),
        ({"class_id": LABELS}, "class_id", "no name that is surely"),
        ({"y": LABELS * 1.0, "labels": LABELS}, "labels", "also has y"),
        ({"y": LABELS - 1}, "y", "the label -1"),
    ],
)
def test_doubtful_labels(suffix, arrays, label_key, words, tmp_path):
    assert_warns_once(save(tmp_path / f"a.{suffix}", {"x": IMAGES, **arrays}), words, label_key=label_key)


@pytest.mark.parametrize("suffix", [*NAMED, "tfrecord"])
def test_labels_only_in_a_later_file(suffix, tmp_path):
    images, labels = (JPEG, 1) if suffix == "tfrecord" else (IMAGES, LABELS)
    for number in range(3):
        save(tmp_path / f"{number}.{suffix}", {"image": images, **({"label": labels} if number == 1 else {})})
    assert_warns_once(tmp_path, f"1.{suffix} has labels in 'label'", label_key="")


def test_labels_only_in_a_later_record(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"image": RAW}, {"image": RAW, "label": 1}])
    assert_warns_once(path, "labels in later records", label_key="")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [*NAMED, "tfrecord"])
def test_labels_that_override_class_folders(suffix, tmp_path):
    def write(labels):
        for folder, label in zip(("cat", "dog"), labels, strict=True):
            arrays = {"image": RAW, "y": label} if suffix == "tfrecord" else {"x": IMAGES[:2, ..., 0], "y": [label] * 2}
            save(tmp_path / folder / f"a.{suffix}", arrays)

    write([0, 1])
    assert guesses(tmp_path) == ()
    write([0, 5])
    assert_warns_once(tmp_path, "class folder 'dog'", label_key="")
    for label_key, expected in (("", {0, 1}), ("y", {0, 5})):
        (batch,) = read("native", tmp_path, options={"label_key": label_key})
        assert set(batch.labels.tolist()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["npy", *NAMED])
@pytest.mark.parametrize(
    ("shape", "files", "axis"),
    [
        ((32, 32, 3), 1, None),
        ((24, 32), 4, None),
        ((3, 24, 32), 4, None),
        ((9, 9), 1, None),
        ((9, 9, 9), 1, None),
        ((50,), 2, None),
        ((8, 8, 20), 1, -1),
        ((8, 8, 3, 20), 1, -1),
    ],
)
def test_doubtful_sample_axis(suffix, shape, files, axis, tmp_path):
    for number in range(files):
        save(tmp_path / f"{number}.{suffix}", {"x": numbers(shape, "u1")})
    assert_warns_once(tmp_path, f"read as {shape[0]} samples of shape {shape[1:]}", sample_axis=axis)
    assert guesses(tmp_path, sample_axis=0) == ()


@pytest.mark.parametrize("name", ["shard_0_of_1.npy", "img_0_of_1.npy"])
def test_stack_that_is_named_like_dlios(name, tmp_path):
    assert_warns_once(save(tmp_path / name, {"x": IMAGES}), "named like DLIO's", sample_axis=0)


def test_matlab(tmp_path):
    with h5py.File(tmp_path / "cell.mat", "w") as file:
        cells = [file.create_dataset(f"#refs#/{name}", data=IMAGES[0]).ref for name in "bc"]
        file.create_dataset("scans", data=[cells], dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
        file["labels"] = [[1.0, 2.0]]
    with pytest.raises(DataError, match=r"it has scans \(a MATLAB cell array\)") as refusal:
        guesses(tmp_path / "cell.mat")
    assert "#refs#" not in str(refusal.value)
    with h5py.File(tmp_path / "array.mat", "w") as file:
        file.create_dataset("scans", data=IMAGES.T).attrs["MATLAB_class"] = np.bytes_("uint8")
        file.create_dataset("title", data=np.ones((5, 1), "u2")).attrs["MATLAB_class"] = np.bytes_("char")
    assert_warns_once(tmp_path / "array.mat", "size (6, 8, 10, 3)", sample_axis=0)


@pytest.mark.parametrize(
    ("name", "arrays", "options"),
    [
        ("a.npy", {"x": IMAGES}, {}),
        ("a.npy", {"x": numbers((3, 16, 16), "u4")}, {}),
        ("img_0_of_2.npy", {"x": numbers((8, 8, 3), "u1")}, {}),
        ("img_0_of_2.npz", {"x": numbers((8, 8, 8), "u1"), "y": [0] * 8}, {}),
        ("img_0_of_2.hdf5", {"records_0": numbers((8, 8, 8), "u1"), "labels": [0] * 8}, {}),
        ("a.npz", {"x": numbers((6, 784), "u1"), "y": LABELS, "class_names": np.array(["a", "b"])}, {}),
        ("a.npz", {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES}, {"key": "x_test"}),
        ("a.npz", {"data": IMAGES, "labels": [-1] * 6}, {}),
        ("a.h5", {"frames": numbers((5, 16, 16), "u2"), "title": "run 7", "exposure": 0.1}, {}),
        (
            "a.h5",
            {"entry/data/data": numbers((8, 8, 8)), "entry/mask": numbers((8, 8)), "entry/sample/y": np.arange(8)},
            {},
        ),
        (
            "a.tfrecord",
            {
                "image/encoded": JPEG,
                "image/class/label": 7,
                "image/class/text": b"tench",
                "image/object/bbox/label": [7, 7],
                "image/object/bbox/xmin": [0.1, 0.2],
            },
            {},
        ),
        ("a.tfrecord", {"image": RAW, "size": len(RAW)}, {}),
    ],
)
def test_ordinary_files_give_no_warning(name, arrays, options, tmp_path):
    for prefix in ("", "other_"):
        save(tmp_path / (prefix + name), arrays)
    assert guesses(tmp_path, **options) == ()


def test_pipe_warns_once(tmp_path):
    for number in range(4):
        save(tmp_path / f"class{number % 2}" / f"{number}.npy", {"x": IMAGES[number]})
    with pytest.warns(UserWarning, match="one image with its channels last") as caught:
        ImagePipe(tmp_path, 1).close()
    assert len(caught) == 1


@pytest.mark.parametrize("failing", ["0.npz", "1.npz"])
def test_inferring_options_does_not_pass_over_a_failing_storage(failing, tmp_path):
    class Failing(NpzReader):
        def infer_options(self, path):
            if path.endswith(failing):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return super().infer_options(path)

    for number in range(2):
        save(tmp_path / f"{number}.npz", {"x": IMAGES})
    with pytest.raises(StorageError, match=f"{failing}.*EIO"):
        open_index(tmp_path, reader=Failing, skip_damaged=True)


def test_record_index_on_a_failing_storage(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    path = save(tmp_path / "a.tfrecord", {"image": RAW})
    (tmp_path / "a.tfrecord.idx").write_text(f"0 {path.stat().st_size}\n")
    monkeypatch.setattr("dlio_imagepipe.readers.tfrecord.frames.open_file", fail)
    with pytest.raises(StorageError, match=r"\.idx.*ESTALE"):
        open_index(path, cache=False)
