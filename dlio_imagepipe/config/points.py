"""One point of a command: its workload as Hydra composes it, and what the user gave on top of the workload."""

import copy
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import ConfigError, errors_from
from .arguments import Overrides
from .composer import Composer, Composition
from .keys import ACCELERATORS, Values, dump
from .resolve import resolve, values_set_by
from .schema import Config
from .settings import GROUP_KEYS, canonical, flatten, overridden, translate
from .user_files import without_suffix, workload_name
from .values import choose, escaped, in_grammar, shown


@dataclass(frozen=True)
class Point:
    """One run: its config or, in a sweep, why it cannot run."""

    config: Config | None = None
    refusal: str | None = None
    swept: dict[str, str] = field(default_factory=dict)


def label(value: Any) -> str:
    """A swept value as results show it."""
    return value if isinstance(value, str) else dump([value], default_flow_style=True).strip()[1:-1]


def group_overrides(chosen: Values, overrides: Overrides, composer: Composer, every: bool = False) -> list[str]:
    """The overrides that choose files, with their letter case mended.

    A workload may name a format, loader, accelerator or size too, so `resolve` reads the files of those groups.
    To save compositions, Hydra gets those four only for display (`every`) or with a user's top-level file.
    """
    words = []
    for key, value in chosen.items():
        if key == "workload":
            words.append(f"workload={in_grammar(workload_name(value, composer.options(key)))}")
        elif key in overrides.groups or (key in GROUP_KEYS and (every or composer.root != "config")):
            if name := composer.option_named(key.lstrip("+"), label(value)):
                words.append(f"{key}={in_grammar(name)}")
            elif key in overrides.groups:  # Hydra takes null, and names any other mistake
                words.append(f"{key}={label(value)}")
    return [*words, *overrides.hydra]


def compose_point(chosen: Values, overrides: Overrides, composer: Composer) -> Composition:
    """Hydra gets only the overrides that choose files. The others are added to its `hydra` section here."""
    whole = copy.copy(composer.compose(composer.root, *group_overrides(chosen, overrides, composer)))
    hydra = whole.hydra = copy.deepcopy(whole.hydra)
    task = escaped(overrides.words_to_save(hydras=False))
    hydra["overrides"] = {"hydra": escaped(overrides.words_to_save(hydras=True)), "task": task}
    style = hydra["job"]["config"]["override_dirname"]
    named = sorted(word for word in task if word.lstrip("+~").partition("=")[0] not in style["exclude_keys"])
    hydra["job"]["override_dirname"] = style["item_sep"].join(named).replace("=", style["kv_sep"])
    for group in (group for group in GROUP_KEYS if chosen.get(group)):
        hydra["runtime"]["choices"][group] = composer.option_named(group, label(chosen[group])) or chosen[group]
    return whole


def typed_values(chosen: Values, overrides: Overrides) -> tuple[Values, list[str]]:
    return translate(flatten({key: each for key, each in chosen.items() if key not in ("workload", *overrides.groups)}))


def make_point(chosen: Values, overrides: Overrides, composer: Composer) -> Point:
    """`chosen` has one value for each typed key.

    A mistyped key or value spoils the whole command, and is raised. Settings that conflict refuse only this point.
    `whole` is composed of all files, and `base` of the workload's alone: results list what differs from it.
    """
    whole = compose_point(chosen, overrides, composer)
    if composer.root == "config" and not overrides.groups:
        base = composer.compose("config", *group_overrides(chosen, overrides, composer))  # cached, with its `preset`
    elif name := whole.hydra["runtime"]["choices"].get("workload"):
        base = composer.compose("config", f"workload={in_grammar(without_suffix(name))}")
    else:  # a top-level file, such as a saved config, may describe the workload itself
        base = composer.compose(composer.root)
    typed, warnings = typed_values(chosen, overrides)
    unresolved = overridden(differences(whole, base, composer), typed)
    if not (base.values | unresolved)["output"]:
        unresolved |= _output_from_hydra(whole, unresolved, overrides)
    warnings = [*(each for file in whole.files.values() for each in file["warnings"]), *overrides.warnings, *warnings]
    stated = whole.resolved({key: base.values[key] for key in base.origins}, unresolved, warnings)
    workload, given = base.preset | stated, whole.resolved(unresolved, unresolved, warnings)
    _mend_names(workload, given, base.origins | whole.origins, typed, composer)
    if not (workload | given)["workload.name"] and (workload | given)["task"] not in ("inspect", "report"):
        known = ", ".join(composer.options("workload"))
        raise ConfigError(f"Choose a workload, such as workload=resnet50. There are {known}. --help tells more.")
    swept = {key: label(chosen[key]) for key in overrides.swept}
    try:
        return Point(resolve(base, workload, given, warnings, composer), swept=swept)
    except ConfigError as error:
        return Point(refusal=str(error), swept=swept)


def _output_from_hydra(whole: Composition, given: Values, overrides: Overrides) -> Values:
    sweep_first = overrides.multirun or any(word.startswith("hydra.sweep.dir=") for word in overrides.hydra)
    for mode in ("sweep", "run") if sweep_first else ("run", "sweep"):
        if folder := whole.hydra[mode]["dir"]:
            with errors_from(f"hydra.{mode}.dir"):
                output = escaped(whole.resolved(translate([("output", folder)])[0], given))
            if output["output"]:
                return output
    return {}


def differences(whole: Composition, base: Composition, composer: Composer) -> Values:
    """What experiments, a top-level file or a program set on top of the workload `base`."""
    expected = dict(base.values)
    for group in ("accelerator", "size"):  # what their files set is implied, not given
        if (name := whole.values.get(group)) != base.values[group] and group not in whole.origins:
            expected |= values_set_by(group, str(name), composer)
    given = {
        canonical(key): value
        for key, value in whole.values.items()
        if value != expected.get(key) or whole.origins.get(key) != base.origins.get(key)
    }
    for group, file in whole.group_files.items():
        if file == base.group_files[group]:
            continue
        names = [name for name in composer.options(group) if composer.group_file(group, name) == file]
        if not names:
            raise ConfigError(f"This {group} is not one of ours. Give a plug-in's run as a list of arguments.")
        given.setdefault(GROUP_KEYS[group], names[0])
    return given


def _mend_names(workload: Values, given: Values, origins: dict[str, str], typed: Values, composer: Composer) -> None:
    """Mends the letter case of each group's choice. An unknown one is refused, unless it is overridden."""
    for group, key in GROUP_KEYS.items():
        names = list(composer.options(group))
        if group == "accelerator":  # a saved config has no table: it names its accelerator beside the figures
            names += [*(workload[ACCELERATORS] or filter(None, [workload[key]])), *given.get(ACCELERATORS, ())]
        for values in (each for each in (workload, given) if each.get(key)):
            with errors_from(None if key in typed else origins.get(key)):
                try:
                    values[key] = choose(values[key], names)
                except ConfigError as rule:
                    if values is given or key not in given:
                        raise ConfigError(f"{group}={shown(values[key])} is not valid. {rule}") from None
