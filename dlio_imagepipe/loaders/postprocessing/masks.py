"""Takes a mask through the crops, flips, resizes and warps of its sample, by nearest neighbour."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError
from ...readers.mask import image_sides
from ...transforms import Normalize
from ..common import resampling
from ..common.decoding import Misfit, crop
from ..common.open_files import OpenFiles
from ..job import Job
from ..plan import path_of


class MaskGeometry:
    """Shared by all threads. A target of two or more axes is a mask."""

    def __init__(self, job: Job) -> None:
        self._job, self._geometry = job, _engine.Geometry(job.transforms, job.seed)
        moving = [transform for transform in job.transforms if not isinstance(transform, Normalize)]
        self._moved_axes = max((max(len(transform._packed().size), 2) for transform in moving), default=0)
        spec = job.index.reader.spec
        assert spec is not None
        self._spec = spec
        self._shapes = np.zeros((job.index.sample_count if None in spec.shape else 0, len(spec.shape)), np.int64)

    def follow(self, target: NDArray, path: str, epoch: int, sample_id: int, samples: OpenFiles) -> NDArray:
        is_transposed = self._job.layout == "NCHW" and target.ndim == 3 and len(self._spec.shape) in (2, 3)
        if target.ndim < 2 or not (self._moved_axes or is_transposed):
            return target
        shape, axes = self._shape_of(sample_id, samples), self._moved_axes or 2
        if target.shape[:axes] != shape[:axes]:
            if not self._moved_axes:
                return target
            raise Misfit(
                f"{path} has a target of shape {target.shape}, but its sample in {path_of(self._job, sample_id)} has "
                f"{shape}. To follow the transforms, a mask needs the sample's first {axes} sides, with any channels "
                "last. Store a target that is no mask with one axis."
            )
        try:
            for name, *arguments in self._geometry.steps(epoch, sample_id, shape):
                target = _STEPS[name](target, *arguments)
        except DataError as error:
            raise Misfit(f"{path}: {error}.") from None
        return target.transpose(2, 0, 1) if is_transposed else target

    def _shape_of(self, sample_id: int, samples: OpenFiles) -> tuple[int, ...]:
        """The sample's shape before the transforms. If shapes vary, it is read from the file once and remembered."""
        if not len(self._shapes):
            return tuple(side or 0 for side in self._spec.shape)
        if not self._shapes[sample_id].all():
            index = self._job.index
            file, position = index.locate(sample_id)
            is_array = not (self._spec.encoded or index.reader.is_record_stream)
            if is_array and (spec := samples.describe(file).spec) and None not in spec.shape:
                self._shapes[index.first_id(file) : index.first_id(file + 1)] = np.array(spec.shape)
            elif isinstance(sample := samples.read(file, position, 1).data[0], bytes):
                self._shapes[sample_id] = (*image_sides(sample, index.path(file)), 3)
            else:
                self._shapes[sample_id] = sample.shape
        return tuple(self._shapes[sample_id].tolist())


def _resize(mask: NDArray, height: int, width: int) -> NDArray:
    """Nearest neighbour between pixel centres, which lines up with the sample's bilinear filter."""
    for axis, size in enumerate((height, width)):
        mask = mask.take((2 * np.arange(size) + 1) * mask.shape[axis] // (2 * size), axis)
    return mask


def _warp(mask: NDArray, to_input: Sequence[float], nearest: bool, fill: float) -> NDArray:
    """Fills with 0, since the sample's fill colour would appear in the mask as a new class."""
    return resampling.warp(mask, to_input, nearest=True, fill=0)


_STEPS: dict[str, Any] = {
    "crop": crop,
    "resize": _resize,
    "flip": lambda mask: mask[:, ::-1],
    "warp": _warp,
    "normalize": lambda mask, mean, std: mask,
}
