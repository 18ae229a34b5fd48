"""Merge a workload's layers and the command line into the `Config` of one run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import ConfigError
from . import dlio, fitting
from .composer import Composer, settings_of
from .conflicts import check_together
from .fitting import EVAL_FILES, FORMAT
from .keys import DATASET, DEFAULTS, EVALUATION, MODEL, READER, TRAIN, TYPES, WORKFLOW, Values, build
from .layer import FIGURES, Layer, flatten, make_layer
from .schema import Config
from .values import shown

_BATCH = READER + "batch_size"
_STEP = TRAIN + "computation_time.mean"
_FIGURE_SECTIONS = {"batch_size_eval": READER, "batch_size": READER, "eval_time": EVALUATION}


def resolve(layers: Sequence[Layer], groups: Composer) -> Config:
    """The last layer is the command line. What follows the workload's own files counts as typed too."""
    end = max((number + 1 for number, each in enumerate(layers) if each.origin in ("preset", "workload")), default=0)
    given = {key: value for layer in layers[end:] for key, value in layer.values.items()}
    base = next((layer for layer in layers if layer.origin == "preset"), None)
    in_files = {key for layer in layers[:end] if layer is not base for key in layer.values}
    stated = in_files | set(given)
    workload = _overlay(dict(DEFAULTS), [layer.values for layer in layers[:end]], groups)
    values = _overlay(workload, [layer.values for layer in layers[end:]], groups)
    values |= dlio.translate_merged(values, stated)
    workload |= dlio.translate_merged(workload, in_files)
    loader, warnings = dlio.loader_for_odirect(values, given)
    values |= loader
    _attach_plugins(values, groups)
    _choose_phases(values, stated, given)
    if values["data"] is None:
        warnings += _fit_dataset(values, workload, stated, given, groups)
    originals = {key: value for layer in reversed(layers) for key, value in layer.originals.items()}
    changes = _changes(workload | originals, values)
    if values["data"] is not None:
        naming_data = next(layer for layer in reversed(layers) if "data" in layer.values)
        warnings += fitting.fit_to_data(values, naming_data.values | given)
        changes = {key: pair for key, pair in changes.items() if values[key] == pair[1]}
    if not values[READER + "decode"]:
        values |= {READER + "transforms": (), READER + "transforms_eval": ()}
    warnings += dlio.review_unhonoured(values) + _batch_warnings(workload, values, given, groups)
    noted = [warning for layer in layers for warning in layer.warnings]
    config = replace(build(Config(), values), changes=changes, warnings=(*noted, *warnings))
    check_together(config)
    return config


def _overlay(values: Values, layers: Sequence[Values], groups: Composer) -> Values:
    """A layer's own keys win over what its `accelerator`, `size` and transforms imply."""
    for layer in layers:
        values = values | dlio.translate_layer(layer, values)
        values[FIGURES] = values.get(FIGURES, {}) | layer.get(FIGURES, {})
        if layer.get("accelerator") and (values[FIGURES] or _STEP not in layer):
            values |= _figures(layer["accelerator"], values[FIGURES], groups)
        if layer.get("accelerator") == "none" and layer.get(_STEP):
            raise ConfigError(f"accelerator=none and a computation_time of {layer[_STEP]} disagree. Give only one.")
        if layer.get("size"):
            direct = {READER + "cache": "direct"} if values[READER + "cache"] == "direct" else {}
            values |= _set_by("size", layer["size"], groups) | direct
        if layer.get(READER + "transforms"):
            values[READER + "decode"] = True
        values |= {key: value for key, value in layer.items() if key != FIGURES}
    return values


def _set_by(group: str, name: str, groups: Composer) -> Values:
    return make_layer(settings_of(groups.member(group, name)), {}).values


def _figures(accelerator: str, table: dict[str, Any], groups: Composer) -> Values:
    no_time = _set_by("accelerator", "none", groups)
    if accelerator == "none":
        return no_time
    if len(own := _set_by("accelerator", accelerator, groups)) > 1:  # a user's file, with figures of its own
        return no_time | own
    if not isinstance(table.get(accelerator), dict):
        raise ConfigError(
            f"This workload has no step time for accelerator={accelerator}. Choose from {', '.join([*table, 'none'])}, "
            f"or set {TRAIN}computation_time in its place."
        )
    settings = [
        setting
        for name, figure in table[accelerator].items()
        for setting in flatten(_FIGURE_SECTIONS.get(name, TRAIN) + name, figure)
    ]
    return no_time | make_layer(settings, {}).values


def _attach_plugins(values: Values, groups: Composer) -> None:
    for group, choice, key in (
        ("format", FORMAT, DATASET + "reader"),
        ("loader", READER + "data_loader", READER + "loader"),
    ):
        member = groups.member(group, values[choice]) if values[choice] else {}
        arguments = {each[len(key) + 1 :]: value for each, value in values.items() if each.startswith(key + ".")}
        plugin = (member if _is_plugin(member) else {}) | (values[key] or {}) | arguments
        if plugin and "_target_" not in plugin:
            raise ConfigError(f"{key} holds a plug-in's arguments, but {group}={shown(values[choice])} is no plug-in.")
        values[key] = plugin or None


def _is_plugin(member: dict[str, Any]) -> bool:
    return "_folder_" in member or not member.get("_target_", "dlio_imagepipe.").startswith("dlio_imagepipe.")


def _choose_phases(values: Values, stated: set[str], given: Values) -> None:
    if values["task"] == "run" and dlio.only_generates(values, stated, given):
        values["task"] = "generate"
    if values["task"] == "generate":
        if given.get(WORKFLOW + "generate_data") is False:
            raise ConfigError(f"task=generate and {WORKFLOW}generate_data=false disagree. Give only one.")
        values[WORKFLOW + "generate_data"] = True


def _fit_dataset(values: Values, workload: Values, stated: set[str], given: Values, groups: Composer) -> list[str]:
    traits = groups.member("format", values[FORMAT]) if values[FORMAT] and not values[DATASET + "reader"] else {}
    warnings = fitting.fit_to_format(values, traits, given, stated)
    if values["size"] == "quick" and "size" in stated:
        fitting.shrink(values, kept=stated if workload["size"] == "quick" else given)
    if values["size"] and values[WORKFLOW + "evaluation"] and not values[EVAL_FILES] and EVAL_FILES not in given:
        values[EVAL_FILES] = fitting.eval_files(values)
    return warnings


def _changes(workload: Values, values: Values) -> dict[str, tuple[Any, Any]]:
    unlisted = ("workload.name", MODEL + "name", DATASET + "reader", READER + "loader")
    keys = ["accelerator", "size", *(key for key in TYPES if key.startswith("workload.") and key not in unlisted)]
    return {key: (workload[key], values[key]) for key in keys if workload[key] != values[key]}


def _batch_warnings(workload: Values, values: Values, given: Values, groups: Composer) -> list[str]:
    if values["compute"] != "emulated":
        return []
    timed = workload  # the batch size and step time that belong together
    if values[FIGURES] and "accelerator" in given:
        timed = _overlay(workload, [{"accelerator": given["accelerator"]}], groups)
    if values[_BATCH] == timed[_BATCH] or values[_STEP] != timed[_STEP] or not values[_STEP]:
        return []
    return [
        f"The batch size is {values[_BATCH]}, but the step time of {values[_STEP]:g} s is that of a batch of "
        f"{timed[_BATCH]}, so this is another accelerator's speed. For the same speed, set "
        f"{TRAIN}computation_time={values[_STEP] * values[_BATCH] / timed[_BATCH]:.4g}."
    ]
