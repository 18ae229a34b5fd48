"""The inputs of DALI's graph for a batch: checked samples, their ids and labels, and each transform's arguments."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ... import transforms as T
from ...core.errors import DataError
from ...readers.base import SampleSpec
from ...readers.image import check_image, is_16_bit
from ...readers.image_framing import without_metadata
from ..base import Batch
from ..common.decoding import Misfit, check_depth
from ..common.graph_loader import check_like_first
from ..job import Job
from ..plan import path_of


class Inputs(NamedTuple):
    by_source: dict[str, Any]  # by the name of an `external_source` in the graph
    has_16_bit: bool  # whether any image is a 16-bit PNG


def batch_inputs(job: Job, spec: SampleSpec, epoch: int, pieces: Iterable[Batch]) -> Generator[Inputs, None, None]:
    geometry = _engine.Geometry(job.transforms, job.seed)
    samples = (each for piece in pieces for each in zip(piece.data, piece.labels, piece.ids.tolist(), strict=True))
    threads, check = job.decode_thread_count, _checked_image if spec.encoded else _checked_array

    def check_all(share: list[tuple[Any, Any, int]]) -> list[tuple[NDArray, tuple[int, ...]]]:
        return [check(job, stored, sample_id, spec) for stored, _, sample_id in share]

    # On one thread, checking images would limit a pipeline that decodes them on many.
    with ThreadPoolExecutor(threads, "dlio-dali-check") as pool:
        run = pool.map if spec.encoded and threads > 1 else map
        while batch := list(islice(samples, job.batch_size)):
            size = -(-len(batch) // threads)
            shares = [batch[start : start + size] for start in range(0, len(batch), size)]
            arrays, arguments = [], defaultdict(list)
            for (array, shape), (_, label, sample_id) in zip(chain(*run(check_all, shares)), batch, strict=True):
                try:
                    steps = geometry.steps(epoch, sample_id, shape)
                except DataError as error:
                    raise Misfit(f"{path_of(job, sample_id)}: {error}.") from None
                arrays.append(array)
                for name, dtype, value in (("tags", "i8", (label, sample_id)), *_arguments(job, steps)):
                    arguments[name, dtype].append(value)
            # DALI takes one array for a batch far more quickly than a list of small ones.
            by_source = {name: np.array(values, dtype) for (name, dtype), values in arguments.items()}
            yield Inputs({"data": arrays, **by_source}, spec.encoded and any(is_16_bit(each[0]) for each in batch))


def _checked_image(job: Job, data: Any, sample_id: int, spec: SampleSpec) -> tuple[NDArray, tuple[int, ...]]:
    """Its bytes and its decoded shape. Without the check, DALI would fill a cut JPEG with grey."""
    sides = check_image(data, path := path_of(job, sample_id))
    check_depth(job, data, path)
    return np.frombuffer(without_metadata(data), np.uint8), (*sides, 3)


def _checked_array(job: Job, stored: Any, sample_id: int, spec: SampleSpec) -> tuple[NDArray, tuple[int, ...]]:
    array = np.asarray(stored)
    check_like_first(job, array, sample_id, spec.dtype, len(spec.shape))
    return np.require(array[..., np.newaxis] if array.ndim == 2 else array, requirements="C"), array.shape


def _arguments(job: Job, steps: list[tuple[Any, ...]]) -> Iterator[tuple[str, str, Any]]:
    """The name, dtype and value of each argument. Every transform has steps, except a flip that was not drawn."""
    for position, transform in enumerate(job.transforms):
        if isinstance(transform, T.RandomFlip):
            flips = bool(steps) and steps[0][0] == "flip"
            steps = steps[flips:]
            yield f"flip{position}", "i4", flips
            continue
        count = 2 if isinstance(transform, T.RandomResizedCrop) else 1
        for name, *values in steps[:count]:
            if name == "crop":
                yield f"start{position}", "i4", values[0]
                yield f"shape{position}", "i4", values[1]
            elif name == "resize":
                yield f"size{position}", "f4", values
            elif name == "warp":
                yield f"matrix{position}", "f4", _matrix(values[0], affine=isinstance(transform, T.RandomRotation))
        steps = steps[count:]


def _matrix(to_input: list[float], *, affine: bool) -> NDArray:
    matrix = np.append(to_input, 1.0).reshape(3, 3)
    if affine:  # warp_affine has the first pixel's centre at 0.5
        matrix = matrix[:2]
        matrix[:, 2] += 0.5 - 0.5 * matrix[:, :2].sum(axis=1)
    return matrix
