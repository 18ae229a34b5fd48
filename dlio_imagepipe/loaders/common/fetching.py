"""Turns a block of the plan into samples, on one Python thread or in one worker process."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError, StorageError
from ...core.limits import MAX_FILES_SEARCHED
from ...readers.base import Samples
from ...readers.layout import have_byte_ranges
from ...storage.base import File
from ...storage.failures import damaged, reading
from ..base import Batch
from ..job import Job
from ..plan import Block
from .counting import Counter
from .decoding import Decoder, Misfit
from .open_files import OpenFiles, check_stamp, check_unchanged

_PREPROCESS_TIME = (1 << 16) + 3  # selects the random stream of the sleeps, as in native/engine/random.h


def fetches_by_library(job: Job) -> bool:
    """Whether the format's library is needed. If not, plain reads fetch the samples' byte ranges."""
    layouts = job.index.layouts
    opaque = layouts is not None and not have_byte_ranges(layouts.words, layouts.starts[:-1])
    return job.decode or job.checks_checksums or opaque


def bytes_counted(job: Job) -> Literal["reads", "rchar"]:
    return "rchar" if fetches_by_library(job) and not job.index.reader.uses_opener else "reads"


def transfer_bytes(job: Job) -> int | None:
    return None if fetches_by_library(job) else job.transfer_bytes


class Fetcher:
    """Reads, decodes and, with on_error="skip", replaces damaged samples. Each thread or worker has its own."""

    cancelled = False  # another thread sets this to end a block early

    def __init__(self, job: Job, counter: Counter) -> None:
        self._job = job
        self._counter = counter
        self._files = OpenFiles(job.index, counter)
        self._decoder = Decoder(job)
        self._by_library = fetches_by_library(job)
        self._transfer = memoryview(bytearray(transfer_bytes(job) or 0))
        self._substitute_ids: dict[int, int] = {}  # maps each damaged id to its substitute

    def load(self, block: Block, epoch: int) -> Batch:
        """The block's samples in the order of delivery: an array where they are alike, else a list."""
        pieces = [piece for span in block.spans.tolist() for piece in self._load_or_replace(epoch, *span)]
        labels = np.concatenate([piece.labels for piece in pieces])[block.sources]
        ids = np.concatenate([piece.ids for piece in pieces])[block.sources]
        arrays = [piece.data for piece in pieces if isinstance(piece.data, np.ndarray)]
        if len(arrays) == len(pieces) and len({(array.shape[1:], array.dtype) for array in arrays}) == 1:
            data = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            in_order = np.array_equal(block.sources, np.arange(len(data)))
            return Batch(np.require(data if in_order else data[block.sources], requirements=("C", "W")), labels, ids)
        samples = [sample for piece in pieces for sample in piece.data]
        chosen = [samples[source] for source in block.sources.tolist()]
        if len({(sample.shape, sample.dtype) for sample in chosen}) > 1:
            return Batch(chosen, labels, ids)
        return Batch(np.stack(chosen, out=np.empty((len(chosen), *chosen[0].shape), chosen[0].dtype)), labels, ids)

    def load_encoded(self, block: Block, epoch: int) -> Batch:
        """The block's images as the bytes of their files, for a framework that decodes them."""
        self._preprocess(epoch, block.ids)
        spans = [self.read_span(*span) for span in block.spans.tolist()]
        images = [image for span in spans for image in span.data]
        labels = np.concatenate([np.asarray(span.labels) for span in spans])
        return Batch([images[source] for source in block.sources.tolist()], labels[block.sources], block.ids)

    def close(self) -> None:
        self._files.close()

    def read_span(self, file: int, first: int, count: int) -> Samples:
        """A span as its reader gives it, with the label that each sample is to have."""
        if self.cancelled:
            raise CancelledError
        index, first_id = self._job.index, self._job.index.first_id(file) + first
        samples = self._files.read(file, first, count) if self._by_library else self._fetch_bytes(file, first, count)
        if index.sample_labels is not None:
            return Samples(samples.data, np.asarray(index.sample_labels[first_id : first_id + count]))
        if samples.labels is None or not self._job.decode:  # without decoding, no loader parses a record's label
            return Samples(samples.data, np.full(count, index.folder_label(file), np.int64))
        return samples

    def _preprocess(self, epoch: int, ids: NDArray[np.int64]) -> None:
        """Each sample sleeps as long as it would in the engine."""
        if sleeps := self._job.preprocess_sleeps:
            draws = _engine.draws(self._job.seed, epoch, ids, _PREPROCESS_TIME)[:, 0]
            self._counter.preprocess(sum(sleeps[int(draw * len(sleeps))] for draw in draws))

    def _load_span(self, epoch: int, file: int, first: int, count: int) -> Batch:
        job, path = self._job, self._job.index.path(file)
        ids = np.arange(start := job.index.first_id(file) + first, start + count, dtype=np.int64)
        samples = self.read_span(file, first, count)
        assert samples.labels is not None
        self._preprocess(epoch, ids)
        if not job.decode:
            return Batch(first_bytes(samples.data, job), samples.labels, ids)
        with self._counter.timed("decode", path) as decoded_sizes:
            if isinstance(samples.data, np.ndarray) and self._decoder.leaves_unchanged(samples.data):
                self._decoder.check_dtype(samples.data.dtype, path)
                decoded_sizes.append(samples.data.nbytes)
                return Batch(samples.data, samples.labels, ids)
            decoded = [self._decoder.decode(samples.data[i], epoch, int(ids[i]), path) for i in range(count)]
            decoded_sizes.extend(size for _, size in decoded)
            return Batch([sample for sample, _ in decoded], samples.labels, ids)

    def _load_sample(self, epoch: int, sample_id: int) -> Batch:
        return self._load_span(epoch, *self._job.index.locate(sample_id), 1)

    def _load_or_replace(self, epoch: int, file: int, first: int, count: int) -> list[Batch]:
        """A span that fails is read again sample by sample, so that only the damaged ones are replaced."""
        try:
            return [self._load_span(epoch, file, first, count)]
        except DataError as error:
            self._raise_unless_skippable(error)
            if count == 1:
                sample_id = self._job.index.first_id(file) + first
                self._counter.count_skipped(sample_id, str(error))
                return [self._next_readable(epoch, sample_id, error)]
        return [piece for i in range(count) for piece in self._load_or_replace(epoch, file, first + i, 1)]

    def _raise_unless_skippable(self, error: DataError) -> None:
        if self._job.on_error == "stop" or isinstance(error, Misfit | StorageError):
            raise error

    def _next_readable(self, epoch: int, damaged_id: int, cause: DataError) -> Batch:
        """The first later sample that loads. The search wraps round, and jumps over damage that it has met before."""
        index, tried = self._job.index, [damaged_id]
        first_file = index.locate(damaged_id)[0]
        while len(tried) < index.sample_count:
            following = (tried[-1] + 1) % index.sample_count
            tried.append(self._substitute_ids.get(following, following))
            if (index.locate(tried[-1])[0] - first_file) % index.file_count > MAX_FILES_SEARCHED:
                raise DataError(
                    f"No sample is readable in {MAX_FILES_SEARCHED} files in a row, so skipping ends. One is {cause}"
                )
            try:
                substitute = self._load_sample(epoch, tried[-1])
            except DataError as error:
                self._raise_unless_skippable(error)
            else:
                self._substitute_ids.update(dict.fromkeys(tried[:-1], tried[-1]))
                return substitute
        raise DataError(f"No sample of the dataset is readable. One is {cause}")

    def _fetch_bytes(self, file: int, first: int, count: int) -> Samples:
        """Reads every byte of a span, but keeps only the first ones, split evenly among its samples."""
        path, layout = self._job.index.path(file), self._job.index.layout(file)
        kept, wanted = bytearray(), count * self._job.head_bytes
        with reading(path):
            ranges = [[0, len(self._transfer)]] if layout is None else _engine.byte_ranges(layout, first, count)
        first_range = [(offset, min(size, len(self._transfer))) for offset, size in ranges[:1]]
        with reading(path), self._counter.open_unbuffered(path, *first_range) as source:
            check_unchanged(self._job.index, file, source.status)
            self._read_ranges(source, [[0, source.status.size]] if layout is None else ranges, kept, wanted)
        for linked, stamp, ranges in [] if layout is None else _engine.linked_ranges(layout, first, count):
            with reading(linked), self._counter.open_unbuffered(linked) as source:
                if self._job.index.file_stamps is not None:
                    check_stamp(source.status, stamp)
                self._read_ranges(source, ranges, kept, wanted)
        share = len(kept) // count
        return Samples(np.frombuffer(kept, np.uint8, count * share).reshape(count, share))

    def _read_ranges(self, source: File, ranges: list[list[int]], kept: bytearray, wanted: int) -> None:
        for offset, size in ranges:
            source.seek(offset)
            while size:
                got = source.readinto(self._transfer[:size])
                if not got:
                    raise damaged(f"it ends before byte {offset + size}")
                kept += self._transfer[: min(got, wanted - len(kept))]
                size -= got


def first_bytes(samples: NDArray | Sequence[NDArray | bytes], job: Job) -> NDArray[np.uint8]:
    """What is delivered when `decode` is off: each sample's first bytes, padded with zeros."""
    heads = np.zeros((len(samples), job.handed_bytes), np.uint8)
    if isinstance(samples, np.ndarray):
        rows = np.ascontiguousarray(samples).reshape(len(samples), -1).view(np.uint8)[:, : job.head_bytes]
        heads[:, : rows.shape[1]] = rows
        return heads
    for head, sample in zip(heads, samples, strict=True):
        stored = np.frombuffer(sample, np.uint8) if isinstance(sample, bytes) else np.ravel(sample).view(np.uint8)
        head[: min(len(stored), job.head_bytes)] = stored[: job.head_bytes]
    return heads
