"""Stock tf.data. Python hands it the plan a block at a time, and the samples of formats that it has no op for."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...core.tf_library import CPU, as_numpy, check_dtype, refuse_inherited_runtime
from ..base import Batch, Concurrency
from ..common.decoding import JPEG_CHECK_NOTE
from ..common.fetching import fetches_by_library
from ..common.graph_loader import GraphError, GraphLoader, Pieces, readers_per_accelerator, release_frames
from ..common.prefetch import Prefetcher
from ..job import Job
from ..plan import bounded_blocks
from .sources import Files, FromPython, Records, Source
from .transforms import decode_and_transform, takes

_INTERLEAVED_A_READER = 3  # a parallel interleave starts two more inputs for each one in its cycle
_CALLS_A_THREAD = 4  # samples in flight; with fewer, threads would idle behind one slow sample


@dataclass
class _Rows:
    """One iterator's input. An exception is kept here until the end, since TensorFlow would change its type."""

    rows: Iterator[tuple[Any, ...]]
    error: Exception | None = None

    def next_row(self) -> tuple[Any, ...] | None:
        try:
            return next(self.rows, None)
        except Exception as error:
            self.error = error
            return None


class TensorflowLoader(GraphLoader):
    name = "tensorflow"
    framework = "TensorFlow"

    def __init__(self, job: Job) -> None:
        refuse_inherited_runtime("The loader tensorflow", "The loader native works in any process")
        super().__init__(job)
        check_dtype(self.spec.dtype)
        self._check_transforms(takes)
        self._source = _source_class(job)(job, self.spec, self.stream_readers)
        self.own_reader = self._source.name
        self._inputs: dict[int, _Rows] = {}  # by the number that each iterator's dataset is built with
        self._numbers = itertools.count()
        with tf.device(CPU):
            decoders = _thread_pool("decode", job.decode_thread_count)
            readers = _thread_pool("read", self.readers) if self.own_reader else decoders
            # Traced once, so that no epoch pays for it.
            build = tf.function(partial(_dataset, self._source, self._inputs, readers, decoders), autograph=False)
            self._dataset = build.get_concrete_function(tf.TensorSpec([], tf.int64))

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        """A parallel interleave has threads of its own, beside the pool."""
        readers = readers_per_accelerator(job) * job.accelerators
        interleaving = (_INTERLEAVED_A_READER + 1) * readers if _source_class(job) is Records else 0
        return super().threads_needed(job) + interleaving

    @property
    def route(self) -> str:
        reader = self.own_reader or f"numpy_function, fed by the Python {self.job.index.reader.name} reader"
        return f"tf.data: {reader}" + (f"; TensorFlow's decoders; {JPEG_CHECK_NOTE}" if self.spec.encoded else "")

    @property
    def concurrency(self) -> Concurrency:
        job, threads = self.job, self.job.decode_thread_count
        readers = self.stream_readers
        blocks = _INTERLEAVED_A_READER * readers if isinstance(self._source, Records) else readers + 1
        reading = 2 * readers if isinstance(self._source, Files) else blocks * job.batch_size
        lookahead = self.depth * job.batch_size + _CALLS_A_THREAD * job.share_of(threads) + reading
        return Concurrency(self.readers, threads, self.depth, lookahead, self._read_setting)

    def _pieces(self, epoch: int, shard: int, start_step: int) -> tuple[list[Prefetcher[Any]], Pieces]:
        if self.own_reader:
            return [], self._run(bounded_blocks(self.job, epoch, shard, start_step), epoch)
        stored = self._read_in_python(epoch, shard, start_step)
        return [stored], self._run(stored, epoch)

    def _run(self, items: Iterable[Any], epoch: int) -> Pieces:
        number = next(self._numbers)
        given = self._inputs[number] = _Rows(self._source.rows(items, epoch))
        try:
            with tf.device(CPU):
                iterator = iter(self._dataset(tf.constant(number, tf.int64)).with_options(_options()))
            while True:
                yield Batch(*map(as_numpy, iterator.get_next()))
        except tf.errors.OpError as error:
            release_frames(error)
            if not isinstance(error, tf.errors.OutOfRangeError):
                raise GraphError(_cause_in(error.message)) from None
        finally:
            del self._inputs[number]
            # Its destructor waits for the pools, and would hang if the garbage collector ran it on a pool's thread.
            iterator = None
        if given.error:
            raise given.error


