"""Fit a workload's dataset to what the user chose: existing data, another format or another size."""

import math
from collections.abc import Collection

from ..core.errors import ConfigError
from . import columns
from .composer import Composer
from .keys import CHECKPOINT, DATASET, DEFAULTS, FORMAT, MODEL, READER, TRAIN, WORKFLOW, Values
from .schema import Config
from .values import shown

QUICK_STEPS = 32
QUICK_BYTES = 2 * 10**9
QUICK_CHECKPOINT_BYTES = 64 << 20
QUICK_BATCHES_A_FILE = 4
QUICK_MODEL_EPOCHS = 3
EVAL_STEPS = 8

FILES = DATASET + "num_files_train"
EVAL_FILES = DATASET + "num_files_eval"
PER_FILE = DATASET + "num_samples_per_file"
LENGTH = DATASET + "record_length_bytes"
_STORAGE_SETTINGS = (
    "compression",
    "byte_shuffle",
    "chunk_samples",
    "chunk_shape",
    "samples_per_data_file",
    "num_dset_per_record",
    "parquet.columns",
)


def fit_to_data(values: Values, given: Values) -> list[str]:
    """The files of `data` say what they hold, so the workload's description of its own dataset is dropped."""
    folder = DATASET + "data_folder"
    if values["task"] == "generate":
        raise ConfigError(f"data={values['data']} is never written to. To generate there, give it as {folder}.")
    if given.get(folder) not in (None, values["data"]):
        raise ConfigError(f"data={values['data']} and {folder}={given[folder]} name two datasets. Give only one.")
    values.update({WORKFLOW + "generate_data": False, folder: None, FILES: None, EVAL_FILES: 0})
    values.update({key: given.get(key) for key in (PER_FILE, "size")})
    values[DATASET + "num_dset_per_record"] = given.get(DATASET + "num_dset_per_record", 1)
    if FORMAT not in given and values[DATASET + "reader"] is None:
        values[FORMAT] = None
    unused = [key for key in (FILES, EVAL_FILES) if given.get(key)]
    return [
        f"{key} is ignored: all of data is used. workload.train.total_training_steps ends an epoch early."
        for key in unused
    ]


def fit_to_format(values: Values, given: Values, stated: Collection[str], composer: Composer) -> list[str]:
    """Drop the workload's settings that the format cannot take, and refuse those that the user asked for.

    `given` is what the user set on top of the workload. `stated` adds the keys of the user's workload files.
    """
    name = values[FORMAT]
    takes = composer.group_file("format", name).get("takes") if name and not values[DATASET + "reader"] else None
    if takes is None:  # a plug-in does not state which settings it takes
        return []
    element = values[DATASET + "record_element_type"]
    if "record_element_type" not in takes and (element != "uint8" or values[DATASET + "content"] == "counts"):
        raise ConfigError(
            f"The format {name} holds pictures or bytes, not this workload's {element} {values[DATASET + 'content']}. "
            f"Use {_formats_with('record_element_type', composer)}."
        )
    _fit_samples_per_file(values, given, composer)
    warnings = []
    for key in (DATASET + setting for setting in _STORAGE_SETTINGS if setting not in takes):
        if values[key] == DEFAULTS[key]:
            continue
        if key in given:
            others = _formats_with(key.removeprefix(DATASET), composer)
            raise ConfigError(
                f"The format {name} cannot take {key}={shown(values[key])}. Leave it out, or use {others}."
            )
        if key in stated:
            warnings.append(f"{key}={shown(values[key])} is ignored: the format {name} has no such setting.")
        values[key] = DEFAULTS[key]
    return warnings


def _formats_with(trait: str, composer: Composer) -> str:
    files = {name: composer.group_file("format", name) for name in composer.options("format")}
    return " or ".join(f"format={name}" for name, file in files.items() if trait in (*file, *file.get("takes", ())))


