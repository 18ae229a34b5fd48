"""`baseline=FOLDER`: an earlier result that is checked before the work, and compared with after it."""

from collections.abc import Sequence
from pathlib import Path

from ..config.schema import Config
from ..core.errors import ConfigError, DataError
from ..mpi.world import World
from ..results import measured, tables
from ..results.changes import Changes, Tolerances, compare
from ..results.folder import COMPARISON, write_json
from ..results.measured import Outcome, key_of, outcome_of, read_outcome
from ..results.sources import find_sources

_REGRESSED = 4
_MAX_ROWS = 40  # beyond them, the terminal shows only what changed


class Baseline:
    """All ranks make the same calls, and only rank 0 reads. Without a baseline the calls do nothing."""

    def __init__(self, config: Config, world: World, kind: str | None = None) -> None:
        """`kind` is that of the study that is about to run, and None for `task=report`."""
        self._config, self._world = config, world
        self._earlier: Outcome | None = None
        self._changes: Changes | None = None
        if config.baseline:
            world.on_rank_0(lambda: self._read(kind))
        elif config.fail_on_regression and kind:
            raise ConfigError("fail_on_regression=true needs an earlier result: baseline=FOLDER.")

    def expect(self, points: Sequence[dict[str, str]]) -> None:
        """Refuses a baseline that has none of the points with these swept settings."""

        def check() -> None:
            if self._earlier:
                sound = {key: each for key, each in self._earlier.points.items() if each.figures and not each.flaw}
                if sound.keys().isdisjoint(map(key_of, points)):
                    name = next(iter(sound.values())).name
                    raise ConfigError(
                        f"baseline={self._config.baseline} has no point of this command, but "
                        f"{f'points such as {name}' if name else 'a single run'}. Sweep the keys that it swept, or "
                        "give the folder of one run to compare one run with."
                    )

        self._world.on_rank_0(check)

    def compare(self, sources: Sequence[Path], folder: Path) -> None:
        """Writes comparison.json into `folder`, before its report."""
        self._world.on_rank_0(lambda: self._compare(sources, folder))

    def judge(self) -> int:
        """Prints the comparison, and returns the exit status."""
        return self._world.on_rank_0(self._judge)

    def _read(self, kind: str | None) -> None:
        name, workflow = f"baseline={self._config.baseline}", self._config.workload.workflow
        try:
            self._earlier = earlier = read_outcome(Path(self._config.baseline or ""))
        except DataError as error:
            raise DataError(f"{name} cannot be compared with. {error}") from error
        if earlier.status != "complete":
            raise DataError(f"{name} did not finish: its status is {earlier.status}. Give a complete result.")
        if not (figures := {each for point in earlier.points.values() if not point.flaw for each in point.figures}):
            flaw = next((point.flaw for point in earlier.points.values() if point.flaw), "has no figures")
            raise DataError(f"{name} {flaw}. Give another result.")
        if self._config.resume and earlier.folder.resolve() == Path(self._config.output or "").resolve():
            raise ConfigError(f"{name} is the very study that is resumed. Give an earlier result.")
        if kind not in (None, earlier.kind):
            task = "run" if earlier.kind == "sweep" else earlier.kind
            raise ConfigError(f"{name} is a result of task={task}. Run that task, or give another baseline.")
        wanted = {measured.THROUGHPUT: workflow.train, measured.EVALUATION: workflow.evaluation}
        wanted |= dict.fromkeys((measured.WRITTEN, measured.RECOVERED), workflow.checkpoint and not earlier.is_dlios)
        if kind and not any(map(wanted.get, figures)):
            why = " DLIO times checkpoints in another way." * (earlier.is_dlios and workflow.checkpoint)
            raise ConfigError(f"{name} has no figure that this command measures.{why} Give another baseline.")

    def _compare(self, sources: Sequence[Path], folder: Path) -> None:
        config, earlier = self._config, self._earlier
        if earlier:
            found = [each for each in find_sources(sources) if each.folder.resolve() != earlier.folder.resolve()]
            if not found:
                raise ConfigError(f"baseline={config.baseline} is the very result that is to be compared with it.")
            results = list(map(outcome_of, found))
        elif config.task == "report" and (pair := self._pair_in(sources)):
            earlier, *results = pair
        else:
            return
        tolerances = Tolerances(config.tolerance_percent, config.latency_tolerance_percent)
        changes = compare(earlier, results, tolerances)
        if changes.figures or config.baseline or config.fail_on_regression:
            self._changes = changes
            write_json(folder / COMPARISON, changes)

    def _pair_in(self, sources: Sequence[Path]) -> list[Outcome]:
        """Of two results the older is the baseline. A report that was asked for no comparison needs none."""
        found, asked = find_sources(sources), self._config.fail_on_regression
        if asked and len(found) != 2:
            raise ConfigError("fail_on_regression=true needs baseline=FOLDER, or exactly two results.")
        try:
            return sorted(map(outcome_of, found), key=lambda each: each.start) if len(found) == 2 else []
        except DataError as error:
            if asked:
                raise
            self._world.say(f"Warning: no changes are listed. {error}", "yellow")
            return []

    def _judge(self) -> int:
        if not (changes := self._changes):
            return 0
        table = tables.as_lines(changes.table(only_changed=len(changes.figures) > _MAX_ROWS))
        self._world.say("\n".join(["", *table, ""] if table else [""]))
        self._world.say(changes.headline, "bold red" if changes.regressed else "bold green")
        self._world.say("\n".join([*changes.sentences(), ""]))
        if not (changes.regressed and self._config.fail_on_regression):
            return 0
        self._world.fail_gate(f"{changes.headline} fail_on_regression=true fails the job.")
        return _REGRESSED
