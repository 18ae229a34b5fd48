"""Brace ranges, by which WebDataset's users name their shards: train-{000000..000146}.tar, or {a,b}-{0..9}.tar."""

import itertools
import math
import os
import re
import string
from collections.abc import Sequence

from .errors import ConfigError

MAX_NAMES = 1_000_000
_GROUP = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*,[^{}]*)\}", re.ASCII)


def has_braces(path: str) -> bool:
    return _GROUP.search(path) is not None


def expand_braces(pattern: str) -> list[str]:
    """As bash does, but without steps, letter ranges or braces within braces."""
    parts = _GROUP.split(pattern)  # plain text and groups, in turns
    choices = [_choices(part) if place % 2 else ([part], 0) for place, part in enumerate(parts)]
    if math.prod(len(values) for values, _ in choices) > MAX_NAMES:
        raise ConfigError(f"{pattern} stands for more than {MAX_NAMES:,} files, the limit. Give their folder.")
    texts = ([str(value).zfill(width) for value in values] for values, width in choices)
    return list(map("".join, itertools.product(*texts)))


def with_braces(paths: Sequence[str]) -> str:
    """A pattern that expands to these paths, of which there are several."""
    start = os.path.commonprefix(paths).rstrip(string.digits)  # noqa: RUF071
    rests = [path.removeprefix(start) for path in paths]
    end = os.path.commonprefix([rest[::-1] for rest in rests]).rstrip(string.digits)[::-1]  # noqa: RUF071
    values = [rest.removesuffix(end) for rest in rests]
    numbers = f"{values[0]}..{values[-1]}"
    if has_braces(f"{{{numbers}}}"):
        between, width = _choices(numbers)
        if len(between) == len(values) and [str(value).zfill(width) for value in between] == values:
            return f"{start}{{{numbers}}}{end}"
    return f"{start}{{{','.join(values)}}}{end}"


def _choices(group: str) -> tuple[Sequence[int | str], int]:
    """The values, and the width to which zeros pad them."""
    if "," in group:
        return group.split(","), 0
    ends = group.split("..")
    is_padded = any(len(end) > 1 and end[0] == "0" for end in ends)
    return range(min(map(int, ends)), max(map(int, ends)) + 1), max(map(len, ends)) * is_padded
