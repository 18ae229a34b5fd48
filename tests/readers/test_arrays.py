"""NPY and NPZ, and the choice of keys, which HDF5 shares."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from files import npz_file, numbers, samples_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from reading import assert_same, follow_layout, opener, read_all, reader_for

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.readers.npy_stream import read_header


@settings(max_examples=60)
@given(
    array_shapes(min_dims=1, max_dims=4, max_side=4),
    st.sampled_from(["?", "i1", ">u2", "<u4", ">i8", ">f2", "f8", ">c16"]),
    st.sampled_from("CF"),
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
    st.data(),
)
def test_any_array_equals_numpys(tmp_path_factory, shape, dtype, order, save, data):
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    path = tmp_path_factory.mktemp("array") / ("a.npy" if save is np.save else "a.npz")
    array = np.asarray(numbers(shape, dtype), order=order)
    save(path, array)
    assert_same(read_all(path, sample_axis=axis)[0], samples_of(array, axis))
    words = reader_for(path, sample_axis=axis).describe(str(path)).layout.words()
    assert_same(follow_layout(path, words), samples_of(array, axis))


@pytest.mark.parametrize("shape", [(), (5,), (3, 4)])
def test_usual_header_is_parsed_without_ast_which_threads_break(shape, tmp_path, monkeypatch):
    array = numbers(shape, ">u4")
    np.save(tmp_path / "a.npy", array)
    with monkeypatch.context() as patch:
        patch.delattr("ast.literal_eval")
        found = read_all(tmp_path / "a.npy", sample_axis=None)[0]
    assert_same(found, samples_of(array, None))


def save_named(folder, format, arrays):
    path = folder / f"arrays.{format}"
    if format == "npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


IMAGES, LABELS = numbers((4, 3, 2)), np.arange(4)


@pytest.mark.parametrize("format", ["npz", "h5"])
@pytest.mark.parametrize(
    ("arrays", "options", "key", "label_key"),
    [
        ({"X": IMAGES, "Y": LABELS[:, None]}, {}, "X", "Y"),
        ({"images": IMAGES, "boxes": IMAGES, "image_ids": LABELS, "rate": 3.0}, {}, "images", None),
        ({"x": IMAGES, "y": IMAGES}, {}, "x", None),
        ({"x": IMAGES, "y": LABELS / 2}, {}, "x", None),
        ({"x": IMAGES, "y": LABELS * np.nan}, {}, "x", None),
        ({"x": IMAGES, "y": LABELS / 1, "labels": LABELS}, {}, "x", "labels"),
        ({"labels": LABELS}, {}, "labels", None),
        ({"x_test": IMAGES, "x_train": IMAGES, "y_train": LABELS}, {"key": "x_test"}, "x_test", None),
        ({"a/x": IMAGES, "a/y": LABELS, "b/x": IMAGES, "b/y": LABELS, "y": LABELS}, {"key": "b/x"}, "b/x", "b/y"),
        ({"x": IMAGES, "digit": LABELS}, {"label_key": "digit"}, "x", "digit"),
    ],
)
def test_plausible_keys_are_found(format, arrays, options, key, label_key, tmp_path):
    found = reader_for(save_named(tmp_path, format, arrays), **options).options
    assert (found.key, found.label_key, found.sample_axis) == (key, label_key, 0)


@pytest.mark.parametrize("format", ["npz", "h5"])
@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"rgb": IMAGES, "depth": IMAGES, "y": LABELS}, {}, "candidates for the samples: depth, rgb. Name one"),
        ({"x": IMAGES, "y": LABELS, "labels": LABELS}, {}, "candidates for the labels: labels, y"),
        ({"x": IMAGES}, {"key": "z"}, "has no 'z': it has x"),
        ({"x": IMAGES}, {"label_key": "z"}, "has no 'z': it has x"),
        ({"x": IMAGES, "y": LABELS[:3]}, {"label_key": "y"}, "one whole number a sample"),
        ({"x": IMAGES, "y": LABELS / 2}, {"label_key": "y"}, "the label 0.5 in 'y'"),
        ({"x": IMAGES}, {"sample_axis": 3}, "sample_axis=3 does not exist"),
        ({"x": np.array([b"a"])}, {}, r"no numeric samples: it has x \(strings\)"),
        ({"x": np.zeros(2, "i4,f4")}, {"key": "x"}, "no numeric samples.*structured"),
        ({"x": np.zeros((2, 0))}, {}, "no numeric samples.*empty"),
    ],
)
def test_refusal_names_the_cause(format, arrays, options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_all(save_named(tmp_path, format, arrays), **options)


@pytest.mark.parametrize("format", ["npz", "h5"])
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8"])
def test_whole_floats_are_labels(format, dtype, tmp_path):
    assert read_all(save_named(tmp_path, format, {"x": IMAGES, "y": LABELS.astype(dtype)}))[1] == [0, 1, 2, 3]


@pytest.mark.parametrize("format", ["npz", "h5"])
@pytest.mark.parametrize("loader", ["native", "python"])
def test_a_fraction_in_a_later_file_is_not_cut_off(format, loader, tmp_path):
    for name, label in {"a": 7.0, "b": 2.5}.items():
        save_named(tmp_path, format, {"x": IMAGES, "y": label}).rename(tmp_path / f"{name}.{format}")
    batches = iter(ImagePipe(tmp_path, batch_size=1, loader=loader, shuffle=False, sample_axis=None).epoch(0))
    assert next(batches).labels.tolist() == [7]
    with pytest.raises(DataError, match=rf"b\.{format}.* has the label 2\.5"):
        next(batches)


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [("img_1_of_2", (4, 3, 4), -1), ("mine", (4, 3, 4), 0), ("mine", (5, 3, 4), -1), ("img_1_of_2", (4, 3, 2), 0)],
)
def test_labels_and_name_tell_dlios_axis(name, shape, axis, tmp_path):
    np.savez(tmp_path / name, x=numbers(shape), y=LABELS)
    assert reader_for(tmp_path / f"{name}.npz").options.sample_axis == axis


def test_inferred_axis_and_type_hold_for_every_file(tmp_path):
    np.save(tmp_path / "img_0_of_1.npy", IMAGES)
    np.save(tmp_path / "other.npy", IMAGES.astype("f4"))
    reader, other = reader_for(tmp_path / "img_0_of_1.npy"), str(tmp_path / "other.npy")
    layout = reader.describe(other).layout
    assert layout.count == 2
    with pytest.raises(DataError, match=r"float32 samples.*uint32"), reader.open(other, opener, layout.words()):
        pass


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_pickles_are_refused(save, tmp_path):
    save(tmp_path / "a", np.array([{}], object))
    with pytest.raises(DataError, match=r"no numeric samples.*pickled"):
        read_all(next(tmp_path.iterdir()))


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
def test_array_without_samples_counts_none(suffix, tmp_path):
    if suffix == "npy":
        np.save(path := tmp_path / "a.npy", IMAGES[:0])
    else:
        path = save_named(tmp_path, suffix, {"x": IMAGES[:0]})
    assert reader_for(path).describe(str(path)).layout.count == 0


@pytest.mark.parametrize("axis", [0, -1, None])
def test_npz_checksum_is_optional(axis, tmp_path):
    expected = npz_file(tmp_path, axis=axis)
    data = bytearray(expected.path.read_bytes())
    data[data.index(numbers((7, 5, 3)).tobytes())] ^= 1
    expected.path.write_bytes(data)
    with pytest.raises(DataError, match="CRC"):
        read_all(expected.path, sample_axis=axis)
    assert read_all(expected.path, sample_axis=axis, checksum=False)[0][0].flat[0] == expected.samples[0].flat[0] ^ 1


def header_only(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header_only((1, 1 << 34)), "past the limit"),
        (header_only((1,) * 33), "33 axes"),
        (header_only((1 << 40, 1 << 30)), "declares the shape"),
        (header_only((-1, 2)), "declares the shape"),
        (header_only((4, 1 << 30)), "damaged or truncated"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header of 4,294,967,295 bytes"),
        (b"\x93NUMPY\x04\x00", "version 4"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_declared_sizes_are_checked_before_reading(content, message, suffix, tmp_path):
    (tmp_path / "a.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", content)
    with pytest.raises(DataError, match=message):
        read_all(tmp_path / f"a.{suffix}")


def test_other_zip_compression_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", header_only((1,)) + b"\0")
    with pytest.raises(DataError, match="other than by deflate"):
        read_all(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "dtype",
    ["?", ">i2", "c16", "g", "S5", ">U3", "M8[ns]", "m8[25s]", "V7", [("shape", "f4", (2,)), ("fortran_order", "?")]],
    ids=str,
)
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_header_is_what_numpy_wrote(dtype, version):
    array = np.zeros((2, 3), dtype, order="F")
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    header = read_header(io.BytesIO(file.getvalue()))
    assert (header.shape, header.fortran_order, header.size) == ((2, 3), True, file.tell() - array.nbytes)
    assert header.dtype == (np.dtype("V") if array.dtype.names else array.dtype)
