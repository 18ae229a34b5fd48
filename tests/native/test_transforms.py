import math

import numpy as np
import pytest
from files import numbers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from library_helpers import batches, picture, transformed
from PIL import Image
from scipy import ndimage, stats

from dlio_imagepipe import DataError, _engine
from dlio_imagepipe import transforms as T

both = pytest.mark.parametrize("loader", ["native", "python"])
REAL = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
sides = st.integers(1, 150)


def pillow_resize(image, height, width):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(size=st.tuples(sides, sides), new_size=st.tuples(sides, sides), channels=st.sampled_from([1, 3, 4]))
def test_every_instruction_set_resizes_alike_and_as_pillow(tmp_path, instruction_sets, size, new_size, channels):
    image = numbers((*size, channels), "u1")
    first, *others = (transformed(tmp_path, np.stack([image] * 2), [T.Resize(new_size)]) for _ in instruction_sets())
    assert all(np.array_equal(first, other) for other in others)
    for channel in range(channels):
        expected = pillow_resize(image[..., channel].copy(), *new_size)
        assert np.abs(first[..., channel].astype(int) - expected).max() <= 1


@both
def test_float_resizing_matches_pillow(tmp_path, loader):
    frames = np.random.default_rng(0).random((2, 37, 53), np.float32)
    found = transformed(tmp_path, frames, [T.Resize((20, 70))], loader=loader)
    np.testing.assert_allclose(found, [pillow_resize(frame, 20, 70) for frame in frames], atol=1e-6)


@both
def test_the_shorter_side_and_a_fused_centre_crop(tmp_path, loader):
    image = picture(50, 81)
    (found,) = transformed(tmp_path, image[None], [T.Resize(32), T.CenterCrop(27), T.RandomFlip(1)], loader=loader)
    assert np.abs(found.astype(int) - pillow_resize(image, 32, 51)[2:29, 12:39][:, ::-1]).max() <= 1


@both
@pytest.mark.parametrize("dtype", ["u4", "i4", "u8", "i8"])
def test_wide_integers_lose_no_bit(tmp_path, loader, dtype):
    top = np.iinfo(dtype).max
    ramp = np.broadcast_to(np.array([top - 9, top - 5, top - 3, top - 1], dtype), (1, 4, 4))
    shifted = transformed(tmp_path, ramp, [T.Projective([1, 0, 0.5, 0, 1, 0, 0, 0])], loader=loader)
    assert shifted[0, 0, :3].tolist() == [top - 7, top - 4, top - 2]
    flat = np.full((1, 31, 17), top - 1, dtype)
    assert (transformed(tmp_path, flat, [T.Resize((7, 40))], loader=loader) == top - 1).all()


@pytest.mark.slow
@both
@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_rotation_matches_scipy(tmp_path, loader, dtype, interpolation):
    image = (picture(21, 30) // 2).astype(dtype)
    rotation = T.RandomRotation((0.4, 0.4), interpolation, fill=7)
    (found,) = transformed(tmp_path, image[None], [rotation], loader=loader)
    order = int(interpolation == "bilinear")
    expected = ndimage.rotate(image.astype(float), math.degrees(0.4), (1, 0), False, None, order, "grid-constant", 7)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=0.501 if found.dtype.kind != "f" else 0.04)


@both
def test_a_quarter_turn_is_anticlockwise_and_exact(tmp_path, loader):
    frames = numbers((2, 9, 9), "u4")
    turn = T.RandomRotation((math.pi / 2, math.pi / 2), "nearest")
    assert np.array_equal(transformed(tmp_path, frames, [turn], loader=loader), np.rot90(frames, axes=(1, 2)))


