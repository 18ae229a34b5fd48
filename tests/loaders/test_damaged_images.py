"""One damaged image has one outcome, whatever the loader and the crop."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, epoch_of, loader_of, read
from files import encoded_image, png_bytes, png_chunk, png_file, write_records
from library_helpers import picture
from PIL import Image

from dlio_imagepipe import DataError, ImagePipe, _engine
from dlio_imagepipe import transforms as T

END = b"\xff\xd9"
CROPS = {"whole": (), "small": (T.RandomResizedCrop(4, scale=(0.01, 0.02)),)}
KINDS = [
    {},
    {"subsampling": 0, "quality": 100},
    {"optimize": True, "mode": "L"},
    {"mode": "CMYK"},
    {"restart_marker_rows": 8},
    {"restart_marker_blocks": 3},
    {"progressive": True},
    {"progressive": True, "restart_marker_rows": 2},
]


def jpeg(height, width, seed=0, mode="RGB", **settings):
    noise = np.random.default_rng(seed).integers(0, 64, (height, width, 3))
    file = io.BytesIO()
    pixels = (picture(height, width, seed) * 0.75 + noise).astype(np.uint8)
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **{"quality": 90, **settings})
    return file.getvalue()


def cuts(data, rng, count):
    """Of each scan: its first byte alone, all but its last byte, and some more."""
    for header in re.finditer(b"\xff\xda", data):
        start = header.end() + int.from_bytes(data[header.end() : header.end() + 2], "big")
        end = re.compile(b"\xff[^\0\xd0-\xd7]").search(data, start).start()
        for length in (start + 1, end - 1, *rng.integers(start, end, count)):
            yield data[:length] + END


def declaring(data, height, width):
    """More MCUs than the scan holds, which is a cut exactly between two of them."""
    at = re.search(b"\xff[\xc0\xc2]\0", data).start() + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_checker_refuses_every_cut_and_no_whole_image(kind):
    rng = np.random.default_rng(1)
    for seed in range(12):
        height, width = rng.integers(40, 240, 2).tolist()
        data = jpeg(height, width, seed, **kind)
        assert _engine.check_image(data) == (height, width)
        for cut in (*cuts(data, rng, 8), declaring(data, height + 16, width)):
            with pytest.raises(DataError):
                _engine.check_image(cut)


@pytest.mark.parametrize("kind", KINDS[:4], ids=str)
def test_one_missing_mcu_is_noticed(kind):
    for seed in range(8):
        with pytest.raises(DataError, match="scan ends"):
            _engine.check_image(declaring(jpeg(8, 4800, seed, **kind), 8, 4801))


def test_a_jpeg_that_passed_vouches_for_no_other():
    """A JPEG is scanned only once in a process. This one has the size and the scan of one that passed."""
    whole = jpeg(64, 64)
    for _ in range(2):
        assert _engine.check_image(whole) == (64, 64)
        with pytest.raises(DataError, match="scan ends"):
            _engine.check_image(declaring(whole, 80, 64))


def damaged_pngs():
    rows = b"".join(b"\0" + bytes(range(y + 1, y + 41)) for y in range(40))
    stream = zlib.compress(rows)
    whole = png_bytes(40, 40, 8, 0, stream)
    yield whole[:-12]
    yield whole[:-16] + bytes(4) + whole[-12:]
    yield whole[:-4] + bytes(4)
    yield whole[:60] + b"x" + whole[61:]
    for bad in (rows[:-1], rows[:-41], rows[:400], rows[:-41] + b"\7" + rows[-40:]):
        yield png_bytes(40, 40, 8, 0, zlib.compress(bad))
    yield png_bytes(40, 40, 8, 0, stream[: len(stream) // 2])
    yield png_bytes(40, 40, 8, 0, zlib.compress(bytes(41 * 39)), interlaced=True)


def damaged_images():
    rng = np.random.default_rng(2)
    for kind in (KINDS[0], KINDS[4], KINDS[6]):
        data = jpeg(256, 256, **kind)
        yield from list(cuts(data, rng, 1))[-4:]
        yield declaring(data, 272, 256)
    yield from damaged_pngs()


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("crop", CROPS)
def test_every_loader_refuses_a_damaged_file(name, crop, tmp_path):
    path, whole = tmp_path / "a.jpg", jpeg(256, 256)
    path.write_bytes(whole)
    with loader_of(name, tmp_path, 1, transforms=CROPS[crop]) as loader:
        for data in damaged_images():
            path.write_bytes(data)
            with pytest.raises(DataError, match=re.escape(str(path))):
                epoch_of(loader)
        path.write_bytes(whole)
        assert len(epoch_of(loader)) == 1


@pytest.mark.parametrize("name", LOADERS)
def test_every_loader_refuses_a_cut_jpeg_in_a_record(name, tmp_path):
    whole = jpeg(128, 128)
    write_records(tmp_path / "a.tfrecord", [{"image/encoded": data} for data in (whole, whole[:-300] + END)])
    with pytest.raises(DataError, match=r"a\.tfrecord.*scan ends before its last row"):
        read(name, tmp_path, 1, transforms=CROPS["small"], access="sequential")


@pytest.mark.parametrize("name", LOADERS)
def test_every_loader_takes_whole_images_with_damaged_metadata(name, tmp_path):
    (png, png_pixels), (photo, photo_pixels) = encoded_image("PNG"), encoded_image(subsampling=0)
    (tmp_path / "a.png").write_bytes(png[:33] + png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4) + png[33:])
    (tmp_path / "b.jpg").write_bytes(photo[:2] + b"\xff\xe1\0\x0aExif\0\0II" + photo[2:-2] + b"\0\0\xff" + END)
    found = by_id(read(name, tmp_path, 1))
    np.testing.assert_array_equal(found[0], png_pixels)
    np.testing.assert_allclose(found[1], photo_pixels, atol=2)


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("in_records", [False, True])
def test_16_bit_pngs_never_pass_their_high_bytes_off_as_wide_values(name, in_records, tmp_path):
    deep = png_file(tmp_path, "grey", 16, name="b.png")
    shallow = png_file(tmp_path, "rgb", 8, name="a.png")
    source = tmp_path / "a.tfrecord" if in_records else tmp_path
    if in_records:
        write_records(source, [{"image/encoded": each.path.read_bytes()} for each in (shallow, deep)])
    for dtype in ("u2", "f4"):
        with pytest.raises(DataError, match=r"(b\.png|a\.tfrecord).*16-bit PNG.*give no dtype"):
            read(name, source, 1, dtype=np.dtype(dtype))
    scaled = by_id(read(name, source, 1, dtype=np.dtype("f4"), transforms=(T.Normalize(0, 2),)))
    np.testing.assert_array_equal(scaled, [shallow.samples[0] / 2, deep.samples[0] / 2])


@pytest.mark.filterwarnings("ignore:Images")
@pytest.mark.parametrize("name", ["native", "python"])
def test_a_16_bit_png_is_not_skipped_as_damage(name, tmp_path):
    png_file(tmp_path, "rgb", 8, name="a.png")
    png_file(tmp_path, "rgb", 16, name="b.png")
    with (
        ImagePipe(tmp_path, 1, dtype="uint16", loader=name, on_error="skip") as pipe,
        pytest.raises(DataError, match="16-bit PNG"),
    ):
        list(pipe.epoch(0))
