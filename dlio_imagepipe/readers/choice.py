"""Finds the array or feature that holds the samples, and the one that holds their labels, among a file's names.

Each choice comes with its guesses: warnings that are worded, like a `BadFile`, to follow the file's name.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ..core import text
from ..storage.failures import BadFile

_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_NEUTRAL_WORDS = frozenset({"image", "class"})  # as in image/class/label
_CLASS_WORDS = (_LABEL_WORDS - {"y"}) | {"class", "classes", "cls", "category", "categories", "lbl"}
_SPLIT_WORDS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})
_SAMPLE_WORDS = re.compile(r"x|data|(image|img|frame|sample|photo|picture|volume|video|input|jpe?g|png)s?")
_FORM_WORDS = frozenset({"raw", "encoded", "bytes", "set"})  # as in image_raw
_METADATA = re.compile(
    r"(b?box(es)?|[xy]m(in|ax)|(height|width|channel|size|shape|length|id|name|filename|path|timestamp)s?"
    r"|index|indices|idx|class|classes|format|colorspace|sha256|split)"
)


@dataclass(frozen=True)
class Entry:
    """What a file holds under one name."""

    shape: tuple[int, ...]
    content: str | None = None  # None for numbers, else a description such as "strings"
    is_minor: bool = False  # such as a scalar or an axis's coordinates
    is_text: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def option(name: str, value: object) -> str:
    """A setting written for a message, both as a Python argument and as a command-line key."""
    typed = "null" if value is None else value if value != "" else "\"''\""  # quoted for a shell
    return f"{name}={value!r} (workload.dataset.{name}={typed})"


NO_LABELS = option("label_key", "")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def listed(names: Iterable[str]) -> str:
    """Sorted, and with room for many, since the user must pick a key among them."""
    return text.listed(sorted(names), most=40)


def _last_words(name: str) -> set[str]:
    return set(_words(name.rpartition("/")[2]))


def _is_label(name: str) -> bool:
    return not _LABEL_WORDS.isdisjoint(_last_words(name))


def _is_metadata(name: str) -> bool:
    words = _words(name)
    return "bbox" in words or (bool(words) and _METADATA.fullmatch(words[-1]) is not None)


def _is_named_as_samples(name: str) -> bool:
    words = _last_words(name) - _SPLIT_WORDS - _FORM_WORDS or set(_words(name)) - _SPLIT_WORDS - _FORM_WORDS
    return bool(words) and all(map(_SAMPLE_WORDS.fullmatch, words))


def _could_be_data(name: str, label_key: str | None) -> bool:
    return not (name == label_key or _is_label(name) or _is_metadata(name))


def choose_key(
    entries: Mapping[str, Entry], label_key: str | None, preferred: Collection[str] = ()
) -> tuple[str, list[str]]:
    """The name that holds the samples, and warnings. It is an error if several are plausible.

    The candidates are the `preferred` names or, without any, all that hold numbers. Labels, metadata and minor entries
    count only where there is nothing else.
    """
    data = {name: entry for name, entry in entries.items() if _could_be_data(name, label_key)}
    if data.keys().isdisjoint(preferred) and any(map(_is_named_as_samples, data)):
        preferred = ()  # a PNG mask named "label" must not replace the raw bytes in "image"
    numeric = list(preferred) or [name for name, entry in entries.items() if not entry.content]
    named_as_data = [name for name in numeric if name in data]
    plausible = [name for name in named_as_data if name in preferred or not data[name].is_minor]
    unreadable = [name for name, entry in data.items() if entry.content]
    # If the only numeric entries are labels or scalars, the samples are probably in an unsupported entry.
    has_arrays = any(len(data[name].shape) > 1 or _is_named_as_samples(name) for name in plausible)
    only_labels = all(map(_is_label, numeric))
    short_texts = [name for name in unreadable if data[name].is_text and data[name].is_minor and not only_labels]
    maybe_samples = [
        name for name in unreadable if _is_named_as_samples(name) or not (plausible or name in short_texts)
    ]
    if not numeric or (maybe_samples and not (has_arrays or preferred)):
        advice = f" To read {listed(numeric)} all the same, name it with key." if numeric else ""
        found = _described(entries, maybe_samples if numeric else entries)
        raise BadFile(f"holds no numeric samples: it has {found}. Only numbers and images can be read.{advice}")
    candidates = plausible or named_as_data or numeric
    if len(candidates) > 1:
        raise BadFile(f"has several candidates for the samples: {listed(candidates)}. Name one with key.")
    (key,) = candidates
    if rivals := [name for name in entries if name != key and _is_rival(name, key, entries, name in data)]:
        doubt = f"but it also has {_described(entries, rivals)}"
    elif key not in data or (not plausible and len(entries) > 1):
        doubt = "which looks like labels or metadata"
    else:
        return key, []
    return key, [f"gives its samples from {key!r}, {doubt}. Set {option('key', key)} if that is right, or another key."]


def _is_rival(name: str, key: str, entries: Mapping[str, Entry], could_be_data: bool) -> bool:
    """Whether `name` might hold the samples, although `key` was chosen."""
    other, chosen = entries[name], entries[key]
    if other.content and not could_be_data:
        return False
    if other.content:
        matters = not other.is_text or len(chosen.shape) < 2
        return (matters and not other.is_minor) or (_is_named_as_samples(name) and not _is_named_as_samples(key))
    if not could_be_data:
        return len(other.shape) > max(len(chosen.shape), 2) and other.size > chosen.size
    comparable = _is_named_as_samples(name) or 4 * other.size >= chosen.size
    return comparable and len(other.shape) >= len(chosen.shape) and not other.is_minor


def _described(entries: Mapping[str, Entry], names: Iterable[str]) -> str:
    return listed(f"{name} ({entries[name].content})" if entries[name].content else name for name in names)


def _surely_labels(name: str, key: str) -> bool:
    """Whether the name surely stands for the labels of `key`."""
    return _is_label(name) and (_LABEL_WORDS | _NEUTRAL_WORDS | set(_words(key))).issuperset(_words(name))


def label_like(key: str, names: Iterable[str]) -> list[str]:
    """The names that might label `key`: y_train or fine_labels might label x_train, but y_test cannot."""
    splits = _SPLIT_WORDS.intersection(_words(key)) or _SPLIT_WORDS

    def might_label(name: str) -> bool:
        words = _last_words(name)
        named_so = not _CLASS_WORDS.isdisjoint(words) or set(_words(name)) - _SPLIT_WORDS == {"y"}
        counts_classes = not words.isdisjoint(("n", "num"))
        return named_so and not counts_classes and _SPLIT_WORDS.intersection(_words(name)) <= splits

    return [name for name in names if name != key and (_surely_labels(name, key) or might_label(name))]


def choose_label(
    key: str, problems: Mapping[str, str | None], floats: Collection[str] = ()
) -> tuple[str | None, list[str]]:
    """The usable name that shares the most words with `key`, and warnings. Integers are preferred to `floats`.

    `problems` says for each `label_like` name why it is not one whole number a sample, or None if it is.
    """
    usable = [name for name, problem in problems.items() if not problem]
    if fitting := [name for name in usable if _surely_labels(name, key)]:
        chosen = _most_like_key(key, [name for name in fitting if name not in floats] or fitting)
        if len(fitting) == 1:
            return chosen, []
        return chosen, [
            f"gives its labels from {chosen!r}, but it also has {listed(set(fitting) - {chosen})}. "
            f"Set {option('label_key', chosen)} if that is right, or another label_key."
        ]
    if usable:
        return None, [
            f"has {listed(usable)}, but no name that is surely the labels of {key!r}, so a sample gets its folder's "
            f"label or -1. Set {option('label_key', min(usable))} to use them, or {NO_LABELS} to go without."
        ]
    unusable = [
        f"{name!r} {problem}"
        for name, problem in sorted(problems.items())
        if _surely_labels(name, key) or (_last_words(name) & {"label", "labels"} and not _is_metadata(name))
    ]
    if not unusable:
        return None, []
    return None, [
        f"has labels that cannot be used, so a sample gets its folder's label or -1: {'; '.join(unusable[:3])}. "
        f"Labels are one whole number a sample: store them so, name others with label_key, or set {NO_LABELS} to go "
        "without."
    ]


def _most_like_key(key: str, names: list[str]) -> str:
    shared = {name: len(set(_words(name)) & set(_words(key))) for name in names}
    nearest = [name for name in names if shared[name] == max(shared.values())]
    if len(nearest) > 1:
        raise BadFile(f"has several candidates for the labels: {listed(nearest)}. Name one with label_key.")
    return nearest[0]


def missing(setting: str, name: str, names: Iterable[str]) -> BadFile:
    return BadFile(f"has no {name!r}: it has {listed(names)}. Every file must have the {setting}; name one that does.")
