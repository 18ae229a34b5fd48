import io
import itertools
import re
import struct
import warnings
import zlib

import numpy as np
import pytest
from files import encoded_image, png_bytes, png_chunk, png_file
from PIL import Image, ImageFile

from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.readers.image import decode_image


def with_frame_header(marker=0xC0, bits=8, height=24, width=40):
    data = encoded_image()[0]
    at = data.index(b"\xff\xc0")
    return data[: at + 1] + struct.pack(">BHBHH", marker, 17, bits, height, width) + data[at + 9 :]


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"format": "PNG", "size": (8, 8)}])
def test_every_truncation_is_an_error_whatever_pillow_is_told(settings, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded_image(**settings)[0]
    for length in range(len(data)):
        with pytest.raises(DataError, match=r"^photo is (damaged or truncated|neither a JPEG nor a PNG)"):
            decode_image(data[:length], "photo")


def test_thumbnails_end_marker_does_not_hide_truncation():
    data = encoded_image(comment=encoded_image()[0])[0]
    with pytest.raises(DataError, match="no end-of-image marker"):
        decode_image(data[:-2], "photo")


@pytest.mark.parametrize(
    "settings", [{}, {"subsampling": 0}, {"mode": "L"}, {"mode": "CMYK"}, {"restart_marker_rows": 2}]
)
def test_an_end_marker_does_not_hide_a_cut_scan(settings):
    data = encoded_image(size=(96, 96), **settings)[0]
    scan = data.index(b"\xff\xda") + 20
    for length in range(scan, len(data) - 100, 7):
        with pytest.raises(DataError, match="scan ends before its last row"):
            decode_image(data[:length] + b"\xff\xd9", "photo")


def test_an_end_marker_does_not_hide_a_cut_in_the_first_progressive_scan():
    data = encoded_image(size=(96, 96), progressive=True)[0]
    with pytest.raises(DataError, match="scan ends before its last row"):
        decode_image(data[: data.index(b"\xff\xda") + 40] + b"\xff\xd9", "photo")


def test_an_end_marker_does_not_hide_a_cut_in_a_progressive_scan():
    data = encoded_image(size=(96, 96), progressive=True)[0]
    scans = [found.end() for found in re.finditer(b"\xff\xda", data)]
    for start, end in itertools.pairwise(scans):
        with pytest.raises(DataError, match="damaged or truncated"):
            decode_image(data[: start + (end - start) // 3] + b"\xff\xd9", "photo")


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("ending", [b"\xff\xd9", b"\xff\xff\xd9", b"\xff\xd9 more \xff\xd9"])
def test_grey_jpeg_is_whole(settings, ending):
    file = io.BytesIO()
    Image.new("RGB", (40, 24), (128, 128, 128)).save(file, "JPEG", **settings)
    assert (np.asarray(decode_image(file.getvalue()[:-2] + ending, "photo")) == 128).all()


@pytest.mark.parametrize("interlaced", [False, True])
def test_png_with_too_few_rows_is_an_error(interlaced):
    with pytest.raises(DataError, match="damaged or truncated"):
        decode_image(png_bytes(4, 4, 8, 0, zlib.compress(b"\0\1\1\1\1" * 3), interlaced), "photo")


def test_black_png_is_whole():
    assert not np.asarray(decode_image(png_bytes(4, 4, 8, 0, zlib.compress(bytes(20))), "photo")).any()


def test_only_critical_png_chunks_need_a_good_crc(tmp_path):
    expected = png_file(tmp_path, "rgb", 8)
    data = expected.path.read_bytes()
    bad_text = png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4)
    np.testing.assert_array_equal(decode_image(data[:33] + bad_text + data[33:] + b"x", "photo"), expected.samples[0])
    with pytest.raises(DataError, match="CRC of its 'IDAT' chunk"):
        decode_image(data[:-16] + bytes(4) + data[-12:], "photo")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_frame_header(marker=0xC3), "lossless JPEG"),
        (with_frame_header(marker=0xC1, bits=12), "12-bit JPEG"),
        (with_frame_header(height=20_000, width=20_000), "past the limit"),
        (png_bytes(65_536, 1, 8, 0, zlib.compress(bytes(65_537))), "past the limit"),
        (png_bytes(16_000, 16_000, 8, 2, zlib.compress(bytes(100))), "cannot hold"),
        (png_bytes(1, 1, 8, 3, zlib.compress(bytes(2))), "lacks its palette"),
        (b"GIF89a", "neither a JPEG nor a PNG"),
    ],
    ids=range(7),
)
def test_refusal_names_the_cause(data, message):
    with pytest.raises(DataError, match=message):
        decode_image(data, "photo")


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_pillows_own_limit_is_neither_applied_nor_changed(format, monkeypatch):
    data, pixels = encoded_image(format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(decode_image(data, "photo"), pixels)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("marker", [0xC0, 0xC2])
def test_a_jpeg_far_too_short_for_its_size_is_refused_before_decoding(marker):
    with pytest.raises(DataError, match="cannot hold 16000 x 16000 pixels"):
        decode_image(with_frame_header(marker, height=16_000, width=16_000), "photo")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_blank_jpeg_is_not_too_short_for_its_size(progressive):
    file = io.BytesIO()
    Image.new("L", (1024, 1024)).save(file, "JPEG", optimize=True, progressive=progressive)
    assert decode_image(file.getvalue(), "photo").getextrema() == ((0, 0),) * 3


@pytest.mark.parametrize("checksum", [b"", b"sum?"])
def test_png_whose_zlib_checksum_is_missing_or_wrong(checksum):
    stream = zlib.compress((b"\0" + b"U" * 24) * 8)
    with pytest.raises(DataError, match="damaged or truncated"):
        decode_image(png_bytes(8, 8, 8, 2, stream[:-4] + checksum), "a.png")


@pytest.mark.parametrize("extra", [b"", b"\x09", b"\x09" * 25, bytes(99)])
def test_png_with_bytes_after_its_last_row(extra):
    image = decode_image(png_bytes(8, 8, 8, 2, zlib.compress((b"\0" + b"U" * 24) * 8 + extra)), "a.png")
    assert image.size == (8, 8) and image.tobytes() == b"U" * 192
