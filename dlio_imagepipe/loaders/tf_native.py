"""The engine behind a TensorFlow op, whose output tensor is the engine's batch buffer."""

import atexit
import math
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import Any

import numpy as np

from .. import _engine
from ..core.errors import ConfigError
from ..core.launch_environment import local_rank
from ..cuda.device_memory import open_gpu
from ..cuda.driver import NoGpuError
from ..cuda.page_locks import PageLocks
from ..readers.base import SampleSpec
from .base import Batch, Stream, needs_package
from .job import Job
from .native import NativeLoader, NativeStream

with needs_package("tf_native", "tensorflow", "pip install tensorflow"):
    import tensorflow as tf

    from ..core.tf_library import CPU, as_numpy, check_dtype, native_ops, refuse_inherited_runtime, runtime_is_inherited

_CALL_BYTES = 2 << 20  # an eager call takes about as long as reading 512 KiB from the page cache
_MAX_STEPS_IN_A_CALL = 16
_DEVICE_BATCHES = 2
_HELD_BY_TENSORFLOW = 5  # host buffers in its prefetch queue, its copies and the step


class TfNativeStream(NativeStream):
    def __init__(self, loader: "TfNativeLoader", cursor: _engine.ShardCursor, epoch: int, start_step: int) -> None:
        job, together = loader.job, loader.steps_per_call
        first_call, self._steps_to_drop = divmod(start_step, together)
        super().__init__(loader, cursor.stream_at(epoch, first_call))
        self._cursor = cursor
        self._epoch = epoch
        self._calls = iter(range(first_call, math.ceil(job.steps / together)))
        self._steps_left = job.steps - start_step
        self._dtype = loader.dtype
        self._call_lock, self._at_exit = loader.call_lock, loader.at_exit
        self._batches: deque[Batch] = deque()

    def __next__(self) -> Batch:
        if self._steps_left <= 0:
            raise StopIteration
        if not self._batches:
            self._split_next_output()
        self._steps_left -= 1
        return self._batches.popleft()

    def next_tensors(self) -> Any:
        call = next(self._calls)
        with tf.device(CPU):  # or the three numbers would be made on the first GPU, and copied back
            return native_ops().dlio_imagepipe_next_batch(self._cursor.handle, self._epoch, call, dtype=self._dtype)

    def ready(self) -> int:
        return min(len(self._batches) + super().ready() * self._loader.steps_per_call, self._steps_left)

    def close(self) -> None:
        self._steps_left = 0
        self._batches.clear()
        super().close()

    def _split_next_output(self) -> None:
        # The wait is here because inside the op Ctrl-C has no effect, and a DataError would lose its type.
        if not self._stream.wait():
            raise StopIteration
        with self._call_lock:
            if not self._at_exit.alive:
                raise StopIteration
            data, labels, ids = map(as_numpy, self.next_tensors())
        size = self._loader.job.batch_size
        for step in range(self._steps_to_drop, self._loader.steps_per_call):
            part = slice(step * size, (step + 1) * size)
            self._batches.append(Batch(data[part], labels[part], ids[part]))
        self._steps_to_drop = 0


