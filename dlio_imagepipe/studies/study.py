"""Many runs in one job, for sweeps, diagnose and scale. All ranks hold the same state and make the same calls."""

import gc
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from ..benchmark import output, strict
from ..benchmark.run import run
from ..benchmark.splits import indexes_of
from ..config.schema import Config
from ..core import units
from ..core.errors import ConfigError, DataError
from ..dataset.index import listing_once
from ..mpi.world import World
from ..results import comparison, dlio, tables
from ..results.folder import read_summary
from ..results.study_results import Point, StudyResults, StudyRun
from ..results.summary import MAX_SKIPPED_PERCENT, Conclusion, Summary
from . import resume
from .baseline import Baseline
from .files import StudyFiles
from .starting_state import release_memory, set_cache
from .trial import Trial, folder_name

Settings = frozenset[tuple[str, str]]


class Study:
    def __init__(
        self,
        kind: Literal["sweep", "diagnose", "scale"],
        config: Config,
        world: World,
        baseline: Baseline | None = None,
    ) -> None:
        if config.resume and config.output is None:
            raise ConfigError("resume=true needs the folder of the job to resume: output=FOLDER.")
        self.trials: list[Trial] = []
        self._baseline = baseline or Baseline(config, world, kind)
        self.folder = output.new_folder(config, world)
        self._kind, self._config, self._world = kind, config, world
        self._hosts = int(world.total(world.host.rank == 0))
        results: StudyResults = StudyResults(
            kind=kind,
            tag=config.tag,
            start=dlio.timestamp(),
            workload=config.workload.name,
            ranks=world.size,
            points=[],
        )
        self._files = StudyFiles(self.folder, results, self.points)
        self._earlier: dict[Settings, list[Point]] = {}  # finished points that no trial has taken over yet
        self._places: dict[Trial, int] = {}
        self._warned: set[str] = set()

    @property
    def earlier_settings(self) -> list[dict[str, str]]:
        """The settings of an earlier job's finished points that no trial has taken over yet."""
        return [point.settings for points in self._earlier.values() for point in points]

    @contextmanager
    def running(self) -> Iterator["Study"]:
        """Keeps results.json true if the job ends. A study that is refused before its first result leaves nothing."""
        world = self._world
        with output.removed_if_refused(self.folder, self._config, world), world.on_abort(self._files.abandon):
            self._warn(self._config.warnings)
            if self._config.resume:
                for point in world.on_rank_0(lambda: resume.finished_points(self.folder, self._kind)):
                    self._earlier.setdefault(frozenset(point.settings.items()), []).append(point)
            try:
                with listing_once():
                    yield self
            except (ConfigError, DataError):
                if not (self.earlier_settings or any(trial.runs for trial in self.trials)):
                    self._files.withdraw()
                raise
            finally:
                self._files.catch_up()
                gc.unfreeze()

    def add(self, trials: Sequence[Trial]) -> None:
        """Take over finished runs, and have every dataset ready before anything is timed."""
        self._places |= {trial: place for place, trial in enumerate(trials, len(self.trials))}
        self.trials += trials
        for trial in trials:
            self._take_over(trial)
        if left := self.earlier_settings:
            raise resume.left_out(self.folder, comparison.label(left[0]))
        for trial in trials:
            self._prepare(trial)
        if done := sum(len(trial.runs) for trial in trials):
            self._world.say(f"Resuming {self.folder}: {units.count(done, 'finished run')} will not be repeated.")
        self._world.on_rank_0(self._files.save)
        gc.collect()
        gc.freeze()  # or the collection after each run would walk through the settings of every point

    def measure(self, trials: Sequence[Trial]) -> None:
        """Repeats go round by round, so that a drift of the system falls on all points alike."""
        for repeat, trial in itertools.product(range(self._config.repeats), trials):
            if trial.config and trial.refusal is None and len(trial.runs) <= repeat:
                try:
                    trial.runs.append(self._run(trial, trial.config))
                except (ConfigError, DataError) as error:
                    trial.refusal = str(error)
                release_memory()
                finished = None if trial.refusal else trial.runs[-1]
                self._world.on_rank_0(partial(self._files.record, self._places[trial], finished))
                self._world.say(trial.progress(self._config.repeats))

    def summaries(self, runs: Sequence[StudyRun]) -> list[Summary]:
        """The summaries of those runs that read a dataset."""
        found = self._world.on_rank_0(lambda: [read_summary(self.folder / each.folder) for each in runs])
        return [summary for summary in found if isinstance(summary, Summary)]

    def points(self) -> list[Point]:
        return [trial.point(self._config.repeats) for trial in self.trials]

    def finish(self, conclusion: Conclusion, missed: str | None) -> int:
        """Returns the exit status. `missed` says why the threshold counts as missed, if it does."""
        world, points = self._world, self.points()
        world.on_rank_0(lambda: self._files.save(conclusion))
        self._baseline.compare([self.folder], self.folder)
        output.write_report([self.folder], self.folder, world)
        for table in (tables.of_origins(points), tables.of_points(points)):
            world.say("\n".join(["", *tables.as_lines(table)]))
        world.say()
        world.say(conclusion.headline, "bold")
        for sentence in conclusion.evidence:
            if sentence.removeprefix("Warning: ") not in self._warned:
                world.say(sentence)
        if conclusion.override:
            world.say(f"{'Best' if self._kind == 'sweep' else 'Try':<13}{conclusion.override}", "bold")
        regressed = self._baseline.judge()
        world.say(f"{'Results':<13}{self.folder}")
        message = missed and f"strict=true demands the utilisation threshold, but {missed}."
        if skipping := "; ".join(comparison.label(point.settings) for point in points if point.skipped_much):
            message = f"strict=true cannot pass: over {MAX_SKIPPED_PERCENT}% was skipped as damaged by {skipping}."
        shrunken = any(point.shrunk_by for point in points)
        return (self._config.strict and strict.exit_status(world, message, shrunken=shrunken)) or regressed

    def _warn(self, warnings: Sequence[str]) -> None:
        """The runs print nothing, so the study gives each of their warnings once."""
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._world.say(f"Warning: {warning}", "yellow")

    def _take_over(self, trial: Trial) -> None:
        earlier = self._earlier.get(frozenset(trial.settings.items()))
        if earlier and (config := trial.config):
            folder = self.folder / earlier[0].runs[0].folder
            self._world.on_rank_0(lambda: resume.check_same(folder, config, self._world.size, self._hosts))
            trial.runs = earlier.pop(0).runs

    def _prepare(self, trial: Trial) -> None:
        if trial.config is None:
            self._world.say(trial.progress(self._config.repeats))
            return
        self._warn(trial.config.warnings)
        try:
            indexes = indexes_of(trial.config, self._world)
        except (ConfigError, DataError) as error:
            if trial.runs:
                raise
            trial.refusal = str(error)
            self._world.say(trial.progress(self._config.repeats))
            return
        self._warn([guess for index in indexes for guess in index.guesses])
        if trial.runs and indexes:
            folder = self.folder / trial.runs[0].folder
            self._world.on_rank_0(lambda: resume.check_same_dataset(folder, indexes[0]))

    def _run(self, trial: Trial, config: Config) -> StudyRun:
        world = self._world
        for index in indexes_of(config, world):
            set_cache(config, index, world)
        if trial.warm_up:
            run(config, world, world.on_rank_0(lambda: self._new_run_folder(trial, "warm-up")), quiet=True)
        repeat = f"repeat{len(trial.runs) + 1}" if self._config.repeats > 1 else ""
        folder = world.on_rank_0(lambda: self._new_run_folder(trial, repeat))
        with output.removed_if_refused(folder, config, world):
            done = StudyRun.of(run(config, world, folder, quiet=True), folder.name)
        done.workload = config.workload.name  # a summary of checkpoints alone lacks it
        return done

    def _new_run_folder(self, trial: Trial, suffix: str) -> Path:
        """A run that an earlier job did not finish keeps its folder."""
        stem = folder_name(self._places[trial], trial.settings, suffix)
        folders = (self.folder / (f"{stem}-try{number}" if number > 1 else stem) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir()
        return folder
