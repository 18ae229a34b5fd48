"""Gives a batch its targets, on one thread."""

from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError
from ..base import Batch
from ..common.counting import Counter
from ..common.decoding import Misfit
from ..common.fetching import Fetcher
from ..common.open_files import OpenFiles
from ..job import Job
from ..plan import path_of
from .masks import MaskGeometry
from .stored import StoredTargets


class Pairer(Fetcher):
    """With on_error="skip", a sample whose target is damaged is replaced, as a damaged sample is."""

    def __init__(self, job: Job, counter: Counter, stored: StoredTargets, geometry: MaskGeometry) -> None:
        super().__init__(job, counter)
        self._stored, self._geometry = stored, geometry
        self._target_files = OpenFiles(stored.files, counter)

    def pair(self, batch: Batch, epoch: int) -> Batch:
        if not len(batch.ids):  # an empty batch takes its targets' type and shape from a real one
            return replace(batch, targets=self._any_sample(epoch).targets[:0])
        targets = []
        for slot, sample_id in enumerate(batch.ids.tolist()):
            try:
                targets.append(self._target(sample_id, epoch))
            except DataError as error:
                self._raise_unless_skippable(error)
                self._counter.count_skipped(sample_id, str(error))
                other = self._next_readable(epoch, sample_id, error)
                batch = self._with_substitute(batch, slot, other)
                targets.append(other.targets[0, ...])
            self._check_alike(batch.ids[[0, slot]], targets[0], targets[-1])
        return replace(
            batch, targets=np.stack(targets, out=np.empty((len(targets), *targets[0].shape), targets[0].dtype))
        )

    def close(self) -> None:
        super().close()
        self._target_files.close()

    def _target(self, sample_id: int, epoch: int) -> NDArray:
        if self.cancelled:
            raise CancelledError
        target, path = self._stored.read(sample_id, self._target_files)
        return self._geometry.follow(target, path, epoch, sample_id, self._files)

    def _load_sample(self, epoch: int, sample_id: int) -> Batch:
        """With its target, so that a substitute is a whole pair."""
        target, sample = self._target(sample_id, epoch), super()._load_sample(epoch, sample_id)
        return replace(sample, data=np.asarray(sample.data), targets=target[np.newaxis])

    def _any_sample(self, epoch: int) -> Batch:
        try:
            return self._load_sample(epoch, 0)
        except DataError as error:
            self._raise_unless_skippable(error)
            return self._next_readable(epoch, 0, error)

    def _with_substitute(self, batch: Batch, slot: int, other: Batch) -> Batch:
        if len(batch.ids) == 1:
            return other
        if other.data.shape[1:] != batch.data.shape[1:]:
            raise Misfit(
                f"{path_of(self._job, other.ids[0])} gives the shape {other.data.shape[1:]}, but its batch has "
                f"{batch.data.shape[1:]}. Samples of different shapes need a crop, a resize or batch size 1."
            )
        data, labels, ids = (np.require(array, requirements="W") for array in (batch.data, batch.labels, batch.ids))
        data[slot], labels[slot], ids[slot] = other.data[0], other.labels[0], other.ids[0]
        return Batch(data, labels, ids)

    def _check_alike(self, ids: NDArray[np.int64], first: NDArray, other: NDArray) -> None:
        if (first.shape, first.dtype) != (other.shape, other.dtype):
            one, another = (self._stored.files.path(self._stored.files.locate(each)[0]) for each in ids.tolist())
            raise Misfit(
                f"{another} gives a target of {other.dtype} and shape {other.shape}, but {one} one of {first.dtype} "
                f"and shape {first.shape}. Store all targets with one type and the same channels. Masks of different "
                "sizes need a crop, a resize or batch size 1."
            )
