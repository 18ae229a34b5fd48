"""The settings of one source (a preset, a file or the command line), checked and under our own keys."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError
from . import dlio
from .keys import DATASET, PLUGINS, READER, TYPES, Values, checked, unknown_key
from .values import alternatives, choose, natural, shown

FIGURES = "workload.accelerators"
_SPELLINGS = {
    "format": DATASET + "format",
    "loader": READER + "data_loader",
    "workload.size": "size",
    "workload.accelerator": "accelerator",
}
_TYPES = {**TYPES, **dlio.TRANSLATED, **dict.fromkeys(dlio.UNHONOURED, Any), FIGURES: dict[str, Any]}
_NAMED = (DATASET + "format", READER + "data_loader", "accelerator")


@dataclass(frozen=True)
class Layer:
    values: Values = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def canonical(key: str) -> str:
    return _SPELLINGS.get(key) or dlio.our_key(key)


def is_text(key: str) -> bool:
    """Whether the value is a path or free text, which Hydra's grammar must not touch."""
    key = canonical(key)
    return str in alternatives(_TYPES.get(key)) and key not in _NAMED


def flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The dotted keys and values below `key`."""
    is_section = key == "workload.data_reader" or any(known.startswith(key + ".") for known in _TYPES)
    if isinstance(value, dict) and (is_section or canonical(key) not in _TYPES):
        for name, item in value.items():
            yield from flatten(f"{key}.{name}", item)
    elif value is not None or not is_section:
        yield key, value


def check_key(key: str) -> None:
    ours = canonical(key)
    if ours not in _TYPES and not ours.startswith(tuple(f"{each}." for each in (*PLUGINS, *dlio.UNHONOURED))):
        raise unknown_key(key, ["workload", "format", "loader", *_TYPES, *dlio.SPELLINGS])


def make_layer(settings: Iterable[tuple[str, Any]], choices: Mapping[str, Collection[str]]) -> Layer:
    """`choices` has the valid names for the keys that choose from a group."""
    values: Values = {}
    spelt: dict[str, str] = {}
    warnings = []
    for typed, raw in settings:
        check_key(typed)
        key = canonical(typed)
        value, warning = dlio.translate_setting(key, raw)
        if value is None and typed in ("format", "loader", "accelerator"):
            continue
        try:
            value = _checked(key, value, choices)
        except ConfigError as rule:
            raise ConfigError(f"{typed}={shown(raw)} is not valid. {rule}") from None
        if key in values and values[key] != value:
            raise ConfigError(f"{spelt[key]} and {typed}={shown(raw)} set the same thing and disagree. Give only one.")
        section = next((each for each in dlio.UNHONOURED if key.startswith(each + ".")), key)
        values[section], spelt[key] = value, f"{typed}={shown(raw)}"
        warnings += [warning] if warning else []
    return Layer(values, tuple(warnings))


def _checked(key: str, value: Any, choices: Mapping[str, Collection[str]]) -> Any:
    if key in choices and value is not None:
        return choose(value, choices[key])
    if key not in _TYPES:
        return natural(value)
    return checked(key, value, _TYPES[key])
