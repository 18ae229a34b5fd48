import io
import warnings

import numpy as np
import pytest
from files import encoded_image, write_records
from PIL import Image

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.readers.image_losses import file_losses, losses


def turned(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded_image(format, exif=exif)[0]


def saved(format, *frames, **settings):
    file = io.BytesIO()
    frames[0].save(file, format, save_all=len(frames) > 1, append_images=frames[1:], **settings)
    return file.getvalue()


FRAMES = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
DEEP = saved("PNG", Image.fromarray(np.full((8, 8), 1000, np.uint16)))
LOSSY = [
    (DEEP, "16 bits"),
    (encoded_image("PNG", "RGBA")[0], "transparency"),
    (encoded_image("PNG", "LA")[0], "transparency"),
    (saved("PNG", FRAMES[0], transparency=(255, 0, 0)), "transparency"),
    (turned("JPEG", 6), "EXIF orientation"),
    (turned("PNG", 3), "EXIF orientation"),
    (saved("PNG", *FRAMES), "several frames"),
    (saved("MPO", *FRAMES), "several frames"),
]


@pytest.mark.parametrize(("data", "loss"), LOSSY, ids=range(len(LOSSY)))
def test_each_loss_is_told_once_and_no_cut_header_raises(data, loss):
    (warning,) = losses([("a", data), ("b", data)])
    assert loss in warning and "2 of 2" in warning
    assert all(len(losses([("a", data[:length])])) <= 1 for length in range(len(data)))


def test_ordinary_photos_and_a_stray_one_among_them_give_no_warning():
    plain = [encoded_image(mode=mode)[0] for mode in ("RGB", "L", "CMYK")] + [turned("JPEG", 1)]
    assert losses(("a", data) for data in [*plain * 7, turned("JPEG", 6), LOSSY[1][0]]) == ()
    assert len(losses(("a", data) for data in [*plain * 7, DEEP])) == 1


def test_real_photos_give_no_warning(shared_data):
    paths = [str(path) for path in (shared_data / "photos").rglob("*") if path.is_file()]
    assert paths and not any(file_losses([path]) for path in paths)


@pytest.mark.parametrize("in_records", [False, True])
def test_a_pipe_warns_once_of_16_bits(in_records, tmp_path):
    if in_records:
        write_records(tmp_path / "a.tfrecord", [{"image/encoded": DEEP}] * 3)
    else:
        for name in "abc":
            (tmp_path / f"{name}.png").write_bytes(DEEP)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ImagePipe(tmp_path, 3) as pipe:
            assert (next(pipe.epoch(0)).data == 1000 >> 8).all()
    assert sum("16 bits" in str(warning.message) for warning in caught) == 1