def _fit_samples_per_file(values: Values, given: Values, composer: Composer) -> None:
    per_file, traits = values[PER_FILE] or 1, composer.group_file("format", values[FORMAT])
    shapes_differ = values[DATASET + "content"] == "photo" and not values[DATASET + "record_dims"]
    several = "num_samples_per_file" in traits["takes"]
    if per_file == 1 or (several and (traits.get("mixed_shapes") or not shapes_differ)):
        return
    if PER_FILE in given or FORMAT not in given:
        why = "samples of one shape, and the photos differ" if several else "one picture"
        others = _formats_with("mixed_shapes", composer)
        raise ConfigError(
            f"{PER_FILE}={per_file} is impossible: a {values[FORMAT]} file holds {why}. Use 1, or {others}."
        )
    values[PER_FILE] = 1
    for key in (FILES, EVAL_FILES):
        if values[key] and key not in given:
            values[key] *= per_file  # the workload keeps its number of samples


def shrink(values: Values, kept: Collection[str]) -> None:
    """Make a large workload's files and checkpoints small enough for a laptop. The keys in `kept` stay as they are."""
    batch = values[READER + "batch_size"]
    if values[WORKFLOW + "checkpoint"]:
        _shrink_checkpoints(values, kept)
    smaller = {PER_FILE: QUICK_BATCHES_A_FILE * batch}
    resizable = values[DATASET + "content"] != "photo" and not values[DATASET + "record_dims"]
    if resizable and LENGTH not in kept and too_large_for_quick(values[LENGTH], batch):
        length = _quick_length(batch)
        smaller[LENGTH + "_stdev"] = round(values[LENGTH + "_stdev"] * length / values[LENGTH])
        smaller[LENGTH] = smaller[LENGTH + "_resize"] = length
    _limit(values, smaller, kept)
    columns.shrink(values, kept)
    _limit(values, {EVAL_FILES: eval_files(values)}, kept)


def _shrink_checkpoints(values: Values, kept: Collection[str]) -> None:
    """A model of layers keeps its files and tensors, and runs on any number of ranks."""
    _limit(values, {CHECKPOINT + "time_between_checkpoints": 0}, kept)
    if not (values[MODEL + "num_layers"] or values[MODEL + "optimization_groups"]):
        return _limit(values, {MODEL + "model_size_bytes": QUICK_CHECKPOINT_BYTES}, kept)
    # Such a model trains for thousands of steps between two checkpoints, so a quick run would write none.
    _limit(values, {CHECKPOINT + "steps_between_checkpoints": QUICK_STEPS, TRAIN + "epochs": QUICK_MODEL_EPOCHS}, kept)
    if values[replicas := MODEL + "parallelism.data"] == 1 and replicas not in kept:
        values[replicas] = None  # so that ranks beyond one replica's make up more replicas
    quick = {CHECKPOINT + "mode": "subset", CHECKPOINT + "shrink_to_bytes": QUICK_CHECKPOINT_BYTES}
    values.update({key: value for key, value in quick.items() if key not in kept and values[key] == DEFAULTS[key]})


def too_large_for_quick(length: float, batch: int) -> bool:
    return length * batch * QUICK_STEPS > QUICK_BYTES


def _quick_length(batch: int) -> int:
    return max(QUICK_BYTES // (2 * batch * QUICK_STEPS), 1)  # leaves room for a second accelerator


def unshrunk_length(config: Config) -> float | None:
    """The bytes of the workload's real samples, if `size=quick` made this run's smaller."""
    real, length = config.changes.get(LENGTH, (0, 0))
    if config.data is not None or real <= length:
        return None
    batches = config.changes.get(READER + "batch_size", (config.workload.reader.batch_size,))
    # A config saved from size=quick holds the shrunk sizes, even when it is rerun with another size.
    is_saved = length in map(_quick_length, batches)
    return real if is_saved or (config.size == "quick" and too_large_for_quick(real, max(batches))) else None


def _limit(values: Values, limits: dict[str, int], kept: Collection[str]) -> None:
    for key, limit in limits.items():
        if key not in kept and values[key] is not None:
            values[key] = min(values[key], limit)


def eval_files(values: Values) -> int:
    return math.ceil(EVAL_STEPS * values[READER + "batch_size_eval"] / (values[PER_FILE] or 1))
