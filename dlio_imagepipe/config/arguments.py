"""The step in front of Hydra: flags may stand anywhere, and paths and text are taken as typed."""

import argparse
import glob
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString
from hydra.errors import HydraException

from ..core.errors import ConfigError, suggestion
from .composer import Composer
from .keys import DEFAULTS, with_home
from .layer import canonical, check_key, is_key, is_text, marked, names_a_key
from .user_files import without_suffix
from .values import shown

MAX_POINTS = 10_000
MAX_VALUE_LENGTH = 8192
MAX_BRACKETS = 64

_HYDRA_IGNORED = ("verbose", "job.name", "job.chdir", "sweep.subdir", "job_logging", "hydra_logging")
_NOT_SWEPT = ("task", "output", "repeats", "resume")


@dataclass
class Overrides:
    values: dict[str, list[Any]] = field(default_factory=dict)  # by the key as typed; a swept key has several
    swept: dict[str, str] = field(default_factory=dict)  # with the sweep as typed
    unordered: list[str] = field(default_factory=list)  # intervals and shuffles, which need a sweeper plug-in
    groups: list[str] = field(default_factory=list)  # keys that only choose a file, such as +experiment
    hydra: list[str] = field(default_factory=list)  # Hydra's own settings, as typed
    folders: dict[str, str] = field(default_factory=dict)  # hydra.run.dir and hydra.sweep.dir
    warnings: list[str] = field(default_factory=list)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"The {message}. --hydra-help lists the flags.")


def flag_parser() -> argparse.ArgumentParser:
    """Hydra's flags, with our version and any number of folders."""
    parser = _Parser(parents=[get_args_parser()], add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.add_argument("--version", action="store_true", help="Show the version")
    folder: dict[str, Any] = {"action": "append", "dest": "folders", "default": []}
    parser.add_argument("--config-dir", "-cd", **folder, help="A folder of your own configs, which hide ours")
    folder["type"] = lambda text: (text,)  # tells it from a --config-dir, in one list that keeps their order
    parser.add_argument("--config-path", "-cp", **folder, help="The same, and its config.yaml is the top-level file")
    return parser


def read_flags(argv: Sequence[str]) -> argparse.Namespace:
    """`config_name` ends as None where the top-level file is ours."""
    flags, unknown = flag_parser().parse_known_intermixed_args(argv)
    for flag in (*unknown, *(["--experimental-rerun"] if flags.experimental_rerun else [])):
        advice = suggestion(flag, ("--help", "--version", "--multirun", "--config-dir", "--cfg", "--info"))
        raise ConfigError(f"There is no flag {shown(flag.partition('=')[0])}. {advice} Settings are key=value.")
    roots = [Path(with_home(each[0]), "config.yaml") for each in flags.folders if isinstance(each, tuple)]
    if not all(map("".join, flags.folders)):
        raise ConfigError("--config-dir needs a folder after it.")
    flags.folders = [Path(with_home("".join(each))) for each in flags.folders]
    for folder in (folder for folder in flags.folders if not folder.is_dir()):
        raise ConfigError(f"--config-dir {folder} is not a folder. Give the folder that holds the YAML files.")
    name = without_suffix(flags.config_name or "config")
    flags.config_name = name if name != "config" or any(root.is_file() for root in roots) else None
    flags.multirun |= any(word.lstrip("+").lower() == "hydra.mode=multirun" for word in flags.overrides)
    return flags


def read_overrides(words: Sequence[str], multirun: bool, composer: Composer) -> Overrides:
    """A key that is typed twice takes its last value, as in Hydra."""
    overrides, texts = Overrides(), {}
    for word in words:
        typed, equals, text = word.partition("=")
        key = typed.lstrip("+")
        if key.startswith("~") and canonical(key[1:]) in DEFAULTS:
            overrides.values[key[1:]] = [DEFAULTS[canonical(key[1:])]]
        elif not equals:
            raise ConfigError(
                f"{shown(word)} is not of the form key=value, such as workload=resnet50. "
                "Put no spaces around the =, and quote a path that has spaces."
            )
        elif key in ("hydra.run.dir", "hydra.sweep.dir"):
            overrides.folders[key] = text.strip("'\"")
        elif key.startswith(("hydra.", "hydra/")) and key[len("hydra.") :].startswith(_HYDRA_IGNORED):
            overrides.warnings.append(f"{key} is ignored: Hydra writes no logs here, and the working directory stays.")
        elif key.startswith(("hydra.", "hydra/")):
            overrides.hydra += [] if key == "hydra.mode" else [word]
        elif key == "results":
            overrides.values[key] = [[*overrides.values.get(key, [[]])[0], *_folders(text)]]
        else:
            if not is_key(key) and key.replace("/", "_").isidentifier() and composer.options(key):
                key = "+experiment" if key == "experiment" and composer.root == "config" else typed.replace("++", "+")
                overrides.groups.append(key)
            elif not text.startswith("{"):
                check_key(key)
            overrides.values[key], texts[key] = _values(key, text, multirun, overrides, composer), text
    overrides.swept = {key: texts[key] for key, values in overrides.values.items() if len(values) > 1}
    for key in (key for key in overrides.swept if canonical(key) in _NOT_SWEPT):
        raise ConfigError(f"{key} holds for a whole sweep, so it takes one value.")
    return overrides


def _folders(text: str) -> list[str]:
    """One folder as typed where there is such a folder, else a list of folders or patterns."""
    if os.path.exists(with_home(text)):
        return [with_home(text)]
    listed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    names = [with_home(name.strip().strip("'\"")) for name in listed.split(",")]
    return [match for name in names for match in _matches(name)]


def _matches(pattern: str) -> list[str]:
    """A pattern that matches nothing stays, so that the report can name it as missing."""
    return [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern)) or [pattern]