def _source_class(job: Job) -> type[Source]:
    reader = job.index.reader
    if job.preprocess_seconds[0] or not job.storage.is_mounted:  # TensorFlow cannot sleep, or use our stores
        return FromPython
    if reader.framework_reader == "tfrecord" and reader.spec:
        return Records
    whole_files = job.index.layouts is None and not fetches_by_library(job)
    return Files if whole_files or reader.framework_reader == "file" else FromPython


def _rows(source: Source, inputs: dict[int, _Rows], number: tf.Tensor) -> tf.data.Dataset:
    """Avoids `from_generator`, whose op lowers malloc's mmap threshold, so that each image would cost page faults."""
    specs = tf.nest.flatten(source.signature)
    dtypes = [spec.dtype for spec in specs]

    def next_fields(number: int) -> list[Any]:
        """Whether there was a row, and then its fields."""
        given = inputs.get(int(number))
        if row := given and given.next_row():
            return [True, *tf.nest.flatten(row)]
        return [False, *(np.empty(0, dtype.as_numpy_dtype) for dtype in dtypes)]

    def as_row(found: tf.Tensor, *fields: tf.Tensor) -> Any:
        shaped = [tf.ensure_shape(field, spec.shape) for field, spec in zip(fields, specs, strict=True)]
        return tf.nest.pack_sequence_as(source.signature, shaped)

    calls = tf.data.Dataset.from_tensors(number).repeat()
    fields = calls.map(lambda number: tuple(tf.numpy_function(next_fields, [number], [tf.bool, *dtypes])))
    return fields.take_while(lambda found, *fields: tf.reshape(found, [])).map(as_row)


def _dataset(source: Source, inputs: dict[int, _Rows], readers: Any, decoders: Any, number: Any) -> tf.data.Dataset:
    def decode(stored: tf.Tensor, label: tf.Tensor, sample_id: tf.Tensor, epoch: tf.Tensor) -> tuple[tf.Tensor, ...]:
        sample, label = source.parse(stored, label)
        return decode_and_transform(source.job, sample, epoch, sample_id), label, sample_id

    rows = _rows(source, inputs, number)
    if isinstance(source, FromPython) and not source.decodes_or_transforms:
        return _on_pool(rows.map(lambda data, labels, ids, epoch: (data, labels, ids)), decoders)
    calls = _CALLS_A_THREAD * source.job.share_of(source.job.decode_thread_count)
    samples = _on_pool(source.samples(rows), readers).map(decode, num_parallel_calls=calls)
    return _on_pool(samples.batch(source.job.batch_size), decoders)


def _options() -> tf.data.Options:
    options = tf.data.Options()
    options.autotune.enabled = False  # it would size the pipeline for all of the host's cores
    options.experimental_optimization.inject_prefetch = False
    options.deterministic = True
    return options


def _thread_pool(work: str, threads: int) -> Any:
    """All streams share a pool, and so one budget. TensorFlow never ends a pool, so later loaders reuse it."""
    return tf.raw_ops.ThreadPoolHandle(num_threads=threads, display_name=work, shared_name=f"dlio_{work}_{threads}")


def _on_pool(dataset: tf.data.Dataset, pool: Any) -> tf.data.Dataset:
    specs = tf.nest.flatten(dataset.element_spec)
    variant = tf.raw_ops.ThreadPoolDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        thread_pool=pool,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    return tf.data.experimental.from_variant(variant, dataset.element_spec)


def _cause_in(message: str) -> str:
    return " ".join(message.rpartition("}} ")[2].partition("[Op:")[0].split())
