"""Files that other programs wrote give their usual library's values, or a message that says why not."""

import h5py
import numpy as np
import pytest
from files import samples_of
from PIL import Image
from reading import assert_same, can_follow, follow_layout, opener, read_all, reader_for

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.readers import format_of


def files_of(shared_data, format):
    paths = [path for tree in ("formats", "dlio") for path in sorted((shared_data / tree / format).rglob("*"))]
    paths = [path for path in paths if path.is_file() and path.suffix != ".idx"]
    assert {format_of(str(path)) for path in paths} == {format}
    return paths


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_images(format, shared_data):
    for path in files_of(shared_data, format):
        if "lossless" in path.name:
            with pytest.raises(DataError, match="lossless JPEG"):
                read_all(path)
            continue
        with Image.open(path) as image:
            image.info.pop("transparency", None)
            eight_bit = Image.fromarray((np.asarray(image) >> 8).astype("u1")) if image.mode == "I;16" else image
            assert_same(read_all(path)[0], [np.asarray(eight_bit.convert("RGB"))])


def arrays_in(path, format):
    if format != "hdf5":
        return {None: np.load(path)} if format == "npy" else dict(np.load(path))
    with h5py.File(path) as file:
        file.visit((names := []).append)
        return {name: np.asarray(file[name][()]) for name in names if isinstance(file[name], h5py.Dataset)}


@pytest.mark.parametrize("format", ["npy", "npz", "hdf5"])
def test_arrays(format, shared_data):
    for path in files_of(shared_data, format):
        for key, array in arrays_in(path, format).items():
            if array.dtype.kind not in "biufc":
                with pytest.raises(DataError, match="no numeric samples"):
                    read_all(path, key=key)
                continue
            expected = samples_of(array, -1 if "_of_" in path.name and format != "hdf5" else 0)
            assert_same(read_all(path, key=key)[0], expected)
            told = reader_for(path, key=key).describe(str(path))
            if can_follow(told.layout):
                assert_same(follow_layout(path, told.layout.words()), expected)


def test_tfrecords(shared_data):
    tf = pytest.importorskip("tensorflow")
    for path in files_of(shared_data, "tfrecord"):
        if path.name == "datumaro_train_train.tfrecord":
            with pytest.raises(DataError, match="no numeric samples"):
                reader_for(path)
            continue
        reader = reader_for(path, key="x_float" if "torchdata" in path.name else None)
        layout = reader.describe(str(path)).layout
        with reader.open(str(path), opener, layout.words()) as read:
            samples = read(0, layout.count)
        records = tf.data.TFRecordDataset(str(path), "GZIP" if path.suffix == ".gz" else "").as_numpy_iterator()
        examples = [tf.train.Example.FromString(record).features.feature for record in records]
        for sample, features in zip(samples.data, examples, strict=True):
            feature = features[reader.options.key]
            found = [bytes(sample)] if feature.HasField("bytes_list") else sample.tolist()
            assert found == list(getattr(feature, feature.WhichOneof("kind")).value)
        if label_key := reader.options.label_key:
            assert samples.labels.tolist() == [features[label_key].int64_list.value[0] for features in examples]
