"""The engine behind a TensorFlow op, whose output tensor is the engine's batch buffer."""

import atexit
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .. import _engine
from ..errors import ConfigError
from .base import Batch, Stream
from .job import Job
from .native import NativeLoader, NativeStream
from .tf_library import native_ops


class TfNativeStream(NativeStream):
    def __init__(self, loader: "TfNativeLoader", feed: _engine.Feed, epoch: int, start_step: int) -> None:
        super().__init__(loader, feed.stream_at(epoch, start_step))
        self._feed = feed
        self._epoch = epoch
        self._steps = iter(range(start_step, loader.job.steps))
        self._dtype = loader.dtype

    def __next__(self) -> Batch:
        return Batch(*map(as_numpy, self.next_tensors()))

    def next_tensors(self) -> Any:
        step = next(self._steps)
        # Inside the op Ctrl-C is not heard, and a DataError would lose its type.
        if not self._stream.wait():
            raise StopIteration
        return native_ops().dlio_imagepipe_next_batch(self._feed.handle, self._epoch, step, dtype=self._dtype)

    def close(self) -> None:
        self._steps = iter(())
        super().close()


class TfNativeLoader(NativeLoader):
    name = "tf_native"

    def __init__(self, job: Job) -> None:
        spec = job.output_spec()
        if spec is None:
            raise ConfigError(
                f"The loader tf_native must know the samples' type, which the reader {job.index.reader.name} does not "
                "give. Set the reader's `spec`, or use the loader native."
            )
        if spec.dtype.char in "gG":
            raise ConfigError(f"TensorFlow has no type for {spec.dtype}. Use the loader native.")
        native_ops()
        super().__init__(job)
        self.dtype = tf.as_dtype(spec.dtype)
        self._sample_shape = spec.shape
        self._graph_feeds: list[_engine.Feed] = []

    @property
    def route(self) -> str:
        return f"TensorFlow op; {super().route}"

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        return TfNativeStream(self, self._pipeline.feed(shard), epoch, start_step)

    def dataset(self, shard: int, start_epoch: int) -> tf.data.Dataset:
        """Each iterator takes the next epoch."""
        job, feed = self.job, self._pipeline.feed(shard)
        if not self._graph_feeds:
            atexit.register(self.close)  # which also keeps the loader alive for the graph
        self._graph_feeds.append(feed)
        size = job.batch_size if job.batch_samples(job.steps - 1, shard) == job.batch_size else None

        def batch(epoch: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            data, labels, _ = native_ops().dlio_imagepipe_next_batch(feed.handle, epoch, step, dtype=self.dtype)
            data.set_shape((size, *self._sample_shape))
            labels.set_shape((size,))
            return data, labels

        def epoch_batches(_: tf.Tensor) -> tf.data.Dataset:
            epoch = native_ops().dlio_imagepipe_next_epoch(feed.handle) + start_epoch
            return tf.data.Dataset.range(job.steps).map(lambda step: batch(epoch, step))

        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF  # the plan shards
        dataset = tf.data.Dataset.range(1).flat_map(epoch_batches)
        return dataset.apply(tf.data.experimental.assert_cardinality(job.steps)).with_options(options)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._graph_feeds.clear()
        super().close()


class _Writable:
    def __init__(self, array: NDArray) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def as_numpy(tensor: tf.Tensor) -> NDArray:
    """The memory of a tensor that nothing else uses, writable. `Tensor.numpy()` would copy it."""
    return np.asarray(_Writable(np.asarray(memoryview(tensor))))
