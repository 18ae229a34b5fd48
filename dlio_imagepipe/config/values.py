"""Turn a value as it was typed or saved into the type of its setting."""

import contextlib
import math
import reprlib
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from hydra.core.override_parser.types import Quote, QuotedString

from ..core.errors import ConfigError, suggestion

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_LARGEST = 2**63 - 1


class Plain(str):
    """An unquoted YAML scalar. Only its setting can tell whether `2024_01` is a number or a name."""


def shown(value: Any) -> str:
    """A value for a message: on one line, and short."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, str) and value.isprintable() and 0 < len(value) < 300:
        return value
    return reprlib.repr(value)


def quoted(text: str) -> str:
    """As a literal value in Hydra's grammar."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def convert(value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind`. A `ConfigError` holds the rule, for the caller to put after the key."""
    kinds = alternatives(kind)
    if NoneType in kinds and (value is None or (str not in kinds and str(value).lower() in ("none", "null"))):
        return None
    first, *others = (each for each in kinds if each is not NoneType)
    for other in others:
        with contextlib.suppress(ConfigError):
            return convert(value, other)
    if get_origin(first) is Literal:
        return choose(value, get_args(first))
    if get_origin(first) is tuple:
        if not isinstance(value, list | tuple):
            raise ConfigError("It must be a list in brackets, such as [512,512] or [{name:RandomFlip}].")
        return tuple(convert(item, get_args(first)[0]) for item in value)
    if get_origin(first) is dict and not isinstance(value, dict):
        raise ConfigError("It needs keys and values, such as {name:RandomFlip}.")
    converters = {bool: _truth, int: _integer, float: _number, str: _text}
    return converters.get(first, natural)(value)


def choose(value: Any, choices: Any) -> str:
    """The choice that `value` names, in any case."""
    if isinstance(value, str) and value in choices:
        return str(value)
    by_lower = {choice.lower(): choice for choice in choices}
    typed = shown(value).strip().lower()
    if typed not in by_lower:
        raise ConfigError(suggestion(typed, by_lower))
    return by_lower[typed]


def natural(value: Any, *, quoted_too: bool = False) -> Any:
    """A value that no setting gives a type, such as a plug-in's argument, as YAML would read it."""
    if isinstance(value, dict):
        return {str(key): natural(item, quoted_too=quoted_too) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [natural(item, quoted_too=quoted_too) for item in value]
    if not isinstance(value, str if quoted_too else Plain):
        return value
    for converter in (_number, _truth):
        with contextlib.suppress(ConfigError):
            return converter(value)
    return str(value)


def _truth(value: Any) -> bool:
    if str(value).lower() not in _TRUTH:
        raise ConfigError("It must be true or false.")
    return _TRUTH[str(value).lower()]


def _number(value: Any) -> float:
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            number = parse(str(value))
            if abs(number) <= _LARGEST and math.isfinite(number):
                return number
    raise ConfigError("It must be a number below 2^63, without a unit or a comma, such as 4096, 0.25 or 1e6.")


def _integer(value: Any) -> int:
    number = _number(value)
    if number != int(number):
        raise ConfigError("It must be a whole number.")
    return int(number)


def _text(value: Any) -> str:
    if value is None or isinstance(value, dict | list) or value == "" or "\0" in str(value):
        raise ConfigError("It must be one piece of text, and not empty.")
    return str(value)
