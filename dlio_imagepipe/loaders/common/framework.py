"""What the loaders dali and tensorflow share: a framework's pipeline runs on a thread, fed by the plan."""

import errno
import os
import re
import traceback
import weakref
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import ConfigError, DataError, StorageError
from ...readers.base import SampleSpec
from ...storage.failures import raise_if_storage_failed
from ...transforms import Normalize, Transform
from ..base import Activity, Batch, Loader, Stream, Tally
from ..job import Job
from . import resampling
from .ahead import Ahead
from .counting import Counter
from .fetching import Fetcher, bytes_counted, transfer_bytes
from .planned import path_of, planned_blocks
from .rebatching import part_of, rebatch
from .stored import stored_reader, stored_spec

_PREFETCH = 2  # the default of DALI, and the usual choice in tf.data
_STAGE_THREADS = 3  # of each stream, between its readers and its consumer
_NAMED_FILES = 8
_LARGE_SIDE = 1 << 15
_ERRNO_OF_TEXT = {os.strerror(number): number for number in errno.errorcode}
# TensorFlow writes "PATH; strerror", and DALI "PATH: strerror".
_FAILED_CALL = re.compile(rf"(/.*?)[;:] ({'|'.join(map(re.escape, sorted(_ERRNO_OF_TEXT, key=len, reverse=True)))})")
_FAILED_READ = re.compile("Failed to read (numpy )?file|Error reading from a file")  # DALI's, without an errno


class BackendError(Exception):
    """The framework failed. Its message seldom names a file."""


class FrameworkStream(Stream):
    def __init__(self, loader: "FrameworkLoader", batches: Ahead[Batch], stages: list[Ahead[Any]], steps: int) -> None:
        self._loader = loader
        self._batches = batches
        self._left = steps
        self._stop = weakref.finalize(self, _stop, [*stages, batches])  # at exit too

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self._left -= 1
        return batch

    def ready(self) -> int:
        return min(self._batches.begun(), self._left)

    def close(self) -> None:
        self._stop()


class FrameworkLoader(Loader):
    framework: str

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.spec = stored_spec(job)
        self.stream_readers = _readers_per_accelerator(job)
        self.readers = self.stream_readers * job.accelerators
        self.depth = job.prefetch or _PREFETCH
        self.own_reader: str | None = None  # the framework's, where it follows the plan
        self._counter = Counter(tracing=job.trace)
        self._streams: weakref.WeakSet[FrameworkStream] = weakref.WeakSet()

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return (_readers_per_accelerator(job) + _STAGE_THREADS) * job.accelerators + job.decode_thread_count

    @property
    def bytes_counted(self) -> Literal["reads", "rchar"]:
        return "rchar" if self.own_reader else bytes_counted(self.job)

    @property
    def transfer_bytes(self) -> int | None:
        return None if self.own_reader else transfer_bytes(self.job)

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        stages, pieces = self._pieces(epoch, shard, start_step)
        batches = Ahead[Batch](self._batches(pieces, epoch, shard, start_step), self.depth)
        stream = FrameworkStream(self, batches, stages, self.job.steps - start_step)
        self._streams.add(stream)
        return stream

    def take_tally(self) -> Tally:
        tally = self._counter.take(saw_all_reads=self.bytes_counted == "reads")
        if self.own_reader or self.spec.encoded:
            tally.decoded_bytes = None
        return tally

    def oldest_activity(self) -> Activity | None:
        return self._counter.oldest_activity()

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()

    @abstractmethod
    def _pieces(self, epoch: int, shard: int, start_step: int) -> tuple[list[Ahead[Any]], Generator[Batch, None, None]]:
        """The stages that feed the framework, and what comes out of it. That may raise `BackendError`."""

    def _stored(self, epoch: int, shard: int, start_step: int) -> Ahead[Batch]:
        workers = [stored_reader(self.job, self.spec, self._counter) for _ in range(self.stream_readers)]
        return Ahead(planned_blocks(self.job, epoch, shard, start_step), self.stream_readers + 1, workers)

    def _check_transforms(self, takes: Callable[[Transform, np.dtype], bool]) -> None:
        dtype = self.spec.dtype
        for transform in self.job.transforms:
            if not takes(transform, dtype):
                raise ConfigError(
                    f"The loader {self.name} cannot apply {type(transform).__name__} to {dtype} samples: "
                    f"{self.framework} has no such operator that keeps their values. Use the loader native."
                )
            _check_axes(transform, self.spec)
            if isinstance(transform, Normalize):
                dtype = np.dtype(np.float32 if fits_float32(dtype) else np.float64)

    def _batches(
        self, pieces: Generator[Batch, None, None], epoch: int, shard: int, start_step: int
    ) -> Generator[Batch, None, None]:
        job, delivered = self.job, 0
        dtype = job.result_dtype(self.spec.dtype)

        def counted() -> Iterator[Batch]:
            nonlocal delivered
            for piece in pieces:
                delivered += len(piece.ids)
                yield piece

        with closing(pieces):
            try:
                for batch in rebatch(job, shard, start_step, counted()):
                    # Frameworks round, wrap or saturate as they please, so casts to integers are left to NumPy.
                    yield Batch(resampling.cast(batch.data, dtype), batch.labels, batch.ids)
            except BackendError as error:
                if call := _FAILED_CALL.search(str(error)):  # first, since a second read may well succeed
                    raise_if_storage_failed(call[1], OSError(_ERRNO_OF_TEXT[call[2]], call[2]))
                suspects = _read_again(job, epoch, shard, start_step, delivered)
                if _FAILED_READ.search(str(error)):
                    raise StorageError(
                        f"{self.framework} could not read a file, and gives no errno: {error}. "
                        "A second read succeeded, so check the storage and this host."
                    ) from None
                raise DataError(f"{self.framework} failed on {_listed(job, suspects)}: {error}") from None


