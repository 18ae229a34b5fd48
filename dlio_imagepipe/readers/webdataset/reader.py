"""WebDataset shards: tar files in which the members NAME.FIELD form the sample NAME."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from ...storage.failures import BadFile, check_extent, check_one_sample, read_exactly
from .. import choice, npy_stream
from ..arrays import native
from ..base import (
    IMAGE_SPEC,
    Description,
    FileReader,
    Findings,
    Reader,
    ReadSamples,
    Samples,
    SampleSpec,
    WriteOptions,
)
from ..image import is_image
from ..image_framing import JPEG_SIGNATURE
from ..image_losses import losses
from ..layout import Int64s, RecordLayout
from .arrays import array_header, array_layout
from .labels import choose_label, label_of, matching_names, possible_labels, target_names
from .samples import (
    IMAGE_SUFFIXES,
    PROBED_SAMPLES,
    Sample,
    choose_key,
    consecutive_samples,
    fields_of,
    holds_array,
    in_delivery_order,
    is_data,
    merge_scattered,
    normalized_key,
    require_data,
    suffix_of,
    walk_fields,
)
from .tar import BLOCK, Archive, Member, open_archive
from .targets import ShardTargets

_BYTES_SPEC = SampleSpec(np.dtype(np.uint8), (None,))
_IMAGE_HEAD_BYTES = 1 << 17


class WebDatasetReader(FileReader):
    name = "webdataset"
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")  # compressed ones are refused by content
    has_common_suffix = is_archive = True
    companion_suffixes = (".parquet",)  # img2dataset puts each shard's metadata beside it
    described_lazily = True
    orders_by_key = True
    framework_reader = "tar"
    photo_encoding = "JPEG"
    compressions = ("none",)

    _found_no_labels = False  # `infer_options` looked for labels in vain, so `describe` warns if it meets some

    def infer_options(self, path: str) -> "WebDatasetReader":
        if self.spec is not None:
            return self
        with open_archive(path) as archive:
            if self.options.sample_axis not in ("auto", 0):
                raise BadFile("is a tar archive, in which a member is one whole sample. Leave sample_axis unset.")
            samples = self._first_samples(archive)
            targets = set(filter(is_data, target_names(self.options, fields_of(samples))))
            key = normalized_key(self.options.key) if self.options.key else choose_key(samples, targets)
            members = [member for sample in samples if (member := sample.member(key))]
            if not members:
                raise choice.missing("key", key, fields_of(samples))
            spec, findings = _spec_of(archive, key, require_data(members[0])), Findings()
            label_key = choose_label(archive, key, self.options, samples, findings)
            heads = (archive.read(one.offset, min(one.size, _IMAGE_HEAD_BYTES)) for one in members if one.size)
            lost = losses((path, head) for head in heads) if spec.encoded else ()
        reader = WebDatasetReader(replace(self.options, key=key, label_key=label_key, sample_axis=0), spec)
        reader._found_no_labels = self.options.label_key is None and not (label_key or findings.has_unused_labels)
        reader.with_findings(path, findings).guesses += lost
        return reader

    def _first_samples(self, archive: Archive) -> list[Sample]:
        """A few samples, and as many more as it takes to come upon the fields that are needed."""
        key, label_key = self.options.key, self.options.label_key
        samples, has_key, has_label = [], False, not label_key
        for sample in consecutive_samples(archive):
            samples.append(sample)
            has_key |= bool(sample.member(normalized_key(key)) if key else any(map(is_data, sample.fields)))
            has_label = has_label or bool(matching_names(label_key or "", possible_labels(archive, sample, label_key)))
            if has_key and has_label and len(samples) >= PROBED_SAMPLES:
                break
        if not samples:
            raise BadFile("holds no samples: no member is named NAME.FIELD. Remove the file.")
        return samples

    def target_reader(self, path: str, keys: tuple[str, ...]) -> Reader:
        return ShardTargets(self, path, keys)

    def describe(self, path: str) -> Description:
        with open_archive(path) as archive:
            if self.spec is None and next(consecutive_samples(archive), None) is None:
                return Description(RecordLayout([], []))
            return self.infer_options(path)._described(archive)

    def describe_start(self, path: str) -> Description:
        with open_archive(path) as archive:
            return self.infer_options(path)._described(archive, PROBED_SAMPLES)

    def _described(self, archive: Archive, enough: int | None = None) -> Description:
        key, label_key = self.options.key, self.options.label_key
        assert key is not None and self.spec is not None
        every = merge_scattered(self._with_contents(archive, key, enough))
        samples = in_delivery_order(every, key, self.spec.encoded)
        kept = set(map(id, samples))
        lacking = [sample.name for sample in every if id(sample) not in kept]
        if every and not samples:
            raise choice.missing("key", key, fields_of(every))
        members = [cast(Member, sample.member(key)) for sample in samples]
        check_extent("a sample", max((member.size for member in members), default=0))
        layout = RecordLayout([member.offset for member in members], [member.size for member in members])
        spec, headers = self.spec, [sample.header for sample in samples if sample.header]
        if headers:
            layout, spec = array_layout(layout, headers, spec)
        elif not spec.encoded:
            layout = replace(layout, dtype=np.uint8)
        has_labels = any(sample.label is not None for sample in samples)
        labels = [-1 if sample.label is None else sample.label for sample in samples]
        warnings = []
        if lacking:
            warnings.append(f"has samples without {key!r} ({_count_and_example(lacking)}), which are left out.")
        if has_labels and (unlabelled := [sample.name for sample in samples if sample.label is None]):
            warnings.append(
                f"has samples without {label_key!r} ({_count_and_example(unlabelled)}), which get the label -1."
            )
        if self._found_no_labels and "cls" in fields_of(samples):
            warnings.append(f"has labels, but the first samples have none. Set {choice.option('label_key', 'cls')}.")
        elif self._found_no_labels and len({sample.name.rpartition("/")[0] for sample in samples}) > 1:
            warnings.append(f"has folders, which give no labels. Add NAME.cls members, or set {choice.NO_LABELS}.")
        return Description(
            layout,
            spec,
            np.array(labels, np.int64) if has_labels else None,
            library_reason="arrays in Fortran order, or that differ in several sides" if layout.by_library else None,
            details={"fields": ", ".join(sorted(fields_of(samples[:PROBED_SAMPLES])))},
            warning=" It ".join(warnings) or None,
        )

    def _with_contents(self, archive: Archive, key: str, enough: int | None) -> Iterator[Sample]:
        """Labels and arrays' headers are read as the walk passes them, which costs no further request."""
        label_key, last, found = self.options.label_key, None, 0
        for sample, field in walk_fields(archive):
            if enough and found >= enough and sample is not last:
                return
            member = sample.fields[field]
            if member is sample.member(key):
                found += 1
                require_data(member)
                sample.header = array_header(archive, member) if holds_array(key) else None
            if label_key and f"{label_key}.".startswith(f"{field}."):
                sample.label = label_of(archive, member, field, label_key)
            if sample is not last:
                yield (last := sample)

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        """The webdataset library reads only from a shard's start, so this reads the ranges that the index has."""
        labels = None
        if layout is None:
            description = self.describe(path)
            layout, labels = description.layout.words(), description.labels
            check_one_sample(description.layout.count)
        records = RecordLayout.from_words(layout)

        def read(first: int, count: int) -> Samples:
            return Samples([_read_sample(file, records, *one) for one in records.ranges(first, count)], labels)

        return read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        import tarfile

        def add(name: str, pieces: Sequence[bytes | memoryview]) -> None:
            member = tarfile.TarInfo(name)
            member.size = sum(map(len, pieces))
            file.writelines([member.tobuf(tarfile.GNU_FORMAT), *pieces, bytes(-member.size % BLOCK)])

        for number, (sample, label) in enumerate(zip(samples, labels, strict=True)):
            add(f"{number:09}.cls", [b"%d" % label])
            if isinstance(sample, bytes):
                add(f"{number:09}.{'jpg' if sample.startswith(JPEG_SIGNATURE) else 'png'}", [sample])
            else:
                add(f"{number:09}.npy", list(npy_stream.array_pieces(sample)))
        file.write(bytes(2 * BLOCK))


def _spec_of(archive: Archive, key: str, member: Member) -> SampleSpec:
    if holds_array(key):
        header = array_header(archive, member)
        return SampleSpec(native(header.dtype), (None,) * len(header.shape))
    is_encoded = suffix_of(member.name) in IMAGE_SUFFIXES or is_image(
        archive.read(member.offset, min(member.size, BLOCK))
    )
    return IMAGE_SPEC if is_encoded else _BYTES_SPEC


def _count_and_example(names: list[str]) -> str:
    return f"{len(names):,}, such as {names[0]!r}"


def _read_sample(file: BinaryIO, layout: RecordLayout, offset: int, size: int) -> NDArray | bytes:
    if layout.by_library:
        file.seek(offset)
        header = npy_stream.read_header(file)
        return np.asarray(npy_stream.read_elements(file, header, header.shape), order="C")
    data = read_exactly(file, offset, size)
    if layout.dtype is None:
        return data
    return np.frombuffer(data, layout.dtype).reshape([-1 if side is None else side for side in layout.shape]).copy()
