"""DALI's own readers, each given the epoch as an unshuffled list.

A reader runs ahead, and starts its list again at the end. So each list is padded with many copies of a tiny filler
file, and no sample is read twice or past the epoch's end.
"""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from nvidia.dali import Pipeline, __version__, fn, tfrecord

from ...dataset.names import ListedNames
from ...readers.layout import RecordLayout, have_byte_ranges, record_offsets
from ...readers.tfrecord import framed_example
from ...storage import open_file
from ...storage.failures import reading
from ..base import Batch
from ..common.fetching import fetches_by_library, first_bytes
from ..common.graph_loader import GraphError, Pieces
from ..common.open_files import check_unchanged
from ..job import Job
from ..plan import Block, block_samples, planned_labels
from .graph import DTYPES, failures

_LIST_SAMPLES = 1 << 14  # a longer epoch is several lists, which bounds memory and the time to the first batch
_MAX_READER_BATCH = 64
_MAX_OPEN_SHARDS = 64
_BATCHES_AHEAD = 6  # more than the reader's queue, its batch in hand and the pipeline's queue hold together
_SETTINGS = {"dont_use_mmap": True, "prefetch_queue_depth": 1, "random_shuffle": False}  # of every reader

_Span = Sequence[int]
_Sample = tuple[Any, int | None]  # the data, and the label if its record has one


class OwnReader(ABC):
    name: str

    def __init__(self, job: Job) -> None:
        self.job = job
        self.reader_batch_size = min(block_samples(job), _MAX_READER_BATCH)
        self.lookahead = (_BATCHES_AHEAD + 1) * self.reader_batch_size  # fillers: more than it can read ahead

    def pieces(self, blocks: Iterator[Block]) -> Pieces:
        while listed := _next_list(blocks):
            with tempfile.TemporaryDirectory(prefix="dlio-dali-") as folder:
                spans = [span for block in listed for span in block.spans.tolist()]
                with closing(self._read(spans, Path(folder))) as samples:
                    for block in listed:
                        yield self._piece(block, list(islice(samples, int(block.spans[:, 2].sum()))))

    def _piece(self, block: Block, samples: list[_Sample]) -> Batch:
        data, labels = zip(*(samples[source] for source in block.sources.tolist()), strict=True)
        if labels[0] is None or self.job.index.sample_labels is not None:
            return Batch(list(data), planned_labels(self.job, block), block.ids)
        return Batch(list(data), np.array(labels, np.int64), block.ids)

    def _read(self, spans: list[_Span], folder: Path) -> Generator[_Sample, None, None]:
        pipeline = Pipeline(self.reader_batch_size, num_threads=1, device_id=None, prefetch_queue_depth=1)
        with failures(), pipeline:
            outputs, origins = self._outputs(spans, folder)
            if not self.job.decode:  # whole files would otherwise pile up in the pipeline's outputs too
                outputs[0] = fn.slice(
                    outputs[0], start=[0], shape=[self.job.head_bytes], axes=[0], out_of_bounds_policy="trim_to_shape"
                )
            pipeline.set_outputs(*outputs)
        try:
            for start in range(0, len(origins), self.reader_batch_size):
                with failures():
                    batches = pipeline.run()
                for slot, origin in enumerate(origins[start : start + self.reader_batch_size]):
                    tensors = [batch[slot] for batch in batches]  # `batch.at` would parse the dtype in Python
                    if (found := tensors[0].source_info()) != origin:
                        raise RuntimeError(f"DALI's reader gave {found} where the plan has {origin}.")
                    yield self._sample(*map(np.asarray, tensors))
        finally:
            del pipeline  # this ends its threads, even if a traceback keeps the frame alive

    @abstractmethod
    def _outputs(self, spans: list[_Span], folder: Path) -> tuple[list[Any], list[str]]:
        """The reader's outputs, and what it must name as the origin of each sample."""

    def _sample(self, data: NDArray, label: NDArray | None = None) -> _Sample:
        """Copies a sample out, because DALI reuses its memory."""
        number = None if label is None else int(label.flat[0])
        if self.job.decode:
            return data.tobytes() if self.job.decodes_images else data.copy(), number
        return first_bytes([data], self.job)[0], number

    def _paths(self, spans: list[_Span]) -> list[str]:
        return [self.job.index.path(file) for file, _, _ in spans]

    def _layouts(self, spans: list[_Span]) -> Iterator[tuple[Any, int, int]]:
        """The spans with a layout in place of each file. A file that has changed no longer fits its layout."""
        for file in {file for file, _, _ in spans}:
            check_unchanged(self.job.index, file)
        return ((self.job.index.layout(file), first, count) for file, first, count in spans)


