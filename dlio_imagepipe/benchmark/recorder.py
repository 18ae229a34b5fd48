"""Saves a run's results as it goes, so that a killed job leaves what it measured, and prints them."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from ..core.errors import ConfigError
from ..mpi.abort import Failure
from ..mpi.machine import installed_memory_bytes
from ..mpi.world import World
from ..results import dlio, terminal
from ..results.folder import SETTINGS, SUMMARY, write_json, write_text
from ..results.rank import RankRecord
from ..results.summarise import add_pass, summarise
from ..results.summary import Evicted, GpuFigures, ShortSummary, Summary
from ..results.totals import Totals, collect
from .pacing import SaveThrottle
from .trace import Trace

_MAX_RANKS_WITH_FILES = 256


class Recorder:
    """All ranks make the same calls, except for `abandon`. Only rank 0 adds up figures and saves the summary."""

    def __init__(
        self, world: World, folder: Path, job: ShortSummary, *, rank_files: bool | None, trace: bool, quiet: bool
    ) -> None:
        self.summary = job  # holds what was measured; each save derives the other figures
        self._world, self._folder, self._quiet = world, folder, quiet
        self._epochs: Totals | None = None
        self._warnings: Sequence[str] = ()
        self._host, self._cores = 0, 0.0
        self._saving = threading.Lock()
        self._throttle = SaveThrottle()
        self._saved = self._abandoned = False
        wanted = world.size <= _MAX_RANKS_WITH_FILES if rank_files is None else rank_files
        self._rank_files = dlio.RankFiles(world.rank, installed_memory_bytes()) if wanted else None
        self._trace = Trace(world) if trace else None

    @property
    def steps_wanted(self) -> int:
        """How many more steps DLIO's files or the trace would list one by one."""
        return max((user.steps_wanted for user in (self._rank_files, self._trace) if user), default=0)

    def open(self, settings: str) -> None:
        """Write the first summary, and `settings` as config.yaml."""

        def write() -> None:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._save()
                write_text(self._folder / SETTINGS, settings)
            except OSError as error:
                raise ConfigError(str(error)) from error

        self._world.on_rank_0(write)

    def withdraw(self) -> None:
        """A run that was refused has no results."""
        if self._world.rank == 0:
            for name in (SUMMARY, SETTINGS):
                with suppress(OSError):
                    (self._folder / name).unlink()

    def warn(self, warning: str) -> None:
        self._warnings = (*self._warnings, warning)
        self._world.say(f"Warning: {warning}", "yellow")

    def set_summary(self, summary: Summary, cores: float, warnings: Sequence[str]) -> None:
        """Go on with a full summary, into which the run writes what it measures outside its epochs."""
        self._host, self._cores = self._world.host.on_rank_0(lambda: self._world.rank), cores
        self.summary, self._warnings = summary, (*warnings, *summary.dataset.warnings)

    def set_gpu(self, gpu: GpuFigures, reason: str) -> None:
        """`reason` explains the figures that are None."""
        assert isinstance(self.summary, Summary)
        self.summary.gpu = gpu
        self.summary.unavailable = {f"gpu.{key}": reason for key, value in asdict(gpu).items() if value is None}

    def begin(self) -> None:
        """Save the full summary, and print its settings."""
        if self._world.rank == 0 and isinstance(self.summary, Summary):
            self._save()
            self._show(terminal.opening(self.summary, self._warnings, self._world.console.width))

    def add(
        self, record: RankRecord, label: str, epoch: int, samples: int, evicted: Evicted, *, training: bool
    ) -> None:
        record.host, record.cores = self._host, self._cores
        done = collect(self._world, record, epoch)
        if self._rank_files:
            self._rank_files.add(record, epoch, training=training)
        if self._trace:
            self._trace.add(record)
        if self._world.rank == 0 and isinstance(self.summary, Summary):
            with self._saving:
                entry = add_pass(self.summary, done, epoch, samples, evicted, training=training)
                if training:
                    self._epochs = self._epochs + done if self._epochs else done
            self._throttle.run(self._save)
            self._show([(terminal.pass_line(label, entry, self.summary.setup), "")])

    def tell(self, line: str) -> None:
        if self._world.rank == 0:
            self._show([(line, "")])

    def complete(self, *, like_dlio: bool) -> ShortSummary:
        """`like_dlio` also prints the block with which DLIO ends."""
        if self._rank_files:
            self._rank_files.write(self._folder, self.summary)
        if isinstance(self.summary, Summary) and self._trace and not self._trace.write(self._folder):
            self.summary.notes.append("trace.json is full: it lacks the later events.")
        self._world.barrier()
        self.summary.status, self.summary.end = "complete", dlio.timestamp()
        final = self.summary
        if self._world.rank == 0:
            final = self._save()
            dlio.log(self._folder, metric_lines := dlio.metric_lines(final))
            if like_dlio and not self._quiet:
                self._world.say(f"\n{metric_lines}")
            self._show(terminal.closing(final, self._warnings, self._world.console.width))
        return self._world.on_rank_0(lambda: final)

    def abandon(self, failure: Failure) -> None:
        """Any thread may call it. It saves again, since the last save may lack the latest passes."""
        with self._saving, suppress(OSError):  # the file then keeps the status `failed`
            self._abandoned = True
            if self._saved:
                ended = replace(self.summary, status=failure.status, error=failure.message, end=dlio.timestamp())
                write_json(self._folder / SUMMARY, summarise(ended, self._epochs, self._warnings))
                dlio.log(self._folder, failure.message)

    def _save(self) -> ShortSummary:
        summary = summarise(self.summary, self._epochs, self._warnings)
        with self._saving:
            if not self._abandoned:
                write_json(self._folder / SUMMARY, summary)
                self._saved = True
        return summary

    def _show(self, lines: Sequence[terminal.Line]) -> None:
        if not self._quiet:
            for text, style in lines:
                self._world.say(text, style)
        dlio.log(self._folder, *(text for text, _ in lines if text))