def release_frames(error: BaseException | None) -> None:
    """A traceback would keep the framework's pipeline, and so its threads, alive."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def in_layout(job: Job, samples: NDArray) -> NDArray:
    """For a block of samples that the framework only carries."""
    if job.layout == "NCHW" and samples.ndim == 4:
        return np.ascontiguousarray(samples.transpose(0, 3, 1, 2))
    return samples


def stored_fill(fill: float, dtype: np.dtype) -> float:
    """A warp's fill as a sample of this type holds it."""
    return fill if dtype.kind == "f" else float(resampling.rounded(np.array(fill, np.float64), dtype))


def fits_float32(dtype: np.dtype) -> bool:
    return dtype.kind != "c" and np.can_cast(dtype, np.float32)


def _readers_per_accelerator(job: Job) -> int:
    return job.share_of(job.read_threads or 0) or job.cores_per_accelerator


def _check_axes(transform: Transform, spec: SampleSpec) -> None:
    """A graph is built for one number of axes, so the engine's rules are applied before it is."""
    shape = [_LARGE_SIDE] * len(spec.shape)
    if isinstance(transform, Normalize) and shape:
        shape[-1] = 3 if spec.encoded else len(transform._packed().numbers) // 2
    try:
        _engine.Geometry([transform], 0).steps(0, 0, shape)
    except DataError:
        samples = "RGB images" if spec.encoded else f"samples of {len(shape)} axes"
        raise ConfigError(f"{transform} does not fit this dataset's {samples}. Change or remove it.") from None


def _read_again(job: Job, epoch: int, shard: int, start_step: int, delivered: int) -> Iterable[int]:
    """Raises what the loader python says of the next samples. If it finds no fault, these are their ids."""
    steps_done = delivered // job.batch_size
    pieces, position = [], 0
    with closing(Fetcher(job, Counter())) as fetcher:
        for block in planned_blocks(job, epoch, shard, start_step):
            if position >= delivered + job.batch_size:
                break
            wanted = slice(max(steps_done * job.batch_size - position, 0), None)
            position += len(block.ids)
            if len(block.ids[wanted]):
                pieces.append(part_of(fetcher.load(block, epoch), wanted))
    next(rebatch(job, shard, start_step + steps_done, pieces), None)
    return [sample_id for piece in pieces for sample_id in piece.ids.tolist()]


def _listed(job: Job, ids: Iterable[int]) -> str:
    paths = list(dict.fromkeys(path_of(job, sample_id) for sample_id in ids))
    named = " or ".join(paths[:_NAMED_FILES])
    more = len(paths) - _NAMED_FILES
    return f"{named} or one of {more} more files (batch size 1 tells which)" if more > 0 else named


def _stop(stages: list[Ahead[Any]]) -> None:
    for stage in stages:
        stage.stop()
    for stage in stages:
        stage.join()
