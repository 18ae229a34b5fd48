"""One whole run, from a config to a results folder."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..config import Config, to_yaml
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError
from ..loaders.base import Loader
from ..mpi.processes import kill_tree
from ..mpi.world import World
from ..results.summary import ShortSummary
from ..storage import storage_for
from .compute.accelerator import Accelerators, Emulated
from .compute.models import RealAccelerator, check_input
from .context import describe_job, describe_run
from .data import locate
from .epochs import CachePolicy, Epochs
from .eviction import Evictor, load_into_memory
from .gpu import RankGpu
from .pipes import assemble, job_of
from .recorder import Recorder
from .splits import Split, index_split, splits_of
from .steps import StepLoop


def run(config: Config, world: World, folder: Path, *, quiet: bool = False) -> ShortSummary:
    """Returns the summary on every rank.

    What is found before the run raises `ConfigError` or `DataError` on all ranks together, and leaves no results.
    A failure or an interruption during it ends the job, and does not return.
    """
    workflow = config.workload.workflow
    recorder = Recorder(config, world, folder, describe_job(config, world), quiet=quiet)
    with world.on_abort(recorder.abandon), ExitStack() as stack:
        started = False
        try:
            recorder.claim(to_yaml(config))
            if workflow.train or workflow.evaluation:
                epochs = _prepare(config, world, recorder, stack)
                started = True
                epochs.run()
            if workflow.checkpoint and not workflow.train:
                from ..checkpoint.checkpointer import checkpoint_only

                for warning in () if quiet or workflow.evaluation else config.warnings:
                    world.say(f"Warning: {warning}", "yellow")
                settings, model = config.workload.checkpoint, config.workload.model
                recorder.summary.checkpoint = checkpoint_only(settings, model, world, recorder.tell)
            return recorder.complete()
        except (Exception, KeyboardInterrupt) as error:
            if not started and isinstance(error, ConfigError | DataError):
                recorder.withdraw()
                raise
            world.fail(error)


def _prepare(config: Config, world: World, recorder: Recorder, stack: ExitStack) -> Epochs:
    """Everything that can be refused, the quick checks first. `stack` closes what is opened."""
    workload, reader = config.workload, config.workload.reader
    if config.strict and config.compute == "emulated" and not workload.train.computation_time.mean:
        raise ConfigError("strict=true judges utilisation, which needs a step time. Choose an accelerator.")
    with world.watchdog.starting_up():
        gpu = stack.enter_context(closing(RankGpu(config.feed, world)))
        make = partial(_accelerators, config, world.rank, gpu.ordinal)
        accelerators = {split: world.on_every_rank(partial(make, split)) for split in splits_of(workload.workflow)}
    checkpointer = None
    if workload.workflow.checkpoint and workload.workflow.train:
        from ..checkpoint.checkpointer import Checkpointer

        epochs = workload.train.epochs if workload.train.duration is None else None
        checkpointer = Checkpointer(workload.checkpoint, workload.model, world, epochs=epochs)
    root, cores = locate(config, world), core_budget(world.host)
    with world.watchdog.untimed("preparing to read", root):
        loops = {}
        for split in accelerators:
            index = index_split(config, world, root, split)
            job = job_of(config, index, training=split == "train", ranks=world.size, cores=cores, gpu=gpu.ordinal)
            if config.compute != "emulated":
                check_input(config.compute, workload.model.name, job)
            with world.watchdog.starting_up():
                assembly = world.on_every_rank(partial(assemble, job, reader, world.rank, stack))
                stack.enter_context(world.on_abort(partial(_kill_workers, assembly.loader)))
                world.on_every_rank(assembly.loader.prepare)
            place = index.place_of_data
            witness = world.on_every_rank(partial(storage_for(place).witness, place))
            loops[split] = StepLoop(world, assembly, accelerators[split], witness, workload.metric)
        train, evaluation = loops.get("train"), loops.get("eval")
        if train:
            _check_counted_steps(train)
        eval_files = evaluation.loader.job.index.file_count if evaluation else 0
        loop = train or loops["eval"]
        summary = describe_run(config, world, loop.loader, loop.witness, gpu.feed, cores, eval_files, recorder.summary)
        if reader.read_type == "memory" and reader.cache == "keep" and loop.loader.reads_storage:
            summary.notes.append(load_into_memory([each.loader.job.index for each in loops.values()], world))
        recorder.adopt(summary, cores, config.warnings)
    cache = CachePolicy(reader.cache, reader.flush_command, Evictor(world, skip_damaged=reader.on_error == "skip"))
    return Epochs(
        world, recorder, summary, gpu, cache, workload.train, workload.evaluation, train, evaluation, checkpointer
    )


def _check_counted_steps(loop: StepLoop) -> None:
    """An epoch of one step may run with the default exclusion, although it has no utilisation."""
    start, end = loop.metric.exclude_start_steps, loop.metric.exclude_end_steps
    if not loop.counted_steps and (start, end) != (1, 0):
        raise ConfigError(
            f"workload.metric.exclude_start_steps={start} and exclude_end_steps={end} leave no step for utilisation, "
            f"since an epoch has {loop.loader.job.steps:,}. Exclude fewer, or use more data."
        )


def _accelerators(config: Config, rank: int, gpu: int | None, split: Split) -> Accelerators:
    workload, training = config.workload, split == "train"
    if config.compute == "emulated":
        step_time = workload.train.computation_time if training else workload.evaluation.eval_time
        return Emulated(step_time, (workload.train.seed % 2**64, rank, training))
    if config.accelerators_per_rank > 1:
        raise ConfigError(
            f"compute={config.compute} runs one model a rank, but accelerators_per_rank is "
            f"{config.accelerators_per_rank}. Start a rank for each GPU instead."
        )
    return RealAccelerator(config.compute, workload.model.name, workload.reader.layout, gpu, training)


def _kill_workers(loader: Loader, failure: object) -> None:
    """When the job is aborted nothing else ends them."""
    for pid in loader.worker_pids():
        kill_tree(pid)
