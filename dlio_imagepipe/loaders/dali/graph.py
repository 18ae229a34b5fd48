"""DALI's decoders and transforms. The engine works out each sample's geometry, and the graph takes it as arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, types

from ... import transforms as T
from ...readers.base import SampleSpec
from ..common.graph_loader import GraphError, fits_float32, release_frames, stored_fill
from ..job import Job


def _dtypes(codes: str) -> frozenset[np.dtype]:
    return frozenset(map(np.dtype, codes.split()))


DTYPES = _dtypes("? u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8")
_RESIZED = _dtypes("u1 u2 i2 f4")
_DTYPES_OF_TRANSFORM = {
    T.Resize: _RESIZED,
    T.RandomResizedCrop: _RESIZED,
    T.CenterCrop: DTYPES - _dtypes("?"),
    T.RandomCrop: DTYPES - _dtypes("?"),
    T.RandomFlip: DTYPES - _dtypes("? f2"),
    T.RandomRotation: _dtypes("u1 i2 f4"),
    T.Projective: _RESIZED,
    T.Normalize: frozenset(filter(fits_float32, DTYPES)),
}
_LAYOUTS = {2: "HWC", 3: "HWC", 4: "DHWC"}


def takes(transform: T.Transform, dtype: np.dtype) -> bool:
    return dtype in _DTYPES_OF_TRANSFORM[type(transform)]


@contextmanager
def failures() -> Iterator[None]:
    """Turns DALI's errors into `GraphError`, with the cause cut out of their long text."""
    try:
        yield
    except RuntimeError as error:
        release_frames(error)
        cause = str(error).rpartition("encountered:")[2].partition("Current pipeline object")[0]
        raise GraphError(" ".join(cause.split())) from None


def pass_through_pipeline() -> Pipeline:
    """A pipeline that hands its input on, for samples that need no decoding or transform."""
    pipeline = Pipeline(1, num_threads=1, device_id=None, prefetch_queue_depth=1)
    with pipeline:
        pipeline.set_outputs(fn.external_source(name="data"), fn.external_source(name="tags"))
    pipeline.build()
    return pipeline


def decoding_pipeline(job: Job, spec: SampleSpec, gpu: int | None, *, has_16_bit: bool) -> Pipeline:
    """`has_16_bit` is for a batch with a 16-bit PNG, whose values DALI would round where we take the high byte."""
    pipeline = Pipeline(job.batch_size, job.decode_thread_count, device_id=gpu, prefetch_queue_depth=1)
    with pipeline:
        pipeline.set_outputs(_Graph(job, spec, gpu is not None, has_16_bit).output(), fn.external_source(name="tags"))
    pipeline.build()
    return pipeline


class _Graph:
    """A sample of two axes comes with a third of length 1, which DALI's image operators want."""

    def __init__(self, job: Job, spec: SampleSpec, on_gpu: bool, has_16_bit: bool) -> None:
        self._job, self._spec, self._on_gpu, self._has_16_bit = job, spec, on_gpu, has_16_bit
        self._axes = len(spec.shape)
        self._dtype = spec.dtype
        self._position = 0  # of the transform that is being added, which names its arguments

    def output(self) -> Any:
        job, spec = self._job, self._spec
        layout = None if spec.encoded else _LAYOUTS.get(self._axes)
        sample, encoded = fn.external_source(name="data", layout=layout), spec.encoded
        for position, transform in enumerate(job.transforms):
            self._position = position
            if encoded and isinstance(transform, T.RandomResizedCrop):
                sample = self._resize(self._decode(sample, fn.decoders.image_slice, **self._window(2)))
            else:
                sample = self._apply(self._decode(sample, fn.decoders.image) if encoded else sample, transform)
            encoded = False
        if encoded:
            sample = self._decode(sample, fn.decoders.image)
        wanted = job.result_dtype(spec.dtype)
        if wanted != self._dtype and wanted.kind == "f" and fits_float32(self._dtype):
            sample = fn.cast(sample, dtype=types.to_dali_type(wanted))
        return fn.transpose(sample, perm=[2, 0, 1]) if job.layout == "NCHW" and self._axes == 3 else sample

    def _argument(self, name: str) -> Any:
        return fn.external_source(name=f"{name}{self._position}")

    def _window(self, axes: int) -> dict[str, Any]:
        return {"start": self._argument("start"), "shape": self._argument("shape"), "axes": list(range(axes))}

    def _decode(self, data: Any, decoder: Any, **window: Any) -> Any:
        device = {"device": "mixed", "jpeg_fancy_upsampling": True} if self._on_gpu else {"device": "cpu"}
        if not self._has_16_bit:
            return decoder(data, adjust_orientation=False, **device, **window)
        wide = decoder(data, adjust_orientation=False, dtype=types.UINT16, **device, **window)
        return fn.cast(wide // 256, dtype=types.UINT8)

    def _resize(self, sample: Any) -> Any:
        return fn.resize(sample, size=self._argument("size"), interp_type=types.INTERP_LINEAR, antialias=True)

    def _apply(self, sample: Any, transform: T.Transform) -> Any:
        packed = transform._packed()
        if isinstance(transform, T.RandomResizedCrop | T.RandomCrop | T.CenterCrop):
            sample = fn.slice(sample, out_of_bounds_policy="pad", fill_values=0, **self._window(len(packed.size)))
        if isinstance(transform, T.RandomResizedCrop | T.Resize):
            return self._resize(sample)
        if isinstance(transform, T.RandomFlip):
            second_axis = "vertical" if self._axes == 4 else "horizontal"
            return fn.flip(sample, **{"horizontal": 0, second_axis: self._argument("flip")})
        if isinstance(transform, T.RandomRotation | T.Projective):
            return self._warp(sample, transform)
        return self._normalize(sample, packed.numbers) if isinstance(transform, T.Normalize) else sample

    def _warp(self, sample: Any, transform: T.Transform) -> Any:
        packed = transform._packed()
        fill = stored_fill(packed.fill, self._dtype)
        interpolation = types.INTERP_NN if packed.nearest else types.INTERP_LINEAR
        if isinstance(transform, T.RandomRotation):
            return fn.warp_affine(sample, matrix=self._argument("matrix"), fill_value=fill, interp_type=interpolation)
        return fn.experimental.warp_perspective(
            sample, matrix=self._argument("matrix"), fill_value=fill, interp_type=interpolation, pixel_origin="center"
        )

    def _normalize(self, sample: Any, numbers: tuple[float, ...]) -> Any:
        mean, std = np.array(numbers, np.float32).reshape(2, -1)
        self._dtype = np.dtype(np.float32)
        if self._spec.encoded:
            return fn.crop_mirror_normalize(sample, mean=mean.tolist(), std=std.tolist(), output_layout="HWC")
        shape = () if len(mean) == 1 else (-1, 1) if self._axes == 2 else (-1,)
        mean_node, std_node = (types.Constant(values.reshape(shape)) for values in (mean, std))
        normal = (fn.cast(sample, dtype=types.FLOAT) - mean_node) / std_node
        layout = _LAYOUTS.get(self._axes)
        return fn.reinterpret(normal, layout=layout) if layout else normal
