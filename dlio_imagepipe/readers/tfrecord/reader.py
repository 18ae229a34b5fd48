"""TFRecord files of `tf.train.Example`, plain or gzip."""

import gzip
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ...storage import open_file, storage_for
from ...storage.failures import BadFile, check_one_sample, damaged, reading
from .. import choice
from ..arrays import raw_bytes
from ..base import Description, FileReader, Findings, ReadSamples, Samples, WriteOptions
from ..image_losses import losses
from ..layout import Framing, GzipRecordLayout, Int64s, RecordLayout, record_offsets
from . import contents, example
from .frames import LIBRARY_ERRORS, Frames, framed, indexed_offsets, inflates_to_frame, starts_with_frame

_PROBED_RECORDS, _PROBED_BYTES = 16, 256 << 10  # for warnings, after a file's first record


class TfRecordReader(FileReader):
    name = "tfrecord"
    suffixes = (".tfrecord", ".tfrecords", ".tfrec", ".tfrecord.gz", ".tfrecords.gz", ".tfrec.gz")
    # Shards, the object detection API's .record, and names without a suffix other than README, _SUCCESS and the like.
    other_names = r"(.*-\d+-of-\d+|.*\.(tfrecords?|records?|tfr)([-_.]\d+)?|(?![A-Z_]+$|Makefile$)[^.]+)(\.gz)?"
    engine_parser = "tfrecord"
    library_errors = LIBRARY_ERRORS
    has_checksums = True
    framework_reader = "tfrecord"
    is_record_stream = True
    buffer_bytes = 128 << 10  # gzip asks for a few KiB at a time
    photo_encoding = "JPEG"
    writes_flat = True

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return starts_with_frame(head) or inflates_to_frame(head)

    @property
    def has_shape_features(self) -> bool:
        spec = self.spec
        return spec is not None and spec.dtype != np.uint8 and spec.shape != (None,)

    def infer_options(self, path: str) -> "TfRecordReader":
        if self.spec is not None:
            return self
        with reading(path, *LIBRARY_ERRORS), open_file(path) as file:
            frames = Frames(file, self.options.checksum)
            record = frames.next()
            if record is None:
                raise BadFile("holds no records. Remove the file.")
            return self._inferred(path, record, frames)

    def _inferred(self, path: str, record: memoryview, frames: Frames) -> "TfRecordReader":
        features = example.features(record)
        key, label_key, findings = self.options.key, self.options.label_key, Findings()
        if not key:
            key, findings.guesses = contents.choose_key(record, features, label_key)
        if key not in features:
            if key in example.list_names(record):
                raise BadFile(f"has {key!r} as a SequenceExample's feature list. Only its context can be read.")
            raise choice.missing("key", key, features)
        if label_key is None:
            label_key, guesses = contents.choose_label(key, record, features)
            findings.guesses += guesses
            findings.has_unused_labels = label_key is None and bool(guesses)
        axis = 0 if self.options.sample_axis == "auto" else self.options.sample_axis
        options = replace(self.options, key=key, label_key=label_key or None, sample_axis=axis)
        kind = GzipTfRecordReader if frames.is_gzip else TfRecordReader
        reader = kind(options, contents.spec_of(key, record, features))
        sample, _ = reader._parse(record)
        records = [record, *_next_records(frames)]
        if self.options.label_key is None and not findings.has_unused_labels:
            contents.note_labels(key, label_key, records, findings)
        reader.with_findings(path, findings)
        if isinstance(sample, bytes):
            reader.guesses += losses((path, image) for image in contents.sample_bytes(key, records))
        return reader

    def describe(self, path: str) -> Description:
        # Without a buffer, which would read far more than each frame's header.
        with reading(path, *LIBRARY_ERRORS), storage_for(path).open_raw(path) as file:
            frames = Frames(cast(BinaryIO, file), self.options.checksum)
            if not frames.is_gzip:
                offsets = indexed_offsets(path, frames.size)
                layout = RecordLayout(frames.offsets() if offsets is None else offsets, framing=Framing.TFRECORD)
                return Description(layout, self.spec, details={"compression": "none"})
            return Description(GzipRecordLayout(frames.offsets()), self.spec, details={"compression": "gzip"})

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        reader = self.infer_options(path)
        offsets = None if layout is None else record_offsets(layout)
        cursor = _Cursor(Frames(file, self.options.checksum, known_plain=offsets is not None), offsets)

        def read(first: int, count: int) -> Samples:
            records = [cursor.only_record()] if layout is None else cursor.records(first, count)
            data, labels = zip(*map(reader._parse, records), strict=True)
            return Samples(list(data), None if reader.options.label_key is None else np.array(labels, np.int64))

        return read

    def write(
        self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions
    ) -> list[bytes]:
        offset, index = 0, bytearray()  # a line "offset length" a record, as DLIO and DALI read it
        with ExitStack() as stack:
            stream: BinaryIO | gzip.GzipFile = file
            if options.compression == "gzip":
                stream = stack.enter_context(gzip.GzipFile("", "wb", options.compression_level, file, mtime=0))
            for sample, label in zip(samples, labels, strict=True):
                length = stream.write(framed_example(_features_of(sample, int(label), options.dlio_layout)))
                index += b"%d %d\n" % (offset, length)
                offset += length
        return [bytes(index)] if _has_index(options) else []

    @classmethod
    def side_files(cls, path: str, options: WriteOptions) -> tuple[str, ...]:
        split, *_, name = path.split("/")
        return (f"index/{split}/{name}.idx",) if _has_index(options) else ()

    def _parse(self, record: memoryview) -> tuple[NDArray | bytes, int]:
        """A record's sample and label."""
        key, spec = self.options.key, self.spec
        assert key is not None and spec is not None
        values, label = example.sample(
            record, key, self.options.label_key, spec.dtype if self.has_shape_features else None
        )
        if values.dtype != spec.dtype:
            raise BadFile(
                f"has {values.dtype} values in {key!r}, but the dataset's first record has {spec.dtype}. "
                "Nothing is cast silently: store every record with one type."
            )
        return values.tobytes() if spec.encoded else values, label


