"""Finds the built-in formats and loaders without Hydra. Each is a file conf/GROUP/NAME.yaml with a `_target_`."""

import functools
import importlib
from pathlib import Path
from typing import Any

from .errors import ConfigError, suggestion

_CONF = Path(__file__).parents[1] / "conf"
_KEYS = {"format": ("_target_", "takes", "mixed_shapes"), "loader": ("_target_",)}


@functools.cache
def names(group: str) -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in (_CONF / group).glob("[!.]*.yaml")))


@functools.cache
def target(group: str, name: str) -> Any:
    """Imports the class that `_target_` names."""
    import yaml  # late, since listing the names does not need it

    if name not in names(group):
        raise ConfigError(f"The {group} {name!r} is unknown. {suggestion(name, names(group))}")
    file = _CONF / group / f"{name}.yaml"
    with file.open("rb") as stream:
        keys = yaml.load(stream, yaml.CSafeLoader) or {}
    for key in (key for key in keys if key not in _KEYS[group]):
        raise ConfigError(f"{file} sets {key}, but only a plug-in takes arguments. Make it a constant of the class.")
    if group == "format" and "takes" not in keys:
        raise ConfigError(f"{file} must list the dataset keys that its writer honours, as in `takes: [compression]`.")
    module, _, attribute = str(keys.get("_target_")).rpartition(".")
    if not module:
        raise ConfigError(f"{file} names no class. Add a line such as `_target_: my_module.MyClass`.")
    return getattr(importlib.import_module(module), attribute)
