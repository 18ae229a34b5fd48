"""Decoding and transforms in stock TensorFlow ops. The formulas are those of native/engine/transforms/geometry.cc."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transforms as T
from ...core.tf_library import native_ops
from ...readers.image_framing import JPEG_SIGNATURE
from ..common.framework import fits_float32, stored_fill
from ..common.rendering import wants_wide_values
from ..job import Job

_CROP_ATTEMPTS = 10
_RESAMPLING = (T.Resize, T.RandomResizedCrop, T.RandomRotation, T.Projective)


def takes(transform: T.Transform, dtype: np.dtype) -> bool:
    """TensorFlow resamples in float32, and has no float that holds 64-bit integers."""
    if isinstance(transform, _RESAMPLING):
        return fits_float32(dtype) and dtype.kind != "b"
    if isinstance(transform, T.Normalize):
        return dtype.kind == "f" or (dtype.kind != "c" and dtype.itemsize < 8)
    return True


def render(job: Job, sample: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """`sample` is an array or an encoded image. `draws` has a row for each transform."""
    if sample.dtype == tf.string:
        sample, stored_sides = _checked(job, sample)
    for position, transform in enumerate(job.transforms):
        if isinstance(transform, T.RandomResizedCrop):
            sides = stored_sides if sample.dtype == tf.string else _sides(sample)
            box = _resized_crop_box(sides, transform, draws[position])
            sample = _resize(_decoded_crop(sample, box), transform._packed().size)
        else:
            sample = _STEPS[type(transform)](_decoded(sample), transform._packed(), draws[position])
    sample = _decoded(sample)
    if job.layout == "NCHW" and sample.shape.rank == 3:
        sample = tf.transpose(sample, (2, 0, 1))
    wanted = job.result_dtype(np.dtype(sample.dtype.as_numpy_dtype))
    return tf.cast(sample, wanted) if wanted.kind == "f" and not sample.dtype.is_complex else sample


def _checked(job: Job, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Has the engine check an image and give its sides. TensorFlow would take a GIF, and fill a cut JPEG with grey."""
    sides = native_ops().dlio_imagepipe_check_image(tf.io.decode_raw(data, tf.uint8), int(wants_wide_values(job)))
    with tf.control_dependencies([sides]):
        return tf.identity(data), tf.ensure_shape(sides, [2])


def _is_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(JPEG_SIGNATURE)) == JPEG_SIGNATURE


