"""Many runs in one job, for sweeps, diagnose and scale. All ranks hold the same state and make the same calls."""

import gc
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from ..benchmark import output, strict
from ..benchmark.from_config import indexes_of, results_folder
from ..benchmark.run import run
from ..config.schema import Config
from ..core import units
from ..core.errors import ConfigError, DataError
from ..dataset.index import listing_once
from ..mpi.world import World
from ..results import comparison, dlio, study_tables, tables
from ..results.folder import read_summary
from ..results.study_results import Point, StudyResults, StudyRun
from ..results.summary import MAX_SKIPPED_PERCENT, Conclusion, Summary
from . import resume
from .baseline import Baseline
from .files import StudyFiles
from .starting_state import release_memory, set_cache
from .trial import Trial, folder_name

Kind = Literal["sweep", "diagnose", "scale"]


@contextmanager
def running(kind: Kind, config: Config, world: World, baseline: Baseline | None = None) -> Iterator["Study"]:
    """Saves results.json however the job ends. A study that is refused before its first result leaves nothing."""
    with results_folder(config, world) as folder:
        study = Study(kind, config, world, folder, baseline)
        with world.on_abort(study.files.abandon), listing_once():
            try:
                yield study
            except (ConfigError, DataError):
                if not (study.earlier or any(trial.runs for trial in study.trials)):
                    study.files.withdraw()
                raise
            finally:
                study.files.flush()
                gc.unfreeze()


class Study:
    def __init__(self, kind: Kind, config: Config, world: World, folder: Path, baseline: Baseline | None) -> None:
        self.folder, self.trials = folder, list[Trial]()
        self._kind, self._world, self._baseline = kind, world, baseline
        self._repeats, self._strict = config.repeats, config.strict
        self._hosts = int(world.total(world.host.rank == 0))
        results: StudyResults = StudyResults(
            kind=kind,
            tag=config.tag,
            start=dlio.timestamp(),
            workload=config.workload.name,
            ranks=world.size,
            points=[],
        )
        self.files = StudyFiles(folder, results, self.points)
        self._places: dict[Trial, int] = {}
        self._warned: set[str] = set()
        self._warn(config.warnings)
        # An earlier job's finished points that no trial has taken over yet.
        self.earlier = world.on_rank_0(lambda: resume.finished_points(folder, kind)) if config.resume else []

    def add(self, trials: Sequence[Trial]) -> None:
        """Take over finished runs, and have every dataset ready before anything is timed."""
        self._places |= {trial: place for place, trial in enumerate(trials, len(self.trials))}
        self.trials += trials
        for trial in trials:
            self._take_over(trial)
        resume.check_none_left(self.folder, self.earlier)
        for trial in trials:
            self._prepare(trial)
        if done := sum(len(trial.runs) for trial in trials):
            self._world.say(f"Resuming {self.folder}: {units.count(done, 'finished run')} will not be repeated.")
        self._world.on_rank_0(self.files.save)
        gc.collect()
        gc.freeze()  # or the garbage collection after each run would visit the config of every point

    def measure(self, trials: Sequence[Trial]) -> None:
        """Repeats go round by round, so that a drift of the system falls on all points alike."""
        for repeat, trial in itertools.product(range(self._repeats), trials):
            if trial.config and trial.refusal is None and len(trial.runs) <= repeat:
                try:
                    trial.runs.append(self._run(trial, trial.config))
                except (ConfigError, DataError) as error:
                    trial.refusal = str(error)
                release_memory()
                finished = None if trial.refusal else trial.runs[-1]
                self._world.on_rank_0(partial(self.files.record, self._places[trial], finished))
                self._world.say(trial.progress(self._repeats))

    def summaries(self, runs: Sequence[StudyRun]) -> list[Summary]:
        """The summaries of those runs that read a dataset."""
        found = self._world.on_rank_0(lambda: [read_summary(self.folder / each.folder) for each in runs])
        return [summary for summary in found if isinstance(summary, Summary)]

    def points(self) -> list[Point]:
        return [trial.point(self._repeats) for trial in self.trials]

    def finish(self, conclusion: Conclusion, missed: str | None) -> int:
        """Returns the exit status. `missed` says why the threshold counts as missed, if it does."""
        world, points = self._world, self.points()
        world.on_rank_0(lambda: self.files.save(conclusion))
        if self._baseline:
            self._baseline.compare([self.folder], self.folder)
        output.write_report([self.folder], self.folder, world)
        for table in (study_tables.of_origins(points), study_tables.of_points(points)):
            world.say("\n".join(["", *tables.as_lines(table)]))
        world.say()
        world.say(conclusion.headline, "bold")
        for sentence in conclusion.evidence:
            if sentence.removeprefix("Warning: ") not in self._warned:
                world.say(sentence)
        if conclusion.override:
            world.say(f"{'Best' if self._kind == 'sweep' else 'Try':<13}{conclusion.override}", "bold")
        regressed = self._baseline.judge() if self._baseline else 0
        world.say(f"{'Results':<13}{self.folder}")
        message = missed and f"strict=true demands the utilisation threshold, but {missed}."
        if skipping := "; ".join(comparison.label(point.settings) for point in points if point.skipped_much):
            message = f"strict=true cannot pass: over {MAX_SKIPPED_PERCENT}% was skipped as damaged by {skipping}."
        shrunken = any(point.shrunk_by for point in points)
        return (self._strict and strict.exit_status(world, message, shrunken=shrunken)) or regressed

    def _warn(self, warnings: Sequence[str]) -> None:
        """The runs print nothing, so the study gives each of their warnings once."""
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._world.say(f"Warning: {warning}", "yellow")

    def _take_over(self, trial: Trial) -> None:
        if trial.config and (runs := resume.take_runs(self.earlier, trial.settings)):
            trial.runs = runs
            self._world.on_rank_0(lambda: trial.check_same(self.folder / runs[0].folder, self._world.size, self._hosts))

    def _prepare(self, trial: Trial) -> None:
        if trial.config is None:
            self._world.say(trial.progress(self._repeats))
            return
        self._warn(trial.config.warnings)
        try:
            indexes = indexes_of(trial.config, self._world)
        except (ConfigError, DataError) as error:
            if trial.runs:
                raise
            trial.refusal = str(error)
            self._world.say(trial.progress(self._repeats))
            return
        self._warn([guess for index in indexes for guess in index.guesses])
        if trial.runs and indexes:
            folder = self.folder / trial.runs[0].folder
            self._world.on_rank_0(lambda: resume.check_same_dataset(folder, indexes[0]))

    def _run(self, trial: Trial, config: Config) -> StudyRun:
        world = self._world
        for index in indexes_of(config, world):
            set_cache(config.workload.reader, index, world)
        if trial.warm_up:
            run(config, world, world.on_rank_0(lambda: self._new_run_folder(trial, "warm-up")), quiet=True)
        repeat = f"repeat{len(trial.runs) + 1}" if self._repeats > 1 else ""
        folder = world.on_rank_0(lambda: self._new_run_folder(trial, repeat))
        try:
            done = StudyRun.of(run(config, world, folder, quiet=True), folder.name)
        except (ConfigError, DataError):
            if world.rank == 0:
                with suppress(OSError):
                    folder.rmdir()
            raise
        done.workload = config.workload.name  # a summary of checkpoints alone lacks it
        return done

    def _new_run_folder(self, trial: Trial, suffix: str) -> Path:
        """A run that an earlier job did not finish keeps its folder."""
        stem = folder_name(self._places[trial], trial.settings, suffix)
        folders = (self.folder / (f"{stem}-try{number}" if number > 1 else stem) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir()
        return folder
