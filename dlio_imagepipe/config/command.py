"""From the command line, or a config that Hydra composed, to the checked runs that it asks for."""

import argparse
import io
import itertools
import logging
import math
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from ..core.errors import ConfigError
from .arguments import MAX_POINTS, Overrides, flag_parser, read_flags, read_overrides
from .composer import Composer, clear_errors, settings_of
from .plugin_sweep import PluginSweep, uses_plugin
from .points import Point, group_words, label, make_point, typed_layer
from .structured import dump, to_yaml


@dataclass(frozen=True)
class Command:
    points: list[Point] = field(default_factory=list)
    multirun: bool = False
    text: str | None = None  # to print, in place of running
    plugin_sweep: PluginSweep | None = None  # then `points` are only samples of what it may run


def parse_command(argv: Sequence[str]) -> Command:
    """`argv` is without the program's name. Nothing is written, and every mistake is a `ConfigError`."""
    flags = read_flags(argv)
    if flags.version:
        from importlib.metadata import version

        return Command(text=f"dlio_imagepipe {version('dlio_imagepipe')}\n")
    composer = Composer(flags.folders, flags.config_name)
    if flags.help or flags.hydra_help or flags.shell_completion:
        return Command(text=_hydras_answer(flags, composer))
    overrides = read_overrides(flags.overrides, flags.multirun, composer)
    first = {key: values[0] for key, values in overrides.values.items()}
    words = group_words(first, overrides, composer)
    if flags.info or flags.cfg in ("hydra", "all"):
        composer.typed = typed_layer(first, overrides, composer).values
        return Command(text=_hydras_answer(flags, composer, words))
    hydra = composer.compose(words).hydra
    multirun = flags.multirun or hydra["mode"] == "MULTIRUN"
    if multirun and (params := (hydra["sweeper"] or {}).get("params")):
        overrides = read_overrides([*map("{0[0]}={0[1]}".format, params.items()), *flags.overrides], True, composer)
    sweep = PluginSweep(overrides, composer) if multirun and uses_plugin(hydra) else None
    if uses_plugin(hydra) and not multirun and any(word.startswith("hydra/") for word in overrides.hydra):
        raise ConfigError("A sweeper or a launcher works only in a sweep. Add -m.")
    points = [make_point(chosen, overrides, composer) for chosen in _combinations(overrides, hydra)]
    if not multirun and points[0].refusal:
        raise ConfigError(points[0].refusal)
    if flags.cfg:
        return Command(text="---\n".join(_page(point, flags.package) for point in points))
    files = _hydra_files(hydra, flags.overrides)
    points = [replace(each, config=each.config and replace(each.config, hydra_files=files)) for each in points]
    return Command(points, multirun, plugin_sweep=sweep)


def parse_composed(node: DictConfig) -> Command:
    """What differs from the config's workload counts as typed, whether an override or a program changed it."""
    composer = Composer()
    chosen: dict[str, Any] = {}
    with clear_errors():
        raw = dict(settings_of(node))
        for group, key in (("workload", "workload.name"), ("accelerator", "accelerator"), ("size", "size")):
            chosen |= {group: raw[key]} if raw.get(key) in composer.options(group) else {}
        preset = dict(settings_of(composer.compose(group_words(chosen, Overrides(), composer)).node))
        for key in (key for key in raw if raw[key] != preset.get(key)):
            value = OmegaConf.select(node, key, throw_on_missing=True)
            chosen[key] = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    for group in ("format", "loader", "storage"):
        chosen = {key: value for key, value in chosen.items() if key.partition(".")[0] != group}
        if member := node.get(group):
            names = [name for name in composer.options(group) if composer.member(group, name) == member]
            if not names:
                raise ConfigError(f"This {group} is not one of ours. Give a plug-in's run as a list of arguments.")
            chosen[group] = names[0]
    chosen = {key.replace("dlio.", "workload.", 1): value for key, value in chosen.items()}
    point = make_point(chosen, Overrides(), composer)
    if point.config is None:
        raise ConfigError(point.refusal)
    hydra = composer.compose(group_words(chosen, Overrides(), composer)).hydra
    files = _hydra_files(hydra, [f"{key}={label(value)}" for key, value in chosen.items()])
    return Command([Point(replace(point.config, hydra_files=files))])


def _combinations(overrides: Overrides, hydra: dict[str, Any]) -> list[dict[str, Any]]:
    values = overrides.values
    if uses_plugin(hydra, "sweeper"):  # it picks its own points, so these only find mistyped values
        rounds = range(min(max(map(len, values.values()), default=1), 32))
        return [{key: each[number % len(each)] for key, each in values.items()} for number in rounds]
    for key in overrides.unordered:
        raise ConfigError(f"A sweep of {key} must list its values in a fixed order, as 1,2,4 or range(1,5) do.")
    if math.prod(map(len, values.values())) > MAX_POINTS:
        raise ConfigError(f"The sweep of {', '.join(overrides.swept)} has more than {MAX_POINTS:,} points, the limit.")
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _page(point: Point, package: str | None) -> str:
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


def _hydra_files(hydra: dict[str, Any], words: Sequence[str]) -> dict[str, str]:
    task = [word for word in words if not word.lstrip("+~").startswith("hydra")]
    typed = {"overrides": {"hydra": [word for word in words if word not in task], "task": task}}
    files = {"hydra.yaml": dump({"hydra": hydra | typed}), "overrides.yaml": dump(task)}
    return {f"{hydra['output_subdir']}/{name}": text for name, text in files.items() if hydra["output_subdir"]}


def _hydras_answer(flags: argparse.Namespace, composer: Composer, words: Sequence[str] = ()) -> str:
    """Hydra prints or logs its answers, and only rank 0 may speak."""
    hydra, root, logger = composer.hydra, composer.root, logging.getLogger()
    handlers, level = logger.handlers[:], logger.level
    with redirect_stdout(io.StringIO()) as answer, redirect_stderr(answer), clear_errors():
        try:
            if flags.help or flags.hydra_help:
                show = hydra.app_help if flags.help else hydra.hydra_help
                unlogged = ["hydra/hydra_logging=none"]  # setting up a log would close the program's own
                show(root, flag_parser(), argparse.Namespace(overrides=unlogged, resolve=flags.resolve))
            elif flags.shell_completion:
                hydra.shell_completion(root, flags.overrides)
            elif flags.info:
                hydra.show_info(flags.info, root, list(words))
            else:
                hydra.show_cfg(root, list(words), flags.cfg, flags.package, flags.resolve)
        except SystemExit:
            raise ConfigError(f"The config has no {flags.package}. --cfg {flags.cfg} lists every key.") from None
        finally:
            logger.handlers = handlers
            logger.setLevel(level)
    return answer.getvalue().rstrip("\n") + "\n"
