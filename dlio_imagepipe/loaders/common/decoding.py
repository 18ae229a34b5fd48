"""Decodes and transforms a sample with Pillow and NumPy. The engine works out each step's geometry."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ... import _engine
from ...core.errors import DataError
from ...readers.image import decode_image, decode_own_kind, is_16_bit, kind_in_words, own_kind
from ...readers.image_losses import KEEP_DEPTH
from ..job import Job
from . import resampling

# Part of the route of each loader that decodes with another library.
JPEG_CHECK_NOTE = (
    "the engine checks each JPEG's scan when a process first meets it, which for a progressive one is most of a decode"
)


class Misfit(DataError):
    """A sound sample that does not fit the job, as in the engine. Skipping it would hide a wrong setting."""


def wants_wide_values(job: Job) -> bool:
    """Whether the dtype could hold a 16-bit image's own values. After Normalize it only sets the precision."""
    return job.dtype is not None and job.dtype.itemsize > 1 and not job.normalizes


def check_depth(job: Job, image: bytes, path: str) -> None:
    if is_16_bit(image) and wants_wide_values(job):
        raise Misfit(
            f"{path}: it is a 16-bit PNG, but images are decoded to 8 bits, so the dtype would hold only the high "
            f"bytes. Set {KEEP_DEPTH}, or give no dtype."
        )


class Decoder:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._geometry = _engine.Geometry(job.transforms, job.seed)

    def leaves_unchanged(self, block: NDArray) -> bool:
        job = self._job
        transposed = job.layout == "NCHW" and block.ndim == 4
        return not job.transforms and not transposed and job.result_dtype(block.dtype) == block.dtype

    def check_dtype(self, dtype: np.dtype, path: str) -> None:
        expected = self._job.index.decoded_spec
        if self._job.dtype is None and expected and dtype != expected.dtype:
            raise Misfit(
                f"{path} holds {dtype}, but the dataset's first file holds {expected.dtype}. "
                "Nothing is cast unless a dtype is given."
            )

    def decode(self, stored: NDArray | bytes, epoch: int, sample_id: int, path: str) -> tuple[NDArray, int]:
        """The sample after its transforms, and its size in bytes before them."""
        sample: Any = self._decode_image(stored, path) if isinstance(stored, bytes) else np.asarray(stored)
        is_image = isinstance(sample, Image.Image)
        shape = (sample.height, sample.width, 3) if is_image else sample.shape
        dtype = np.dtype(np.uint8) if is_image else sample.dtype
        self.check_dtype(dtype, path)
        try:
            steps = self._geometry.steps(epoch, sample_id, shape)
            for name, *arguments in steps:
                sample = _STEPS[name](sample, *arguments)
            array = resampling.cast(np.asarray(sample), self._job.result_dtype(dtype))
        except DataError as error:
            raise Misfit(f"{path}: {error}.") from None
        transposed = self._job.layout == "NCHW" and array.ndim == 3
        return array.transpose(2, 0, 1) if transposed else array, math.prod(shape) * dtype.itemsize

    def _decode_image(self, data: bytes, path: str) -> Image.Image | NDArray:
        if not (first := self._job.index.kept_image):
            image = decode_image(data, path)
            check_depth(self._job, data, path)
            return image
        pixels = decode_own_kind(data, path)
        if (kind := own_kind(data)) != first:
            raise Misfit(
                f"{path}: it is {kind_in_words(kind)}, but the dataset's first image is {kind_in_words(first)}. "
                "With keep_depth all must be alike."
            )
        return pixels


def crop(sample: Any, start: Sequence[int], size: Sequence[int]) -> Any:
    if isinstance(sample, Image.Image) and len(size) == 2:  # Pillow pads with zeros too
        return sample.crop((start[1], start[0], start[1] + size[1], start[0] + size[0]))
    array = np.asarray(sample)
    part = array[tuple(slice(max(first, 0), first + side) for first, side in zip(start, size, strict=True))]
    if part.shape[: len(size)] == tuple(size):
        return part
    padded = np.zeros((*size, *array.shape[len(size) :]), array.dtype)
    corner = [max(-first, 0) for first in start]
    padded[tuple(slice(first, first + side) for first, side in zip(corner, part.shape, strict=False))] = part
    return padded


def _resize(sample: Any, height: int, width: int) -> Any:
    if isinstance(sample, np.ndarray) and sample.dtype == np.uint8 and sample.shape[2:] in ((), (3,)):
        sample = Image.fromarray(np.ascontiguousarray(sample))
    if isinstance(sample, Image.Image):
        return sample.resize((width, height), Image.Resampling.BILINEAR)
    return resampling.resize(sample, height, width)


def _flip(sample: Any) -> Any:
    return sample.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if isinstance(sample, Image.Image) else sample[:, ::-1]


def _warp(sample: Any, to_input: Sequence[float], nearest: bool, fill: float) -> NDArray:
    return resampling.warp(np.asarray(sample), to_input, nearest, fill)


def _normalize(sample: Any, mean: Sequence[float], std: Sequence[float]) -> NDArray:
    wide = resampling.widened(np.asarray(sample))
    return ((wide - np.squeeze(mean)) / np.squeeze(std)).astype(np.float64, copy=False)


_STEPS: dict[str, Any] = {"crop": crop, "resize": _resize, "flip": _flip, "warp": _warp, "normalize": _normalize}
