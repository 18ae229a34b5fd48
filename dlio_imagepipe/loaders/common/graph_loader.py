"""The base of the loaders dali and tensorflow, which build a graph of a framework's operators.

The graph gets its samples in the plan's order, from the framework's own reader or from ours. When it fails, the samples
at hand are read again in Python, to name the damaged file.
"""

import errno
import os
import re
import traceback
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import ConfigError, DataError, StorageError
from ...readers.base import IMAGE_SPEC, SampleSpec
from ...storage.failures import raise_if_storage_failed
from ...transforms import Normalize, Transform
from ..base import Batch, Stream, Tally
from ..job import Job
from ..plan import bounded_blocks, path_of
from . import resampling
from .counting import Counter
from .decoding import Misfit
from .fetching import Fetcher
from .prefetch import Prefetcher
from .rebatching import rebatch
from .threaded import ThreadedLoader, ThreadedStream

Pieces = Generator[Batch, None, None]

_PREFETCH = 2  # the default of DALI, and the usual choice in tf.data
_STAGE_THREADS = 3  # of each stream, between its readers and its consumer
_NAMED_FILES = 8  # in an error message
_LARGE_SIDE = 1 << 15  # stands in for an unknown side, so that any crop fits
_ERRNO_OF_TEXT = {os.strerror(number): number for number in errno.errorcode}
# TensorFlow writes "PATH; strerror", and DALI "PATH: strerror".
_FAILED_CALL = re.compile(rf"(/.*?)[;:] ({'|'.join(map(re.escape, sorted(_ERRNO_OF_TEXT, key=len, reverse=True)))})")
_FAILED_READ = re.compile("Failed to read (numpy )?file|Error reading from a file")  # DALI's, without an errno


class GraphError(Exception):
    """The framework failed. Its message seldom names a file."""


class GraphLoader(ThreadedLoader):
    framework: str
    checks_images = True
    fails_ahead = 0  # the framework reads ahead, so an error may belong to a sample this many past the batch

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.index.kept_image:
            raise ConfigError(
                f"The loader {self.name} decodes images only to 8-bit RGB, so it cannot honour keep_depth. "
                "Use the loader native, tf_native, python or pytorch."
            )
        self.spec = _stored_spec(job)
        self.decodes_or_transforms = self.spec.encoded or bool(job.transforms)  # if not, samples only pass through
        self.stream_readers = readers_per_accelerator(job)
        self.readers = self.stream_readers * job.accelerators
        self.depth = job.prefetch or _PREFETCH

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return (readers_per_accelerator(job) + _STAGE_THREADS) * job.accelerators + job.decode_thread_count

    def take_tally(self) -> Tally:
        tally = super().take_tally()
        return replace(tally, decoded_bytes=None) if self.own_reader or self.spec.encoded else tally

    @abstractmethod
    def _pieces(self, epoch: int, shard: int, start_step: int) -> tuple[list[Prefetcher[Any]], Pieces]:
        """The stages before the framework, and the pieces that come out of it, which may raise `GraphError`."""

    def _start(self, epoch: int, shard: int, start_step: int) -> Stream:
        stages, pieces = self._pieces(epoch, shard, start_step)
        batches = Prefetcher[Batch](self._batches(pieces, epoch, shard, start_step), self.depth)
        return ThreadedStream(batches, [*stages, batches])

    def _read_in_python(self, epoch: int, shard: int, start_step: int) -> Prefetcher[Batch]:
        """Samples as they are stored, for files that the framework cannot read. It decodes and transforms them."""
        job = self.job
        plain = replace(job, transforms=(), layout="NHWC", dtype=None if job.transforms else job.dtype)
        fetchers = [Fetcher(plain, self.counter) for _ in range(self.stream_readers)]
        load = partial(Fetcher.load_encoded if self.spec.encoded else Fetcher.load, epoch=epoch)
        return Prefetcher(bounded_blocks(job, epoch, shard, start_step), self.stream_readers + 1, fetchers, load)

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

    def _batches(self, pieces: Pieces, epoch: int, shard: int, start_step: int) -> Pieces:
        job, step = self.job, start_step
        dtype = job.result_dtype(self.spec.dtype)
        with closing(pieces):
            try:
                for batch in rebatch(job, shard, start_step, pieces):
                    # Frameworks round, wrap or saturate as they please, so casts to integers are left to NumPy.
                    yield Batch(resampling.cast(batch.data, dtype), batch.labels, batch.ids)
                    step += 1
            except GraphError as error:
                if call := _FAILED_CALL.search(str(error)):  # checked first, since a second read may succeed
                    raise_if_storage_failed(call[1], OSError(_ERRNO_OF_TEXT[call[2]], call[2]))
                suspects = _read_again(job, epoch, shard, step, self.fails_ahead)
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
    """Applies the job's layout to samples that pass through the framework untransformed."""
    if job.layout == "NCHW" and samples.ndim == 4:
        return np.ascontiguousarray(samples.transpose(0, 3, 1, 2))
    return samples


