"""Targets inside shards: another field of each sample, or values of its JSON field."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...storage.failures import BadFile, check_extent, damaged, read_exactly
from .. import choice, npy_stream
from ..arrays import SampledArray
from ..base import Description, FileReader, Reader, ReadOptions, ReadSamples, Samples
from ..image import is_image
from ..layout import Int64s, RecordLayout
from .labels import flattened, matching_names, possible_labels
from .samples import (
    PROBED_SAMPLES,
    Sample,
    consecutive_samples,
    holds_array,
    in_delivery_order,
    merge_scattered,
    suffix_of,
)
from .tar import Archive, open_archive


class ShardTargets(FileReader):
    """Pairs by name, since a shard's members may lie in any order. A missing target is an error when it is read."""

    name = "webdataset"
    suffixes = (".tar",)

    def __init__(self, samples: Reader, path: str, target_keys: tuple[str, ...]) -> None:
        assert samples.options.key and samples.spec
        self._sample_key, self._samples_are_images = samples.options.key, samples.spec.encoded
        with open_archive(path) as archive:
            first = merge_scattered(islice(consecutive_samples(archive), PROBED_SAMPLES))
            field_of = dict(pair for sample in first for pair in _names_and_fields(archive, sample))
            self._names = [_only_name(key, field_of) for key in target_keys]
            self._field, *others = {field_of[name] for name in self._names}
            if len(target_keys) > 1 and (others or suffix_of(self._field) != "json"):
                raise BadFile("can join only the values of one JSON field. Name one field with target_key.")
            having = [sample for sample in first if self._field in sample.fields]
            if any(sample.member(self._sample_key) is sample.fields[self._field] for sample in having):
                raise BadFile(f"has its samples in {self._field!r} too. Name the samples' field with key.")
        super().__init__(ReadOptions(",".join(self._names), "", 0))

    def describe(self, path: str) -> Description:
        with open_archive(path) as archive:
            samples = in_delivery_order(
                merge_scattered(consecutive_samples(archive)), self._sample_key, self._samples_are_images
            )
            members = [sample.fields.get(self._field) for sample in samples]
            ranges = [(member.offset, member.size) if member and member.size else (0, 0) for member in members]
            check_extent("a target", max((size for _, size in ranges), default=0))
        offsets, sizes = np.array(ranges, np.int64).reshape(-1, 2).T
        return Description(RecordLayout(offsets, sizes, by_library=True))

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        records = RecordLayout.from_words(self.describe(path).layout.words() if layout is None else layout)

        def read_one(position: int, offset: int, size: int) -> NDArray | bytes:
            if not size:
                raise BadFile(f"has no {self._field!r} for its sample {position}. Give every sample a target.")
            return self._parsed(read_exactly(file, offset, size), position)

        def read(first: int, count: int) -> Samples:
            return Samples([read_one(at, *one) for at, one in enumerate(records.ranges(first, count), first)])

        return read

    def _parsed(self, data: bytes, position: int) -> NDArray | bytes:
        if is_image(data):
            return data
        if holds_array(self._field):
            header = npy_stream.read_header(stream := io.BytesIO(data))
            SampledArray.checked(header.dtype, header.shape, None)
            if header.size + header.data_bytes > len(data):
                raise damaged(f"the {self._field!r} of its sample {position} is cut short")
            return npy_stream.read_elements(stream, header, header.shape)
        values: Sequence[object]
        try:
            if suffix_of(self._field) == "json":
                found = dict(flattened(self._field, json.loads(data)))
                values = [found[name] for name in self._names]
            else:
                values = data.decode("utf-8-sig").split() or [""]
            return np.array(values[0] if len(values) == 1 else values, np.float64)
        except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
            raise BadFile(
                f"has no numbers in {self.options.key!r} for its sample {position}. A target is a PNG, JPEG or NPY "
                "member, numbers as text, or numbers in JSON. Write NaN for a missing value."
            ) from None


def _names_and_fields(archive: Archive, sample: Sample) -> Iterator[tuple[str, str]]:
    """Each name that a target may have, with the field that holds it."""
    values = possible_labels(archive, sample, None)
    for field in sample.fields:
        names = [name for name in values if f"{name}.".startswith(f"{field}.")]
        yield from ((name, field) for name in (names if suffix_of(field) == "json" else [field]))


def _only_name(key: str, field_of: dict[str, str]) -> str:
    if not (found := matching_names(key, field_of)):
        raise choice.missing("target_key", key, field_of)
    if len(found) > 1:
        raise BadFile(f"has several candidates for the targets: {', '.join(found)}. Name one with target_key.")
    return found[0]
