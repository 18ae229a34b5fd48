"""From composed settings to the `Config` of one run: what they imply, and what was changed from the workload.

`workload` holds the workload's settings, `given` what the user set on top of them, and `values` the two merged.
`stated` has the keys that the user wrote anywhere: those of `given`, and those in the user's own workload files.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from ..core.errors import ConfigError
from . import columns, dlio, dlio_storage, fitting, keys, times
from .composer import Composer, Composition
from .conflicts import check_together
from .fitting import EVAL_FILES
from .keys import ACCELERATORS, DATASET, EVALUATION, FORMAT, LOADER, MODEL, READER, TRAIN, TYPES, WORKFLOW, Values
from .schema import Config
from .settings import flatten, has_interpolation, overridden, translate
from .values import shown

_BATCH = READER + "batch_size"
_STEP, _STEP_TYPE = TRAIN + "computation_time.mean", TRAIN + "computation_time.type"
_COLUMN_SECTIONS = {"batch_size": READER, "batch_size_eval": READER, "eval_time": EVALUATION}
_PLUGINS = (("format", FORMAT, DATASET + "reader"), ("loader", LOADER, READER + "loader"))


def resolve(base: Composition, workload: Values, given: Values, warnings: list[str], composer: Composer) -> Config:
    in_files = base.origins
    stated = {*in_files, *given}
    for layer in _file_layers(base, workload):
        workload = _with_implied(workload | layer, layer, composer)
    table = {ACCELERATORS: workload[ACCELERATORS] | given.get(ACCELERATORS, {})}  # a row replaces an earlier one whole
    values = _with_implied(overridden(workload, given) | table, given, composer)
    warnings = [*warnings, *columns.length_warnings(values, stated)]
    values |= dlio.translate_merged(values, stated)
    workload |= dlio.translate_merged(workload, in_files)
    loader, about_loader = dlio.loader_for_odirect(values, given)
    model, about_model = dlio.model_of_old_keys(values)
    values |= loader | model
    warnings += about_loader + about_model + times.derive_means(values)
    with suppress(ConfigError):  # the command may mend what the workload lacks
        workload |= dlio.model_of_old_keys(workload)[0]
        times.derive_means(workload)
    _attach_plugins(values, composer)
    _choose_phases(values, stated, given)
    if values["data"] is None:
        warnings += _fit_dataset(values, workload, stated, given, composer)
    # A saved config holds its run's values, and those that they replaced.
    replaced = {key: value for file in reversed(base.files.values()) for key, value in file["before_changes"].items()}
    changes = _changes(workload | base.resolved(replaced, {}), values)
    if values["data"] is not None:
        beside_data = [] if "data" in given else [key for key in in_files if in_files[key] == in_files["data"]]
        warnings += fitting.fit_to_data(values, {key: workload[key] for key in beside_data} | given)
        changes = {key: pair for key, pair in changes.items() if values[key] == pair[1]}
    if not values[READER + "decode"]:
        values |= {READER + "transforms": (), READER + "transforms_eval": ()}
    values |= columns.read_settings(values)
    store, about_store = dlio_storage.store_settings(values)
    values |= store
    warnings += about_store + dlio.review_unhonoured(values) + _batch_warnings(workload, values, given, composer)
    config = replace(keys.build(Config(), values), changes=changes, warnings=tuple(warnings))
    check_together(config)
    return config


def _file_layers(base: Composition, merged: Values) -> Iterator[Values]:
    """Each file's settings, in order. An accelerator or a size that a later file replaces still implies its values."""
    table = merged[ACCELERATORS]
    for path, file in base.files.items():
        layer = {key: merged[key] for key in file["values"]}
        if isinstance(rows := file["values"].get(ACCELERATORS), dict):  # a row replaces an earlier one whole
            table = layer[ACCELERATORS] = table | {
                name: merged[ACCELERATORS][name] if has_interpolation(row) else row for name, row in rows.items()
            }
        for key, value in file["values"].items():
            if base.origins[key] != path and not has_interpolation(value) and not isinstance(value, dict):
                is_name = key in ("accelerator", "size") and value and value not in merged[ACCELERATORS]
                layer[key] = value.lower() if is_name else value
        yield layer


