"""What each `task` of the command does. Each returns the exit status, on every rank."""

from dataclasses import replace
from pathlib import Path

from ..benchmark import data, output, splits, strict
from ..config import Command, Config
from ..config.plugins import use_storage
from ..core import units
from ..core.errors import ConfigError, DataError
from ..mpi.world import World
from ..results.folder import REPORT
from ..storage.requests import READS, WRITES


def perform(command: Command, world: World) -> int:
    status = _perform(command, world)
    _tell_retries(world)
    return status


def _perform(command: Command, world: World) -> int:
    if command.text is not None:
        world.say(command.text)
        return 0
    configs = [point.config for point in command.points if point.config]
    if not configs:
        raise ConfigError(f"No point of the sweep can run. The first: {command.points[0].refusal}")
    config, watchdog = configs[0], world.watchdog
    if any((each.storage, each.credentials) != (config.storage, config.credentials) for each in configs):
        raise ConfigError("The storage's settings hold for a whole sweep, but its points differ in them.")
    world.on_every_rank(lambda: use_storage(config.storage, config.credentials))
    if plugins := command.plugin_sweep:
        from ..studies.search import search, submit

        if config.task != "run" or config.resume:
            raise ConfigError("A sweeper or launcher plug-in works only with task=run, and without resume=true.")
        if config.dry_run:
            raise ConfigError(
                "A dry run cannot know what a sweeper or launcher will do. List the values with -m alone."
            )
        if plugins.submits_jobs:
            return submit(plugins, config, world)  # with no watchdog: a queue may take any time
    with (
        watchdog.running(max(each.workload.reader.timeout for each in configs)),
        watchdog.untimed("setting up, or working on the results in", config.output or output.USUAL_FOLDER),
    ):
        if config.dry_run:
            from ..studies.dry_run import dry_run

            return dry_run(command.points, config, world)
        if plugins:
            return search(plugins, config, world)
        if config.task == "run" and (command.multirun or config.repeats > 1):
            from ..studies.sweep import sweep

            return sweep(command.points, config, world)
        if len(command.points) > 1:
            from ..studies.sweep import each_by_itself

            return each_by_itself(command.points, config, world, _perform_one)
        return _perform_one(config, world)


def _perform_one(config: Config, world: World) -> int:
    if config.task == "diagnose":
        from ..studies.diagnose import diagnose

        return diagnose(config, world)
    if config.task == "scale":
        from ..studies.scale import scale

        return scale(config, world)
    config = replace(config, resume=False)  # only a study may take over a folder
    return {"run": _run, "generate": _generate, "inspect": _inspect, "report": _report}[config.task](config, world)


def _tell_retries(world: World) -> None:
    """Summaries count the requests of epochs and checkpoints. This covers listing, indexing and generation."""
    counts = [log.take_unreported() for log in (READS, WRITES)]
    retries, throttled = (round(world.total(sum(column))) for column in zip(*counts, strict=True))
    if retries:
        found = f"{units.count(retries, 'request')} outside the timed work had to be retried"
        world.say(f"Warning: {found}, {throttled:,} for throttling.", "yellow")


def _run(config: Config, world: World) -> int:
    from ..benchmark.run import run
    from ..studies.baseline import Baseline

    baseline = Baseline(config, world, "sweep")
    baseline.expect([{}])
    folder = output.new_folder(config, world)
    with output.removed_if_refused(folder, config, world):
        summary = run(config, world, folder)
    baseline.compare([folder], folder)
    output.write_report([folder], folder, world)
    regressed = baseline.judge()
    world.say(f"{'Results':<13}{folder}")
    return (config.strict and strict.judge_run(world, summary)) or regressed


def _generate(config: Config, world: World) -> int:
    for warning in config.warnings:
        world.say(f"Warning: {warning}", "yellow")
    world.say(f"The dataset is ready in {data.generate(config, world)}")
    return 0


def _inspect(config: Config, world: World) -> int:
    from ..dataset.inspection import failing_files, inspect_dataset

    folder = data.locate(config, world, may_generate=False)
    workload = replace(config.workload, reader=replace(config.workload.reader, on_error="skip"))  # to list all damage
    index = splits.index_of(replace(config, workload=workload, data=folder), world)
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
    from ..studies.baseline import Baseline

    baseline = Baseline(config, world)
    folder = output.new_folder(config, world) if config.results else Path(config.output or "").absolute()
    sources = [Path(name) for name in config.results] or [folder]
    with output.removed_if_refused(folder, config, world):
        baseline.compare(sources, folder)
        output.write_report(sources, folder, world)
    regressed = baseline.judge()
    world.say(f"The report is {folder / REPORT}")
    return regressed