class GzipTfRecordReader(TfRecordReader):
    """`infer_options` returns this when the first file is gzip, which a framework's own reader must be told."""

    gzipped = True


class _Cursor:
    """Finds records by number: at their offsets, or else by reading on from the last one."""

    def __init__(self, frames: Frames, offsets: Int64s | None) -> None:
        self._frames = frames
        self._offsets = offsets
        self._number = self._offset = 0  # of the record after the last one that was read whole

    def records(self, first: int, count: int) -> Iterator[memoryview]:
        self._move_to(first)
        for number in range(first + 1, first + count + 1):
            record = self._frames.next()
            if record is None or (self._offsets is not None and self._frames.offset != self._offsets[number]):
                raise damaged("its records are not where its index says; if it has a stale .idx file, remove that")
            self._number, self._offset = number, self._frames.offset
            yield record

    def only_record(self) -> memoryview:
        """Fails unless the file has exactly one."""
        self._frames.seek(0)
        record = self._frames.next()
        if record is None or self._frames.skip():
            check_one_sample(len(self._frames.offsets()) - 1)
        assert record is not None
        return record

    def _move_to(self, number: int) -> None:
        if self._offsets is not None:
            self._frames.seek(int(self._offsets[number]))
            return
        if number < self._number:
            self._number = self._offset = 0
        self._frames.seek(self._offset)
        for _ in range(self._number, number):
            self._frames.skip()


def _has_index(options: WriteOptions) -> bool:
    return options.dlio_layout and options.compression == "none"


def _next_records(frames: Frames) -> Iterator[memoryview]:
    """A few more records, for warnings. Damage among them is reported when they are read."""
    with suppress(BadFile, gzip.BadGzipFile, *LIBRARY_ERRORS):
        for _ in range(_PROBED_RECORDS):
            if frames.offset > _PROBED_BYTES or (record := frames.next()) is None:
                return
            yield record


def framed_example(values: Mapping[str, example.Value]) -> bytearray:
    """One record of byte strings and integers, as it lies in a file."""
    return framed(example.example_pieces(values))


def _features_of(sample: NDArray | bytes, label: int, dlio_layout: bool) -> dict[str, example.Value]:
    data = sample if isinstance(sample, bytes) else raw_bytes(sample)
    if dlio_layout:
        return {"image": data, "size": len(data)}
    if isinstance(sample, bytes):
        return {"image/encoded": data, "image/class/label": label}
    if sample.dtype == np.uint8:
        return {"image": data, "label": label}
    if not contents.ARRAY_TYPES.fullmatch(name := str(sample.dtype).encode()):
        raise ConfigError(
            f"A record holds integers or floats of up to 64 bits, not {sample.dtype}. Choose one, or npy."
        )
    return {"image": data, "image/dtype": name, "image/shape": sample.shape, "label": label}