class Files(OwnReader):
    name = "readers.file"

    def _outputs(self, spans: list[_Span], folder: Path) -> tuple[list[Any], list[str]]:
        paths, filler = self._paths(spans), folder / "filler"
        filler.write_bytes(b"\0")
        return [fn.readers.file(files=paths + [str(filler)] * self.lookahead, **_SETTINGS)[0]], paths


class Arrays(OwnReader):
    name = "readers.numpy"

    def __init__(self, job: Job, axes: int, dtype: np.dtype) -> None:
        super().__init__(job)
        self._filler = np.zeros([1] * axes, dtype)

    def _outputs(self, spans: list[_Span], folder: Path) -> tuple[list[Any], list[str]]:
        paths, filler = self._paths(spans), folder / "filler.npy"
        np.save(filler, self._filler)
        return [fn.readers.numpy(files=paths + [str(filler)] * self.lookahead, **_SETTINGS)], paths

    def _sample(self, data: NDArray, label: NDArray | None = None) -> _Sample:
        axis = self.job.index.reader.options.sample_axis
        if not isinstance(axis, int):
            return data.copy(), None
        if not -data.ndim <= axis < data.ndim or data.shape[axis] != 1:
            raise GraphError("a file does not hold one sample")
        return data.squeeze(axis).copy(), None


class Records(OwnReader):
    """Lists a TFRecord file once for each span, with a DALI index file of that span's records."""

    name = "readers.tfrecord"

    def _outputs(self, spans: list[_Span], folder: Path) -> tuple[list[Any], list[str]]:
        options = self.job.index.reader.options
        assert options.key is not None
        features = {options.key: tfrecord.FixedLenFeature((), tfrecord.string, "")}
        filling: dict[str, bytes | memoryview | int] = {options.key: b"\0"}
        if options.label_key and self.job.decode:
            filling[options.label_key] = 0
            features[options.label_key] = tfrecord.VarLenFeature(tfrecord.int64, -1)
        record = framed_example(filling)
        (folder / "filler").write_bytes(record * self.lookahead)
        paths = [*self._paths(spans), str(folder / "filler")]
        layouts = self._layouts(spans)
        offsets = [cast(NDArray, record_offsets(layout))[at : at + count + 1].tolist() for layout, at, count in layouts]
        origins = [f"{path} at index {at}" for path, ends in zip(paths, offsets, strict=False) for at in ends[:-1]]
        offsets.append(range(0, len(record) * self.lookahead + 1, len(record)))
        indexes = ("".join(f"{start} {end - start}\n" for start, end in pairwise(ends)) for ends in offsets)
        outputs = fn.readers.tfrecord(path=paths, index_path=_saved(indexes, folder), features=features, **_SETTINGS)
        return [outputs[name] for name in features], origins

    def _sample(self, data: NDArray, label: NDArray | None = None) -> _Sample:
        if not data.size or (label is not None and label.size != 1):
            raise GraphError("a record lacks its sample, or has not exactly one label")
        return super()._sample(data, label)


