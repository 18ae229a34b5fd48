"""Our baseline decoder must give libjpeg's pixels exactly, which Pillow's are, with every instruction set."""

import io
import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from library_helpers import batches, picture
from PIL import Image

from dlio_imagepipe import DataError, _engine
from dlio_imagepipe import transforms as T

CONTENTS = ["smooth", "noise", "specks", "flat", "half flat"]


def jpeg(size, content="smooth", mode="RGB", seed=0, **options):
    chance = np.random.default_rng(seed).random((*size, 3))
    pixels = {
        "smooth": lambda: picture(*size, seed),
        "noise": lambda: 255 * (chance < 0.5),
        "specks": lambda: 255 * (chance < 0.01),
        "flat": lambda: 0 * chance + seed,  # its bits repeat, so a lane that starts out of step stays so
        "half flat": lambda: picture(*size, seed) * (np.arange(size[0]) < size[0] // 2)[:, None, None],
    }[content]()
    file = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("PIL.ImageFile.MAXBLOCK", 1 << 23)  # noise outgrows Pillow's guess of its buffer
        Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


@pytest.fixture
def assert_as_pillow(tmp_path, instruction_sets):
    def check(data, crop_size, seed=0):
        path = tmp_path / "image.jpg"
        path.write_bytes(data)
        cropping = {"batch_size": 1, "transforms": [T.RandomCrop(crop_size)], "seed": seed}
        whole, crop = np.asarray(Image.open(path).convert("RGB")), batches(path, loader="python", **cropping)[0].data
        for name in instruction_sets():
            assert np.array_equal(batches(path, batch_size=1)[0].data[0], whole), name
            assert np.array_equal(batches(path, **cropping)[0].data, crop), name

    return check


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    size=st.tuples(*[st.integers(1, 40) | st.integers(1, 400)] * 2),
    content=st.sampled_from(CONTENTS),
    mode=st.sampled_from(["RGB", "RGB", "RGB", "L", "CMYK"]),
    options=st.fixed_dictionaries(
        {
            "quality": st.sampled_from([1, 30, 75, 95, 100]),
            "optimize": st.booleans(),
            "subsampling": st.integers(0, 2),
            "restart_marker_blocks": st.sampled_from([0, 0, 0, 1, 7, 300]),
        }
    ),
    shrink=st.integers(1, 9),
    seed=st.integers(0, 99),
)
def test_any_baseline_image(assert_as_pillow, size, content, mode, options, shrink, seed):
    assert_as_pillow(jpeg(size, content, mode, seed, **options), [max(side // shrink, 1) for side in size], seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "content", "options"),
    [
        ((500, 700), "noise", {"quality": 100, "subsampling": 0}),
        ((900, 700), "half flat", {"quality": 95, "restart_marker_rows": 20}),
        ((2000, 2000), "flat", {"optimize": True}),
        ((800, 800), "flat", {"optimize": True, "mode": "L", "restart_marker_blocks": 1}),
        ((9, 30000), "smooth", {"subsampling": 1}),
        ((30000, 9), "smooth", {}),
    ],
)
def test_long_scans(assert_as_pillow, size, content, options):
    assert_as_pillow(jpeg(size, content, **options), [side // 2 for side in size])


def with_sampling(data, sampling):
    at = data.index(b"\xff\xc0") + 11
    return data[:at] + bytes([sampling]) + data[at + 1 :]


@pytest.mark.parametrize(
    "make",
    [
        lambda: jpeg((50, 70), keep_rgb=True, subsampling=0),
        lambda: jpeg((50, 70), qtables=[[300] * 64] * 2),
        lambda: with_sampling(jpeg((48, 48), subsampling=1), 0x12),
        lambda: with_sampling(jpeg((50, 70), mode="L"), 0x22),
        lambda: re.sub(b"\xff[\xd0-\xd7\xd9]", b"\xff\\g<0>", jpeg((50, 70), restart_marker_rows=1)),
        lambda: jpeg((50, 70))[:-2] + b"\xff\xfe\0\3a\xff\xd9",
        lambda: jpeg((50, 70))[:-2] + bytes(range(255)) * 400 + b"\xff\xd9",
    ],
    ids=["RGB", "wide quantizers", "4:4:0", "sampled grey", "fill bytes", "late comment", "bytes after the last row"],
)
@pytest.mark.slow
def test_unusual_files(assert_as_pillow, make):
    assert_as_pillow(make(), [20, 20])


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.9])
@pytest.mark.parametrize(("mode", "cause"), [("RGB", "scan ends"), ("CMYK", "bad Huffman code")])
def test_an_invalid_code_is_noticed_anywhere(share, mode, cause):
    data = jpeg((300, 300), mode=mode, quality=95)
    at = re.compile(b"[^\xff]{3}").search(data, int(share * len(data))).start() + 1
    with pytest.raises(DataError, match=cause):
        _engine.check_image(data[:at] + b"\xff\0" * 6 + data[at:])


def test_real_photos(shared_data):
    ours, pillow = (
        batches(shared_data / "photos", batch_size=256, transforms=[T.RandomCrop(150, pad=True)], loader=name)
        for name in ("native", "python")
    )
    assert np.array_equal(ours[0].data, pillow[0].data)


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["aarch64-linux-gnu-g++", "qemu-aarch64"])), reason="no tools for arm64")
def test_arm64_gives_the_same_bytes(tmp_path):
    samplings = [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2, "restart_marker_rows": 2}, {"mode": "L"}]
    for seed, (content, sampling, quality) in enumerate(itertools.product(CONTENTS, samplings, [20, 96])):
        data = jpeg((5 + 7 * seed, 290 - 6 * seed), content, seed=seed, quality=quality, **sampling)
        (tmp_path / f"{seed}.jpg").write_bytes(data)
    script = Path(__file__).parents[2] / "scripts" / "arm_check"
    done = subprocess.run([script, *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.stdout == "arm64 gives the same bytes in all 320 results.\n", done.stderr