def test_projective_matches_tensorflow(tmp_path):
    tf = pytest.importorskip("tensorflow")
    images, matrix = picture(30, 40)[None].astype("f4"), [0.9, 0.2, -3, -0.1, 1.1, 2, 0.002, -0.003]
    expected = tf.raw_ops.ImageProjectiveTransformV3(
        images=images, transforms=[matrix], output_shape=[30, 40], fill_value=5.0, interpolation="BILINEAR"
    )
    np.testing.assert_allclose(transformed(tmp_path, images, [T.Projective(matrix, fill=5)]), expected, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", REAL)
def test_the_engine_and_numpy_agree_on_a_long_list(tmp_path, dtype):
    samples = np.stack([picture(33, 41, seed) // 2 for seed in range(6)]).astype(dtype)
    transforms = [
        T.RandomFlip(),
        T.RandomCrop((36, 30), pad=True),
        T.RandomRotation(1.0),
        T.CenterCrop(28),
        T.RandomFlip(),
        T.RandomResizedCrop((17, 19)),
        T.Normalize([1, 2, 3], 1),
        T.CenterCrop((20, 16)),
    ]
    native, python = (transformed(tmp_path, samples, transforms, loader=name) for name in ("native", "python"))
    assert native.dtype == python.dtype == ("f8" if dtype == "f8" else "f4")
    np.testing.assert_allclose(native, python, atol=1.001 if np.dtype(dtype).kind != "f" else 0.07)


@pytest.mark.slow
@both
@pytest.mark.parametrize("dtype", ["f2", "f4", None])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("stored", ["u1", "u2"])
def test_normalize(tmp_path, loader, dtype, layout, stored):
    images, mean, std = picture(9, 11)[None].astype(stored), (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
    found = transformed(tmp_path, images, [T.Normalize(mean, std)], loader=loader, dtype=dtype, layout=layout)
    expected = ((images - np.array(mean)) / std).astype(dtype or "f4")
    assert found.flags.c_contiguous
    np.testing.assert_array_equal(found, expected.transpose(0, 3, 1, 2) if layout == "NCHW" else expected, strict=True)


@pytest.mark.slow
@both
@pytest.mark.parametrize("stored", ["u1", "i2", "u4", "i8", "f2", "f8"])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", "f4"])
def test_a_dtype_casts_as_numpy_does(tmp_path, loader, stored, dtype):
    values = numbers((3, 500), stored) if stored[0] != "f" else np.geomspace([1e-9], 255, 500, axis=1).astype(stored)
    with np.errstate(over="ignore"):
        expected = values.astype(dtype)
    np.testing.assert_array_equal(transformed(tmp_path, values, [], loader=loader, dtype=dtype), expected, strict=True)


@both
def test_random_crop_is_uniform_over_a_volume(tmp_path, loader):
    volume = np.arange(3 * 4 * 5, dtype="u4").reshape(3, 4, 5) + 2**31
    crops = transformed(tmp_path, np.broadcast_to(volume, (1800, 3, 4, 5)), [T.RandomCrop((2, 2, 3))], loader=loader)
    corners, counts = np.unique(crops[:, 0, 0, 0], return_counts=True)
    assert np.array_equal(corners, volume[:2, :3, :3].ravel())
    assert stats.chisquare(counts).pvalue > 0.001
    assert (crops - crops[:, :1, :1, :1] == volume[:2, :2, :3] - 2**31).all()


@both
def test_a_smaller_sample_is_padded_or_refused(tmp_path, loader):
    ones = np.ones((1, 2, 5), "u4")
    (padded,) = transformed(tmp_path, ones, [T.RandomCrop(3, pad=True)], loader=loader)
    assert padded.tolist() == [[1, 1, 1], [1, 1, 1], [0, 0, 0]]
    with pytest.raises(DataError, match=r"samples.npy.*\(2, 5\).*\(3, 3\)"):
        transformed(tmp_path, ones, [T.RandomCrop(3)], loader=loader)


@pytest.mark.parametrize("shape", [(375, 500), (40, 900)])
def test_crop_boxes_have_the_distribution_of_torchvision(shape):
    rng, (height, width) = np.random.default_rng(1), shape

    def by_the_recipe():
        for _ in range(10):
            area, ratio = height * width * rng.uniform(0.08, 1), math.exp(rng.uniform(*np.log([3 / 4, 4 / 3])))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if rows <= height and columns <= width:
                return rng.integers(height - rows + 1), rng.integers(width - columns + 1), rows, columns
        return 0, (width - round(height * 4 / 3)) // 2, height, round(height * 4 / 3)

    geometry = _engine.Geometry([T.RandomResizedCrop(8)], 0)
    ours = np.array([np.ravel(geometry.steps(0, i, shape)[0][1:]) for i in range(4000)])
    theirs = np.array([by_the_recipe() for _ in range(4000)])
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {"subsampling": s, "progressive": p}) for s in (0, 1, 2) for p in (False, True)]
    + [("L", {}), ("CMYK", {}), ("RGB", {"restart_marker_blocks": 3}), ("RGB", {"format": "PNG"})],
)
def test_a_decoded_crop_equals_the_crop_of_a_decoded_image(tmp_path, mode, options):
    for number in range(30):
        Image.fromarray(picture(61 + number, 97 - number, number)).convert(mode).save(
            tmp_path / f"{number}.jpg", **options
        )
    for size in [(1, 1), (16, 16), (33, 50)]:
        native, pillow = (
            batches(tmp_path, batch_size=30, transforms=[T.RandomCrop(size)], loader=name)[0].data
            for name in ("native", "python")
        )
        assert np.array_equal(native, pillow)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(0), "Resize's size is 0"),
        (lambda: T.CenterCrop((1, 2, 3)), "up to 2"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), "least value and then"),
        (lambda: T.RandomRotation(30), "radians"),
        (lambda: T.RandomRotation(1, "bilnear"), "Did you mean bilinear"),
        (lambda: T.Projective([1, 2]), "8 numbers"),
        (lambda: T.Normalize((1, 2), (1, 2, 3)), "as many"),
        (lambda: T.from_config([{"name": "RandomFlop"}]), "Did you mean RandomFlip"),
        (lambda: T.from_config([{"name": "Resize", "sise": 3}]), "Did you mean size"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
