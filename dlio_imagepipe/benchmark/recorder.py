"""Keeps a run's results folder true at every moment, and prints what it records."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..config import Config, to_yaml
from ..core.errors import ConfigError
from ..mpi.alarm import Ending
from ..mpi.machine import installed_memory_bytes
from ..mpi.world import World
from ..results import dlio, terminal
from ..results.folder import SETTINGS, SUMMARY, write_json, write_text
from ..results.ledger import Context, Ledger
from ..results.summary import Course, summarise
from .collect import collect
from .pacing import Pacer
from .steps import RankPass
from .trace import Trace

_MOST_RANKS_WITH_FILES = 256


class Recorder:
    """All ranks make the same calls, except for `abandon`. Only rank 0 has a ledger."""

    def __init__(self, config: Config, world: World, folder: Path, quiet: bool) -> None:
        self.course = Course()
        self._config, self._world, self._folder, self._quiet = config, world, folder, quiet
        self._ledger: Ledger | None = None
        self._saved: dict[str, Any] = {}
        self._saving = threading.Lock()
        self._pacer = Pacer()
        self._abandoned = False
        wanted = world.size <= _MOST_RANKS_WITH_FILES if config.per_rank_files is None else config.per_rank_files
        self._rank_files = dlio.RankFiles(world.rank, installed_memory_bytes()) if wanted else None
        self._trace = Trace(world) if config.trace else None

    @property
    def steps_wanted(self) -> int:
        """How many more steps are of use one by one."""
        return max((user.steps_wanted for user in (self._rank_files, self._trace) if user), default=0)

    def claim(self) -> None:
        def write() -> None:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._save()
                write_text(self._folder / SETTINGS, to_yaml(self._config))
            except OSError as error:
                raise ConfigError(str(error)) from error

        self._world.first(write)

    def withdraw(self) -> None:
        """A run that was refused has no results."""
        if self._world.rank == 0:
            for name in (SUMMARY, SETTINGS):
                with suppress(OSError):
                    (self._folder / name).unlink()

    def begin(self, context: Context | None) -> None:
        if context:
            self._ledger = Ledger(context)
            self._save()
            warnings = [(f"Warning: {warning}", "yellow") for warning in context.warnings]
            self._show([*terminal.opening(self._saved, self._world.console.width), *warnings, ("", "")])

    def add(self, record: RankPass, epoch: int, samples: int, evicted: float | None, *, training: bool) -> None:
        done = collect(self._world, record, epoch, samples, evicted)
        if self._rank_files:
            self._rank_files.add(epoch, record.began, record.figures, record.step_times(), training=training)
        if self._trace:
            self._trace.add(record)
        if self._ledger:
            with self._saving:
                entry = self._ledger.add_epoch(done) if training else self._ledger.add_eval(done)
            self._pacer.run(self._save)
            name = f"Epoch {epoch}/{self._config.workload.train.epochs}" if training else "Evaluation"
            self._show([(terminal.pass_line(name, entry), "")])

    def complete(self, *, ran_epochs: bool) -> dict[str, Any]:
        if ran_epochs and self._rank_files:
            self._rank_files.write(self._folder)
        if ran_epochs and self._trace and not self._trace.write(self._folder):
            self.course.notes.append("trace.json is full: it lacks the later events.")
        self._world.barrier()
        self.course.status, self.course.end = "complete", dlio.timestamp()
        if self._world.rank == 0:
            self._save()
            warned = self._ledger.context.warnings if self._ledger else ()
            notes = [note for note in self._saved.get("notes", []) if note not in warned]
            self._show(terminal.closing({**self._saved, "notes": notes}, self._world.console.width))
        return self._world.first(lambda: self._saved)

    def abandon(self, ending: Ending) -> None:
        """From any thread. The last save may lack the latest passes."""
        with self._saving, suppress(OSError):  # the file then keeps the status `failed`
            self._abandoned = True
            if self._saved:
                outcome = {"status": ending.status, "error": ending.message, "end": dlio.timestamp()}
                write_json(self._folder / SUMMARY, summarise(self.course, self._ledger) | outcome)
                dlio.log(self._folder, ending.message)

    def _save(self) -> None:
        summary = summarise(self.course, self._ledger)
        with self._saving:
            if not self._abandoned:
                write_json(self._folder / SUMMARY, summary)
                self._saved = summary

    def _show(self, lines: Iterable[terminal.Line]) -> None:
        lines = list(lines)
        if not self._quiet:
            for text, style in lines:
                self._world.say(text, style)
        dlio.log(self._folder, *(text for text, _ in lines if text))
