"""A point of a study while it is measured: its config, its name and its runs so far."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import UNSET, UnsetType

from ..config import Config, to_yaml
from ..results import comparison
from ..results.study_results import Point, StudyRun
from . import resume

_LONGEST_NAME = 80


@dataclass(eq=False)
class Trial:
    settings: dict[str, str]
    config: Config | None
    refusal: str | None = None
    warm_up: bool = False  # an unrecorded run comes first, to cache the part of a large dataset that is read
    outcome: str | UnsetType | None = UNSET  # see `Point`
    runs: list[StudyRun] = field(default_factory=list)

    @property
    def label(self) -> str:
        return comparison.label(self.settings)

    def point(self, repeats: int) -> Point:
        """Its entry in results.json."""
        status = "refused" if self.refusal else "complete" if len(self.runs) >= repeats else "unfinished"
        point = Point.of(self.settings, self.runs, status, self.refusal)
        point.outcome = self.outcome
        return point

    def check_same(self, folder: Path, ranks: int, hosts: int) -> None:
        """Refuses to take over the finished run in `folder` if it measured something else."""
        assert self.config
        resume.check_same(folder, to_yaml(self.config), self.config.workload, ranks, hosts)

    def progress(self, repeats: int) -> str:
        """A line for the terminal about its refusal or its last run."""
        if self.refusal:
            return f"{self.label}: refused. {self.refusal}"
        repeat = f" ({len(self.runs)}/{repeats})" if repeats > 1 else ""
        return f"{self.label}{repeat}: {comparison.in_brief(Point.of({}, self.runs[-1:], 'complete'))}"


def folder_name(place: int, settings: dict[str, str], suffix: str = "") -> str:
    values = re.sub(r"[^\w.-]+", "_", "-".join(settings.values()), flags=re.ASCII)[:_LONGEST_NAME]
    return "-".join(filter(None, (f"{place:02}", values, suffix)))


def with_settings(config: Config, **sections: dict[str, Any]) -> Config:
    """A copy with other values in sections of the workload. The results list them as changes."""
    workload, changes = config.workload, dict(config.changes)
    for name, values in sections.items():
        section = getattr(workload, name)
        for key, value in values.items():
            before, dotted = getattr(section, key), f"workload.{name}.{key}"
            if before != value and isinstance(value, int | str | None) and isinstance(before, int | str | None):
                changes[dotted] = (changes.get(dotted, (before,))[0], value)
        workload = replace(workload, **{name: replace(section, **values)})
    changes = {key: (old, new) for key, (old, new) in changes.items() if old != new}
    return replace(config, workload=workload, changes=changes)
