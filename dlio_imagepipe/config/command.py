"""From the command line, or a config that Hydra composed, to the checked runs that it asks for."""

import argparse
import itertools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from omegaconf import DictConfig

from .. import __version__
from ..core.errors import ConfigError
from .arguments import MAX_POINTS, Overrides, flag_parser, read_flags, read_overrides
from .composer import Composer, Composition
from .keys import Values, dump, to_yaml
from .plugin_sweep import PluginSweep, uses_plugin
from .points import Point, compose_point, differences, group_overrides, make_point, typed_values
from .secrets import hide_in_words, hide_variables
from .settings import GROUP_KEYS, KINDS, composed_key
from .values import annotation_members, in_grammar


@dataclass(frozen=True)
class Command:
    """What to run, or to print."""

    points: list[Point] = field(default_factory=list)
    multirun: bool = False
    text: str | None = None  # to print, in place of running
    plugin_sweep: PluginSweep | None = None  # then `points` are only samples of what it may run


def parse_command(argv: Sequence[str]) -> Command:
    """`argv` is without the program's name. Nothing is written, and every mistake is a `ConfigError`."""
    flags = read_flags(hide_in_words(argv))
    if flags.version:
        return Command(text=f"dlio_imagepipe {__version__}\n")
    if flags.shell_completion and "query=" in str(flags.overrides) and "COMP_LINE" in os.environ:
        return Command(text=_literal_completions() or _hydra_completions(flags))
    composer = Composer(flags.folders, flags.config_name)
    if flags.help or flags.hydra_help or flags.shell_completion:
        return Command(text=composer.output_for(flags, flag_parser(), flags.overrides))
    overrides = read_overrides(flags.overrides, flags.multirun, composer)
    if flags.info or flags.cfg in ("hydra", "all"):
        words = group_overrides(overrides.first_point, overrides, composer, every=True)
        typed = typed_values(overrides.first_point, overrides)[0]
        words += [f"++{composed_key(key)}={in_grammar(value)}" for key, value in typed.items() if key not in GROUP_KEYS]
        return Command(text=composer.output_for(flags, flag_parser(), words))
    hydra = compose_point(overrides.first_point, overrides, composer).hydra
    if flags.multirun or hydra["mode"] == "MULTIRUN":
        in_files = [f"{key}={sweep}" for key, sweep in ((hydra["sweeper"] or {}).get("params") or {}).items()]
        overrides = replace(read_overrides([*in_files, *flags.overrides], True, composer), words=flags.overrides)
    elif uses_plugin(hydra) and any(word.startswith("hydra/") for word in overrides.hydra):
        raise ConfigError("A sweeper or a launcher works only in a sweep. Add -m.")
    points = [make_point(chosen, overrides, composer) for chosen in _combinations(overrides, hydra)]
    if not overrides.multirun and points[0].refusal:
        raise ConfigError(points[0].refusal)
    if flags.cfg:
        return Command(text="---\n".join(_job_text(point, flags.package) for point in points))
    sweep = PluginSweep(overrides, hydra, composer) if overrides.multirun and uses_plugin(hydra) else None
    files = _hydra_files(hydra, overrides)
    points = [replace(each, config=each.config and replace(each.config, hydra_files=files)) for each in points]
    return Command(points, overrides.multirun, plugin_sweep=sweep)


def parse_composed(node: DictConfig) -> Command:
    """What differs from the config's workload counts as typed, whether an override or a program changed it."""
    composer, whole = Composer(), Composition(node)
    name = whole.values.get("workload.name")
    chosen = {"workload": name} if name in composer.options("workload") else {}
    base = composer.compose("config", *group_overrides(chosen, Overrides(), composer))
    chosen |= differences(whole, base, composer)
    overrides = Overrides(words=[f"{key}={in_grammar(value)}" for key, value in chosen.items()])
    point = make_point(chosen, overrides, composer)
    if point.config is None:
        raise ConfigError(point.refusal)
    files = _hydra_files(compose_point(chosen, overrides, composer).hydra, overrides)
    return Command([Point(replace(point.config, hydra_files=files))])


def _literal_completions() -> str:
    """Hydra would offer only the current value of a key such as `task`."""
    key, _, start = os.environ["COMP_LINE"].rpartition(" ")[2].partition("=")
    choices = [each for each in annotation_members(KINDS.get(key)) if isinstance(each, str) and each.startswith(start)]
    return "" if key in GROUP_KEYS else "".join(f"{key}={each}\n" for each in choices)


def _hydra_completions(flags: argparse.Namespace) -> str:
    """The shell asks without the line's own flags, which name the user's folders. An error would garble its prompt."""
    try:
        typed = read_flags(os.path.expandvars(os.environ["COMP_LINE"]).rpartition(" ")[0].split()[1:])
    except ConfigError:
        typed = flags
    try:
        return Composer(typed.folders, typed.config_name).output_for(flags, flag_parser(), flags.overrides)
    except ConfigError:
        return "\n"


def _combinations(overrides: Overrides, hydra: dict[str, Any]) -> list[Values]:
    values = overrides.values
    if uses_plugin(hydra, "sweeper"):  # it picks its own points, so these only find mistyped values
        rounds = range(min(max(map(len, values.values()), default=1), 32))
        return [{key: each[number % len(each)] for key, each in values.items()} for number in rounds]
    for key in (key for key, text in overrides.swept.items() if re.search(r"\b(shuffle|interval)\(", text)):
        raise ConfigError(f"A sweep of {key} must list its values in a fixed order, as 1,2,4 or range(1,5) do.")
    if math.prod(map(len, values.values())) > MAX_POINTS:
        raise ConfigError(f"The sweep of {', '.join(overrides.swept)} has more than {MAX_POINTS:,} points, the limit.")
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _job_text(point: Point, package: str | None) -> str:
    """`--cfg job` shows what will run, with all that the size, the format and the data imply."""
    if point.config is None:
        return dump({"refusal": point.refusal})
    if package in (None, "_global_"):
        return to_yaml(point.config)
    part = yaml.safe_load(to_yaml(point.config))
    for name in str(package).split("."):
        if not isinstance(part, dict) or name not in part:
            raise ConfigError(f"The config has no {package}. --cfg job lists every key.")
        part = part[name]
    return f"# @package {package}\n{dump(part)}" if isinstance(part, dict) else dump(part).removesuffix("...\n")


def _hydra_files(hydra: dict[str, Any], overrides: Overrides) -> dict[str, str]:
    """The texts of .hydra/, by path, without credentials."""
    task = overrides.words_to_save(hydras=False)
    files = {"hydra.yaml": hide_variables(dump({"hydra": hydra})), "overrides.yaml": dump(task)}
    return {f"{hydra['output_subdir']}/{name}": text for name, text in files.items() if hydra["output_subdir"]}
