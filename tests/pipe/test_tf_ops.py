import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, stats

from dlio_imagepipe import ImagePipe, tf_ops
from dlio_imagepipe import transforms as T

DTYPES = [
    f"{kind}{bits}" for kind in ("uint", "int", "float") for bits in (8, 16, 32, 64) if (kind, bits) != ("float", 8)
]
# Its coordinates are exact in float32, so that only the arithmetic on pixels can differ.
MATRIX = (0.875, 0.25, -1.3125, -0.125, 1.125, 0.6875, 0, 0)


def extreme_values(dtype, shape):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return random.uniform(1, 1000, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def of_unknown_rank(function, dtype):
    return tf.function(function, input_signature=[tf.TensorSpec(None, dtype)], autograph=False)


def engine_warp(folder, images, interpolation, fill):
    np.save(folder / "images.npy", images)
    transforms = [T.Projective(MATRIX, interpolation, fill)]
    with ImagePipe(folder / "images.npy", len(images), shuffle=False, transforms=transforms) as pipe:
        return next(pipe.epoch(0)).data


def agree(found, expected):
    """Integers exactly; floats within a few units in the last place."""
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=4 * np.finfo(expected.dtype).eps, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tensorflows_kernel_is_used_exactly_where_it_agrees_with_the_engine(tmp_path, dtype, interpolation):
    images = extreme_values(dtype, (2, 13, 17, 3))
    expected = engine_warp(tmp_path, images, interpolation, 7)
    graph = of_unknown_rank(lambda x: tf_ops.transform(x, MATRIX, interpolation, 7), dtype).get_concrete_function()
    assert agree(graph(tf.constant(images)).numpy(), expected)
    try:
        stock = tf.raw_ops.ImageProjectiveTransformV3(
            images=images, transforms=[MATRIX], output_shape=(13, 17), fill_value=7, interpolation=interpolation.upper()
        )
        stock_agrees = agree(stock.numpy(), expected)
    except tf.errors.OpError:
        stock_agrees = False
    used = {op.type for op in graph.graph.get_operations() if "Transform" in op.type}
    assert used == {"ImageProjectiveTransformV3" if stock_agrees else "DlioImagepipeTransform"}


@pytest.mark.parametrize(
    ("dtype", "fill"), [("int32", 2**31 - 1), ("uint8", 300), ("uint8", 1.75), ("float64", 0.1), ("float32", math.nan)]
)
def test_a_fill_never_passes_through_too_narrow_a_float(tmp_path, dtype, fill):
    images = extreme_values(dtype, (1, 13, 17, 1))
    expected = engine_warp(tmp_path, images, "nearest", fill)
    np.testing.assert_array_equal(tf_ops.transform(images, MATRIX, "nearest", fill), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rotation_matches_scipy_with_an_angle_for_each_image(dtype):
    images, angles = extreme_values(dtype, (2, 20, 31, 2)), [0.3, -2.0]
    expected = [
        ndimage.rotate(image, math.degrees(angle), reshape=False, order=1, mode="grid-constant", cval=5)
        for image, angle in zip(images, angles, strict=True)
    ]
    found = tf_ops.rotate(images, angles, fill=5)
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.02 if dtype == "float32" else 1e-9)


@pytest.mark.parametrize("dtype", ["uint32", "float32"])
def test_one_graph_tells_ranks_apart(dtype):
    rotate = of_unknown_rank(lambda x: tf_ops.rotate(x, math.pi / 2, "nearest"), dtype)
    crop = of_unknown_rank(lambda x: tf_ops.random_crop(x, (5, 5), (1, 2)), dtype)
    for shape, axes in (((5, 5), (0, 1)), ((5, 5, 5), (0, 1)), ((2, 5, 5, 3), (1, 2))):
        images = extreme_values(dtype, shape)
        np.testing.assert_array_equal(rotate(images), np.rot90(images, axes=axes))
        np.testing.assert_array_equal(crop(images), images)
    for shape in ((), (5,), (1, 5, 5, 5, 1)):
        for graph in (rotate, crop):
            with pytest.raises(tf.errors.InvalidArgumentError, match="must have rank 2"):
                graph(np.zeros(shape, dtype))
        with pytest.raises(ValueError, match="must have rank 2"):
            tf_ops.rotate(np.zeros(shape, dtype), 1.0)


@pytest.mark.slow
def test_in_a_dataset_after_decode_image(photos):
    def augment(number, path):
        image = tf.io.decode_image(tf.io.read_file(path))
        assert image.shape.rank is None
        crop = tf_ops.random_crop(image, (32, 32), [number, 7])
        return crop, tf_ops.rotate(crop, tf.constant(math.pi))

    paths = sorted(map(str, photos.glob("class0/*")))[:3]
    for number, (crop, turned) in enumerate(tf.data.Dataset.from_tensor_slices(paths).enumerate().map(augment)):
        image = tf.io.decode_image(tf.io.read_file(paths[number]))
        np.testing.assert_array_equal(crop, tf_ops.random_crop(image, 32, (number, 7)))
        np.testing.assert_array_equal(turned, crop[::-1, ::-1])


@pytest.mark.parametrize(
    ("shape", "cropped"),
    [([None, None], [4, 6]), ([9, None, 3], [4, 6, 3]), ([None, 9, 9, 1], [None, 4, 6, 1])],
)
@pytest.mark.parametrize("dtype", [tf.uint16, tf.float32])
def test_static_shapes_are_kept(shape, cropped, dtype):
    def all_three(x):
        return tf_ops.random_crop(x, (4, 6), (0, 0)), tf_ops.rotate(x, 1.0), tf_ops.transform(x, MATRIX)

    outputs = tf.function(all_three, autograph=False).get_concrete_function(tf.TensorSpec(shape, dtype)).outputs
    assert [output.shape.as_list() for output in outputs] == [cropped, shape, shape]


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_a_crop_is_a_window_of_the_image(dtype):
    image = tf.cast(np.arange(120).reshape(6, 10, 2), dtype)
    crop = tf_ops.random_crop(image, tf.constant([3, 4]), tf.constant([5, 6], tf.int32))
    top, left = divmod(int(crop[0, 0, 0]) // 2, 10)
    assert crop.dtype == dtype and crop.numpy().tolist() == image.numpy()[top : top + 3, left : left + 4].tolist()
    assert tf_ops.rotate(image, 0.0).numpy().tolist() == image.numpy().tolist()


@pytest.mark.slow
def test_offsets_are_uniform_over_seeds_and_within_a_batch():
    image = tf.reshape(tf.range(20), (4, 5, 1))
    by_seed = tf.data.Dataset.range(1200).map(lambda n: tf_ops.random_crop(image, (2, 2), (n // 40, n % 40)))
    for crops in (next(iter(by_seed.batch(1200))), tf_ops.random_crop(tf.stack([image] * 1200), (2, 2), (2**40, -1))):
        corners, counts = np.unique(crops[:, 0, 0], return_counts=True)
        assert corners.tolist() == [5 * top + left for top in range(3) for left in range(4)]
        assert stats.chisquare(counts).pvalue > 0.001


def test_a_small_image_is_padded_or_refused_with_both_sizes():
    image = np.ones((2, 9), np.uint32)
    np.testing.assert_array_equal(tf_ops.random_crop(image, (3, 2), (0, 0), pad=True), [[1, 1], [1, 1], [0, 0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(2, 9\).*\(3, 2\)"):
        tf_ops.random_crop(image, (3, 2), (0, 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tf_ops.random_crop(x, (2, 2, 3), (0, 0)), "size"),
        (lambda x: tf_ops.random_crop(x, tf.constant([0, 2]), (0, 0)), "not positive"),
        (lambda x: tf_ops.random_crop(x, 2, 7), "seed"),
        (lambda x: tf_ops.random_crop(x, 2, (0.5, 1.0)), "seed"),
        (lambda x: tf_ops.rotate(x, [1.0, 2.0]), "one for each image"),
        (lambda x: tf_ops.transform(x, np.eye(3)), "8 numbers"),
        (lambda x: tf_ops.rotate(x, 1.0, "cubic"), "interpolation"),
        (lambda x: tf_ops.rotate([["a"]], 1.0), "Decode"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        call(np.zeros((4, 4, 3), np.uint8))
