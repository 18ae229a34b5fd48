"""How a shard's members form samples, and which of their fields holds the data."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...storage.failures import BadFile
from .. import choice, npy_stream
from .tar import Archive, Member

IMAGE_SUFFIXES = ("jpg", "jpeg", "jpe", "jfif", "png")
PROBED_SAMPLES = 16  # a shard's first samples, from which its fields are chosen
_METADATA_FOLDER = re.compile(r"(\./)?__[^/]*__/")


@dataclass
class Sample:
    name: str
    fields: dict[str, Member]
    label: int | None = None
    header: npy_stream.Header | None = None

    def member(self, key: str) -> Member | None:
        """`key` lists alternatives as the webdataset library does: "jpg;png"."""
        return next(filter(None, map(self.fields.get, key.split(";"))), None)


def walk_fields(archive: Archive) -> Iterator[tuple[Sample, str]]:
    """Each field as it is met, with its sample: the consecutive members of one name."""
    sample = None
    for member in archive.members():
        folder, slash, base = member.name.rpartition("/")
        stem, _, field = base.partition(".")
        if not (stem and field) or _METADATA_FOLDER.match(member.name):  # no stem: hidden, such as macOS's ._NAME
            continue
        name, field = (folder + slash + stem).removeprefix("./"), field.lower()
        if sample is None or sample.name != name:
            sample = Sample(name, {})
        if field in sample.fields:
            raise BadFile(f"has the member {member.name!r} twice in a row. Give each sample a name of its own.")
        sample.fields[field] = member
        yield sample, field


def consecutive_samples(archive: Archive) -> Iterator[Sample]:
    """Each sample once it has all its consecutive members."""
    last = None
    for sample, _ in walk_fields(archive):
        if last and sample is not last:
            yield last
        last = sample
    if last:
        yield last


def merge_scattered(runs: Iterable[Sample]) -> list[Sample]:
    """`tar` without --sort=name scatters a sample's members. A name that comes again with a field is a new sample."""
    samples, latest = [], dict[str, Sample]()
    for run in list(runs):
        earlier = latest.get(run.name)
        if earlier and earlier.fields.keys().isdisjoint(run.fields):
            earlier.fields |= run.fields
            earlier.label = earlier.label if run.label is None else run.label
            earlier.header = earlier.header or run.header
        else:
            samples.append(run)
            latest[run.name] = run
    return samples


def in_delivery_order(samples: Iterable[Sample], key: str, are_images: bool) -> list[Sample]:
    """The samples that have `key`, by that member's offset, since a scattered label may come first."""
    least_bytes = 0 if are_images else 1  # an empty image is damage, but an empty caption is just missing
    kept = [(member.offset, one) for one in samples if (member := one.member(key)) and member.size >= least_bytes]
    return [sample for _, sample in sorted(kept, key=lambda pair: pair[0])]


def fields_of(samples: Iterable[Sample]) -> set[str]:
    return {field for sample in samples for field in sample.fields}


def normalized_key(key: str) -> str:
    """`.JPG; png` becomes `jpg;png`."""
    return ";".join(name.strip().lstrip(".") for name in key.lower().split(";"))


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower()


def is_data(field: str) -> bool:
    return suffix_of(field) in (*IMAGE_SUFFIXES, "npy")


def holds_array(key: str) -> bool:
    return all(suffix_of(field) == "npy" for field in key.split(";"))


def choose_key(samples: list[Sample], targets: set[str]) -> str:
    """If samples have one field such as `jpg`, the key is all image suffixes, so a shard may mix JPEG and PNG."""
    fields, suffixes = fields_of(samples) - targets, [suffix for suffix in IMAGE_SUFFIXES if suffix not in targets]
    plain = [
        sample.fields.keys() & suffixes
        for sample in merge_scattered(replace(one, fields=dict(one.fields)) for one in samples)
    ]
    if max(map(len, plain)) == 1:
        return ";".join(suffixes)
    candidates = fields.intersection(IMAGE_SUFFIXES) or set(filter(is_data, fields))
    if not candidates:
        raise BadFile(
            f"has no JPEG, PNG or NPY field{' but the targets' if targets else ''}, only "
            f"{choice.listed(fields | targets)}. Convert the samples, or name a field with key to take its bytes."
        )
    if len(candidates) > 1:
        raise BadFile(
            f"has several candidates for the samples: {choice.listed(candidates)}. Name one with key. A member's "
            "field is all that follows the first dot of its name."
        )
    return candidates.pop()


def require_data(member: Member) -> Member:
    if member.offset < 0:
        raise BadFile(f"has a link in place of the data of {member.name!r}. Pack it again with tar --dereference.")
    return member