def _with_implied(values: Values, layer: Collection[str], composer: Composer) -> Values:
    """Adds what the keys in `layer` imply for others, as an accelerator does for the step time.

    Those are the keys of one file or of the command line, and they keep their values.
    """
    values = dict(values)

    def imply(implied: Values) -> None:
        values.update({key: value for key, value in implied.items() if key not in layer})

    if dlio_storage.TYPE in layer:
        imply(dlio_storage.direct_settings(values))
    if (odirect := READER + "odirect") in layer and values[odirect] is not None:
        imply(dlio.cache_for_odirect(values, layer))
    if "accelerator" in layer and (name := values["accelerator"]):
        if name == "none" and _STEP in layer and values[_STEP]:
            raise ConfigError(f"accelerator=none and a computation_time of {values[_STEP]} disagree. Give only one.")
        if name == "none" and _STEP_TYPE in layer and (kind := values[_STEP_TYPE]) != "normal":
            raise ConfigError(f"accelerator=none and a computation_time of type {kind} disagree. Give only one.")
        if values[ACCELERATORS] or _STEP not in layer:
            figures = _figures(name, values[ACCELERATORS], composer)
            imply(times.replaced_distributions(values | figures, figures) | figures)
    imply(times.replaced_distributions(values, layer))
    if "size" in layer and values["size"]:
        direct = {READER + "cache": "direct"} if values[READER + "cache"] == "direct" else {}
        imply(values_set_by("size", values["size"], composer) | direct)
    if READER + "transforms" in layer and values[READER + "transforms"]:
        imply({READER + "decode": True})
    return values


def values_set_by(group: str, name: str, composer: Composer) -> Values:
    """What the file of an accelerator or a size sets, beside its name."""
    return dict(flatten({"workload": composer.group_file(group, name).get("workload")}))


def _figures(accelerator: str, table: Values, composer: Composer) -> Values:
    """An accelerator's batch sizes and step times, from its own file or else from the workload's table."""
    no_time = values_set_by("accelerator", "none", composer)
    if in_file := values_set_by("accelerator", accelerator, composer):
        return no_time | in_file
    if accelerator not in table:
        raise ConfigError(
            f"This workload has no step time for accelerator={accelerator}. Choose from {', '.join([*table, 'none'])}, "
            f"or set {TRAIN}computation_time in its place."
        )
    row = table[accelerator]
    sections = {name: _COLUMN_SECTIONS.get(name.removesuffix("_stdev").partition(".")[0], TRAIN) for name in row}
    return no_time | translate((sections[name] + name, figure) for name, figure in row.items())[0]


def _attach_plugins(values: Values, composer: Composer) -> None:
    for group, choice, key in _PLUGINS:
        file = composer.group_file(group, values[choice]) if values[choice] else {}
        # Only a plug-in's file has `_folder_`. A built-in one takes no arguments, which `registry` checks.
        values[key] = (file if "_folder_" in file else {}) | (values[key] or {}) or None
        if values[key] and "_target_" not in values[key]:
            raise ConfigError(f"{key} holds a plug-in's arguments, but {group}={shown(values[choice])} is no plug-in.")
    if values["storage"] and "_target_" not in values["storage"]:
        raise ConfigError(f"Settings under storage need a store: storage={' or '.join(composer.options('storage'))}.")


def _choose_phases(values: Values, stated: Collection[str], given: Values) -> None:
    if values["task"] == "run" and dlio.only_generates(values, stated, given):
        values["task"] = "generate"
    if values["task"] == "generate":
        if given.get(WORKFLOW + "generate_data") is False:
            raise ConfigError(f"task=generate and {WORKFLOW}generate_data=false disagree. Give only one.")
        values[WORKFLOW + "generate_data"] = True


def _fit_dataset(values: Values, workload: Values, stated: set[str], given: Values, composer: Composer) -> list[str]:
    warnings = fitting.fit_to_format(values, given, stated, composer)
    if values["size"] == "quick" and "size" in stated:
        fitting.shrink(values, kept=stated if workload["size"] == "quick" else given)
    if values["size"] and values[WORKFLOW + "evaluation"] and not values[EVAL_FILES] and EVAL_FILES not in given:
        values[EVAL_FILES] = fitting.eval_files(values)
    return warnings


def _changes(workload: Values, values: Values) -> Values:
    unlisted = ("workload.name", MODEL + "name", DATASET + "reader", READER + "loader", columns.COLUMNS)
    listed = ["accelerator", "size", *(key for key in TYPES if key.startswith("workload.") and key not in unlisted)]
    return {key: (workload[key], values[key]) for key in listed if workload[key] != values[key]}


def _batch_warnings(workload: Values, values: Values, given: Values, composer: Composer) -> list[str]:
    timed = workload  # holds the batch size that the step time was measured with
    if values[ACCELERATORS] and given.get("accelerator"):
        timed = workload | _figures(given["accelerator"], values[ACCELERATORS], composer)
    same_step = values["compute"] == "emulated" and values[_STEP] and values[_STEP] == timed[_STEP]
    if not same_step or values[_BATCH] == timed[_BATCH]:
        return []
    return [
        f"The batch size is {values[_BATCH]}, but the step time of {values[_STEP]:g} s is that of a batch of "
        f"{timed[_BATCH]}, so this is another accelerator's speed. For the same speed, set "
        f"{TRAIN}computation_time={values[_STEP] * values[_BATCH] / timed[_BATCH]:.4g}."
    ]
