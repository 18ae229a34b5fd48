"""From the folders that a user names to the runs and studies in them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import DataError
from .folder import RESULTS, SUMMARY, read_results, read_summary
from .summary import ShortSummary

if TYPE_CHECKING:
    from .study_results import Point, StudyResults


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    summary: ShortSummary


@dataclass(frozen=True)
class Study:
    name: str
    folder: Path
    results: "StudyResults"

    def typical_run(self, point: "Point") -> ShortSummary | None:
        """The summary of the point's median run, unless results.json was copied without it."""
        found = point.runs and (self.folder / point.median_run.folder / SUMMARY).exists()
        return read_summary(self.folder / point.median_run.folder) if found else None


def find_sources(paths: Sequence[Path]) -> list[Run | Study]:
    """A path is a results folder, a file in one, or a folder of results folders."""
    found = {folder.resolve(): folder for path in paths for folder in _results_folders(path.expanduser())}
    folders = [Path(os.path.abspath(folder)) for folder in found.values()]
    return [
        Study(name, folder, read_results(folder))
        if (folder / RESULTS).exists()
        else Run(name, folder, read_summary(folder))
        for name, folder in zip(_short_names(folders), folders, strict=True)
    ]


def _results_folders(path: Path) -> list[Path]:
    try:
        folder = path.parent if path.is_file() else path
        found = [folder] if _holds_results(folder) else sorted(filter(_holds_results, folder.iterdir()))
    except OSError as error:
        raise DataError(f"The results folder {path} cannot be read: {error.strerror}.") from error
    if not found:
        raise DataError(f"{path} holds no {SUMMARY} and no {RESULTS}. Give the folder that a run named as its results.")
    return found


def _holds_results(folder: Path) -> bool:
    return os.path.exists(folder / RESULTS) or os.path.exists(folder / SUMMARY)


def _short_names(folders: list[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them all apart."""
    names = [folder.name for folder in folders]
    for depth in range(2, max(len(folder.parts) for folder in folders) + 1):
        counts = Counter(names)
        names = [
            str(Path(*folder.parts[-depth:])) if counts[name] > 1 else name
            for name, folder in zip(names, folders, strict=True)
        ]
    return names
