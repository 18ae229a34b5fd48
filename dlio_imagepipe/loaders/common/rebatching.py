"""Cuts and joins pieces into a shard's batches. A piece is a `Batch` of any length, in the order of delivery."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...core.errors import DataError
from ..base import Batch, Stream
from ..job import Job
from ..plan import path_of


class IteratorStream(Stream):
    """A stream whose work is done by a generator."""

    def __init__(self, batches: Iterator[Batch], on_close: Callable[[], None] | None = None) -> None:
        self._batches = batches
        self._on_close = on_close

    def __next__(self) -> Batch:
        return next(self._batches)

    def close(self) -> None:
        self._batches = iter(())
        if self._on_close:
            self._on_close()


def rebatch(job: Job, shard: int, start_step: int, pieces: Iterable[Batch]) -> Iterator[Batch]:
    """A piece's `data` is an array, or a list of samples that may differ in shape. A whole batch is not copied."""
    source = iter(pieces)
    piece = nothing = Batch(job.empty_data(), np.empty(0, np.int64), np.empty(0, np.int64))
    used = 0
    for step in range(start_step, job.steps):
        slices, missing = [], job.batch_samples(step, shard)
        while missing:
            if used == len(piece.ids):
                piece, used = next(source, nothing), 0
                if piece is nothing:
                    raise DataError(f"The samples ran out at step {step} of {job.steps}: a file has changed.")
            rows = slice(used, min(used + missing, len(piece.ids)))
            is_whole = rows == slice(0, len(piece.ids))  # a whole piece may be on a GPU, where it cannot be sliced
            slices.append(piece if is_whole else Batch(piece.data[rows], piece.labels[rows], piece.ids[rows]))
            used, missing = rows.stop, missing - len(slices[-1].ids)
        yield _joined(job, slices) if slices else nothing


def as_arrays(piece: Batch) -> list[Batch]:
    """The piece itself if its data is an array, or else a piece for each sample."""
    if isinstance(piece.data, np.ndarray):
        return [piece]
    return [
        Batch(np.asarray(sample)[np.newaxis], piece.labels[at : at + 1], piece.ids[at : at + 1])
        for at, sample in enumerate(piece.data)
    ]


def _joined(job: Job, slices: Sequence[Batch]) -> Batch:
    if len(slices) == 1 and not isinstance(slices[0].data, Sequence):
        return slices[0]
    arrays = [array for piece in slices for array in as_arrays(piece)]
    first = arrays[0]
    for other in arrays:
        if (first.data.shape[1:], first.data.dtype) != (other.data.shape[1:], other.data.dtype):
            raise DataError(
                f"{_described(job, other)}, but {_described(job, first)}. Samples of different shapes need a crop, a "
                "resize or batch size 1, and nothing is cast unless a dtype is given."
            )
    return Batch(
        np.concatenate([array.data for array in arrays]),
        np.concatenate([piece.labels for piece in slices]),
        np.concatenate([piece.ids for piece in slices]),
    )


def _described(job: Job, piece: Batch) -> str:
    return f"{path_of(job, piece.ids[0])} gives {piece.data.dtype} of shape {piece.data.shape[1:]}"
