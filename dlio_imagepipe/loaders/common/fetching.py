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
from .open_files import OpenFiles, check_stamp, check_unchanged
from .rendering import Misfit, Renderer

_NEVER_SKIPPED = (Misfit, StorageError)
_PREPROCESS_TIME = (1 << 16) + 3  # the purpose of that draw in native/engine/random.h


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
    cancelled = False  # another thread sets this to end a block early

    def __init__(self, job: Job, counter: Counter) -> None:
        self._job = job
        self._counter = counter
        self._files = OpenFiles(job.index, counter)
        self._renderer = Renderer(job)
        self._by_library = fetches_by_library(job)
        self._transfer = memoryview(bytearray(transfer_bytes(job) or 0))
        self._next_readable: dict[int, int] = {}  # maps each damaged id to its substitute

    def load(self, block: Block, epoch: int) -> Batch:
        """The block's samples in the order of delivery: an array where they are alike, else a list."""
        parts = [self._span_or_substitutes(epoch, *span) for span in block.spans.tolist()]
        labels = np.concatenate([part.labels for part in parts])[block.sources]
        ids = np.concatenate([part.ids for part in parts])[block.sources]
        arrays = [part.data for part in parts if isinstance(part.data, np.ndarray)]
        if len(arrays) == len(parts) and _alike([(array.shape[1:], array.dtype) for array in arrays]):
            data = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            in_order = np.array_equal(block.sources, np.arange(len(data)))
            return Batch(np.require(data if in_order else data[block.sources], requirements=("C", "W")), labels, ids)
        samples = [sample for part in parts for sample in part.data]
        chosen = [samples[source] for source in block.sources.tolist()]
        if not _alike([(sample.shape, sample.dtype) for sample in chosen]):
            return Batch(chosen, labels, ids)
        return Batch(np.stack(chosen, out=np.empty((len(chosen), *chosen[0].shape), chosen[0].dtype)), labels, ids)

    def load_encoded(self, block: Block, epoch: int) -> Batch:
        """The block's images as the bytes of their files, for a framework that decodes them."""
        self._preprocess(epoch, block.ids)
        spans = [self.stored(*span) for span in block.spans.tolist()]
        images = [image for span in spans for image in span.data]
        labels = np.concatenate([np.asarray(span.labels) for span in spans])
        return Batch([images[source] for source in block.sources.tolist()], labels[block.sources], block.ids)

    def close(self) -> None:
        self._files.close()

    def stored(self, file: int, first: int, count: int) -> Samples:
        """A span as its reader gives it, with the label that each sample is to have."""
        if self.cancelled:
            raise CancelledError
        index, first_id = self._job.index, self._job.index.first_id(file) + first
        samples = self._files.read(file, first, count) if self._by_library else self._read_heads(file, first, count)
        if index.sample_labels is not None:
            return Samples(samples.data, np.asarray(index.sample_labels[first_id : first_id + count]))
        if samples.labels is None or not self._job.decode:  # the engine does not parse what it only fetches
            return Samples(samples.data, np.full(count, index.folder_label(file), np.int64))
        return samples

    def _preprocess(self, epoch: int, ids: NDArray[np.int64]) -> None:
        """Each sample sleeps as long as it would in the engine."""
        if sleeps := self._job.preprocess_sleeps:
            draws = _engine.draws(self._job.seed, epoch, ids, _PREPROCESS_TIME)[:, 0]
            self._counter.preprocess(sum(sleeps[int(draw * len(sleeps))] for draw in draws))

    def _span(self, epoch: int, file: int, first: int, count: int) -> Batch:
        job, path = self._job, self._job.index.path(file)
        ids = np.arange(count, dtype=np.int64) + job.index.first_id(file) + first
        samples = self.stored(file, first, count)
        assert samples.labels is not None
        self._preprocess(epoch, ids)
        if not job.decode:
            return Batch(_heads(samples.data, job), samples.labels, ids)
        with self._counter.timed("decode", path) as decoded_sizes:
            if isinstance(samples.data, np.ndarray) and self._renderer.leaves_unchanged(samples.data):
                self._renderer.check_dtype(samples.data.dtype, path)
                decoded_sizes.append(samples.data.nbytes)
                return Batch(samples.data, samples.labels, ids)
            rendered = [self._renderer.render(samples.data[i], epoch, int(ids[i]), path) for i in range(count)]
            decoded_sizes.extend(size for _, size in rendered)
            return Batch([sample for sample, _ in rendered], samples.labels, ids)

    def _span_or_substitutes(self, epoch: int, file: int, first: int, count: int) -> Batch:
        try:
            return self._span(epoch, file, first, count)
        except DataError as error:
            if self._job.on_error == "stop" or isinstance(error, _NEVER_SKIPPED):
                raise
            if count == 1:
                return self._substitute(epoch, self._job.index.first_id(file) + first, error)
        parts = [self._span_or_substitutes(epoch, file, first + i, 1) for i in range(count)]
        labels, ids = np.concatenate([part.labels for part in parts]), np.concatenate([part.ids for part in parts])
        return Batch([part.data[0] for part in parts], labels, ids)

    def _substitute(self, epoch: int, sample_id: int, cause: DataError) -> Batch:
        index, passed = self._job.index, [sample_id]
        self._counter.count_skipped(sample_id, str(cause))
        origin = index.locate(sample_id)[0]
        while len(passed) < index.sample_count:
            following = (passed[-1] + 1) % index.sample_count
            passed.append(self._next_readable.get(following, following))
            file, place = index.locate(passed[-1])
            if (file - origin) % index.file_count > MAX_FILES_SEARCHED:
                raise DataError(
                    f"No sample is readable in {MAX_FILES_SEARCHED} files in a row, so skipping ends. One is {cause}"
                )
            try:
                part = self._span(epoch, file, place, 1)
            except _NEVER_SKIPPED:
                raise
            except DataError:
                continue
            self._next_readable.update(dict.fromkeys(passed[:-1], passed[-1]))
            return part
        raise DataError(f"No sample of the dataset is readable. One is {cause}")

    def _read_heads(self, file: int, first: int, count: int) -> Samples:
        """Reads every byte of a span, but keeps only the first ones, split evenly among its samples."""
        path, layout = self._job.index.path(file), self._job.index.layout(file)
        kept, wanted = bytearray(), count * self._job.head_bytes
        with reading(path):
            ranges = [[0, len(self._transfer)]] if layout is None else _engine.byte_ranges(layout, first, count)
        first_range = [(offset, min(size, len(self._transfer))) for offset, size in ranges[:1]]
        with reading(path), self._counter.open_unbuffered(path, *first_range) as source:
            check_unchanged(self._job.index, file, source.status)
            self._skim(source, [[0, source.status.size]] if layout is None else ranges, kept, wanted)
        for linked, stamp, ranges in [] if layout is None else _engine.linked_ranges(layout, first, count):
            with reading(linked), self._counter.open_unbuffered(linked) as source:
                if self._job.index.file_stamps is not None:
                    check_stamp(source.status, stamp)
                self._skim(source, ranges, kept, wanted)
        share = len(kept) // count
        return Samples(np.frombuffer(kept, np.uint8, count * share).reshape(count, share))

    def _skim(self, source: File, ranges: list[list[int]], kept: bytearray, wanted: int) -> None:
        for offset, size in ranges:
            source.seek(offset)
            while size:
                got = source.readinto(self._transfer[:size])
                if not got:
                    raise damaged(f"it ends before byte {offset + size}")
                kept += self._transfer[: min(got, wanted - len(kept))]
                size -= got


def _alike(kinds: Sequence[object]) -> bool:
    return all(kind == kinds[0] for kind in kinds)


def _heads(samples: NDArray | Sequence[NDArray | bytes], job: Job) -> NDArray[np.uint8]:
    heads = np.zeros((len(samples), job.handed_bytes), np.uint8)
    if isinstance(samples, np.ndarray):
        rows = np.ascontiguousarray(samples).reshape(len(samples), -1).view(np.uint8)[:, : job.head_bytes]
        heads[:, : rows.shape[1]] = rows
        return heads
    for head, sample in zip(heads, samples, strict=True):
        stored = np.frombuffer(sample, np.uint8) if isinstance(sample, bytes) else np.ravel(sample).view(np.uint8)
        head[: min(len(stored), job.head_bytes)] = stored[: job.head_bytes]
    return heads
