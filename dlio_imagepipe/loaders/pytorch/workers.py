"""What runs in a DataLoader's worker processes, and how they are started."""

import math
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import types
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...core.errors import ConfigError, DataError
from ...storage import use_stores
from ...storage.base import Storage
from ..base import Batch, Tally
from ..common.counting import Counter, add_requests
from ..common.fetching import Fetcher, bytes_counted
from ..job import Job
from ..plan import Block


class Task(NamedTuple):
    generation: int  # see `Blocks`
    epoch: int
    block: Block


class SharedBlock(NamedTuple):
    """A block's samples as one tensor of bytes, which crosses in shared memory whatever their type."""

    memory: Any
    shapes_and_dtypes: list[tuple[tuple[int, ...], np.dtype]]  # of the whole array, or of each sample where they differ
    is_array: bool
    labels: NDArray[np.int64]
    ids: NDArray[np.int64]
    tally: Tally

    @classmethod
    def of(cls, piece: Batch, tally: Tally) -> "SharedBlock":
        is_array = isinstance(piece.data, np.ndarray)
        arrays = [piece.data] if is_array else piece.data
        memory = _shared_bytes(sum(array.nbytes for array in arrays))
        np.concatenate([np.ravel(array).view(np.uint8) for array in arrays], out=memory.numpy())
        return cls(memory, [(array.shape, array.dtype) for array in arrays], is_array, piece.labels, piece.ids, tally)

    def to_batch(self) -> Batch:
        """A copy: a batch that stayed in shared memory would hold a file descriptor for as long as it is kept."""
        memory, arrays, offset = self.memory.numpy(), [], 0
        for shape, dtype in self.shapes_and_dtypes:
            size = math.prod(shape) * dtype.itemsize
            arrays.append(memory[offset : offset + size].copy().view(dtype).reshape(shape))
            offset += size
        return Batch(arrays[0] if self.is_array else arrays, self.labels, self.ids)


def _shared_bytes(size: int) -> Any:
    try:
        return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(max(size, 1)))[:size]
    except RuntimeError as error:
        raise ConfigError(
            f"PyTorch's workers cannot get {size:,} bytes of shared memory for a batch: {error}. "
            "Enlarge /dev/shm (in Docker, --shm-size), or use a smaller batch or prefetch."
        ) from None


class Blocks:
    """A map-style dataset whose keys are tasks.

    The generation goes up when the last open stream closes. Workers then drop its tasks, and close its files.
    """

    def __init__(self, job: Job, generation: Any) -> None:
        self._job = job
        self._generation = generation  # an integer in shared memory
        self._current: tuple[int, Fetcher, Counter] | None = None

    def __getitem__(self, task: Task | None) -> SharedBlock | DataError | ConfigError | None:
        """Errors are returned, because a DataLoader would rewrite their messages."""
        if task is None or task.generation != self._generation.value:
            return None
        fetcher, counter = self._fetcher_for(task.generation)
        try:
            piece = fetcher.load(task.block, task.epoch)
            tally = counter.take(saw_all_reads=bytes_counted(self._job) == "reads")
            return SharedBlock.of(piece, add_requests(tally) if self._job.storage.counts_requests else tally)
        except (DataError, ConfigError) as error:
            return error

    def _fetcher_for(self, generation: int) -> tuple[Fetcher, Counter]:
        if self._current is None or self._current[0] != generation:
            if self._current:
                self._current[1].close()
            counter = Counter(tracing=self._job.trace)
            self._current = (generation, Fetcher(self._job, counter), counter)
        return self._current[1:]


def unchanged(result: Any) -> Any:
    """The `collate_fn`. The default one would turn arrays into tensors."""
    return result


def prepare_worker(stores: tuple[Storage, ...], number: int) -> None:
    """Leaves Ctrl-C to the parent, and imports Pillow's decoders now so that no epoch pays for it."""
    use_stores(*stores)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import PIL.JpegImagePlugin
    import PIL.PngImagePlugin  # noqa: F401


def _end_with_parent() -> None:
    """Exits as soon as the parent does, even during a read that hangs. PyTorch checks only between tasks."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Worker(SpawnProcess):
    def start(self) -> None:
        """A spawned process would run the user's script again, with its MPI import and any unguarded work."""
        main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = main


class WorkerContext(SpawnContext):
    """Starts fresh interpreters, since forking under MPI or TensorFlow is unsafe, and remembers them."""

    def __init__(self) -> None:
        self.workers: list[SpawnProcess] = []
        # Workers inherit this folder. One of their own would be left behind when they are killed.
        multiprocessing.util.get_temp_dir()

    def Process(self, *args: Any, **kwargs: Any) -> SpawnProcess:  # type: ignore[override]
        self.workers.append(_Worker(*args, **kwargs))
        return self.workers[-1]
