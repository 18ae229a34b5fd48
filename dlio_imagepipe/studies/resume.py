"""What `resume=true` takes over from an earlier job: its finished runs, provided that they measured the same thing."""

from pathlib import Path
from typing import Any

import yaml

from ..config import Config, to_yaml
from ..core.errors import ConfigError
from ..dataset.index.table import Index
from ..results.folder import REPORT, RESULTS, RESULTS_CSV, SETTINGS, read_summary
from ..results.settings import NO_EFFECT, flat
from ..results.study_results import Point
from ..results.summary import Summary
from .files import read_with_journal

_FIX = "Repeat the earlier command, or start afresh with another output=FOLDER."


def finished_points(folder: Path, kind: str) -> list[Point]:
    if not (folder / RESULTS).exists():
        if any((folder / name).exists() for name in (REPORT, RESULTS_CSV)):
            raise ConfigError(f"{folder} holds results, but no {RESULTS} to resume from. Give another output=FOLDER.")
        return []
    results = read_with_journal(folder)
    if results.kind != kind:
        raise ConfigError(f"{folder} holds the results of {results.kind}, which {kind} cannot resume. {_FIX}")
    return [point for point in results.points if point.runs]


def left_out(folder: Path, name: str) -> ConfigError:
    return ConfigError(f"{folder} holds the finished point {name}, which this command does not run. {_FIX}")


def check_same(folder: Path, config: Config, ranks: int, hosts: int) -> None:
    """`folder` is a finished run's."""
    try:
        before = dict(flat(yaml.safe_load((folder / SETTINGS).read_bytes())))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"The settings of {folder} cannot be read ({error}). {_FIX}") from error
    # A setting that was added after the earlier run had, in effect, its default there.
    defaults, now = (dict(flat(yaml.safe_load(to_yaml(each)))) for each in (Config(), config))
    if not config.workload.model.has_layers or not config.workload.workflow.checkpoint:
        defaults |= {key: now[key] for key in now if key.startswith("workload.model.")}  # they have no effect
    before = {key: value for key, value in defaults.items() if key in now} | before
    if isinstance(summary := read_summary(folder), Summary):
        before |= {"the number of ranks": summary.setup.ranks, "the number of hosts": summary.num_hosts}
        now |= {"the number of ranks": ranks, "the number of hosts": hosts}
    _compare(folder, before, now)


def check_same_dataset(folder: Path, index: Index) -> None:
    if isinstance(summary := read_summary(folder), Summary):
        names = ("the dataset's path", "the dataset's files", "the dataset's stored_bytes")
        before = summary.dataset.path, summary.dataset.files, summary.dataset.stored_bytes
        now = index.root, index.file_count, index.stored_bytes
        _compare(folder, dict(zip(names, before, strict=True)), dict(zip(names, now, strict=True)))


def _compare(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    for key in before | now:
        if key.split(".")[0] not in NO_EFFECT and before.get(key) != now.get(key):
            raise ConfigError(
                f"resume=true would mix unlike runs: {key} is {now.get(key)}, but was {before.get(key)} in {folder}. "
                + _FIX
            )
