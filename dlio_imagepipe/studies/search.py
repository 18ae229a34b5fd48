"""A sweep under Hydra's plug-ins: a sweeper such as Optuna picks the points, and a launcher submits them as jobs."""

import json
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ..benchmark.output import holding_claims
from ..config import Config, Point
from ..config.plugin_sweep import PluginSweep
from ..config.plugins import use_storage
from ..core.errors import ConfigError, DataError
from ..core.framework_noise import silence_frameworks
from ..mpi import startup
from ..mpi.world import World
from ..results.folder import write_json
from ..results.study_results import StudyRun, main_figure
from .baseline import Baseline
from .study import running
from .sweep import conclude, missed
from .trial import Trial

_POINT = "point.json"


class _JobReport(msgspec.Struct):
    """What a submitted job reports back, in point.json."""

    settings: dict[str, str]
    refusal: str | None
    runs: list[StudyRun]
    missed: bool


def search(sweep: PluginSweep, config: Config, world: World, baseline: Baseline | None) -> int:
    """Rank 0 runs the sweeper, and hands each point to the other ranks."""
    with running("sweep", config, world, baseline) as study:

        def measure(point: Point) -> Trial:
            """A sweeper often picks a point again, which then keeps its runs."""
            trial = next((each for each in study.trials if each.settings == point.swept), None)
            if trial:
                world.say(f"{trial.label}: measured already")
                return trial
            study.add([trial := Trial(point.swept, point.config, point.refusal)])
            study.measure([trial])
            return trial

        def task(node: DictConfig) -> float:
            point = sweep.point(node)
            try:
                return _objective(measure(world.on_rank_0(lambda: point)), sweep)
            except Exception as error:  # Hydra would keep it for later, while the other ranks wait
                world.fail(error)

        # Rank 0 broadcasts each point inside `task`, and the other ranks receive it in this loop. When the sweeper has
        # ended, rank 0 joins the loop, and broadcasts None or the sweeper's error.
        failure = _run(sweep, task, study.folder) if world.rank == 0 else None
        while point := world.on_rank_0(partial(_raise, failure)):
            measure(point)
        return conclude(study, [trial.label for trial in study.trials if missed(trial)])


def submit(sweep: PluginSweep, config: Config, world: World, baseline: Baseline | None) -> int:
    """Waits for the jobs, and compares them."""
    if world.size > 1:
        raise ConfigError("A launcher starts the ranks of each job itself. Run this command without mpirun.")
    with running("sweep", config, world, baseline) as study:
        world.say(f"Submitting a job for each point. Their results and logs go to {study.folder}.")
        failure, labels = _run(sweep, partial(_job, sweep), study.folder), []
        for file in sorted(study.folder.glob(f"job*/{_POINT}"), key=lambda path: int(path.parent.name[len("job") :])):
            job = msgspec.convert(json.loads(file.read_bytes()), _JobReport)
            for run in job.runs:
                run.folder = f"{file.parent.name}/{run.folder}"
            study.trials.append(Trial(job.settings, None, job.refusal, runs=job.runs))
            labels += [study.trials[-1].label] if job.missed else []
        _raise(failure)
        return conclude(study, labels)


def _job(sweep: PluginSweep, node: DictConfig) -> float:
    """Runs on each rank of a submitted job."""
    silence_frameworks()
    world, folder = World(startup.connect()), Path(HydraConfig.get().runtime.output_dir)
    point = world.on_rank_0(lambda: sweep.point(node))
    trial = Trial(point.swept, point.config, point.refusal)
    if point.config:
        use_storage(point.config.storage, point.config.credentials)
        config = replace(point.config, output=str(folder), strict=False, baseline=None, fail_on_regression=False)
        watchdog = world.watchdog
        with (
            world.aborter.listening(),
            holding_claims(world),
            watchdog.running(config.workload.reader.timeout),
            watchdog.untimed("setting up, or working on the results in", folder),
            running("sweep", config, world) as study,
        ):
            study.add([trial])
            study.measure([trial])
            if trial.runs:
                conclude(study, [])
    report = _JobReport(trial.settings, trial.refusal, trial.runs, missed(trial))
    world.on_rank_0(lambda: write_json(folder / _POINT, report))
    return _objective(trial, sweep)


def _objective(trial: Trial, sweep: PluginSweep) -> float:
    """The sweeper seeks the highest rate, whether it is set to maximise or to minimise. A refused point has none."""
    figure = main_figure(trial.runs)
    rate = statistics.median([run.figure(figure) or 0.0 for run in trial.runs] or [0.0])
    return rate if sweep.maximises else -rate


def _run(sweep: PluginSweep, task: Callable[[DictConfig], float], folder: Path) -> Exception | None:
    """Returns why the sweep failed, if it did."""
    try:
        sweep.run(task, folder)
    except (ConfigError, DataError) as error:
        return error
    except Exception as error:  # a plug-in reports bad settings and lost jobs with any type of error
        return ConfigError(f"Hydra's plug-in ended the sweep. {type(error).__name__}: {error}")
    return None


def _raise(failure: Exception | None) -> Point | None:
    if failure:
        raise failure
    return None
