"""Settings as a user spelt them, on the command line or in a file, turned into checked values under our own keys."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from omegaconf import OmegaConf

from ..core.errors import ConfigError
from ..transforms import from_config
from . import dlio
from .keys import ACCELERATORS, CHECKPOINT, DATASET, DEFAULTS, FORMAT, LOADER, MODEL, READER, TYPES, Values
from .secrets import SECRET, refuse_login
from .values import converted, each_scalar, escaped, parse_scalars, shown, with_home

MAX_REFERENCES = 20  # nested ${...} can expand exponentially
GROUP_KEYS = {"format": FORMAT, "loader": LOADER, "accelerator": "accelerator", "size": "size"}
# The annotation of every key, ours and DLIO's.
KINDS = {**TYPES, **dlio.TRANSLATED, **dict.fromkeys(dlio.UNHONOURED, Any), ACCELERATORS: dict[str, Any]}

_SPELLINGS = GROUP_KEYS | {"workload.size": "size", "workload.accelerator": "accelerator"}
_SECTIONS = {"workload.data_reader", *(key[: dot.start()] for key in KINDS for dot in re.finditer(r"\.", key))}
_TABLES = ("storage", DATASET + "reader", READER + "loader", *dlio.UNHONOURED)  # their keys are not in the schema
_PATHS = ("data", "output", DATASET + "data_folder", DATASET + "label_file", CHECKPOINT + "checkpoint_folder")
REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def canonical(key: str) -> str:
    """Our key for any spelling of it."""
    return _SPELLINGS.get(key) or dlio.our_key(key)


def composed_key(key: str) -> str:
    """Where a key stands in a composed config. The keys that only DLIO has stand under `dlio`."""
    return key.replace("workload.", "dlio.", 1) if key in dlio.TRANSLATED or key in dlio.UNHONOURED else key


def has_interpolation(value: Any) -> bool:
    return "${" in str(value)


def flatten(tree: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and (key in _SECTIONS or canonical(key) not in KINDS):
            yield from flatten(value, key + ".")
        elif value is None and key == MODEL + "transformer":  # as in DLIO, null unsets the whole table
            yield from ((each, None) for each in TYPES if each.startswith(key + "."))
        elif value is not None or key not in _SECTIONS:
            yield key, value


def nested(values: Values) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *path, name = composed_key(key).split(".")
        reduce(lambda section, part: section.setdefault(part, {}), path, tree)[name] = value
    return tree


def overridden(below: Values, above: Values) -> Values:
    """Tables, such as a plug-in's arguments, are merged key by key."""
    tables = [key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict)]
    return below | above | {key: OmegaConf.to_container(OmegaConf.merge(below[key], above[key])) for key in tables}


def translate(settings: Iterable[tuple[str, Any]]) -> tuple[Values, list[str]]:
    """Returns the values, still in OmegaConf's syntax, and warnings. A reference is checked once it is resolved."""
    values: Values = {}
    spelt: dict[str, str] = {}
    warnings: list[str] = []
    for typed, raw in settings:
        key, *within = _key_path(typed)
        if raw is None and typed in ("format", "loader", "accelerator"):
            continue
        value = reduce(lambda inner, name: {name: inner}, reversed(within), raw)
        if has_interpolation(value):
            value = each_scalar(parse_scalars(value), _with_our_keys)
        else:
            value = escaped(checked(key, value, warnings, typed))
        earlier = values.get(key, value)
        same = earlier == value or (key in GROUP_KEYS.values() and str(earlier).lower() == str(value).lower())
        if not same and not within:
            raise ConfigError(f"{spelt[key]} and {typed}={shown(raw)} set the same thing and disagree. Give only one.")
        values, spelt[key] = overridden(values, {key: value}), f"{typed}={shown(raw)}"
    if (references := sum(len(re.findall(r"(?<!\\)\$\{", str(each))) for each in values.values())) > MAX_REFERENCES:
        raise ConfigError(f"There are {references} references of the form ${{...}}, and the limit is {MAX_REFERENCES}.")
    return values, warnings


def _with_our_keys(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    return REFERENCE.sub(lambda match: f"${{{composed_key(canonical(match[1]))}}}", text)


def checked(key: str, raw: Any, warnings: list[str], typed: str = "") -> Any:
    """A literal value in its key's type and range. Adds to `warnings`. Messages spell the key as `typed`."""
    value, warning = dlio.translate_setting(key, raw)
    warnings += [warning] if warning else []
    default = "" if key == DATASET + "label_key" else DEFAULTS.get(key)  # "" asks for none of the files' own labels
    if (value == default and type(value) is type(default) and key != ACCELERATORS) or (value, default) == ([], ()):
        return default
    if key == "storage" and any(SECRET.search(name) for name, _ in flatten(value if type(value) is dict else {})):
        raise ConfigError("storage takes no credentials, since results save the config. Put them in the environment.")
    refuse_login(typed or key, value)  # a reference may have brought one
    try:
        value = converted(value, KINDS[key])
        if key in (READER + "transforms", READER + "transforms_eval"):
            from_config(value)
        if key == DATASET + "file_prefix" and ("/" in value or value.startswith(".")):
            raise ConfigError("It starts a file's name, so it cannot hold a slash or start with a dot.")
    except ConfigError as rule:
        raise ConfigError(f"{typed or key}={shown(raw)} is not valid. {rule}") from None
    if key == ACCELERATORS:  # conf/base.yaml expects one number in each column
        return {name: _as_columns(row) for name, row in value.items() if isinstance(row, dict)}
    return with_home(value) if key in _PATHS and value else value


def _as_columns(row: dict[str, Any]) -> dict[str, Any]:
    return {name.removesuffix(".mean").replace(".stdev", "_stdev"): figure for name, figure in flatten(row)}


def _key_path(typed: str) -> list[str]:
    """Our key and, for a key within a table, the path to it. The right name in the wrong section counts as nearest."""
    key = canonical(typed)
    if key in KINDS:
        return [key]
    for table in (table for table in _TABLES if key.startswith(table + ".")):
        return [table, *key.removeprefix(table + ".").split(".")]
    if key == "workload":
        raise ConfigError("A file chooses a workload in its defaults list: defaults: [workload: NAME].")
    import difflib

    known, key = ["workload", "format", "loader", *KINDS, *dlio.SPELLINGS], typed.lower()[:200]
    for inside in (each for each in known if each.startswith(key + ".")):
        raise ConfigError(f"{typed} is a section, not a setting. Set a key in it, such as {inside}.")

    def likeness(candidate: str) -> tuple[float, float]:
        by_name = difflib.SequenceMatcher(None, key.rpartition(".")[2], candidate.rpartition(".")[2]).ratio()
        return by_name + difflib.SequenceMatcher(None, key, candidate).ratio() / 2, by_name

    nearest = max(known, key=likeness)
    advice = f"Did you mean {nearest}?" if likeness(nearest)[1] >= 0.6 else "--cfg job lists every key."
    raise ConfigError(f"There is no key {shown(typed)}. {advice}")
