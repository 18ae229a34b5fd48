"""The schema as a flat table of dotted keys, with each key's type, default and range."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from ..core.errors import ConfigError
from ..core.limits import MAX_AXES, MAX_EXTENT_BYTES
from ..transforms import from_config
from .schema import Config
from .values import choose, convert, natural, shown

Values = dict[str, Any]

WORKFLOW = "workload.workflow."
MODEL = "workload.model."
DATASET = "workload.dataset."
READER = "workload.reader."
TRAIN = "workload.train."
EVALUATION = "workload.evaluation."
CHECKPOINT = "workload.checkpoint."
DERIVED = ("changes", "warnings", "hydra_files")  # fields of a `Config` that no one sets


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for field in fields(section):
        value = getattr(section, field.name)
        if is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        elif field.name not in DERIVED:
            yield prefix + field.name, field.type, value


TYPES: Mapping[str, Any] = {key: kind for key, kind, _ in _leaves(Config())}
DEFAULTS: Mapping[str, Any] = {key: default for key, _, default in _leaves(Config())}
PATHS = ("data", "output", DATASET + "data_folder", DATASET + "label_file", CHECKPOINT + "checkpoint_folder")
PLUGINS = (DATASET + "reader", READER + "loader")
ELEMENT_BYTES = {f"{kind}{bits}": bits // 8 for kind in ("uint", "int") for bits in (8, 16, 32, 64)} | {
    f"float{bits}": bits // 8 for bits in (16, 32, 64)
}

# By a key's last part. Any other number may be 0 or more.
_AT_LEAST_ONE = """num_files_train num_samples_per_file record_length_bytes record_dims chunk_samples chunk_shape
    chunk_dims transformed_record_dims batch_size batch_size_eval read_threads computation_threads prefetch_size
    transfer_size shuffle_size epochs total_training_steps epochs_between_evals epochs_between_checkpoints
    steps_between_checkpoints repeats accelerators_per_rank max_accelerators_per_rank"""
_LEAST = dict.fromkeys(_AT_LEAST_ONE.split(), 1) | {"sample_axis": -MAX_AXES, "duration": 0.001, "timeout": 0.001}
_MOST = {
    "au": 1,
    "compression_level": 9,
    "sample_axis": MAX_AXES - 1,
    "record_length_bytes": MAX_EXTENT_BYTES,
    "record_length_bytes_stdev": MAX_EXTENT_BYTES,
    "record_length_bytes_resize": MAX_EXTENT_BYTES,
    "transfer_size": 1 << 30,
    "read_threads": 4096,
    "computation_threads": 4096,
    "prefetch_size": 65_536,
    "accelerators_per_rank": 4096,
    "max_accelerators_per_rank": 4096,
    "repeats": 1000,
}


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` in the type and range of `key`. A `ConfigError` holds the rule that it breaks."""
    if key == DATASET + "label_key" and value == "":  # the files' own labels are not used
        return value
    value = convert(value, kind)
    name = key.rpartition(".")[2]
    for item in value if isinstance(value, tuple) else (value,):
        if type(item) in (int, float):
            _check_range(item, _LEAST.get(name, 0), _MOST.get(name))
    if value is None:
        return None
    if name.endswith(("element_type", "dtype")):
        return choose(value, ELEMENT_BYTES)
    if name in ("transforms", "transforms_eval"):
        value = tuple(natural(value, quoted_too=True))  # no transform takes a number as text
        from_config(value)
    if name == "file_prefix" and ("/" in value or value.startswith(".")):
        raise ConfigError("It starts a file's name, so it cannot hold a slash or start with a dot.")
    return with_home(value) if key in PATHS else value


def _check_range(number: float, least: float, most: float | None) -> None:
    if most is not None and not least <= number <= most:
        raise ConfigError(f"It must be from {least:,} to {most:,}.")
    if number < least:
        raise ConfigError(f"It must be at least {least:,}.")


def with_home(path: str) -> str:
    """Shells expand `~/` after `data=` but not after a dotted key, and both should name one folder."""
    return os.path.expanduser(path) if path.startswith("~/") else path


def unknown_key(key: str, known: Collection[str]) -> ConfigError:
    """The error for a key that does not exist. The right name in the wrong section counts as nearest."""
    typed = key.lower()[:200]
    name = typed.rpartition(".")[2]

    def likeness(candidate: str) -> tuple[float, float]:
        by_name = difflib.SequenceMatcher(None, name, candidate.rpartition(".")[2]).ratio()
        return by_name + difflib.SequenceMatcher(None, typed, candidate).ratio() / 2, by_name

    inside = [each for each in known if each.startswith(typed + ".")]
    if inside:
        return ConfigError(f"{key} is a section, not a setting. Set a key in it, such as {inside[0]}.")
    nearest = max(known, key=likeness)
    advice = f"Did you mean {nearest}?" if likeness(nearest)[1] >= 0.6 else "--cfg job lists every key."
    return ConfigError(f"There is no key {shown(key)}. {advice}")


def build(section: Any, values: Values, prefix: str = "") -> Any:
    """A copy of a dataclass of the schema, filled from dotted keys."""
    filled = {}
    for field in fields(section):
        key, default = prefix + field.name, getattr(section, field.name)
        filled[field.name] = build(default, values, key + ".") if is_dataclass(default) else values.get(key, default)
    return replace(section, **filled)
