"""One value: mend how it was typed, have OmegaConf check its type, and check its range."""

import contextlib
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterator
from types import NoneType
from typing import Any, cast, get_args, get_origin

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf, ValidationError

from ..core.errors import ConfigError, suggestion
from .keys import omegaconf_type
from .schema import Range

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_RULES = {
    tuple: "It must be a list in brackets, such as [512,512] or [{name:RandomFlip}].",
    dict: "It needs keys and values, such as {name:RandomFlip}.",
    bool: "It must be true or false.",
    int: "It must be a whole number, without a unit or a comma, such as 4096 or 1e6.",
    float: "It must be a number, without a unit or a comma, such as 4096, 0.25 or 1e6.",
    str: "It must be one piece of text, and not empty.",
}


class Unquoted(str):
    """An unquoted YAML scalar. Only its setting can tell whether `2024_01` is a number or a name."""


def converted(value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind`. A `ConfigError` holds the broken rule, for the caller to put after the key."""
    members = list(annotation_members(kind))
    if value is None and NoneType in members:
        return None
    choices = [member for member in members if isinstance(member, str)]
    if kind is Any or dict in members:
        value = parse_scalars(value, quoted_too=tuple in members)  # a transform's argument is never a string of digits
    elif str not in members:
        if NoneType in members and str(value).lower() in ("none", "null"):
            return None
        if choices and (int not in members or str(value).lower() in choices):
            return choose(value, choices)
        value = parse_scalars(value, quoted_too=True)
        if int in members:
            value = each_scalar(value, lambda item: int(item) if type(item) is float and item.is_integer() else item)
    try:
        typed = DictConfig({"value": escaped(value)}, element_type=int if choices else omegaconf_type(kind))
        value = cast(Any, OmegaConf.to_container(typed, resolve=True))["value"]
        if value == "" or (isinstance(value, str) and "\0" in value):
            raise ValidationError
    except ValidationError:
        raise ConfigError(next((rule for each, rule in _RULES.items() if each in members), _RULES[str])) from None
    if int in members or float in members:
        limits = next((member for member in members if isinstance(member, Range)), Range())
        if not all(limits.least <= number <= limits.most for number in (value if tuple in members else [value])):
            if limits.most == Range.most:
                raise ConfigError(f"It must be a number of at least {limits.least:,}, and below 2^63.")
            raise ConfigError(f"It must be from {limits.least:,} to {limits.most:,}.")
    return tuple(value) if tuple in members else value


def annotation_members(kind: Any) -> Iterator[Any]:
    """The types, literal values and ranges within an annotation."""
    yield get_origin(kind) or kind
    for each in get_args(kind):
        yield from annotation_members(each)


def is_text(kind: Any) -> bool:
    return kind in (str, str | None)


def choose(value: Any, choices: Collection[str]) -> str:
    """The choice that `value` names, in any letter case."""
    if isinstance(value, str) and value in choices:
        return str(value)
    by_lower = {choice.lower(): choice for choice in choices}
    typed = shown(value).strip().lower()
    if typed not in by_lower:
        raise ConfigError(suggestion(typed, by_lower))
    return by_lower[typed]


def each_scalar(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {str(key): each_scalar(item, change) for key, item in value.items()}
    return [each_scalar(item, change) for item in value] if isinstance(value, list | tuple) else change(value)


def parse_scalars(value: Any, *, quoted_too: bool = False) -> Any:
    """With unquoted text read as numbers and truth values, where it can be."""

    def read(text: Any) -> Any:
        if not isinstance(text, str if quoted_too else Unquoted):
            return text
        for number in (int, float) if re.search(r"\d", text) else ():
            with contextlib.suppress(ValueError):
                return number(text)
        return _TRUTH.get(text.lower(), str(text))

    return each_scalar(value, read)


def escaped(value: Any) -> Any:
    """So that OmegaConf takes no text for a reference, or for its mark of a missing value."""

    def escape(text: Any) -> Any:
        if isinstance(text, str) and "${" in text:
            return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        return "${oc.select:_,'???'}" if text == "???" else text

    return each_scalar(value, escape)


def in_grammar(value: Any) -> str:
    """A value as Hydra's overrides write it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{in_grammar(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(in_grammar, value)) + "]"
    return QuotedString(value, Quote.single).with_quotes() if isinstance(value, str) else shown(value)


def shown(value: Any) -> str:
    """A value for a message: on one line, and short."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, str) and value.isprintable() and 0 < len(value) < 300:
        return value
    return reprlib.repr(value)


def with_home(path: str) -> str:
    """Shells expand `~/` after `data=` but not after a dotted key, and both should name one folder."""
    return os.path.expanduser(path) if path.startswith("~/") else path
