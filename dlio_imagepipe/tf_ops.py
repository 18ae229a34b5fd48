"""Transforms for your own TensorFlow graphs: eager, under `tf.function` and in `Dataset.map`, for every real dtype.

Images are (height, width), (height, width, channels) or (batch, height, width, channels). The rank need not be known
when the graph is built. A wrong argument raises `ValueError` where it is known by then, and otherwise
`tf.errors.InvalidArgumentError` when the graph runs.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from .core.argument_checks import check_choice, numbers, sizes
from .core.errors import ConfigError
from .core.tf_library import native_ops, refuse_inherited_runtime

__all__ = ["random_crop", "rotate", "transform"]

_Interpolation = Literal["nearest", "bilinear"]

# Where TensorFlow's kernel loses nothing of the dtype. It mixes pixels in float32, and truncates to an integer.
_STOCK_DTYPES = {
    "nearest": (tf.uint8, tf.int32, tf.int64, tf.float16, tf.float32, tf.float64),
    "bilinear": (tf.float16, tf.float32),
}
_RANK_RULE = "Images must have rank 2 (HW), 3 (HWC) or 4 (NHWC), but have the shape"
_COUNT_RULE = "Give one angle or one transform of 8 numbers, or one for each image. The transforms have the shape"


def random_crop(image: Any, size: Any, seed: Any, pad: bool = False) -> tf.Tensor:
    """A crop of `size` (height, width), uniform over all offsets, and a pure function of `seed` (two integers).

    Each image of a batch has an offset of its own. A smaller image is an error, or with `pad` is followed by zeros.
    """
    image = _images(image)
    if image.dtype == tf.bfloat16:  # which the engine does not know
        return tf.bitcast(random_crop(tf.bitcast(image, tf.uint16), size, seed, pad), tf.bfloat16)
    check_choice("pad", pad, (False, True))
    if not any(map(tf.is_tensor, tf.nest.flatten(size))):
        size = sizes("size", list(size) if isinstance(size, tf.TensorShape) else size)
    size = _integer_pair("size", size)
    cropped = native_ops().dlio_imagepipe_random_crop(image, size, _integer_pair("seed", seed), int(pad))
    if image.shape.rank is not None and tf.is_symbolic_tensor(cropped):
        known, shape, first = tf.get_static_value(size, partial=True), image.shape.as_list(), image.shape.rank // 4
        shape[first : first + 2] = [None, None] if known is None else known
        cropped.set_shape(shape)
    return cropped


def rotate(images: Any, angles: Any, interpolation: _Interpolation = "bilinear", fill: float = 0) -> tf.Tensor:
    """Rotates about the centre, anticlockwise, by one angle in radians or by one for each image. The shape is kept."""

    def matrices(height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        radians = _as_float64(angles)
        cos, sin, zero = tf.cos(radians), tf.sin(radians), tf.zeros_like(radians)
        x, y = (tf.cast(width, tf.float64) - 1) / 2, (tf.cast(height, tf.float64) - 1) / 2
        return tf.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, zero, zero], axis=-1)

    return _warp(images, matrices, interpolation, fill)


def transform(images: Any, transforms: Any, interpolation: _Interpolation = "bilinear", fill: float = 0) -> tf.Tensor:
    """Output (x, y) is input ((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k), where k = c0 x + c1 y + 1.

    `transforms` is (a0, a1, a2, b0, b1, b2, c0, c1), or a row of those for each image. The shape is kept.
    """
    return _warp(images, lambda height, width: _as_float64(transforms), interpolation, fill)


def _warp(
    images: Any, matrices_for: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], interpolation: str, fill: float
) -> tf.Tensor:
    check_choice("interpolation", interpolation, tuple(_STOCK_DTYPES))
    (fill,) = numbers("fill", fill, count=1, finite=False)
    images = _images(images)
    if images.dtype == tf.bfloat16:
        _refuse_after_fork()
        return tf.cast(_warp(tf.cast(images, tf.float32), matrices_for, interpolation, fill), tf.bfloat16)
    if images.dtype.is_complex:
        raise ConfigError(f"Images of type {images.dtype.name} can be cropped, but not resampled.")
    shape = _batch_shape(images)
    batch, matrices = tf.reshape(images, shape), _matrix_rows(matrices_for(shape[1], shape[2]), shape[0])
    if images.dtype in _STOCK_DTYPES[interpolation] and _survives_float32(fill, images.dtype):
        _refuse_after_fork()
        warped = tf.raw_ops.ImageProjectiveTransformV3(
            images=batch,
            transforms=tf.cast(matrices, tf.float32),
            output_shape=shape[1:3],
            fill_value=fill,
            interpolation=interpolation.upper(),
        )
    else:
        warped = native_ops().dlio_imagepipe_transform(batch, matrices, int(interpolation == "nearest"), fill)
    return tf.ensure_shape(tf.reshape(warped, tf.shape(images)), images.shape)


def _refuse_after_fork() -> None:
    """For graphs and TensorFlow's own kernels, which need its thread pools. Ours run on the calling thread."""
    refuse_inherited_runtime("This call of tf_ops", "An ImagePipe's transforms work in any process")


def _images(value: Any) -> tf.Tensor:
    if not tf.executing_eagerly():
        _refuse_after_fork()
    images = tf.convert_to_tensor(value)
    dtype = images.dtype
    if not (dtype.is_integer or dtype.is_floating or dtype.is_complex or dtype.is_bool):
        raise ConfigError(f"Images must hold numbers, but have the type {dtype.name}. Decode them first.")
    if images.shape.rank not in (None, 2, 3, 4):
        raise ConfigError(f"{_RANK_RULE} {images.shape}.")
    return images


def _batch_shape(images: tf.Tensor) -> tf.Tensor:
    """(batch, height, width, channels), with 1 for an axis that the images lack."""
    shape, rank = tf.shape(images), tf.rank(images)
    checks = [] if images.shape.rank else [tf.debugging.Assert((rank >= 2) & (rank <= 4), [_RANK_RULE, shape], 32)]
    with tf.control_dependencies(checks):
        return tf.slice(tf.concat([[1], shape, [1]], 0), [rank // 4], [4])


def _matrix_rows(matrices: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    shape, size = tf.shape(matrices), tf.size(matrices)
    is_rows = (tf.rank(matrices) <= 2) & (tf.reduce_prod(shape[-1:]) == 8)
    check = tf.debugging.Assert(is_rows & ((size == 8) | (size == 8 * images)), [_COUNT_RULE, shape], 32)
    with tf.control_dependencies([check]):
        return tf.reshape(matrices, [-1, 8])


def _survives_float32(fill: float, dtype: tf.DType) -> bool:
    """TensorFlow's kernel takes the fill as a float32, and lets one that is not finite spread."""
    if not max(float(dtype.min), -(2**24)) <= fill <= min(float(dtype.max), 2**24):
        return False
    return fill.is_integer() or dtype == tf.float32 or (dtype.is_floating and float(np.float32(fill)) == fill)


def _as_float64(value: Any) -> tf.Tensor:
    """Python's floats would otherwise pass through float32."""
    if isinstance(value, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(value))):
        return tf.stack([_as_float64(item) for item in value])
    return tf.cast(value, tf.float64) if tf.is_tensor(value) else tf.constant(np.asarray(value, np.float64))


def _integer_pair(name: str, value: Any) -> tf.Tensor:
    mixed = isinstance(value, list | tuple) and any(map(tf.is_tensor, value))
    parts = [tf.convert_to_tensor(part, dtype_hint=tf.int64) for part in (value if mixed else [value])]
    if all(part.dtype.is_integer for part in parts):
        parts = [tf.cast(part, tf.int64) for part in parts]
        pair = tf.stack(parts) if mixed else parts[0]
        if pair.shape.is_compatible_with([2]):
            return pair
    raise ConfigError(f"{name} is {value!r}, but must be two integers.")
