"""A tf.data dataset of batches with targets or a last step, which the native op cannot deliver."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from ...core.tf_library import refuse_inherited_runtime
from ..base import Batch
from ..job import Job
from ..tf_native import fixed_batch_size, on_gpu, tf, unsharded

_Pair = tuple[NDArray, NDArray]


def postprocessed_dataset(
    job: Job, shard: int, batches: Callable[[int], Generator[Batch, None, None]], start_epoch: int, to_gpu: bool
) -> tf.data.Dataset:
    """(data, targets), or (data, labels) without targets. One batch is read now, to learn their types."""
    refuse_inherited_runtime("A dataset with targets or a last step", "`epoch` works in any process")
    epochs = itertools.count(start_epoch)

    def next_epoch() -> Iterator[_Pair]:
        with closing(batches(next(epochs))) as epoch:
            yield from map(_pair, epoch)

    with closing(batches(start_epoch)) as epoch:
        first = _pair(next(epoch))
    spec, size = job.output_spec(), fixed_batch_size(job, shard)
    signature = tuple(
        tf.TensorSpec((size, *_known_sides(array.shape[1:], spec.shape if spec else (None,))), array.dtype)
        for array in first
    )
    dataset = unsharded(tf.data.Dataset.from_generator(next_epoch, output_signature=signature), job.steps)
    return on_gpu(dataset) if to_gpu else dataset


def _pair(batch: Batch) -> _Pair:
    return np.asarray(batch.data), batch.labels if batch.targets is None else batch.targets


def _known_sides(found: tuple[int, ...], planned: tuple[int | None, ...]) -> tuple[int | None, ...]:
    """Where samples may differ in size, a side counts as fixed only if the samples have it fixed in that place."""
    if None not in planned or (len(found) < 2 and len(planned) > 1):
        return found
    fixed = planned if len(found) == len(planned) else (None,) * len(found)
    return tuple(side if side == known else None for side, known in zip(found, fixed, strict=True))
