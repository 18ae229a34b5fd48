import io
import struct
import zlib

import numpy as np
import pytest
from files import TFRECORDS, encoded_image, example, frame, masked_crc32c, numbers, tfrecord_of_dlio, write_records
from reading import assert_same, read_all, reader_for

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.readers.base import WriteOptions
from dlio_imagepipe.readers.tfrecord import TfRecordReader

JPEG = encoded_image()[0]


def offsets(path):
    return reader_for(path).describe(str(path)).layout.offsets.tolist()


def test_index_lines_give_each_frame(tmp_path):
    first, second = (len(frame(example({"image": bytes(size), "size": [size]}))) for size in (2, 9))
    with open(tmp_path / "a", "wb") as file:
        written = TfRecordReader().write(file, [bytes(2), bytes(9)], [0, 0], WriteOptions(dlio_layout=True))
    assert written == [f"0 {first}\n{first} {second}\n".encode()]


@pytest.mark.parametrize("place", ["train/0/{name}.idx", "train/0/{stem}.idx", "index/train/{name}.idx"])
def test_index_file_is_used_only_if_it_fits(place, tmp_path):
    (tmp_path / "train/0").mkdir(parents=True)
    path = tfrecord_of_dlio(tmp_path / "train/0").path
    walked, size = offsets(path), path.stat().st_size
    index = tmp_path / place.format(name=path.name, stem=path.stem)
    index.parent.mkdir(parents=True, exist_ok=True)
    for stale in ("", "0 100\n", "text", f"0 100\n101 {size - 101}\n", f"0 {size} 3", "0 " + "9" * 30):
        index.write_text(stale)
        assert offsets(path) == walked
    index.write_text(f"0 100\r\n100 {size - 100}\r\n")
    assert offsets(path) == [0, 100, size]
    with pytest.raises(DataError, match=r"stale \.idx"):
        read_all(path)


def test_checksum_is_optional(tmp_path):
    expected = tfrecord_of_dlio(tmp_path)
    expected.path.write_bytes(expected.path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(DataError, match="fails its checksum"):
        read_all(expected.path)
    assert_same(read_all(expected.path, checksum=False)[0], expected.samples)


def test_python_reads_a_gzip_file_only_once(tmp_path):
    records = [{"image": numbers(20_000, "u1", seed).tobytes()} for seed in range(6)]
    path = write_records(tmp_path / "a.tfrecord", records, compress=True)
    reader, sizes = reader_for(path), []

    class Counted(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

    with reader.open(str(path), Counted, reader.describe(str(path)).layout.words()) as read:
        assert [read(number, 1).data[0].tobytes() for number in range(6)] == [one["image"] for one in records]
    assert sum(sizes) < 1.1 * path.stat().st_size
    assert reader.gzipped and not reader_for(tfrecord_of_dlio(tmp_path).path).gzipped


@pytest.mark.parametrize("checksum", [True, False])
def test_zlib_file_is_not_called_damaged(checksum, tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"image": JPEG}])
    path.write_bytes(zlib.compress(path.read_bytes()))
    assert TfRecordReader.recognises(path.read_bytes())
    with pytest.raises(DataError, match="compressed with ZLIB"):
        reader_for(path, checksum=checksum)


def test_plain_file_that_starts_like_gzip(tmp_path):
    spare = len(example({"image": bytes(500_000)})) - 500_000
    path = write_records(tmp_path / "a.tfrecord", [{"image": bytes(0x088B1F - spare)}])
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert offsets(path) == [0, path.stat().st_size]


@pytest.mark.parametrize(
    ("features", "key", "label_key"),
    [
        ({"jpg": JPEG, "embedding": [0.5, 1.5], "target": 3}, "jpg", "target"),
        ({"image": b"plain text", "image_width": 4, "label": b"cat"}, "image", None),
        ({"x": b"\xff\0\1", "note": b"text", "weight": 0.5, "y": [0.1, 0.2]}, "x", None),
        ({"image/encoded": JPEG, "image/object/class/label": 3}, "image/encoded", None),
        ({"page": b"text", "session_index": 1}, "session_index", None),
    ],
)
def test_plausible_features_are_found(features, key, label_key, tmp_path):
    options = reader_for(write_records(tmp_path / "a.tfrecord", [features])).options
    assert (options.key, options.label_key) == (key, label_key)


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([], {}, "holds no records"),
        ([{"left": JPEG, "right": JPEG}], {}, "candidates for the samples: left, right"),
        ([{"page": b"text"}], {}, r"no numeric samples: it has page \(text\)"),
        ([{"image/encoded": b"", "image/height": 5}], {}, "no numeric samples.*empty"),
        ([{"image": [JPEG, JPEG]}], {}, "2 byte strings"),
        ([{"image": JPEG}], {"key": "photo"}, "has no 'photo': it has image"),
        ([{"image": JPEG, "label": b"cat"}], {"label_key": "label"}, "holds no integer"),
        ([{"a": [1, 2]}, {"a": [0.5, 1.0]}], {}, "float32 values.*int64"),
        ([{"a": [1, 2]}, {"b": [1, 2]}], {}, "has no 'a'"),
    ],
)
def test_refusal_names_the_cause(records, options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_all(write_records(tmp_path / "a.tfrecord", records), **options)


@pytest.mark.parametrize(("length", "message"), [(1 << 40, "past the limit"), (1 << 32, "ends inside the record")])
def test_declared_length_is_checked_before_reading(length, message, tmp_path):
    header = struct.pack("<Q", length)
    (tmp_path / "a.tfrecord").write_bytes(header + masked_crc32c(header) + bytes(50))
    with pytest.raises(DataError, match=message):
        read_all(tmp_path / "a.tfrecord")


def test_record_that_is_no_example(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(frame(JPEG))
    with pytest.raises(DataError, match=r"not a tf\.train\.Example"):
        read_all(tmp_path / "a.tfrecord")


def tensorflow_features(path, compression=""):
    tf = pytest.importorskip("tensorflow")
    records = tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator()
    return [tf.train.Example.FromString(record).features.feature for record in records]


@pytest.mark.parametrize("name", ["tfrecord_integers", "tfrecord_integers_unpacked", "tfrecord_floats_unpacked"])
def test_tensorflow_agrees_with_the_test_files(name, tmp_path):
    expected = TFRECORDS[name](tmp_path)
    lists = [one["values"] for one in tensorflow_features(expected.path)]
    assert [[*one.int64_list.value, *one.float_list.value] for one in lists] == np.array(expected.samples).tolist()


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize(
    ("sample", "dlio_layout", "expected"),
    [
        (JPEG, False, {"image/encoded": [JPEG], "image/class/label": [300]}),
        (np.full((2, 100), 7, np.uint8), False, {"image": [b"\7" * 200], "label": [300]}),
        (np.full((2, 100), 7, np.uint8), True, {"image": [b"\7" * 200], "size": [200]}),
    ],
    ids=["image", "raw", "dlio"],
)
def test_tensorflow_reads_what_we_write(sample, dlio_layout, expected, compression, tmp_path):
    with open(tmp_path / "a", "w+b") as file:
        options = WriteOptions(compression, dlio_layout=dlio_layout)
        TfRecordReader().write(file, [sample] * 2, np.array([300] * 2), options)
    records = tensorflow_features(tmp_path / "a", "GZIP" if compression == "gzip" else "")
    found = [{name: [*one.bytes_list.value, *one.int64_list.value] for name, one in r.items()} for r in records]
    assert found == [expected] * 2