def stored_fill(fill: float, dtype: np.dtype) -> float:
    """A warp's fill value, rounded to the samples' type."""
    return fill if dtype.kind == "f" else float(resampling.rounded(np.array(fill, np.float64), dtype))


def fits_float32(dtype: np.dtype) -> bool:
    return dtype.kind != "c" and np.can_cast(dtype, np.float32)


def check_like_first(job: Job, sample: NDArray, sample_id: int, dtype: np.dtype, axes: int | None) -> None:
    """A framework's graph is built for the type and the number of axes of the first file."""
    if sample.dtype != dtype or axes not in (None, sample.ndim):
        raise Misfit(
            f"{path_of(job, sample_id)} gives {sample.dtype} of shape {sample.shape}, but this loader needs the type "
            "and the number of axes of the first file. Use the loader native."
        )


def _stored_spec(job: Job) -> SampleSpec:
    """The samples that go into the framework. If the reader has no spec, the first sample is read to find it."""
    if not job.decode:
        return SampleSpec(np.dtype(np.uint8), (job.handed_bytes,))
    if job.index.reader.spec:
        return job.index.reader.spec
    with closing(Fetcher(job, Counter())) as fetcher:
        sample = fetcher.read_span(*job.index.locate(0), 1).data[0]
    return IMAGE_SPEC if isinstance(sample, bytes) else SampleSpec(sample.dtype, (None,) * sample.ndim)


def readers_per_accelerator(job: Job) -> int:
    return job.share_of(job.read_threads or 0) or job.cores_per_accelerator


def _check_axes(transform: Transform, spec: SampleSpec) -> None:
    """Asks the engine whether the transform fits the samples' number of axes, which is fixed in the graph."""
    shape = [_LARGE_SIDE] * len(spec.shape)
    if isinstance(transform, Normalize) and shape:
        shape[-1] = 3 if spec.encoded else len(transform._packed().numbers) // 2
    try:
        _engine.Geometry([transform], 0).steps(0, 0, shape)
    except DataError:
        samples = "RGB images" if spec.encoded else f"samples of {len(shape)} axes"
        raise ConfigError(f"{transform} does not fit this dataset's {samples}. Change or remove it.") from None


def _read_again(job: Job, epoch: int, shard: int, step: int, ahead: int) -> Iterable[int]:
    """Loads a step's batch in Python and reads `ahead` more samples, so that a damaged file raises its own error.

    Returns the ids that were loaded, if all are sound.
    """
    blocks, pieces = bounded_blocks(job, epoch, shard, step), list[Batch]()
    with closing(Fetcher(job, Counter())) as fetcher:
        while sum(len(piece.ids) for piece in pieces) < job.batch_samples(step, shard):
            pieces.append(fetcher.load(next(blocks), epoch))
        while ahead > 0 and (block := next(blocks, None)):
            ahead -= sum(len(fetcher.read_span(*span).data) for span in block.spans.tolist())
    next(rebatch(job, shard, step, pieces))  # raises if the samples differ in shape
    return [sample_id for piece in pieces for sample_id in piece.ids.tolist()]


def _listed(job: Job, ids: Iterable[int]) -> str:
    paths = list(dict.fromkeys(path_of(job, sample_id) for sample_id in ids))
    named = " or ".join(paths[:_NAMED_FILES])
    more = len(paths) - _NAMED_FILES
    return f"{named} or one of {more} more files (batch size 1 tells which)" if more > 0 else named
