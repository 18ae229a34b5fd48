"""The inputs of DALI's graph for a batch: checked samples, their ids and labels, and each transform's arguments."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ... import transforms as T
from ...core.errors import DataError
from ...readers.base import SampleSpec
from ...readers.image import check_image, is_16_bit
from ...readers.image_framing import without_metadata
from ..base import Batch
from ..common.framework import check_like_first
from ..common.rendering import Misfit, check_depth
from ..job import Job
from ..plan import path_of


@dataclass
class Inputs:
    by_source: dict[str, Any] = field(default_factory=lambda: defaultdict(list))
    has_16_bit: bool = False  # whether any image is a 16-bit PNG


def batch_inputs(job: Job, spec: SampleSpec, epoch: int, pieces: Iterable[Batch]) -> Generator[Inputs, None, None]:
    geometry = _engine.Geometry(job.transforms, job.seed)
    samples = (each for piece in pieces for each in zip(piece.data, piece.labels, piece.ids.tolist(), strict=True))
    threads = job.decode_thread_count

    def prepare(share: list[tuple[Any, Any, int]]) -> list[tuple[NDArray, tuple[int, ...]]]:
        if spec.encoded:
            return [_image(job, stored, path_of(job, sample_id)) for stored, _, sample_id in share]
        return [_array(job, stored, sample_id, spec) for stored, _, sample_id in share]

    # On one thread, checking would limit a pipeline that decodes on many.
    with ThreadPoolExecutor(threads, "dlio-dali-check") as pool:
        while batch := list(islice(samples, job.batch_size)):
            size = -(-len(batch) // threads)
            shares = [batch[start : start + size] for start in range(0, len(batch), size)]
            prepared = chain.from_iterable(pool.map(prepare, shares) if spec.encoded else map(prepare, shares))
            inputs = Inputs(has_16_bit=spec.encoded and any(is_16_bit(stored) for stored, _, _ in batch))
            for (data, shape), (_, label, sample_id) in zip(prepared, batch, strict=True):
                try:
                    steps = geometry.steps(epoch, sample_id, shape)
                except DataError as error:
                    raise Misfit(f"{path_of(job, sample_id)}: {error}.") from None
                for name, value in (("data", data), ("tags", np.array([label, sample_id])), *_arguments(job, steps)):
                    inputs.by_source[name].append(value)
            # DALI takes one array for a batch far more quickly than a list of small ones.
            inputs.by_source |= {name: np.stack(each) for name, each in inputs.by_source.items() if name != "data"}
            yield inputs


def _image(job: Job, data: bytes, path: str) -> tuple[NDArray, tuple[int, ...]]:
    """Checks an image, because DALI would fill a cut JPEG with grey. Returns its bytes and its shape."""
    sides = check_image(data, path)
    check_depth(job, data, path)
    return np.frombuffer(without_metadata(data), np.uint8), (*sides, 3)


def _array(job: Job, stored: NDArray, sample_id: int, spec: SampleSpec) -> tuple[NDArray, tuple[int, ...]]:
    array = np.asarray(stored)
    check_like_first(job, array, sample_id, spec.dtype, len(spec.shape))
    return np.require(array[..., np.newaxis] if array.ndim == 2 else array, requirements="C"), array.shape


def _arguments(job: Job, steps: list[tuple[Any, ...]]) -> Iterator[tuple[str, NDArray]]:
    """Matches the engine's steps to the transforms. A flip that was not drawn is the only one without a step."""
    for position, transform in enumerate(job.transforms):
        if isinstance(transform, T.RandomFlip):
            flips = bool(steps) and steps[0][0] == "flip"
            steps = steps[flips:]
            yield f"flip{position}", np.array(flips, np.int32)
            continue
        count = 2 if isinstance(transform, T.RandomResizedCrop) else 1
        for name, *values in steps[:count]:
            if name == "crop":
                yield f"start{position}", np.array(values[0], np.int32)
                yield f"shape{position}", np.array(values[1], np.int32)
            elif name == "resize":
                yield f"size{position}", np.array(values, np.float32)
            elif name == "warp":
                yield f"matrix{position}", _matrix(values[0], affine=isinstance(transform, T.RandomRotation))
        steps = steps[count:]


def _matrix(to_input: list[float], *, affine: bool) -> NDArray[np.float32]:
    matrix = np.append(to_input, 1.0).reshape(3, 3)
    if affine:  # warp_affine has the first pixel's centre at 0.5
        matrix = matrix[:2]
        matrix[:, 2] += 0.5 - 0.5 * matrix[:, :2].sum(axis=1)
    return matrix.astype(np.float32)
