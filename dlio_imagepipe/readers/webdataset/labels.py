"""Labels: the text of a field such as `cls`, or a value inside a JSON field."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from ...storage.failures import BadFile, damaged
from .. import choice
from ..base import Findings, ReadOptions
from .samples import Sample, fields_of, require_data, suffix_of
from .tar import Archive, Member

_LABELS = ("cls", "json.cls", "json.label", "json.class", "json.target")
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}(?=(\.0*)?$)", re.ASCII)
_MAX_LABEL_BYTES = 16 << 20  # of a JSON field; it is parsed whole


def choose_label(
    archive: Archive, key: str, options: ReadOptions, samples: list[Sample], findings: Findings
) -> str | None:
    asked, values = options.label_key, dict[str, list[object]]()
    if asked == "":
        return None
    for sample in samples:
        for name, value in possible_labels(archive, sample, asked).items():
            values.setdefault(name, []).append(value)
    numbers = {name: [one for one in map(_whole_number, each) if one is not None] for name, each in values.items()}
    if asked:
        if not (found := matching_names(asked, values)):
            raise choice.missing("label_key", asked, {*values, *fields_of(samples)} - {asked})
        if len(found) > 1:
            raise BadFile(f"has several candidates for the labels: {', '.join(found)}. Name one with label_key.")
        return found[0]
    for name in target_names(options, values) - {"cls"}:  # a target may be named like a label, and hold floats
        del values[name], numbers[name]
    if label_key := next((name for name in _LABELS if numbers.get(name)), None):
        findings.label_range = min(numbers[label_key]), max(numbers[label_key])
    elif like := choice.label_like(key, values):
        name = min(like, key=lambda name: not numbers[name])
        findings.has_unused_labels = True
        findings.guesses.append(
            f"has {values[name][0]!r:.40} in {name!r}, which is not surely a label, so a sample gets its folder's "
            f"label or -1. Labels are whole numbers: name them with label_key, or set {choice.NO_LABELS}."
        )
    return label_key


def possible_labels(archive: Archive, sample: Sample, asked: str | None) -> dict[str, object]:
    """What might be a label in a sample, by its label_key. Damage is reported when the shard is described."""
    values: dict[str, object] = {}
    for field, member in sample.fields.items():
        if suffix_of(field) == "json" or field == (asked or "").lower() or choice.label_like("", [field]):
            with suppress(BadFile):
                values |= _contents(archive, member, field)
    return values


def _contents(archive: Archive, member: Member, field: str) -> dict[str, object]:
    """A field's text, or each value of a JSON field under its dotted path."""
    if require_data(member).size > _MAX_LABEL_BYTES:
        raise BadFile(
            f"has {member.size:,} bytes in {member.name!r}, past the limit of {_MAX_LABEL_BYTES:,} for labels."
        )
    data = archive.read(member.offset, member.size)
    if suffix_of(field) != "json":
        return {field: data.decode(errors="replace").removeprefix("\ufeff").strip()}
    try:
        return dict(flattened(field, json.loads(data)))
    except (ValueError, RecursionError):
        raise damaged(f"its member {member.name!r} is not valid JSON") from None


def flattened(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from flattened(f"{path}.{name}", inner)
    elif value is not None:
        yield path, value


def matching_names(label_key: str, names: Collection[str]) -> list[str]:
    """The names that a user's label_key may mean: "label" stands for "json.label"."""
    whole = [name for name in names if name in (label_key, label_key.lower().lstrip("."), f"json.{label_key}")]
    return sorted(whole)[:1] or sorted(name for name in names if name.endswith(f".{label_key}"))


def target_names(options: ReadOptions, names: Collection[str]) -> set[str]:
    """Those of `names` that surely hold targets."""
    matches = (matching_names(key, names) for key in (options.target_key or "").split(",") if key)
    return {found[0] for found in matches if len(found) == 1}


def _whole_number(value: object) -> int | None:
    found = _WHOLE_NUMBER.match(str(int(value) if isinstance(value, bool) else value))
    return int(found[0]) if found else None


def label_of(archive: Archive, member: Member, field: str, label_key: str) -> int | None:
    if field != label_key and suffix_of(field) != "json":
        return None
    if (value := _contents(archive, member, field).get(label_key)) is None:
        return None
    if (label := _whole_number(value)) is None:
        raise BadFile(
            f"has the label {value!r:.40} in {member.name!r}. Labels are whole numbers: name others with label_key, "
            f"or set {choice.NO_LABELS} to go without."
        )
    return label
