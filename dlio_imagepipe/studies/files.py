"""Keeps a study's results.json and results.csv, at a cost that grows no faster than the study.

Rewriting a large study's files after each run would take longer than the runs. Between rewrites, finished runs are
appended to a journal, so that a job which is killed loses none.
"""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ..benchmark.output import check_claim
from ..mpi.abort import Failure
from ..results.folder import RESULTS, RESULTS_CSV, as_json, read_results, unwritable, write_json, write_text
from ..results.study_results import Point, StudyResults, StudyRun
from ..results.study_tables import as_csv
from ..results.summary import Conclusion

_JOURNAL = ".results.journal"
_MAX_ROWS_UNTHROTTLED = 100  # of points and runs: up to here the files are rewritten after every run
_SAVING_SHARE = 0.02  # of the job's time, for a larger study


class StudyFiles:
    """Only rank 0 saves. On the other ranks `abandon`, `flush` and `withdraw` therefore do nothing."""

    def __init__(self, folder: Path, results: StudyResults, points: Callable[[], list[Point]]) -> None:
        self._folder, self._results, self._points = folder, results, points
        self._saved = self._is_stale = False
        self._rewrite_at = 0.0
        self._saving = threading.Lock()

    def save(self, conclusion: Conclusion | None = None) -> None:
        with self._saving:
            if not self._results.error:
                self._results.status, self._results.conclusion = "complete" if conclusion else "failed", conclusion
                self._rewrite()

    def record(self, place: int, run: StudyRun | None) -> None:
        """The point at `place` has finished a run, or was refused."""
        with self._saving:
            if time.monotonic() >= self._rewrite_at:
                self._rewrite()
                return
            self._is_stale = True
            if run:
                self._append(place, run)

    def flush(self) -> None:
        with self._saving, suppress(OSError):  # the journal then stays
            if self._is_stale:
                self._rewrite()

    def abandon(self, failure: Failure) -> None:
        """Any thread may call it."""
        with self._saving, suppress(OSError):  # the file then keeps the status `failed`
            if self._saved:
                self._results.status, self._results.error = failure.status, failure.message
                self._rewrite()

    def withdraw(self) -> None:
        self._is_stale = False
        with suppress(OSError):
            check_claim(self._folder)
            for name in (RESULTS, RESULTS_CSV) if self._saved else ():
                (self._folder / name).unlink()

    def _rewrite(self) -> None:
        check_claim(self._folder)
        started, points = time.monotonic(), self._points()
        write_json(self._folder / RESULTS, msgspec.structs.replace(self._results, points=points))
        self._saved, self._is_stale = True, False
        write_text(self._folder / RESULTS_CSV, as_csv(points))
        (self._folder / _JOURNAL).unlink(missing_ok=True)
        if sum(1 + len(point.runs) for point in points) > _MAX_ROWS_UNTHROTTLED:
            self._rewrite_at = started + (time.monotonic() - started) / _SAVING_SHARE

    def _append(self, place: int, run: StudyRun) -> None:
        check_claim(self._folder)
        try:
            with open(self._folder / _JOURNAL, "a", encoding="ascii") as file:
                file.write(as_json({"point": place, "run": run}) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(self._folder / _JOURNAL, error) from error


def read_with_journal(folder: Path) -> StudyResults:
    """results.json, with the runs that a killed job finished after writing it. Only `runs` is brought up to date."""
    results = read_results(folder)
    known = {run.folder for point in results.points for run in point.runs}
    with suppress(FileNotFoundError, ValueError):  # the kill may have cut the last line short
        for entry in map(json.loads, (folder / _JOURNAL).read_bytes().splitlines()):
            if (run := msgspec.convert(entry["run"], StudyRun)).folder not in known:
                results.points[entry["point"]].runs.append(run)
    return results
