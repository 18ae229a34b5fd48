"""Finds the built-in formats and loaders without Hydra. Each is a file conf/GROUP/NAME.yaml with a `_target_`."""

import functools
import importlib
import re
from pathlib import Path
from typing import Any

from .errors import ConfigError, suggestion

_CONF = Path(__file__).parents[1] / "conf"


@functools.cache
def names(group: str) -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in (_CONF / group).glob("[!.]*.yaml")))


@functools.cache
def target(group: str, name: str) -> Any:
    """Imports the class that `_target_` names. A pattern finds the line, since importing PyYAML would slow start-up."""
    (path,) = re.findall(r"^_target_: *([\w.]+)", _text(group, name), re.MULTILINE)
    module, _, attribute = path.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def entry(group: str, name: str) -> dict[str, Any]:
    """All keys of the file."""
    import yaml

    return yaml.safe_load(_text(group, name))


def _text(group: str, name: str) -> str:
    if name not in names(group):
        raise ConfigError(f"The {group} {name!r} is unknown. {suggestion(name, names(group))}")
    return (_CONF / group / f"{name}.yaml").read_text(encoding="utf-8")