class Shards(OwnReader):
    """Lists a tar file once for each span, with a DALI index file of that span's images."""

    name = "readers.webdataset"

    def _read(self, spans: list[_Span], folder: Path) -> Generator[_Sample, None, None]:
        """This reader holds all the files of its list open."""
        for start in range(0, len(spans), _MAX_OPEN_SHARDS):
            yield from super()._read(spans[start : start + _MAX_OPEN_SHARDS], folder)

    def _outputs(self, spans: list[_Span], folder: Path) -> tuple[list[Any], list[str]]:
        (folder / "filler").write_bytes(b"\0")
        paths = [*self._paths(spans), str(folder / "filler")]
        members = [RecordLayout.from_words(layout).ranges(*span) for layout, *span in self._layouts(spans)]
        origins = [f"{path}:{at}:image" for path, each in zip(paths, members, strict=False) for at, _ in each]
        members.append([(0, 1)] * self.lookahead)
        texts = (f"v1.2 {len(each)}\n" + "".join(f"image {at} {size} image\n" for at, size in each) for each in members)
        images = fn.readers.webdataset(paths=paths, index_paths=_saved(texts, folder), ext=["image"], **_SETTINGS)
        return [images], origins


def choose_reader(job: Job) -> OwnReader | str:
    """DALI's reader for this job, or why there is none."""
    index, reader = job.index, job.index.reader
    if job.preprocess_seconds[0]:
        return "preprocess_time is emulated in Python"
    if not job.storage.is_mounted:
        return "DALI's readers take only mounted files"
    if not _names_are_text(job):
        return "DALI takes only UTF-8 file names"
    if reader.framework_reader == "file" or (index.layouts is None and not fetches_by_library(job)):
        return Files(job)
    if reader.framework_reader == "numpy":
        return _arrays_reader(job)
    if reader.framework_reader == "tfrecord":
        return _records_reader(job)
    if reader.framework_reader == "tar":
        return _shards_reader(job)
    return f"DALI has no {reader.name} reader"


def _arrays_reader(job: Job) -> OwnReader | str:
    index = job.index
    if index.layouts is not None and np.any(np.diff(index.layouts.first_ids) != 1):
        return "readers.numpy takes one sample a file"
    if not job.decode:
        return "readers.numpy always decodes"
    with reading(index.path(0), ValueError), open_file(index.path(0)) as file:
        if npy.read_magic(file) == (1, 0):
            shape, _, dtype = npy.read_array_header_1_0(file, max_header_size=1 << 16)
            if shape and dtype in DTYPES:
                return Arrays(job, len(shape), dtype)
    return "readers.numpy lacks this type, byte order or NPY version"


def _records_reader(job: Job) -> OwnReader | str:
    index, spec = job.index, job.index.reader.spec
    if job.checks_checksums:
        return "readers.tfrecord skips checksums"
    if index.layouts is None or job.access == "random":
        return "readers.tfrecord needs indexed files in sequential access"
    is_plain = have_byte_ranges(index.layouts.words, index.layouts.starts[:-1])
    if not is_plain or spec is None or spec.dtype != np.uint8:
        return "readers.tfrecord is used only for uncompressed byte strings"
    return Records(job)


def _shards_reader(job: Job) -> OwnReader | str:
    spec = job.index.reader.spec
    if job.index.layouts is None or job.access == "random":
        return "readers.webdataset needs indexed files in sequential access"
    if spec is None or not spec.encoded:
        return "readers.webdataset is used only for images"
    if tuple(map(int, __version__.split(".")[:2])) < (2, 4):
        return "readers.webdataset may map files into memory before DALI 2.4, which hides its reads"
    return Shards(job)


def _saved(indexes: Iterable[str], folder: Path) -> list[str]:
    """DALI takes an index only as a file."""
    paths = []
    for number, text in enumerate(indexes):
        (path := folder / f"{number}.idx").write_text(text)
        paths.append(str(path))
    return paths


def _names_are_text(job: Job) -> bool:
    names = job.index.names
    try:
        os.fsencode(job.index.path(0)).decode()
        if isinstance(names, ListedNames):
            names.blob.tobytes().decode()
    except UnicodeDecodeError:
        return False
    return True


def _next_list(blocks: Iterator[Block]) -> list[Block]:
    listed, samples = [], 0
    while samples < _LIST_SAMPLES and (block := next(blocks, None)):
        listed.append(block)
        samples += len(block.ids)
    return listed
