"""What `resume=true` takes over from an earlier job: its finished runs, provided that they measured the same thing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ..config import Config, to_yaml
from ..core.errors import ConfigError
from ..dataset.index.table import Index
from ..results.comparison import Row
from ..results.comparison_files import read_summary
from ..results.folder import REPORT, RESULTS, RESULTS_CSV, SETTINGS
from .files import read_with_journal

_FREE_TO_CHANGE = ("output", "resume", "repeats", "strict", "max_accelerators_per_rank", "changes", "warnings")
_FIX = "Repeat the earlier command, or start afresh with another output=FOLDER."


def finished_points(folder: Path, kind: str) -> list[Row]:
    if not (folder / RESULTS).exists():
        if any((folder / name).exists() for name in (REPORT, RESULTS_CSV)):
            raise ConfigError(f"{folder} holds results, but no {RESULTS} to resume from. Give another output=FOLDER.")
        return []
    results = read_with_journal(folder)
    if results["kind"] != kind:
        raise ConfigError(f"{folder} holds the results of {results['kind']}, which {kind} cannot resume. {_FIX}")
    return [point for point in results["points"] if point["runs"]]


def left_out(folder: Path, name: str) -> ConfigError:
    return ConfigError(f"{folder} holds the finished point {name}, which this command does not run. {_FIX}")


def check_same(folder: Path, config: Config, ranks: int, hosts: int) -> None:
    """`folder` is a finished run's."""
    summary = read_summary(folder)
    try:
        before = dict(_flat(yaml.safe_load((folder / SETTINGS).read_bytes())))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"The settings of {folder} cannot be read ({error}). {_FIX}") from error
    now = dict(_flat(yaml.safe_load(to_yaml(config))))
    if "setup" in summary:
        before |= {"the number of ranks": summary["setup"]["ranks"], "the number of hosts": summary["num_hosts"]}
        now |= {"the number of ranks": ranks, "the number of hosts": hosts}
    _compare(folder, before, now)


def check_same_dataset(folder: Path, index: Index) -> None:
    now = {"path": index.root, "files": index.file_count, "stored_bytes": index.stored_bytes}
    before = read_summary(folder)["dataset"]
    _compare(folder, *({f"the dataset's {key}": facts[key] for key in now} for facts in (before, now)))


def _compare(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    for key in before | now:
        if key.split(".")[0] not in _FREE_TO_CHANGE and before.get(key) != now.get(key):
            raise ConfigError(
                f"resume=true would mix unlike runs: {key} is {now.get(key)}, but was {before.get(key)} in {folder}. "
                + _FIX
            )


def _flat(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(settings, dict):
        yield prefix.removesuffix("."), settings
        return
    for key, value in settings.items():
        yield from _flat(value, f"{prefix}{key}.")