def _values(key: str, text: str, multirun: bool, overrides: Overrides, composer: Composer) -> list[Any]:
    """Of a text, Hydra's grammar reads only what is plainly written in it: quotes, `choice` and references."""
    if not text:
        raise ConfigError(f"{key}= has no value. If it comes from a shell variable, check that the variable is set.")
    is_free = (key == "workload" and not text.startswith("glob(")) or (is_text(key) and key != "workload.model")
    if not is_free:
        return [marked(value) for value in _parsed(key, text, multirun, overrides, composer)]
    if len(text) > 1 and text[0] in "'\"" and text[-1] == text[0] and text[0] not in text[1:-1]:
        values: list[Any] = [text[1:-1]]
    elif multirun and "," in text and (text.startswith("choice(") or text[0] in "'\"" or text[-1] in "'\""):
        values = _parsed(key, text, multirun, overrides, composer)
    elif key == "workload" and "," in text and not multirun:
        raise _needs_multirun(key, text)
    else:
        several = multirun and canonical(key) != "output" and not key.endswith("flush_command")
        values = [None if each == "null" else each for each in (text.split(",") if several else [text])]
    return [marked(value) if names_a_key(value) else value for value in values]


def _parsed(key: str, text: str, multirun: bool, overrides: Overrides, composer: Composer) -> list[Any]:
    if len(text) > MAX_VALUE_LENGTH or sum(map(text.count, "[{(")) > MAX_BRACKETS:
        raise ConfigError(f"The value of {key} is past {MAX_VALUE_LENGTH} characters or {MAX_BRACKETS} brackets.")
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        sweep: Any = override.value()
        if not override.is_sweep_override():
            return [sweep]
        if not multirun:
            raise _needs_multirun(key, text)
        if override.is_interval_sweep() or getattr(sweep, "shuffle", False):
            overrides.unordered.append(key)
        if isinstance(sweep, Glob):
            values = sweep.filter(composer.options(key.lstrip("+")))
        elif override.is_interval_sweep():
            values = [sweep.start, sweep.end]
        else:
            values = [_unquoted(each) for each in itertools.islice(override.sweep_iterator(), MAX_POINTS + 1)]
    except (HydraException, ArithmeticError):
        if any(mark in text for mark in "[{(,"):
            raise ConfigError(
                f"{key}={shown(text)} cannot be parsed. Write a list as [1,2], keys as {{mean:1,stdev:0.1}}, "
                "and a sweep as 1,2,4 or range(1,5)."
            ) from None
        return [text]  # its setting has the better message
    if not values:
        raise ConfigError(f"The sweep of {key} has no values.")
    return values


def _unquoted(element: Any) -> Any:
    if isinstance(element, list):
        return [_unquoted(item) for item in element]
    if isinstance(element, dict):
        return {_unquoted(key): _unquoted(item) for key, item in element.items()}
    return element.text if isinstance(element, QuotedString) else element


def _needs_multirun(key: str, text: str) -> ConfigError:
    return ConfigError(f"{key}={shown(text)} has several values. Add -m to sweep them; a list is written [1,2].")
