"""Decoding and transforms in stock TensorFlow ops. The engine's op draws each crop, flip and matrix."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ... import transforms as T
from ...core.tf_library import native_ops
from ...readers.image_framing import JPEG_SIGNATURE
from ..common.decoding import wants_wide_values
from ..common.graph_loader import fits_float32, stored_fill
from ..job import Job

_RESAMPLING = (T.Resize, T.RandomResizedCrop, T.RandomRotation, T.Projective)


def takes(transform: T.Transform, dtype: np.dtype) -> bool:
    """TensorFlow resamples in float32, and has no float that holds 64-bit integers."""
    if isinstance(transform, _RESAMPLING):
        return fits_float32(dtype) and dtype.kind != "b"
    if isinstance(transform, T.Normalize):
        return dtype.kind == "f" or (dtype.kind != "c" and dtype.itemsize < 8)
    return True


class _Step(NamedTuple):
    """One transform of one sample."""

    job: Job
    position: int
    epoch: tf.Tensor
    sample_id: tf.Tensor

    @property
    def packed(self) -> Any:
        return self.job.transforms[self.position]._packed()

    def geometry(self, shape: tf.Tensor) -> Any:
        """The `start`, `size` and `numbers` that the engine draws, as it does for every other loader."""
        packed = self.packed
        settings = np.array([self.job.seed, self.position, packed.kind, packed.pad], np.uint64).view(np.int64)
        arguments = np.array(packed.size, np.int64), np.array(packed.numbers, np.float64)
        return native_ops().dlio_imagepipe_geometry(settings, *arguments, self.epoch, self.sample_id, shape)

    def box(self, shape: tf.Tensor) -> list[tf.Tensor]:
        return [tf.ensure_shape(values, [len(self.packed.size)]) for values in self.geometry(shape)[:2]]


def decode_and_transform(job: Job, sample: tf.Tensor, epoch: tf.Tensor, sample_id: tf.Tensor) -> tf.Tensor:
    """`sample` is an array or an encoded image."""
    if sample.dtype == tf.string:
        sample, stored_sides = _checked(job, sample)
    for position, transform in enumerate(job.transforms):
        step = _Step(job, position, epoch, sample_id)
        if isinstance(transform, T.RandomResizedCrop):
            box = step.box(stored_sides if sample.dtype == tf.string else _shape(sample))
            sample = _resize(_decoded_crop(sample, box), step.packed.size)
        else:
            sample = _STEPS[type(transform)](_decoded(sample), step)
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


def _shape(sample: tf.Tensor) -> tf.Tensor:
    return tf.shape(sample, tf.int64)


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


def _rounded(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Blends stay within the type's range. A cast truncates, which for an unsigned type is the floor."""
    if dtype.is_floating:
        return tf.cast(values, dtype)
    return tf.cast(values + 0.5 if dtype.is_unsigned else tf.floor(values + 0.5), dtype)


def _resize(sample: tf.Tensor, size: Any) -> tf.Tensor:
    flat = sample.shape.rank == 2
    resized = tf.image.resize(sample[..., tf.newaxis] if flat else sample, size, antialias=True)
    return _rounded(resized[..., 0] if flat else resized, sample.dtype)


def _resize_step(sample: tf.Tensor, step: _Step) -> tf.Tensor:
    if len(step.packed.size) == 2:
        return _resize(sample, step.packed.size)
    return _resize(sample, tf.cast(tf.ensure_shape(step.geometry(_shape(sample)).size, [2]), tf.int32))


def _crop(sample: tf.Tensor, step: _Step) -> tf.Tensor:
    start, size = step.box(_shape(sample))[0], tf.constant(step.packed.size, tf.int64)
    if isinstance(step.job.transforms[step.position], T.RandomCrop) and not step.packed.pad:
        return _slice(sample, start, size)
    count = size.shape[0]
    before, first = tf.maximum(-start, 0), tf.maximum(start, 0)
    inside = tf.minimum(size - before, _shape(sample)[:count] - first)
    margins = tf.pad(tf.stack([before, size - before - inside], axis=1), [[0, sample.shape.rank - count], [0, 0]])
    return tf.pad(_slice(sample, first, inside), margins)


def _flip(sample: tf.Tensor, step: _Step) -> tf.Tensor:
    return tf.cond(step.geometry(_shape(sample)).numbers[0] > 0, lambda: tf.reverse(sample, [1]), lambda: sample)


def _warp(sample: tf.Tensor, step: _Step) -> tf.Tensor:
    packed, to_input = step.packed, tf.ensure_shape(step.geometry(_shape(sample)).numbers, [8])
    flat, dtype = sample.shape.rank == 2, sample.dtype
    warped = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(sample[..., tf.newaxis] if flat else sample, tf.float32)[tf.newaxis],
        transforms=tf.cast(to_input, tf.float32)[tf.newaxis],
        output_shape=tf.shape(sample)[:2],
        fill_value=stored_fill(packed.fill, np.dtype(dtype.as_numpy_dtype)),
        interpolation="NEAREST" if packed.nearest else "BILINEAR",
    )[0]
    return _rounded(warped[..., 0] if flat else warped, dtype)


def _normalize(sample: tf.Tensor, step: _Step) -> tf.Tensor:
    wide = np.float32 if fits_float32(np.dtype(sample.dtype.as_numpy_dtype)) else np.float64
    mean, std = np.array(step.packed.numbers, wide).reshape(2, -1)
    if len(mean) == 1:
        return (tf.cast(sample, wide) - mean[0]) / std[0]
    tf.debugging.Assert(tf.shape(sample)[-1] == len(mean), ["Normalize has another number of channels"])
    return (tf.cast(sample, wide) - mean) / std


_STEPS: dict[type, Any] = {
    T.Resize: _resize_step,
    T.CenterCrop: _crop,
    T.RandomCrop: _crop,
    T.RandomFlip: _flip,
    T.RandomRotation: _warp,
    T.Projective: _warp,
    T.Normalize: _normalize,
}
