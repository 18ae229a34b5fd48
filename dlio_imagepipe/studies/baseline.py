"""`baseline=FOLDER`: an earlier result that is checked before the work, and compared with after it."""

from collections.abc import Sequence
from pathlib import Path

from ..config.schema import Workflow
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
    """All ranks make the same calls, and only rank 0 reads. Without a `path`, the older of two results serves."""

    def __init__(
        self, world: World, path: str | None, tolerances: Tolerances, resumed: Path | None, *, fail_on_regression: bool
    ) -> None:
        """`resumed` is the folder of a study that this job continues."""
        self._world, self._tolerances, self._fail_on_regression = world, tolerances, fail_on_regression
        self._name = f"baseline={path}"
        self._earlier: Outcome | None = None
        self._changes: Changes | None = None
        if path:
            world.on_rank_0(lambda: self._read(Path(path), resumed))

    def check(self, task: str, workflow: Workflow, points: Sequence[dict[str, str]]) -> None:
        """Refuses a baseline that shares nothing with the command. `points` are its swept settings, where known."""
        self._world.on_rank_0(lambda: self._check(task, workflow, points))

    def compare(self, sources: Sequence[Path], folder: Path) -> None:
        """Writes comparison.json into `folder`, before its report."""
        self._world.on_rank_0(lambda: self._compare(sources, folder))

    def judge(self) -> int:
        """Prints the comparison, and returns the exit status."""
        return self._world.on_rank_0(self._judge)

    def _read(self, path: Path, resumed: Path | None) -> None:
        try:
            self._earlier = earlier = read_outcome(path)
        except DataError as error:
            raise DataError(f"{self._name} cannot be compared with. {error}") from error
        if earlier.status != "complete":
            raise DataError(f"{self._name} did not finish: its status is {earlier.status}. Give a complete result.")
        if not any(point.figures and not point.flaw for point in earlier.points.values()):
            flaw = next((point.flaw for point in earlier.points.values() if point.flaw), "has no figures")
            raise DataError(f"{self._name} {flaw}. Give another result.")
        if resumed and earlier.folder.resolve() == resumed.resolve():
            raise ConfigError(f"{self._name} is the very study that is resumed. Give an earlier result.")

    def _check(self, task: str, workflow: Workflow, points: Sequence[dict[str, str]]) -> None:
        earlier, name = self._earlier, self._name
        assert earlier
        if task != (its_task := "run" if earlier.kind == "sweep" else earlier.kind):
            raise ConfigError(f"{name} is a result of task={its_task}. Run that task, or give another baseline.")
        sound = {key: point for key, point in earlier.points.items() if point.figures and not point.flaw}
        wanted = {measured.THROUGHPUT: workflow.train, measured.EVALUATION: workflow.evaluation}
        wanted |= dict.fromkeys((measured.WRITTEN, measured.RECOVERED), workflow.checkpoint and not earlier.is_dlios)
        if not any(wanted.get(figure) for point in sound.values() for figure in point.figures):
            why = " DLIO times checkpoints in another way." * (earlier.is_dlios and workflow.checkpoint)
            raise ConfigError(f"{name} has no figure that this command measures.{why} Give another baseline.")
        if points and sound.keys().isdisjoint(map(key_of, points)):
            example = next(iter(sound.values())).name
            raise ConfigError(
                f"{name} has no point of this command, but {f'points such as {example}' if example else 'a single run'}"
                ". Sweep the keys that it swept, or give the folder of one run to compare one run with."
            )

    def _compare(self, sources: Sequence[Path], folder: Path) -> None:
        if earlier := self._earlier:
            found = [each for each in find_sources(sources) if each.folder.resolve() != earlier.folder.resolve()]
            if not found:
                raise ConfigError(f"{self._name} is the very result that is to be compared with it.")
            results = list(map(outcome_of, found))
        elif pair := self._pair_in(sources):
            earlier, *results = pair
        else:
            return
        changes = compare(earlier, results, self._tolerances)
        if changes.figures or self._earlier or self._fail_on_regression:
            self._changes = changes
            write_json(folder / COMPARISON, changes)

    def _pair_in(self, sources: Sequence[Path]) -> list[Outcome]:
        """Two results, the older first. Empty if there is no such pair, unless a regression is to fail the job."""
        found = find_sources(sources)
        if self._fail_on_regression and len(found) != 2:
            raise ConfigError("fail_on_regression=true needs baseline=FOLDER, or exactly two results.")
        try:
            return sorted(map(outcome_of, found), key=lambda each: each.start) if len(found) == 2 else []
        except DataError as error:
            if self._fail_on_regression:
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
        if not (changes.regressed and self._fail_on_regression):
            return 0
        self._world.fail_gate(f"{changes.headline} fail_on_regression=true fails the job.")
        return _REGRESSED
