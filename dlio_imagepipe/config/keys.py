"""The schema in other forms: a table of dotted keys, OmegaConf's structured config, and YAML."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, field, fields, is_dataclass, make_dataclass, replace
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml

from .schema import Config, Seconds, Workload

Values = dict[str, Any]  # by dotted key

WORKFLOW = "workload.workflow."
MODEL = "workload.model."
DATASET = "workload.dataset."
READER = "workload.reader."
TRAIN = "workload.train."
EVALUATION = "workload.evaluation."
CHECKPOINT = "workload.checkpoint."
FORMAT = DATASET + "format"
LOADER = READER + "data_loader"
ACCELERATORS = "workload.accelerators"

_UNSAVED = ("hydra_files", "credentials")
_NOT_SETTINGS = ("changes", "warnings", *_UNSAVED)
# A composed config also holds the chosen format's and loader's files, DLIO's keys, and what each user's file set.
_TABLES = {Config: ("format", "loader", "dlio", "files"), Workload: ("accelerators",)}


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for each in fields(section):
        value = getattr(section, each.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{each.name}.")
        elif each.name not in _NOT_SETTINGS:
            yield prefix + each.name, each.type, value


TYPES: Mapping[str, Any] = {key: kind for key, kind, _ in _leaves(Config())}
DEFAULTS: Mapping[str, Any] = {key: default for key, _, default in _leaves(Config())}


def build(section: Any, values: Values, prefix: str = "") -> Any:
    """A copy of a dataclass of the schema, filled from dotted keys."""
    filled = {}
    for each in fields(section):
        key, default = prefix + each.name, getattr(section, each.name)
        filled[each.name] = build(default, values, key + ".") if is_dataclass(default) else values.get(key, default)
    return replace(section, **filled)


def structured(section: Any) -> type:
    """A dataclass of the schema as a structured config. OmegaConf cannot merge into a frozen one."""
    members: list[Any] = [(name, str | None, None) for name in ("accelerator", "size") if type(section) is Workload]
    for each in (each for each in fields(section) if each.name not in _NOT_SETTINGS):
        default = getattr(section, each.name)
        if isinstance(default, Seconds):  # a plain number may replace it
            members.append((each.name, Any, field(default_factory=asdict(default).copy)))
        elif is_dataclass(default):
            members.append((each.name, kind := structured(default), field(default_factory=kind)))
        else:
            members.append((each.name, omegaconf_type(each.type), default))
    members += [(name, dict[str, Any], field(default_factory=dict)) for name in _TABLES.get(type(section), ())]
    # Each method takes time to compile, and a missing docstring takes time to write.
    return make_dataclass(type(section).__name__, members, namespace={"__doc__": section.__doc__}, repr=False, eq=False)


def omegaconf_type(kind: Any) -> Any:
    """OmegaConf knows no ranges, literals or tuples. A float may stay an integer, so that it is saved as typed."""
    origin, inner = get_origin(kind), [omegaconf_type(each) for each in get_args(kind)]
    if origin in (Union, UnionType):
        return Union[tuple(inner)]  # noqa: UP007
    if origin in (Annotated, tuple):
        return list.__class_getitem__(inner[0]) if origin is tuple else inner[0]
    return str if origin is Literal else int | float if kind is float else kind


def dump(value: Any, **style: Any) -> str:
    """libyaml is several times as fast as PyYAML's own emitter, but cannot write a path's undecodable bytes."""
    dumper = yaml.SafeDumper if re.search(r"\\[uU]", ascii(value)) else yaml.CSafeDumper
    return yaml.dump(value, Dumper=dumper, allow_unicode=True, width=2**31 - 1, sort_keys=False, **style)


def to_yaml(config: Config) -> str:
    """Every setting of a run. The file also serves as a workload, to repeat the run."""
    return dump({key: value for key, value in asdict(config).items() if key not in _UNSAVED})
