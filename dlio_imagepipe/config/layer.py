"""The settings of one source (a preset, a file or the command line), checked and under our own keys."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError
from . import dlio
from .keys import DATASET, PLUGINS, READER, TYPES, Values, checked, unknown_key
from .values import alternatives, choose, natural, shown

MAX_REFERENCES = 20  # references to references multiply
FIGURES = "workload.accelerators"
_SPELLINGS = {
    "format": DATASET + "format",
    "loader": READER + "data_loader",
    "workload.size": "size",
    "workload.accelerator": "accelerator",
}
_TYPES = {**TYPES, **dlio.TRANSLATED, **dict.fromkeys(dlio.UNHONOURED, Any), FIGURES: dict[str, Any]}
_SECTIONS = {"workload.data_reader", *(key[: dot.start()] for key in _TYPES for dot in re.finditer(r"\.", key))}
_NAMED = (DATASET + "format", READER + "data_loader", "accelerator")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True)
class Layer:
    values: Values = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # "choice" is the name of a file that a defaults list chose, and "file" is a top-level file or an experiment.
    origin: Literal["preset", "workload", "choice", "file", "command"] = "command"
    path: str | None = None
    originals: Values = field(default_factory=dict)  # of a run's record: the values that its `changes` replaced


@dataclass(frozen=True)
class Reference:
    """A value with OmegaConf's `${...}` in it. Any other text is literal."""

    text: Any


def marked(value: Any) -> Any:
    if not isinstance(value, str | list) or "${" not in str(value):
        return value
    if isinstance(value, list):
        return Reference(natural(value))
    return Reference(_REFERENCE.sub(lambda match: f"${{{place(canonical(match[1]))}}}", value))


def names_a_key(text: Any) -> bool:
    """Whether a typed path or command holds a reference. A shell's `${HOME}` is none."""
    resolver = re.search(r"\$\{(oc\.\w+|now|hydra):", str(text))
    return bool(resolver) or any(canonical(key) in _TYPES for key in _REFERENCE.findall(str(text)))


def place(key: str) -> str:
    """Where a key stands in a composed config. Those of DLIO's that are none of ours stand under `dlio`."""
    return key.replace("workload.", "dlio.", 1) if key in dlio.TRANSLATED or key in dlio.UNHONOURED else key


def as_node(values: Values) -> DictConfig:
    node = OmegaConf.create()
    for key, value in values.items():
        try:
            if key != "storage":
                OmegaConf.update(node, place(key), value.text if isinstance(value, Reference) else _escaped(value))
        except OmegaConfBaseException as error:
            raise ConfigError(f"{key} cannot be resolved: {str(error).splitlines()[0][:200]}") from None
    return node


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value)) if isinstance(value, str) else value


def canonical(key: str) -> str:
    return _SPELLINGS.get(key) or dlio.our_key(key)


def is_text(key: str) -> bool:
    """Whether the value is a path or free text, which Hydra's grammar must not touch."""
    key = canonical(key)
    return str in alternatives(_TYPES.get(key)) and key not in _NAMED


def flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The dotted keys and values below `key`."""
    is_section = key in _SECTIONS
    if isinstance(value, dict) and (is_section or canonical(key) not in _TYPES):
        for name, item in value.items():
            yield from flatten(f"{key}.{name}", item)
    elif value is not None or not is_section:
        yield key, value


def is_key(key: str) -> bool:
    ours, open_ended = canonical(key), tuple(f"{each}." for each in (*PLUGINS, *dlio.UNHONOURED))
    return ours in _TYPES or ours in ("workload", "storage") or ours.startswith(open_ended)


def check_key(key: str) -> None:
    if not is_key(key):
        raise unknown_key(key, ["workload", "format", "loader", *_TYPES, *dlio.SPELLINGS])


def make_layer(settings: Iterable[tuple[str, Any]], choices: Mapping[str, Collection[str]]) -> Layer:
    """`choices` has the valid names for the keys that choose from a group."""
    values: Values = {}
    spelt: dict[str, str] = {}
    warnings = []
    for typed, raw in settings:
        check_key(typed)
        if typed == "workload":
            raise ConfigError(f"A file chooses a workload in its defaults list: defaults: [workload: {shown(raw)}].")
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
    references = sum(str(value.text).count("${") for value in values.values() if isinstance(value, Reference))
    if references > MAX_REFERENCES:
        raise ConfigError(f"There are {references} references of the form ${{...}}, and the limit is {MAX_REFERENCES}.")
    return Layer(values, tuple(warnings))


def _checked(key: str, value: Any, choices: Mapping[str, Collection[str]]) -> Any:
    if isinstance(value, Reference):
        return value
    if key in choices and value is not None:
        return choose(value, choices[key])
    if key not in _TYPES:
        return natural(value)
    return checked(key, value, _TYPES[key])
