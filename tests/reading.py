"""Two ways to read a file's samples: through its reader, and by following its layout's words with NumPy alone."""

import itertools
import math
import zlib

import numpy as np

from dlio_imagepipe.readers import format_of, reader_class
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.image import decode_image
from dlio_imagepipe.readers.layout import ArrayLayout, Filter
from dlio_imagepipe.storage import open_file

opener = open_file


def reader_for(path, **options):
    return reader_class(format_of(str(path)))(ReadOptions(**options)).infer_options(str(path))


def pixels(samples):
    return [np.asarray(decode_image(one, "image")) if isinstance(one, bytes) else one for one in samples.data]


def read_all(path, **options):
    """Samples and labels, as lists."""
    reader = reader_for(path, **options)
    layout = reader.describe(str(path)).layout
    with reader.open(str(path), opener, layout.words()) as read:
        samples = read(0, layout.count)
    return pixels(samples), None if samples.labels is None else samples.labels.tolist()


def assert_same(found, expected):
    assert len(found) == len(expected)
    if len(found) > 100:  # one comparison a sample would take seconds
        found, expected = [np.stack(found)], [np.stack(expected)]
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(one), other, strict=True)


def _undo(step, data, item_size):
    if step == Filter.FLETCHER32:
        return data[:-4]
    if step == Filter.SHUFFLE:
        whole = len(data) // item_size * item_size
        return np.frombuffer(data[:whole], "u1").reshape(item_size, -1).T.tobytes() + data[whole:]
    return zlib.decompress(data, 15 if step == Filter.ZLIB else -15)


def can_follow(layout):
    """Other filters and linked files are tested through the engine."""
    return (
        isinstance(layout, ArrayLayout)
        and not layout.by_library
        and max(layout.filters, default=0) <= Filter.RAW_DEFLATE
    )


def follow_layout(path, words):
    """The samples that an array layout's words point at."""
    stored, rest = path.read_bytes(), iter(words.tolist()[5:])

    def take(count):
        return list(itertools.islice(rest, count))

    kind, item_size, swapped, axis, transposed, header_bytes, crc, fill = take(8)
    native = np.dtype(f"{chr(kind)}{item_size}")
    dtype = native.newbyteorder() if swapped else native
    filters = take(next(rest))
    shape = take(next(rest))
    chunk_shape = take(len(shape))
    array = np.empty(shape, dtype)
    for corner in itertools.product(*map(range, [0] * len(shape), shape, chunk_shape)):
        offset, size, skipped = take(3)
        data = stored[offset : offset + size]
        if size:
            for position, step in reversed(list(enumerate(filters))):
                data = data if skipped >> position & 1 else _undo(step, data, item_size)
            assert crc in (-1, zlib.crc32(data))
        else:
            data = np.int64(fill).tobytes()[:item_size] * math.prod(chunk_shape)
        target = array[(*(slice(at, at + side) for at, side in zip(corner, chunk_shape, strict=True)), ...)]
        target[...] = np.frombuffer(data[header_bytes:], dtype).reshape(chunk_shape)[tuple(map(slice, target.shape))]
    assert not take(1)
    samples = [array] if axis < 0 else np.moveaxis(array, axis, 0)
    return [np.asarray(one.T if transposed else one, native) for one in samples]
