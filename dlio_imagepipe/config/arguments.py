"""The step in front of Hydra: flags may stand anywhere, and paths and text are taken as typed."""

import argparse
import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, QuotedString
from hydra.errors import HydraException

from ..core.braces import with_braces
from ..core.errors import ConfigError, suggestion
from .composer import Composer, hydra_flags
from .keys import DEFAULTS, LOADER, Values
from .secrets import for_saving
from .settings import GROUP_KEYS, KINDS, REFERENCE, canonical
from .user_files import without_suffix
from .values import each_scalar, escaped, in_grammar, is_text, shown, with_home

MAX_POINTS = 10_000
MAX_VALUE_LENGTH = 8192
MAX_BRACKETS = 64

_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]{0,4096}\})")
_HYDRA_IGNORED = ("verbose", "job.name", "job.chdir", "sweep.subdir", "job_logging", "hydra_logging")
_NOT_SWEPT = {"task", "output", "repeats", "resume", "storage", "dry_run", "plan", "fail_on_regression"}
_NOT_SWEPT |= {"baseline", "tolerance_percent", "latency_tolerance_percent"}


@dataclass
class Overrides:
    """The key=value words of a command."""

    multirun: bool = False
    words: Sequence[str] = ()  # as typed
    values: dict[str, list[Any]] = field(default_factory=dict)  # by the key as typed; a swept key has several
    swept: dict[str, str] = field(default_factory=dict)  # with the sweep as typed
    groups: list[str] = field(default_factory=list)  # keys that only choose a file, such as +experiment
    hydra: list[str] = field(default_factory=list)  # overrides of Hydra's own settings
    warnings: list[str] = field(default_factory=list)

    @property
    def first_point(self) -> Values:
        return {key: values[0] for key, values in self.values.items()}

    def words_to_save(self, *, hydras: bool) -> list[str]:
        """Those for Hydra's own settings, or the others, without credentials."""
        return [for_saving(word) for word in self.words if word.lstrip("+~").startswith("hydra") == hydras]


class _ConfigPath(str):
    """A --config-path. It shares a list with --config-dir, since the order of the folders counts."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"The {message}. --hydra-help lists the flags.")


def flag_parser() -> argparse.ArgumentParser:
    """Hydra's flags, with our version and any number of folders."""
    parser = _Parser(parents=[hydra_flags()], add_help=False, allow_abbrev=False, conflict_handler="resolve")
    parser.add_argument("--version", action="store_true", help="Show the version")
    folder: dict[str, Any] = {"action": "append", "dest": "folders", "default": []}
    parser.add_argument("--config-dir", "-cd", **folder, help="A folder of your own configs, which hide ours")
    folder["type"] = _ConfigPath
    parser.add_argument("--config-path", "-cp", **folder, help="The same, and its config.yaml is the top-level file")
    return parser


def read_flags(argv: Sequence[str]) -> argparse.Namespace:
    """`config_name` ends as None where the top-level file is ours."""
    flags, unknown = flag_parser().parse_known_intermixed_args(argv)
    if unknown or flags.experimental_rerun:
        flag = unknown[0] if unknown else "--experimental-rerun"
        advice = suggestion(flag, ("--help", "--version", "--multirun", "--config-dir", "--cfg", "--info"))
        raise ConfigError(f"There is no flag {shown(flag.partition('=')[0])}. {advice} Settings are key=value.")
    roots = [Path(with_home(each), "config.yaml") for each in flags.folders if isinstance(each, _ConfigPath)]
    if not all(flags.folders):
        raise ConfigError("--config-dir needs a folder after it.")
    flags.folders = [Path(with_home(each)) for each in flags.folders]
    for folder in (folder for folder in flags.folders if not folder.is_dir()):
        raise ConfigError(f"--config-dir {folder} is not a folder. Give the folder that holds the YAML files.")
    name = without_suffix(flags.config_name or "config")
    flags.config_name = name if name != "config" or any(root.is_file() for root in roots) else None
    flags.multirun |= any(word.lstrip("+").lower() == "hydra.mode=multirun" for word in flags.overrides)
    return flags


def read_overrides(words: Sequence[str], multirun: bool, composer: Composer) -> Overrides:
    """A key that is typed twice takes its last value, as in Hydra. Values come out in OmegaConf's syntax."""
    overrides, texts = Overrides(multirun, words), {}
    for word in _with_shards_joined(words, overrides.warnings):
        typed, equals, text = word.partition("=")
        key = typed.lstrip("+")
        if key.startswith("~") and (ours := canonical(key[1:])) in DEFAULTS:
            default = composer.compose("base").values[ours] if ours == LOADER else DEFAULTS[ours]
            overrides.values[key[1:]] = [default]
        elif not equals:
            raise ConfigError(
                f"{shown(word)} is not of the form key=value, such as workload=resnet50. "
                "Put no spaces around the =, and quote a path that has spaces."
            )
        elif key in ("hydra.run.dir", "hydra.sweep.dir"):
            overrides.hydra.append(key + "=" + in_grammar(text.strip("'\"")))
        elif key.startswith(("hydra.", "hydra/")) and key[len("hydra.") :].startswith(_HYDRA_IGNORED):
            overrides.warnings.append(f"{key} is ignored: Hydra writes no logs here, and the working directory stays.")
        elif key.startswith("hydra.sweeper.params") and text != "null":  # Hydra cannot merge into an empty one
            raise ConfigError("hydra.sweeper.params belongs in a file. On the command line, type -m KEY=1,2.")
        elif key.startswith(("hydra.", "hydra/")):
            overrides.hydra += [] if key == "hydra.mode" else [word]
        elif key == "results":
            overrides.values[key] = [[*overrides.first_point.get(key, []), *escaped(_folders(text))]]
        else:
            if key not in ("workload", *GROUP_KEYS) and re.fullmatch(r"\w[\w/]*", key) and composer.options(key):
                needs_plus = key == "experiment" and composer.root == "config"
                key = "+experiment" if needs_plus else key if key == "storage" else typed.replace("++", "+")
                overrides.groups.append(key)
            overrides.values[key], texts[key] = _values(key, text, multirun, composer), text
    overrides.swept = {key: texts[key] for key, values in overrides.values.items() if len(values) > 1}
    for key in (key for key in overrides.swept if canonical(key).partition(".")[0] in _NOT_SWEPT):
        raise ConfigError(f"{key} holds for a whole sweep, so it takes one value.")
    return overrides


