"""Finds the array or feature that holds the samples, and the one that holds their labels, among a file's names."""

import re
from collections.abc import Collection, Iterable, Mapping

from .failures import BadFile

_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_NEUTRAL_WORDS = frozenset({"image", "class"})  # as in image/class/label
_METADATA = re.compile(
    r"(b?box(es)?|[xy]m(in|ax)|(height|width|channel|size|shape|length|id|name|filename|path|timestamp)s?"
    r"|index|indices|idx|class|classes|format|colorspace|sha256|split)"
)
_MOST_LISTED = 40


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - _MOST_LISTED:,} more" if len(ordered) > _MOST_LISTED else ""
    return ", ".join(ordered[:_MOST_LISTED]) + rest or "nothing"


def _is_label(name: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(_words(name.rpartition("/")[2]))


def _is_metadata(name: str) -> bool:
    words = _words(name)
    return "bbox" in words or (bool(words) and _METADATA.fullmatch(words[-1]) is not None)


def choose_key(
    numeric: Collection[str], minor: Collection[str], others: Mapping[str, str], label_key: str | None
) -> str:
    """The only plausible one of `numeric`.

    Labels, metadata and the `minor` ones, such as scalars, count only where there is nothing else.
    `others` says what each remaining name holds.
    """
    if not numeric:
        found = _listed(f"{name} ({content})" for name, content in others.items())
        raise BadFile(f"holds no numeric samples: it has {found}. Only numbers and images can be read.")
    named_as_data = [name for name in numeric if not (name == label_key or _is_label(name) or _is_metadata(name))]
    candidates = [name for name in named_as_data if name not in minor] or named_as_data or list(numeric)
    if len(candidates) > 1:
        raise BadFile(f"has several candidates for the samples: {_listed(candidates)}. Name one with key.")
    return candidates[0]


def label_names(key: str, names: Iterable[str]) -> list[str]:
    """The names that could label `key`: y_train could label x_train, but not x_test."""
    allowed = _LABEL_WORDS | _NEUTRAL_WORDS | set(_words(key))
    return [name for name in names if name != key and _is_label(name) and allowed.issuperset(_words(name))]


def choose_label(key: str, fitting: Collection[str]) -> str | None:
    """The one of `fitting` whose name is nearest to `key`."""
    shared = {name: len(set(_words(name)) & set(_words(key))) for name in fitting}
    nearest = [name for name in fitting if shared[name] == max(shared.values())]
    if len(nearest) > 1:
        raise BadFile(f"has several candidates for the labels: {_listed(nearest)}. Name one with label_key.")
    return nearest[0] if nearest else None


def missing(setting: str, name: str, names: Iterable[str]) -> BadFile:
    return BadFile(f"has no {name!r}: it has {_listed(names)}. Every file must have the {setting}; name one that does.")
