"""Our row filters and our inflater for photos, against Pillow and zlib, with every instruction set."""

import io
import zlib

import numpy as np
import pytest
from files import png_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from library_helpers import batches, picture
from PIL import Image

from dlio_imagepipe import DataError
from dlio_imagepipe import transforms as T

seeded = settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
# Colour type, bits of a value, and bytes of a pixel.
LAYOUTS = [(0, 8, 1), (4, 8, 2), (2, 8, 3), (6, 8, 4), (2, 16, 6), (6, 16, 8)]


@pytest.mark.slow
@seeded
@given(size=st.tuples(st.integers(1, 100), st.integers(1, 70)), layout=st.sampled_from(LAYOUTS), seed=st.integers(0, 9))
def test_any_mix_of_row_filters(tmp_path, instruction_sets, size, layout, seed):
    (height, width), (colour, bits, pixel_bytes), rng = size, layout, np.random.default_rng(seed)
    spread = 3 if seed % 2 else 128  # small differences make ties in Paeth's rule
    rows = rng.integers(-spread, spread, (height, 1 + width * pixel_bytes)).astype(np.uint8)
    rows[:, 0] = rng.integers(0, 5, height)
    path = tmp_path / "image.png"
    path.write_bytes(png_bytes(width, height, bits, colour, zlib.compress(rows.tobytes())))
    cropping = {"batch_size": 1, "transforms": [T.RandomCrop([(side + 1) // 2 for side in size])], "seed": seed}
    whole, crop = np.asarray(Image.open(path).convert("RGB")), batches(path, loader="python", **cropping)[0].data
    for name in instruction_sets():
        assert np.array_equal(batches(path, batch_size=1)[0].data[0], whole), name
        assert np.array_equal(batches(path, **cropping)[0].data, crop), name


def grey_rows(side, spread, seed):
    """Unfiltered rows with codes of every length, and matches of every length and distance."""
    rng = np.random.default_rng(seed)
    values = rng.laplace(0, spread, side * (side + 1)).astype(int).astype(np.uint8)
    for start in rng.integers(1, len(values), len(values) // 200):
        distance, length = min(int(2 ** rng.uniform(0, 15)), start), int(2 ** rng.uniform(2, 8.2))
        target = values[start : start + length]
        target[:] = np.resize(values[start - distance : start][:length], len(target))
    rows = values.reshape(side, -1)
    rows[:, 0] = 0
    return rows


@pytest.mark.slow
@seeded
@given(
    side=st.integers(1, 30) | st.integers(200, 500),
    spread=st.sampled_from([2, 6, 25, 1000]),
    level=st.sampled_from([0, 1, 6, 9]),
    memory=st.sampled_from([1, 6, 9]),
    strategy=st.sampled_from([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED]),
    flush=st.sampled_from([zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH]),
)
def test_any_deflate_stream(tmp_path, instruction_sets, side, spread, level, memory, strategy, flush):
    rows, deflater = grey_rows(side, spread, side), zlib.compressobj(level, memLevel=memory, strategy=strategy)
    stream = b"".join(deflater.compress(part.tobytes()) + deflater.flush(flush) for part in np.array_split(rows, 3))
    (tmp_path / "image.png").write_bytes(png_bytes(side, side, 8, 0, stream + deflater.flush()))
    for name in instruction_sets():
        assert np.array_equal(batches(tmp_path, batch_size=1)[0].data[0, ..., 0], rows[:, 1:]), name


@pytest.mark.slow
def test_a_changed_bit_or_a_cut_in_the_stream_is_noticed(tmp_path):
    stream, rng = zlib.compress(grey_rows(300, 6, 0).tobytes()), np.random.default_rng(0)
    for at in (*range(2, 40), *rng.integers(40, len(stream) - 8, 30), len(stream) - 1):
        for damaged in (stream[:at], stream[:at] + bytes([stream[at] ^ 4]) + stream[at + 1 :]):
            with pytest.raises(zlib.error):
                zlib.decompress(damaged)
            (tmp_path / "image.png").write_bytes(png_bytes(300, 300, 8, 0, damaged))
            try:
                pixels = batches(tmp_path, batch_size=1)[0].data
            except DataError:
                continue
            # Bytes after the last row are ignored, and with them the checksum, as Pillow does it.
            assert len(zlib.decompressobj(-15).decompress(damaged[2:], 300 * 301 + 1)) > 300 * 301, (at, pixels.shape)


def test_a_photo_as_pillow_saves_it(tmp_path):
    pixels, file = picture(375, 500), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    (tmp_path / "image.png").write_bytes(file.getvalue())
    assert np.array_equal(batches(tmp_path, batch_size=1)[0].data[0], pixels)
