"""`--multirun` and `repeats`: every point with all ranks in step, then the comparison."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from ..benchmark.context import threshold_percent
from ..benchmark.from_config import results_folder
from ..config import Config, Point
from ..core.errors import ConfigError
from ..mpi.world import World
from ..results import comparison
from .baseline import Baseline
from .study import Study, running
from .trial import Trial, folder_name


def sweep(points: Sequence[Point], config: Config, world: World, baseline: Baseline | None) -> int:
    """`config` is that of the first point that can run."""
    trials = [Trial(point.swept, point.config, point.refusal) for point in points]
    with running("sweep", config, world, baseline) as study:
        study.add(trials)
        study.measure(trials)
        return conclude(study, [trial.label for trial in trials if missed(trial)])


def conclude(study: Study, missing: Sequence[str]) -> int:
    """`missing` names the points that missed the threshold."""
    if not any(trial.runs for trial in study.trials):
        reason = study.trials[0].refusal if study.trials else "the sweeper picked none."
        raise ConfigError(f"No point of the sweep can run. The first: {reason}")
    return study.finish(
        comparison.conclude(study.points()), f"it was missed by {'; '.join(missing)}" if missing else None
    )


def missed(trial: Trial) -> bool:
    if trial.config is None or not trial.config.workload.workflow.train:
        return False
    threshold = threshold_percent(trial.config.workload.metric)
    return any(run.au_percent is None or run.au_percent < threshold for run in trial.runs)


def each_by_itself(points: Sequence[Point], config: Config, world: World, perform: Callable[[Config], int]) -> int:
    """Tasks other than `run` have no common table. Those with results get a subfolder a point."""
    statuses = []
    with results_folder(config, world) if config.task in ("diagnose", "scale") else nullcontext() as folder:
        for place, point in enumerate(points):
            world.say(f"\n{comparison.label(point.swept)}", "bold")
            refusal = point.refusal
            if point.config:
                output = str(folder / folder_name(place, point.swept)) if folder else point.config.output
                try:
                    statuses.append(perform(replace(point.config, output=output)))
                except ConfigError as error:
                    refusal = str(error)
            if refusal:
                world.say(f"Refused. {refusal}")
        if not statuses:
            raise ConfigError("No point of the sweep can run: the reasons stand above.")
    return max(statuses)
