"""TFRecord files, written without TensorFlow."""

import gzip
import struct
from functools import partial

import numpy as np

from .images import encoded_image
from .values import Expected, numbers, samples_of


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC32C_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(record):
    length = struct.pack("<Q", len(record))
    return length + masked_crc32c(length) + record + masked_crc32c(record)


def _varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _field(number, body):
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def example(features, packed=True):
    """A tf.train.Example of byte strings, lists of them, and integer or float arrays."""
    entries = b""
    for name, value in features.items():
        array = np.atleast_1d(value)
        if array.dtype.kind == "S":
            feature = _field(1, b"".join(_field(1, one) for one in ([value] if isinstance(value, bytes) else value)))
        else:
            floats = array.dtype.kind == "f"
            number, tag = (2, b"\x0d") if floats else (3, b"\x08")
            codes = [struct.pack("<f", one) if floats else _varint(one) for one in array.tolist()]
            feature = _field(number, _field(1, b"".join(codes)) if packed else b"".join(tag + code for code in codes))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    return _field(1, entries)


def write_records(path, records, compress=False, packed=True):
    data = b"".join(frame(example(features, packed)) for features in records)
    path.write_bytes(gzip.compress(data, mtime=0) if compress else data)
    return path


def tfrecord_of_images(folder, name="train-00000-of-00001", format="JPEG", count=5, compress=False):
    images = [encoded_image(format, seed=seed) for seed in range(count)]
    labels = [200 * number + 1 for number in range(count)]
    beside = {"image/height": 24, "image/filename": b"a.jpg", "image/object/bbox/xmin": [0.1, 0.2]}
    records = [
        {**beside, "image/encoded": data, "image/class/label": label, "image/object/bbox/label": 7}
        for (data, _), label in zip(images, labels, strict=True)
    ]
    path = write_records(folder / name, records, compress)
    return Expected(path, [pixels for _, pixels in images], labels, jpeg=format == "JPEG")


def tfrecord_of_dlio(folder, count=6):
    samples = samples_of(numbers((count, 300), "u1"))
    records = [{"image": sample.tobytes(), "size": sample.size} for sample in samples]
    return Expected(write_records(folder / "img_0_of_1.tfrecord", records), samples)


def tfrecord_of_numbers(folder, dtype, packed=True):
    samples = samples_of(numbers((6, 9), dtype))
    records = [{"id": b"row", "values": sample, "label": -number} for number, sample in enumerate(samples)]
    path = write_records(folder / "numbers.tfrecords", records, packed=packed)
    return Expected(path, samples, [-number for number in range(6)])


TFRECORDS = {
    "tfrecord_imagenet": tfrecord_of_images,
    "tfrecord_png": partial(tfrecord_of_images, name="images.tfrecord", format="PNG"),
    "tfrecord_one_record": partial(tfrecord_of_images, format="PNG", count=1),
    "tfrecord_gzip": partial(tfrecord_of_images, name="images.tfrecord.gz", format="PNG", compress=True),
    "tfrecord_gzip_unmarked": partial(tfrecord_of_images, format="PNG", compress=True, count=1),
    "tfrecord_dlio": tfrecord_of_dlio,
    "tfrecord_floats": partial(tfrecord_of_numbers, dtype="f4"),
    "tfrecord_integers": partial(tfrecord_of_numbers, dtype="i8"),
    "tfrecord_floats_unpacked": partial(tfrecord_of_numbers, dtype="f4", packed=False),
    "tfrecord_integers_unpacked": partial(tfrecord_of_numbers, dtype="i8", packed=False),
}
