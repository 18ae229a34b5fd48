"""Checks of the library's arguments. Each names the argument, its value and the rule."""

import math
import reprlib
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

from .errors import ConfigError, suggestion
from .limits import MAX_IMAGE_SIDE


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} cannot be {value!r}. {suggestion(str(value), map(str, choices))}")


def check_type(name: str, value: Any, kinds: tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, kinds):
        raise ConfigError(f"{name} is {reprlib.repr(value)}, but must be {wanted}.")


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ConfigError(f"{name} is {value!r}, but must be a whole number from {least:,} to {most:,}.")
    return int(value)


def sizes(name: str, value: Any, *, square: bool = True, most: int = 2) -> tuple[int, ...]:
    """One number stands for a square, unless `square` is off."""
    given = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    if not 1 <= len(given) <= most:
        raise ConfigError(f"{name} is {value!r}, but must be one number, or up to {most}: height before width.")
    sides = tuple(whole_number(name, side, 1, MAX_IMAGE_SIDE) for side in given)
    return sides * 2 if square and len(sides) == 1 else sides


def numbers(name: str, value: Any, *, count: int | None = None, finite: bool = True) -> tuple[float, ...]:
    try:
        found = tuple(np.asarray(value).astype(np.float64, casting="same_kind").ravel().tolist())
    except (TypeError, ValueError):
        found = ()
    if not found or count not in (None, len(found)) or (finite and not all(map(math.isfinite, found))):
        wanted = {None: "numbers", 1: "one number"}.get(count, f"{count} numbers")
        raise ConfigError(f"{name} is {value!r}, but must be {wanted}.")
    return found


def span(name: str, value: Any, *, above: float = -math.inf) -> tuple[float, float]:
    """A pair of numbers: the least of a range, and the greatest."""
    low, high = numbers(name, value, count=2)
    if not above < low <= high:
        floor = f", both above {above}" if math.isfinite(above) else ""
        raise ConfigError(f"{name} is {value!r}, but must be the least value and then the greatest{floor}.")
    return low, high
