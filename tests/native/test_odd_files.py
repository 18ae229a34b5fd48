"""Files on which the engine's own parsers must agree with the format's usual library, or refuse at once."""

import io
import struct
import warnings
import zipfile
import zlib
from pathlib import Path

import files
import numpy as np
import pytest
from files.tfrecords import _field as field
from PIL import Image

from dlio_imagepipe import DataError, ImagePipe, transforms

ROWS = b"".join(b"\0" + bytes(range(y, y + 6)) for y in range(4))
ARRAY = np.arange(6, dtype="u1")


def npy(array=ARRAY):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_declaring(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def npz(*members, declared=None):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, warnings.catch_warnings(action="ignore"):
        for member in members:
            archive.writestr("x.npy", member)
        archive.filelist[-1].file_size = declared or len(members[-1])
    return file.getvalue()


def jpeg_declaring(side):
    data, _ = files.encoded_image(progressive=True)
    at = data.index(b"\xff\xc2") + 5
    return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]


SOUND = {
    "png": files.png_bytes(2, 4, 8, 2, zlib.compress(ROWS)),
    "npy": npy(),
    "npz": npz(npy()),
}


def engine_reads(folder, suffix, data):
    """Python looks into a dataset's first file, so this one comes second."""
    (folder / f"0.{suffix}").write_bytes(SOUND[suffix])
    (folder / f"1.{suffix}").write_bytes(data)
    with ImagePipe(folder, 1, shuffle=False, **({} if suffix == "png" else {"sample_axis": None})) as pipe:
        return [batch.data[0] for batch in pipe.epoch(0)][1]


def test_bytes_after_the_last_row_of_a_png_are_ignored(tmp_path):
    data = files.png_bytes(2, 4, 8, 2, zlib.compress(ROWS + bytes(70)))
    np.testing.assert_array_equal(engine_reads(tmp_path, "png", data), Image.open(io.BytesIO(data)))


def test_the_last_npz_member_of_a_name_counts(tmp_path):
    data = npz(npy(), npy(ARRAY + 1))
    np.testing.assert_array_equal(engine_reads(tmp_path, "npz", data), np.load(io.BytesIO(data))["x"])


@pytest.mark.parametrize(
    "odd",
    [
        field(2, field(2, field(1, bytes(8))) + field(3, field(1, b"\5\6"))),
        field(2, field(3, field(1, b"\5\6"))) + field(3, b"unknown"),
    ],
    ids=["two kinds of list", "unknown field"],
)
def test_a_feature_is_read_as_protobuf_reads_it(tmp_path, odd):
    record = field(1, field(1, field(1, b"x") + odd))
    (tmp_path / "a.tfrecord").write_bytes(files.frame(files.example({"x": [1, 2]})) + files.frame(record))
    with ImagePipe(tmp_path, 2, shuffle=False, key="x") as pipe:
        assert next(pipe.epoch(0)).data.tolist() == [[1, 2], [5, 6]]


REFUSED = {
    "lacks its palette": ("png", files.png_bytes(6, 4, 8, 3, zlib.compress(ROWS))),
    "compressed data is damaged": ("png", files.png_bytes(2, 4, 8, 2, zlib.compress(ROWS)[:-4] + b"sum?")),
    "NPY version 4": ("npy", npy()[:6] + b"\4" + npy()[7:]),
    "declares 65536 x 1 pixels; the limit": ("png", files.png_bytes(65536, 1, 8, 2, zlib.compress(ROWS))),
    "declares 60000 x 60000 pixels; the limit": ("png", jpeg_declaring(60000)),
    "cannot hold 16000 x 16000 pixels": ("png", jpeg_declaring(16000)),
    "cannot hold the 768016000": ("png", files.png_bytes(16000, 16000, 8, 2, zlib.compress(ROWS))),
    "needs 4294967296 bytes": ("npy", npy_declaring((1 << 32,))),
    "held at once; the limit": ("npy", npy_declaring((1 << 40,))),
    "past the limit on an array's size": ("npy", npy_declaring((1 << 40, 1 << 40))),
    "limit of 32 axes": ("npy", npy_declaring((1,) * 33)),
    "cannot hold the 4294967424": ("npz", npz(npy_declaring((1 << 32,)), declared=(1 << 32) + 128)),
}


def peak_bytes():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


@pytest.mark.parametrize("cause", REFUSED)
@pytest.mark.slow
def test_a_bad_file_is_refused_before_it_takes_memory(tmp_path, cause):
    engine_reads(tmp_path, REFUSED[cause][0], SOUND[REFUSED[cause][0]])
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_bytes()
    with pytest.raises(DataError, match=rf"/1\.\w+: .*{cause}"):
        engine_reads(tmp_path, *REFUSED[cause])
    assert peak_bytes() - before < 32 << 20


def test_a_thin_image_is_not_resized_past_the_limit(tmp_path):
    Image.new("RGB", (1, 60000)).save(tmp_path / "thin.png")
    with ImagePipe(tmp_path, 1, transforms=[transforms.Resize(256)]) as pipe, pytest.raises(DataError, match="limit"):
        next(pipe.epoch(0))
