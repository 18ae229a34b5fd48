"""Wraps any loader. Its threads add the targets to each batch, and then run the user's last step."""

import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import ConfigError
from ...dataset.index.targets import Targets
from ..base import Batch, Loader, Stream, Tally
from ..common.counting import add_tally
from ..common.prefetch import Prefetcher
from ..common.threaded import ThreadedLoader, ThreadedStream
from .masks import MaskGeometry
from .pairing import Pairer
from .stored import StoredTargets

LastStep = Callable[[Batch, int], Batch | NDArray]

_MAX_PAIRERS = 16  # each holds a batch, and some open files
_BATCHES_AHEAD = 2  # of the consumer


class PostprocessingLoader(ThreadedLoader):
    name = "postprocessing"
    can_skip = can_read_direct = True  # the inner loader has already refused what it cannot do

    def __init__(self, inner: Loader, targets: Targets | None, last_step: LastStep | None) -> None:
        super().__init__(job := inner.job)
        targets = targets or Targets()
        self._inner, self._rows, self._last_step = inner, targets.rows, last_step
        self._stored = targets.files and StoredTargets(targets.files, sequential=job.access == "sequential")
        self._geometry = targets.files and MaskGeometry(job)
        self._last_step_lock = threading.Lock()  # an earlier epoch's thread may still be inside the user's function

    @property
    def route(self) -> str:
        return self._inner.route

    def batch_pool(self) -> _engine.Pool | None:
        return self._inner.batch_pool()

    def take_tally(self) -> Tally:
        add_tally(tally := self._inner.take_tally(), super().take_tally())
        return tally

    def close(self) -> None:
        super().close()
        self._inner.close()

    def _start(self, epoch: int, shard: int, start_step: int) -> Stream:
        job, stages = self.job, list[Prefetcher[Batch]]()
        batches: Iterator[Batch] = (stream := self._inner.stream(epoch, shard, start_step))
        if self._stored and self._geometry:
            threads = min(job.prefetch or job.decode_thread_count + 1, _MAX_PAIRERS)
            pairers = [Pairer(job, self.counter, self._stored, self._geometry) for _ in range(threads)]
            batches = Prefetcher(self._on_host(batches), threads, pairers, partial(Pairer.pair, epoch=epoch))
            stages.append(batches)
        stages.append(Prefetcher[Batch](self._with_rows_and_last_step(self._on_host(batches), epoch), _BATCHES_AHEAD))
        return ThreadedStream(stages[-1], stages, source=stream)

    def _on_host(self, batches: Iterator[Batch]) -> Generator[Batch, None, None]:
        for batch in batches:
            if not isinstance(batch.data, np.ndarray):
                raise ConfigError(
                    f"The loader {self._inner.name} decodes on the GPU, but targets and last_step need the batch on "
                    "the host. Use the loader native, or leave device out."
                )
            yield batch

    def _with_rows_and_last_step(self, batches: Iterator[Batch], epoch: int) -> Generator[Batch, None, None]:
        layouts = self.job.index.layouts
        for batch in batches:
            if self._rows is not None:
                files = batch.ids if layouts is None else np.searchsorted(layouts.first_ids, batch.ids, "right") - 1
                batch = replace(batch, targets=self._rows[files])
            if self._last_step:
                batch = replace(batch, data=np.require(batch.data, requirements="W"))
                with self._last_step_lock:
                    batch = _checked(self._last_step(batch, epoch), batch)
            yield batch


def _checked(result: object, given: Batch) -> Batch:
    batch = result if isinstance(result, Batch) else replace(given, data=result)
    arrays = {name: array for name, array in vars(batch).items() if name != "targets" or array is not None}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
            found = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
            raise ConfigError(
                f"last_step gave {found} as the batch's {name}. Return a NumPy array of numbers, or a Batch of them."
            )
    for name, array in arrays.items():
        if array.shape[:1] != batch.ids.shape:
            raise ConfigError(
                f"last_step gave {name} of shape {array.shape} for {len(batch.ids)} ids. The first axis counts samples."
            )
    # DLPack takes neither negative strides nor a foreign byte order.
    return Batch(**{name: np.ascontiguousarray(each, each.dtype.newbyteorder("=")) for name, each in arrays.items()})