def _decoded(sample: tf.Tensor) -> tf.Tensor:
    if sample.dtype != tf.string:
        return sample
    return tf.cond(
        _is_jpeg(sample),
        lambda: tf.io.decode_jpeg(sample, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(sample, channels=3),
    )


def _sides(sample: tf.Tensor, count: int = 2) -> tf.Tensor:
    return tf.shape(sample, tf.int64)[:count]


def _offsets(draws: tf.Tensor, slack: tf.Tensor) -> tf.Tensor:
    return tf.cast(draws * tf.cast(tf.maximum(slack, 0) + 1, tf.float64), tf.int64)


def _slice(sample: tf.Tensor, start: tf.Tensor, size: Any) -> tf.Tensor:
    others = sample.shape.rank - start.shape[0]
    return tf.slice(sample, tf.pad(start, [[0, others]]), tf.pad(size, [[0, others]], constant_values=-1))


def _decoded_crop(sample: tf.Tensor, box: list[tf.Tensor]) -> tf.Tensor:
    if sample.dtype != tf.string:
        return _slice(sample, *box)
    window = tf.cast(tf.concat(box, 0), tf.int32)
    crop = tf.cond(
        _is_jpeg(sample),
        lambda: tf.io.decode_and_crop_jpeg(sample, window, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: _slice(tf.io.decode_png(sample, channels=3), *box),
    )
    return tf.ensure_shape(crop, (None, None, 3))


def _resized_crop_box(sides: tf.Tensor, transform: T.RandomResizedCrop, draws: tf.Tensor) -> list[tf.Tensor]:
    """Start and size: of the first attempt that fits, or else of a central crop."""
    least_area, most_area, least_ratio, most_ratio = transform._packed().numbers
    limits = tf.cast(sides, tf.float64)
    attempts = tf.reshape(draws[: 2 * _CROP_ATTEMPTS], (_CROP_ATTEMPTS, 2))
    low, high = np.array([[least_area, math.log(least_ratio)], [most_area, math.log(most_ratio)]])
    share, log_ratio = tf.unstack(attempts * (high - low) + low, axis=1)
    area, ratio = tf.reduce_prod(limits) * share, tf.exp(log_ratio)
    sizes = tf.round(tf.sqrt(tf.stack([area / ratio, area * ratio], axis=1)))
    fits = tf.reduce_all((sizes > 0) & (sizes <= limits), axis=1)
    height, width = tf.unstack(limits, 2)
    central = tf.clip_by_value(tf.round(tf.stack([width / least_ratio, height * most_ratio])), 1, limits)
    found = tf.reduce_any(fits)
    size = tf.cast(tf.where(found, tf.gather(sizes, tf.argmax(fits)), central), tf.int64)
    start = tf.where(found, _offsets(draws[2 * _CROP_ATTEMPTS :], sides - size), (sides - size) // 2)
    return [tf.ensure_shape(start, [2]), size]


def _rounded(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Blends stay within the type's range. A cast truncates, which for an unsigned type is the floor."""
    if dtype.is_floating:
        return tf.cast(values, dtype)
    return tf.cast(values + 0.5 if dtype.is_unsigned else tf.floor(values + 0.5), dtype)


def _resize(sample: tf.Tensor, size: Any) -> tf.Tensor:
    flat = sample.shape.rank == 2
    resized = tf.image.resize(sample[..., tf.newaxis] if flat else sample, size, antialias=True)
    return _rounded(resized[..., 0] if flat else resized, sample.dtype)


def _resize_step(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    if len(packed.size) == 2:
        return _resize(sample, packed.size)
    return _resize(sample, tf.cast(packed.size[0] * _sides(sample) // tf.reduce_min(_sides(sample)), tf.int32))


def _padded_crop(sample: tf.Tensor, start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    count = size.shape[0]
    before, first = tf.maximum(-start, 0), tf.ensure_shape(tf.maximum(start, 0), [count])
    inside = tf.minimum(size - before, _sides(sample, count) - first)
    margins = tf.pad(tf.stack([before, size - before - inside], axis=1), [[0, sample.shape.rank - count], [0, 0]])
    return tf.pad(_slice(sample, first, inside), margins)


def _center_crop(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    size = tf.constant(packed.size, tf.int64)
    half = (_sides(sample) - size) / 2
    return _padded_crop(sample, tf.cast(tf.where(half < 0, half, tf.round(half)), tf.int64), size)


def _random_crop(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    size, count = tf.constant(packed.size, tf.int64), len(packed.size)
    start = tf.ensure_shape(_offsets(draws[:count], _sides(sample, count) - size), [count])
    return _padded_crop(sample, start, size) if packed.pad else _slice(sample, start, size)


def _flip(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    return tf.cond(draws[0] < np.float64(packed.numbers[0]), lambda: tf.reverse(sample, [1]), lambda: sample)


def _warp(sample: tf.Tensor, packed: Any, to_input: Any) -> tf.Tensor:
    flat, dtype = sample.shape.rank == 2, sample.dtype
    warped = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(sample[..., tf.newaxis] if flat else sample, tf.float32)[tf.newaxis],
        transforms=tf.cast(to_input, tf.float32)[tf.newaxis],
        output_shape=tf.shape(sample)[:2],
        fill_value=stored_fill(packed.fill, np.dtype(dtype.as_numpy_dtype)),
        interpolation="NEAREST" if packed.nearest else "BILINEAR",
    )[0]
    return _rounded(warped[..., 0] if flat else warped, dtype)


def _rotate(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    least, most = np.array(packed.numbers)
    angle = draws[0] * (most - least) + least
    cos, sin = tf.cos(angle), tf.sin(angle)
    y, x = tf.unstack((_sides(sample) - 1) / 2, 2)
    return _warp(sample, packed, tf.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0]))


def _project(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    return _warp(sample, packed, tf.constant(packed.numbers, tf.float64))


def _normalize(sample: tf.Tensor, packed: Any, draws: tf.Tensor) -> tf.Tensor:
    wide = np.float32 if fits_float32(np.dtype(sample.dtype.as_numpy_dtype)) else np.float64
    mean, std = np.array(packed.numbers, wide).reshape(2, -1)
    if len(mean) == 1:
        return (tf.cast(sample, wide) - mean[0]) / std[0]
    tf.debugging.Assert(tf.shape(sample)[-1] == len(mean), ["Normalize has another number of channels"])
    return (tf.cast(sample, wide) - mean) / std


_STEPS: dict[type, Any] = {
    T.Resize: _resize_step,
    T.CenterCrop: _center_crop,
    T.RandomCrop: _random_crop,
    T.RandomFlip: _flip,
    T.RandomRotation: _rotate,
    T.Projective: _project,
    T.Normalize: _normalize,
}
