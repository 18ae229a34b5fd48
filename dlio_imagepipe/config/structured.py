"""The schema as OmegaConf sees it, and a `Config` as YAML."""

import math
from dataclasses import asdict, field, fields, is_dataclass, make_dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, Union, get_origin

import yaml
from hydra.core.config_store import ConfigStore

from .keys import DERIVED
from .schema import Config, Seconds, Workload
from .values import alternatives

# Beside the settings, a composed config holds the chosen files, DLIO's keys and a sweeper's choices.
_TABLES = {Config: ("format", "loader", "storage", "dlio", "swept"), Workload: ("accelerators",)}
_NAMES = {Workload: ("accelerator", "size")}


@cache
def register_schema() -> None:
    ConfigStore.instance().store(name="schema", node=_structured(Config()), provider="dlio_imagepipe")


def _structured(section: Any) -> type:
    """A dataclass that OmegaConf can merge into: not frozen, and without tuples or literals."""
    members: list[Any] = [(name, str | None, None) for name in _NAMES.get(type(section), ())]
    for each in (each for each in fields(section) if each.name not in DERIVED):
        default = getattr(section, each.name)
        if isinstance(default, Seconds):  # a plain number may replace it
            members.append((each.name, Any, field(default_factory=Seconds().__dict__.copy)))
        elif is_dataclass(default):
            members.append((each.name, kind := _structured(default), field(default_factory=kind)))
        else:
            members.append((each.name, _plain_type(each.type), default))
    members += [(name, dict[str, Any], field(default_factory=dict)) for name in _TABLES.get(type(section), ())]
    return make_dataclass(type(section).__name__, members)


def _plain_type(kind: Any) -> Any:
    plain: dict[Any, Any] = {Literal: str, tuple: list[Any], float: int | float, None: NoneType}
    return Union[tuple(plain.get(get_origin(each) or each, each) for each in alternatives(kind))]  # noqa: UP007


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump(value: Any, **style: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=math.inf, sort_keys=False, **style)


def to_yaml(config: Config) -> str:
    """Every setting of a run. The file also serves as a workload, to repeat the run."""
    return dump({key: value for key, value in asdict(config).items() if key != "hydra_files"})
