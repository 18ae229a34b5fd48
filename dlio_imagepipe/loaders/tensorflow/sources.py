"""tf.data's sources. Each takes a row from Python for each block, and gives (sample, label, id, epoch)."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ...readers.base import SampleSpec
from ...readers.layout import record_offsets
from ..base import Batch
from ..common.graph_loader import check_like_first, in_layout
from ..common.open_files import check_unchanged
from ..common.rebatching import as_arrays
from ..job import Job
from ..plan import Block, path_of, planned_labels

_STRINGS, _NUMBERS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)


class Source(ABC):
    """`rows` runs in Python. `samples` builds the part of the graph that reads the rows' samples."""

    name: str | None = None  # of TensorFlow's reader, if one reads the files
    _data_spec: Any

    def __init__(self, job: Job, spec: SampleSpec, readers: int) -> None:
        self.job, self.spec, self.readers = job, spec, readers
        self.decodes_or_transforms = spec.encoded or bool(job.transforms)

    @property
    def signature(self) -> tuple[Any, ...]:
        """The types of a row: the samples or where to read them, then their labels, ids and epochs."""
        return (self._data_spec, _NUMBERS, _NUMBERS, _NUMBERS)

    @abstractmethod
    def rows(self, items: Iterable[Any], epoch: int) -> Iterator[tuple[Any, ...]]: ...

    def samples(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        return rows.unbatch()

    def parse(self, stored: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return stored, label

    def _head_bytes(self, data: tf.Tensor) -> tf.Tensor:
        head = tf.strings.substr(data, 0, self.job.head_bytes)
        return tf.io.decode_raw(head, tf.uint8, fixed_length=self.job.handed_bytes)


class Files(Source):
    name = "tf.io.read_file"
    _data_spec = _STRINGS

    def rows(self, items: Iterable[Block], epoch: int) -> Iterator[tuple[Any, ...]]:
        for block in items:
            paths = np.array([os.fsencode(path_of(self.job, sample_id)) for sample_id in block.ids.tolist()], object)
            yield _row(paths, planned_labels(self.job, block), block.ids, epoch)

    def samples(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        def read(path: tf.Tensor, *tags: tf.Tensor) -> tuple[tf.Tensor, ...]:
            data = tf.io.read_file(path)
            return (data if self.job.decode else self._head_bytes(data), *tags)

        return rows.unbatch().map(read, num_parallel_calls=2 * self.readers)


class Records(Source):
    """A TFRecordDataset for each span, from the offset that the index gives."""

    name = "TFRecordDataset, which always checks checksums"
    _data_spec = ((_STRINGS, _STRINGS, _NUMBERS, _NUMBERS, _NUMBERS), _NUMBERS, tf.TensorSpec([], tf.int64))

    def rows(self, items: Iterable[Block], epoch: int) -> Iterator[tuple[Any, ...]]:
        checked: set[int] = set()
        for block in items:
            for file in set(block.spans[:, 0].tolist()) - checked:
                check_unchanged(self.job.index, file)
                checked.add(file)
            paths, compressions, *numbers = zip(*(self._span(*span) for span in block.spans.tolist()), strict=True)
            spans = (np.array(paths, object), np.array(compressions, object), *np.array(numbers, np.int64))
            data = (spans, block.sources, block.spans[:, 2].sum())
            yield _row(data, planned_labels(self.job, block), block.ids, epoch)

    def samples(self, rows: tf.data.Dataset) -> tf.data.Dataset:
        def block(head: Any, *tags: tf.Tensor) -> tf.data.Dataset:
            spans, sources, count = head

            def ordered(records: tf.Tensor) -> tuple[tf.Tensor, ...]:
                tf.debugging.Assert(tf.size(records, tf.int64) == count, ["a file has another number of records"])
                return (tf.gather(records, sources), *tags)

            records = tf.data.Dataset.from_tensor_slices(spans).flat_map(_records)
            # One batch of all the block's records, even if there are none, so that `ordered` checks their count.
            none = tf.data.Dataset.from_tensors(tf.constant([], tf.string))
            return records.batch(count + 1).concatenate(none).take(1).map(ordered)

        return rows.interleave(block, self.readers, num_parallel_calls=self.readers).unbatch()

    def parse(self, stored: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.job.decode:
            return self._head_bytes(stored), label
        index, options = self.job.index, self.job.index.reader.options
        assert index.reader.spec is not None
        dtype = index.reader.spec.dtype
        string, has_shape_features = tf.io.FixedLenFeature([], tf.string), index.reader.has_shape_features
        features = {options.key: string}
        if dtype != np.uint8 and not has_shape_features:
            features[options.key] = tf.io.FixedLenSequenceFeature([], tf.as_dtype(dtype), allow_missing=True)
        if has_shape_features:
            features[f"{options.key}/dtype"] = string
            features[f"{options.key}/shape"] = tf.io.FixedLenFeature([len(self.spec.shape)], tf.int64)
        if options.label_key:
            features[options.label_key] = tf.io.FixedLenFeature([], tf.int64)
        parsed = tf.io.parse_single_example(stored, features)
        if options.label_key and index.sample_labels is None:
            label = parsed[options.label_key]
        sample = parsed[options.key]
        if has_shape_features:
            tf.debugging.Assert(parsed[f"{options.key}/dtype"] == dtype.name, ["a record has another type"])
            elements = tf.reshape(tf.io.decode_raw(sample, tf.uint8), [-1, dtype.itemsize])  # decode_raw lacks uint32
            shape = tf.maximum(parsed[f"{options.key}/shape"], 0)  # reshape would infer a side of -1
            sample = tf.reshape(tf.bitcast(elements, tf.as_dtype(dtype)), shape)
        elif not self.spec.encoded:
            sample = tf.io.decode_raw(sample, tf.uint8) if dtype == np.uint8 else sample
            tf.debugging.Assert(tf.size(sample) > 0, ["a record's feature is empty"])
        return sample, label

    def _span(self, file: int, first: int, count: int) -> tuple[bytes, bytes, int, int, int]:
        """Path, compression, offset, and the records to skip and to take."""
        index = self.job.index
        path, layout = os.fsencode(index.path(file)), index.layout(file)
        if layout is None:  # read one extra record, to detect a file that has more than expected
            return path, b"GZIP" if index.reader.gzipped else b"", 0, 0, count + 1
        offsets = record_offsets(layout)
        return (path, b"GZIP", 0, first, count) if offsets is None else (path, b"", int(offsets[first]), 0, count)


class FromPython(Source):
    """Samples that our readers fetched. If the graph has no work on them, whole blocks pass, which is far quicker."""

    @property
    def _data_spec(self) -> Any:
        if self.spec.encoded:
            return _STRINGS
        if self.decodes_or_transforms:
            return tf.TensorSpec([None] * (len(self.spec.shape) + 1), self.spec.dtype)
        return tf.TensorSpec(None, self.job.result_dtype(self.spec.dtype))

    def rows(self, items: Iterable[Batch], epoch: int) -> Iterator[tuple[Any, ...]]:
        if self.spec.encoded:
            yield from (_row(np.array(piece.data, object), piece.labels, piece.ids, epoch) for piece in items)
            return
        dtype = self.spec.dtype if self.decodes_or_transforms else self.job.result_dtype(self.spec.dtype)
        axes = len(self.spec.shape) if self.decodes_or_transforms else None
        for piece in chain.from_iterable(map(as_arrays, items)):
            check_like_first(self.job, piece.data[0, ...], piece.ids[0], dtype, axes)
            yield _row(
                piece.data if self.decodes_or_transforms else in_layout(self.job, piece.data),
                piece.labels,
                piece.ids,
                epoch,
            )


def _row(data: Any, labels: NDArray, ids: NDArray, epoch: int) -> tuple[Any, ...]:
    return data, labels, ids, np.full(len(ids), epoch, np.int64)


def _records(path: Any, compression: Any, offset: Any, skip: Any, count: Any) -> tf.data.Dataset:
    """Only the raw op takes an offset. Without a buffer it reads no byte past the span."""
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=tf.constant(0, tf.int64), byte_offsets=offset
    )
    return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string)).skip(skip).take(count)