def _with_shards_joined(words: Sequence[str], warnings: list[str]) -> Iterator[str]:
    """A shell makes a word for each shard of an unquoted data=a-{0..9}.tar, and only the last would count."""
    for is_data, group in itertools.groupby(words, lambda word: word.startswith("data=")):
        run = list(group)
        if is_data and len(set(run)) > 1:
            if run[0].endswith(".tar") and len({re.sub(r"\d+", "0", word) for word in run}) == 1:
                run = [with_braces(run)]
            else:
                warnings.append(f"data= is given {len(run):,} times, and only the last counts. Quote a brace range.")
        yield from run


def _folders(text: str) -> list[str]:
    """One folder as typed where there is such a folder, else a list of folders or patterns."""
    if os.path.exists(with_home(text)):
        return [with_home(text)]
    listed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    names = [with_home(name.strip().strip("'\"")) for name in listed.split(",")]
    # A pattern that matches nothing stays, so that the report can name it as missing.
    return [each for name in names for each in ([] if os.path.exists(name) else sorted(glob.glob(name))) or [name]]


def _values(key: str, text: str, multirun: bool, composer: Composer) -> list[Any]:
    """A path or free text is taken as typed, unless quotes or `choice(` show that it is in Hydra's grammar."""
    if not text:
        raise ConfigError(f"{key}= has no value. If it comes from a shell variable, check that the variable is set.")
    is_free_text = is_text(KINDS.get(canonical(key))) and canonical(key) not in GROUP_KEYS.values()
    if not ((is_free_text and key != "workload.model") or (key == "workload" and not text.startswith("glob("))):
        return _parsed(key, text, multirun, composer)
    if key == "tag":  # its quotes and commas are a part of it
        values: list[Any] = [None if text == "null" else text]
    elif len(text) > 1 and text[0] in "'\"" and text[-1] == text[0] and text[0] not in text[1:-1]:
        values = [text[1:-1]]
    elif multirun and "," in text and (text.startswith("choice(") or text[0] in "'\"" or text[-1] in "'\""):
        values = _parsed(key, text, multirun, composer)
    elif key == "workload" and "," in text and not multirun:
        raise _needs_multirun(key, text)
    else:
        several = multirun and canonical(key) not in ("output", "baseline") and not key.endswith("flush_command")
        parts = _COMMA_OUTSIDE_BRACES.split(text) if key == "data" else text.split(",")
        values = [None if each == "null" else each for each in (parts if several else [text])]
    return [value if _has_reference(str(value)) else escaped(value) for value in values]


def _has_reference(text: str) -> bool:
    """Only a key or a known resolver counts, since a path or a command may hold a shell's `${HOME}`."""
    resolver = re.search(r"\$\{(oc\.\w+:|now:|hydra[:.])", text)
    return bool(resolver) or any(canonical(key) in KINDS for key in REFERENCE.findall(text))


def _parsed(key: str, text: str, multirun: bool, composer: Composer) -> list[Any]:
    if len(text) > MAX_VALUE_LENGTH or sum(map(text.count, "[{(")) > MAX_BRACKETS:
        raise ConfigError(f"The value of {key} is past {MAX_VALUE_LENGTH} characters or {MAX_BRACKETS} brackets.")
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        sweep: Any = override.value()
        if not override.is_sweep_override():
            return [sweep]
        if not multirun:
            raise _needs_multirun(key, text)
        if isinstance(sweep, Glob):
            values: list[Any] = sweep.filter(composer.options(key.lstrip("+")))
        elif override.is_interval_sweep():
            values = [sweep.start, sweep.end]
        else:
            values = list(itertools.islice(override.sweep_iterator(), MAX_POINTS + 1))
    except (HydraException, ArithmeticError):
        if any(mark in text for mark in "[{(,"):
            raise ConfigError(
                f"{key}={shown(text)} cannot be parsed. Write a list as [1,2], keys as {{mean:1,stdev:0.1}}, "
                "and a sweep as 1,2,4 or range(1,5)."
            ) from None
        return [text]  # checking it against its setting gives a better message
    if not values:
        raise ConfigError(f"The sweep of {key} has no values.")
    return each_scalar(values, lambda value: value.text if isinstance(value, QuotedString) else value)


def _needs_multirun(key: str, text: str) -> ConfigError:
    return ConfigError(f"{key}={shown(text)} has several values. Add -m to sweep them; a list is written [1,2].")
