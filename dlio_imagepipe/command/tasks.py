"""What each `task` of the command does. Each returns the exit status, on every rank, and imports only what it needs."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..benchmark import from_config, output
from ..benchmark.splits import index_split
from ..config import Command, Config
from ..config.plugins import use_storage
from ..core import units
from ..core.errors import ConfigError, DataError
from ..mpi.world import World
from ..results.folder import REPORT
from ..storage.requests import READS, WRITES

if TYPE_CHECKING:
    from ..studies.baseline import Baseline


def perform(command: Command, world: World) -> int:
    if command.text is not None:
        world.say(command.text)
        return 0
    status = _perform(command, world)
    _tell_retries(world)
    return status


def _perform(command: Command, world: World) -> int:
    configs = [point.config for point in command.points if point.config]
    _check(command, configs)
    config, plugins, watchdog = configs[0], command.plugin_sweep, world.watchdog
    world.on_every_rank(lambda: use_storage(config.storage, config.credentials))
    if plugins and plugins.submits_jobs:  # with no watchdog, since a queue may take any time
        from ..studies.search import submit

        return submit(plugins, config, world, _baseline(command, config, world))
    with (
        watchdog.running(max(each.workload.reader.timeout for each in configs)),
        watchdog.untimed("setting up, or working on the results in", config.output or output.USUAL_FOLDER),
    ):
        baseline = _baseline(command, config, world)
        if config.dry_run:
            from ..studies.dry_run import dry_run

            return dry_run(command.points, config, world, resumes=config.resume and _is_study(command, config))
        if plugins:
            from ..studies.search import search

            return search(plugins, config, world, baseline)
        if config.task == "run" and _is_study(command, config):
            from ..studies.sweep import sweep

            return sweep(command.points, config, world, baseline)
        if len(command.points) > 1:
            from ..studies.sweep import each_by_itself

            return each_by_itself(command.points, config, world, partial(_perform_one, world=world, baseline=baseline))
        return _perform_one(config, world, baseline)


def _is_study(command: Command, config: Config) -> bool:
    return config.task in ("diagnose", "scale") or (config.task == "run" and (command.multirun or config.repeats > 1))


def _check(command: Command, configs: list[Config]) -> None:
    """What is refused of a command as a whole, whether or not it is a dry run."""
    if not configs:
        raise ConfigError(f"No point of the sweep can run. The first: {command.points[0].refusal}")
    config = configs[0]
    if any((each.storage, each.credentials) != (config.storage, config.credentials) for each in configs):
        raise ConfigError("The storage's settings hold for a whole sweep, but its points differ in them.")
    if command.plugin_sweep and (config.task != "run" or config.resume):
        raise ConfigError("A sweeper or launcher plug-in works only with task=run, and without resume=true.")
    if command.plugin_sweep and config.dry_run:
        raise ConfigError("A dry run cannot know what a sweeper or launcher will do. List the values with -m alone.")
    if config.resume and config.output is None and _is_study(command, config):
        raise ConfigError("resume=true needs the folder of the job to resume: output=FOLDER.")
    if config.baseline and config.task in ("diagnose", "scale") and len(command.points) > 1:
        raise ConfigError(f"One baseline cannot serve a sweep of task={config.task}. Compare each with task=report.")


def _baseline(command: Command, config: Config, world: World) -> "Baseline | None":
    """Read and checked before any work, so that no job runs for hours and then finds nothing to compare with."""
    if config.task not in ("run", "diagnose", "scale"):
        return None
    if not config.baseline:
        if config.fail_on_regression:
            raise ConfigError("fail_on_regression=true needs an earlier result: baseline=FOLDER.")
        return None
    baseline = _read_baseline(config, world)
    listed = [point.swept for point in command.points] if config.task == "run" and not command.plugin_sweep else []
    baseline.check(config.task, config.workload.workflow, listed)
    return baseline


def _read_baseline(config: Config, world: World) -> "Baseline":
    from ..results.changes import Tolerances
    from ..studies.baseline import Baseline

    tolerances = Tolerances(config.tolerance_percent, config.latency_tolerance_percent)
    resumed = Path(config.output or "") if config.resume else None
    return Baseline(world, config.baseline, tolerances, resumed, fail_on_regression=config.fail_on_regression)


def _perform_one(config: Config, world: World, baseline: "Baseline | None") -> int:
    if config.task == "diagnose":
        from ..studies.diagnose import diagnose

        return diagnose(config, world, baseline)
    if config.task == "scale":
        from ..studies.scale import scale

        return scale(config, world, baseline)
    config = replace(config, resume=False)  # only a study may take over a folder
    if config.task == "run":
        return _run(config, world, baseline)
    return {"generate": _generate, "inspect": _inspect, "report": _report}[config.task](config, world)


def _tell_retries(world: World) -> None:
    """Summaries count the requests of epochs and checkpoints. This covers listing, indexing and generation."""
    counts = [log.take_unreported() for log in (READS, WRITES)]
    retries, throttled = (round(world.total(sum(column))) for column in zip(*counts, strict=True))
    if retries:
        found = f"{units.count(retries, 'request')} outside the timed work had to be retried"
        world.say(f"Warning: {found}, {throttled:,} for throttling.", "yellow")


def _run(config: Config, world: World, baseline: "Baseline | None") -> int:
    from ..benchmark import strict
    from ..benchmark.run import run

    with from_config.results_folder(config, world) as folder:
        summary = run(config, world, folder)
    if baseline:
        baseline.compare([folder], folder)
    output.write_report([folder], folder, world)
    regressed = baseline.judge() if baseline else 0
    world.say(f"{'Results':<13}{folder}")
    return (config.strict and strict.judge_run(world, summary)) or regressed


def _generate(config: Config, world: World) -> int:
    for warning in config.warnings:
        world.say(f"Warning: {warning}", "yellow")
    world.say(f"The dataset is ready in {from_config.locate(config, world)}")
    return 0


def _inspect(config: Config, world: World) -> int:
    from ..dataset.inspection import failing_files, inspect_dataset

    folder = from_config.locate(config, world)
    index = index_split(config.workload, world, folder, "train", inspecting=True, verify=config.verify)
    with world.watchdog.untimed("inspecting", index.root):
        world.say("\n".join(world.on_rank_0(lambda: inspect_dataset(index).lines())))
        if not config.verify:
            return 0
        failures = failing_files(index, world)
    if failures:
        world.say("\n".join(["", *failures]))
        raise DataError(f"Files that cannot be read: {len(failures):,}. Mend or remove those listed above.")
    world.say(f"\nAll {index.file_count:,} files were read, and none fails.")
    return 0


def _report(config: Config, world: World) -> int:
    """Without `results`, the report of `output` is rebuilt in place."""
    baseline, in_place = _read_baseline(config, world), nullcontext(Path(config.output or "").absolute())
    with from_config.results_folder(config, world) if config.results else in_place as folder:
        sources = [Path(name) for name in config.results] or [folder]
        baseline.compare(sources, folder)
        output.write_report(sources, folder, world)
    regressed = baseline.judge()
    world.say(f"The report is {folder / REPORT}")
    return regressed
