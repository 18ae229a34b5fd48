"""What `resume=true` takes over from an earlier job: its finished runs, provided that they measured the same thing."""

from pathlib import Path
from typing import Any

import yaml

from ..config.keys import DEFAULTS, MODEL, dump
from ..config.schema import Workload
from ..core.errors import ConfigError
from ..dataset.index import Index
from ..results.comparison import label
from ..results.folder import REPORT, RESULTS, RESULTS_CSV, SETTINGS, read_summary
from ..results.settings import NO_EFFECT, flat
from ..results.study_results import Point, StudyRun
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


def take_runs(finished: list[Point], settings: dict[str, str]) -> list[StudyRun]:
    """Removes the point with these settings from `finished`, and returns its runs. Empty if there is none."""
    place = next((at for at, point in enumerate(finished) if point.settings == settings), None)
    return [] if place is None else finished.pop(place).runs


def check_none_left(folder: Path, finished: list[Point]) -> None:
    if finished:
        name = label(finished[0].settings)
        raise ConfigError(f"{folder} holds the finished point {name}, which this command does not run. {_FIX}")


def check_same(folder: Path, settings: str, workload: Workload, ranks: int, hosts: int) -> None:
    """`folder` is a finished run's, and `settings` the config.yaml that its repeat would write."""
    try:
        saved = dict(flat(yaml.safe_load((folder / SETTINGS).read_bytes())))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"The settings of {folder} cannot be read ({error}). {_FIX}") from error
    # A setting that was added after the earlier run had, in effect, its default there.
    defaults, now = yaml.safe_load(dump(DEFAULTS)), dict(flat(yaml.safe_load(settings)))
    if not (workload.model.has_layers and workload.workflow.checkpoint):
        defaults |= {key: now[key] for key in now if key.startswith(MODEL)}  # they have no effect
    before = {key: value for key, value in defaults.items() if key in now} | saved
    if isinstance(summary := read_summary(folder), Summary):
        before |= {"the number of ranks": summary.setup.ranks, "the number of hosts": summary.num_hosts}
        now |= {"the number of ranks": ranks, "the number of hosts": hosts}
    for key in before | now:
        if key.split(".")[0] not in NO_EFFECT:
            _check_equal(folder, key, before.get(key), now.get(key))


def check_same_dataset(folder: Path, index: Index) -> None:
    if isinstance(summary := read_summary(folder), Summary):
        _check_equal(folder, "the dataset's path", summary.dataset.path, index.root)
        _check_equal(folder, "the dataset's files", summary.dataset.files, index.file_count)
        _check_equal(folder, "the dataset's stored_bytes", summary.dataset.stored_bytes, index.stored_bytes)


def _check_equal(folder: Path, name: str, before: Any, now: Any) -> None:
    if before != now:
        raise ConfigError(f"resume=true would mix unlike runs: {name} is {now}, but was {before} in {folder}. {_FIX}")
