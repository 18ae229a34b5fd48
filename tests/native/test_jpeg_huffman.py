"""Our Huffman decoder must give libjpeg's pixels exactly."""

import io

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from library_helpers import batches, picture
from PIL import Image

from dlio_imagepipe import DataError
from dlio_imagepipe import transforms as T


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    size=st.tuples(st.integers(1, 120), st.integers(1, 120)),
    content=st.sampled_from(["smooth", "noise", "specks"]),
    mode=st.sampled_from(["RGB", "L", "CMYK"]),
    options=st.fixed_dictionaries(
        {
            "quality": st.sampled_from([1, 30, 75, 95, 100]),
            "optimize": st.booleans(),
            "subsampling": st.integers(0, 2),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 7]),
        }
    ),
    seed=st.integers(0, 99),
)
def test_any_baseline_image(tmp_path, size, content, mode, options, seed):
    chance = np.random.default_rng(seed).random((*size, 3))
    pixels = {"smooth": picture(*size, seed), "noise": 255 * (chance < 0.5), "specks": 255 * (chance < 0.01)}[content]
    path = tmp_path / "image.jpg"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("PIL.ImageFile.MAXBLOCK", 1 << 20)  # noise outgrows Pillow's guess of its buffer
        Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(path, **options)
    assert np.array_equal(batches(path, batch_size=1)[0].data[0], Image.open(path).convert("RGB"))
    crop = [T.RandomCrop([max(side // 3, 1) for side in size])]
    ours, pillow = (
        batches(path, batch_size=1, transforms=crop, seed=seed, loader=name) for name in ("native", "python")
    )
    assert np.array_equal(ours[0].data, pillow[0].data)


def test_real_photos(shared_data):
    ours, pillow = (
        batches(shared_data / "photos", batch_size=256, transforms=[T.RandomCrop(150, pad=True)], loader=name)
        for name in ("native", "python")
    )
    assert np.array_equal(ours[0].data, pillow[0].data)


@pytest.mark.parametrize("side", [90, 700])
@pytest.mark.parametrize("options", [{}, {"subsampling": 0, "quality": 95}, {"restart_marker_rows": 4}])
def test_data_that_ends_before_its_end_marker_whatever_the_crop(tmp_path, side, options):
    file = io.BytesIO()
    Image.fromarray(picture(side, side)).save(file, "JPEG", **options)
    data, middle = file.getvalue(), [T.CenterCrop(2)]
    (tmp_path / "cut.jpg").write_bytes(data)
    assert len(batches(tmp_path, batch_size=1, transforms=middle)) == 1
    for missing in np.random.default_rng(side).integers(20, len(data) // 3, 10):
        (tmp_path / "cut.jpg").write_bytes(data[:-missing].rstrip(b"\xff") + b"\xff\xd9")
        with pytest.raises(DataError, match=r"cut\.jpg.*premature end"):
            batches(tmp_path, batch_size=1, transforms=middle)