class TfNativeLoader(NativeLoader):
    name = "tf_native"

    def __init__(self, job: Job, *, for_graph: bool = False) -> None:
        spec = job.output_spec()
        if spec is None:
            raise ConfigError(
                f"The loader tf_native must know the samples' type, which the reader {job.index.reader.name} does not "
                "give. Set the reader's `spec`, or use the loader native."
            )
        check_dtype(spec.dtype)
        self._inherited_runtime = runtime_is_inherited()
        native_ops()
        super().__init__(job, 1 if for_graph else _steps_in_one_call(job, spec))
        self.dtype = tf.as_dtype(spec.dtype)
        self._sample_shape = spec.shape
        self._graph_cursors: list[_engine.ShardCursor] = []
        self._page_locks: PageLocks | None = None
        self._graph_epoch: int | None = None  # the epoch of the latest pass over a dataset
        self._owner = os.getpid()
        self.call_lock = threading.RLock()
        self.at_exit = weakref.finalize(self, _wait_for_call, self.call_lock, self._owner)

    @property
    def route(self) -> str:
        together = f", {self.steps_per_call} small batches a call" if self.steps_per_call > 1 else ""
        return f"TensorFlow op{together}; {super().route}"

    def prepare(self) -> None:
        """TensorFlow sets up its devices at the first op."""
        cursor = self._pipeline.cursor(0)
        with tf.device(CPU):
            native_ops().dlio_imagepipe_next_epoch(cursor.handle)

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        return TfNativeStream(self, self._pipeline.cursor(shard), epoch, start_step)

    def dataset(self, shard: int, start_epoch: int, to_gpu: bool) -> tf.data.Dataset:
        """Each iterator takes the next epoch."""
        if gpus := gpu_names():
            refuse_inherited_runtime("A dataset on a host with a GPU", "`epoch` works in any process")
        job, cursor = self.job, self._pipeline.cursor(shard)
        if not self._graph_cursors:
            atexit.register(self.close)  # which also keeps the loader alive for the graph
        self._graph_cursors.append(cursor)
        size = fixed_batch_size(job, shard)

        def batch(epoch: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            data, labels, _ = native_ops().dlio_imagepipe_next_batch(cursor.handle, epoch, step, dtype=self.dtype)
            data.set_shape((size, *self._sample_shape))
            labels.set_shape((size,))
            return data, labels

        def epoch_batches(_: tf.Tensor) -> tf.data.Dataset:
            epoch = native_ops().dlio_imagepipe_next_epoch(cursor.handle) + start_epoch
            if job.on_error == "skip":
                return self._with_skip_warnings(epoch, batch)
            return tf.data.Dataset.range(job.steps).map(lambda step: batch(epoch, step))

        dataset = unsharded(tf.data.Dataset.range(1).flat_map(epoch_batches), job.steps)
        if self._inherited_runtime:  # TensorFlow's shared pools have no threads here
            options = tf.data.Options()
            options.threading.private_threadpool_size = job.cores
            options.threading.max_intra_op_parallelism = 1
            dataset = dataset.with_options(options)
        if gpus:
            self._lock_pages(shard, start_epoch)
        return on_gpu(dataset) if to_gpu else dataset

    def close(self) -> None:
        if os.getpid() != self._owner:  # at the exit of a forked child
            return
        atexit.unregister(self.close)
        self._graph_cursors.clear()
        super().close()
        if self._page_locks:
            self._page_locks.close()
        self._warn_of_last_pass()

    def _with_skip_warnings(self, epoch: tf.Tensor, batch: Callable[[tf.Tensor, tf.Tensor], Any]) -> tf.data.Dataset:
        """A pass warns with its last batch, since Keras asks for no more. An unfinished one warns at the next."""
        loader = weakref.ref(self)  # TensorFlow keeps a Python function for as long as the process lives

        def warn(epoch: np.int64) -> np.int64:
            if alive := loader():
                alive._warn_of_last_pass(int(epoch))
            return epoch

        def last_batch(step: tf.Tensor) -> Any:
            tensors = batch(begun, step)
            with tf.control_dependencies(tensors):
                warned = tf.numpy_function(warn, [begun], tf.int64)
            with tf.control_dependencies([warned]):
                return tuple(map(tf.identity, tensors))

        begun, last = tf.reshape(tf.numpy_function(warn, [epoch], tf.int64), []), self.job.steps - 1
        earlier = tf.data.Dataset.range(last).map(lambda step: batch(begun, step))
        return earlier.concatenate(tf.data.Dataset.range(last, last + 1).map(last_batch))

    def _warn_of_last_pass(self, current_epoch: int | None = None) -> None:
        epoch, self._graph_epoch = self._graph_epoch, current_epoch
        if epoch is not None:
            self.warn_of_skips_and_retries(epoch)

    def _lock_pages(self, shard: int, epoch: int) -> None:
        if self._page_locks:
            return
        try:
            self._page_locks = PageLocks(open_gpu().driver, self.batch_pool())
        except NoGpuError as reason:
            warnings.warn(
                f"Batches cannot be page-locked, so copies to the GPU will be slower: {reason}.", stacklevel=4
            )
            return
        self._page_locks.reserve(self._batch_bytes(shard, epoch), self.job.queue_batches + _HELD_BY_TENSORFLOW)

    def _batch_bytes(self, shard: int, epoch: int) -> int:
        """The size of a batch. If only the files tell the shape, the first batch is read to find it."""
        if None not in self._sample_shape:
            return self.job.batch_size * math.prod(side or 0 for side in self._sample_shape) * self.dtype.size
        with closing(super().stream(epoch, shard)) as stream:
            return next(stream).data.nbytes


def _wait_for_call(call_lock: AbstractContextManager[bool], owner: int) -> None:
    """A daemon thread that is inside TensorFlow when Python exits aborts the process."""
    if os.getpid() == owner:  # in a forked child, a lock that a thread held is never released
        with call_lock:
            pass


def _steps_in_one_call(job: Job, spec: SampleSpec) -> int:
    """Calling an op takes longer than filling a tiny batch from a chunk that is in memory anyway."""
    if job.access == "random" or job.prefetch or not job.decode or None in spec.shape:
        return 1
    batch_bytes = job.batch_size * math.prod(side or 1 for side in spec.shape) * spec.dtype.itemsize
    return min(max(_CALL_BYTES // batch_bytes, 1), _MAX_STEPS_IN_A_CALL)


def gpu_names() -> list[str]:
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def fixed_batch_size(job: Job, shard: int) -> int | None:
    return job.batch_size if job.batch_samples(job.steps - 1, shard) == job.batch_size else None


def unsharded(dataset: tf.data.Dataset, steps: int) -> tf.data.Dataset:
    """With its length known, and kept whole by a distribution strategy, since the plan shards."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)


def on_gpu(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Prefetched to this rank's GPU, if there is one. A strategy prefetches to its own devices."""
    if not (gpus := gpu_names()) or tf.distribute.has_strategy():
        return dataset
    device, options = gpus[local_rank() % len(gpus)], tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # that queue would outgrow the page-locked buffers
    moved = dataset.with_options(options).apply(tf.data.experimental.prefetch_to_device(device, _DEVICE_BATCHES))
    moved.cardinality = dataset.cardinality  # which the move forgets, and no GPU kernel can assert
    return moved
