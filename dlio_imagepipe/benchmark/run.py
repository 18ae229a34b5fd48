"""One whole run, from a config to a results folder."""

import resource
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..config import Config, to_yaml
from ..config.plugins import instantiate_partial
from ..config.schema import Reader, Workload
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError
from ..loaders import make_loader
from ..loaders.assembly import Assembly
from ..loaders.base import Loader
from ..loaders.job import Job
from ..mpi.processes import kill_tree
from ..mpi.world import World
from ..results.summary import ShortSummary
from ..storage import storage_for
from . import checks
from .compute.accelerator import Accelerators, Emulated
from .context import describe_job, describe_run
from .epochs import Epochs
from .eviction import Evictor, load_into_memory
from .from_config import job_of, locate, setup_of
from .gpu import RankGpu
from .recorder import Recorder
from .splits import Split, index_split, splits_of
from .steps import StepLoop


def run(config: Config, world: World, folder: Path, *, quiet: bool = False) -> ShortSummary:
    """Returns the summary on every rank.

    What is found before the run raises `ConfigError` or `DataError` on all ranks together, and leaves no results.
    A failure or an interruption during it ends the job, and does not return.
    """
    workload, workflow = config.workload, config.workload.workflow
    job = describe_job(world, config.tag, config.accelerators_per_rank if splits_of(workflow) else 1)
    recorder = Recorder(world, folder, job, rank_files=config.per_rank_files, trace=config.trace, quiet=quiet)
    with world.on_abort(recorder.abandon), ExitStack() as stack:
        started = False
        try:
            recorder.open(to_yaml(config))
            if splits_of(workflow):
                epochs = _prepare(config, world, recorder, stack)
                started = True
                epochs.run()
            if workflow.checkpoint and not workflow.train:
                from ..checkpoint.checkpointer import checkpoint_only

                for warning in () if quiet or workflow.evaluation else config.warnings:
                    world.say(f"Warning: {warning}", "yellow")
                recorder.summary.checkpoint = checkpoint_only(workload.checkpoint, workload.model, world, recorder.tell)
            return recorder.complete(like_dlio=workload.dataset.dlio_layout)
        except (Exception, KeyboardInterrupt) as error:
            if not started and isinstance(error, ConfigError | DataError):
                recorder.withdraw()
                raise
            world.fail(error)


def _prepare(config: Config, world: World, recorder: Recorder, stack: ExitStack) -> Epochs:
    """Everything that can be refused, the quick checks first. `stack` closes what is opened."""
    workload, reader = config.workload, config.workload.reader
    checks.check_compute(workload, config.compute, config.accelerators_per_rank, strict=config.strict)
    with world.watchdog.starting_up():
        gpu = stack.enter_context(closing(RankGpu(config.feed, world)))
        make = partial(_accelerators, workload, config.compute, world.rank, gpu.ordinal)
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
            index = index_split(workload, world, root, split)
            job = job_of(config, index, split, world.size, cores, gpu.ordinal)
            checks.check_samples(job, workload, config.compute)
            with world.watchdog.starting_up():
                assembly = world.on_every_rank(partial(_assemble, job, reader, world.rank, stack))
                stack.enter_context(world.on_abort(partial(_kill_workers, assembly.loader)))
                world.on_every_rank(assembly.loader.prepare)
            place = index.place_of_data
            witness = world.on_every_rank(partial(storage_for(place).witness, place))
            loops[split] = StepLoop(world, assembly, accelerators[split], witness, workload.metric)
        train, evaluation = loops.get("train"), loops.get("eval")
        if train:
            checks.check_counted_steps(workload.metric, train.loader.job.steps)
        loop = train or loops["eval"]
        setup = setup_of(config, world, loop.loader, cores)
        summary = describe_run(recorder.summary, world, workload, setup, loop.loader.job.index, loop.witness, cores)
        summary.num_files_eval = evaluation.loader.job.index.file_count if evaluation else 0
        if reader.read_type == "memory" and reader.cache == "keep" and loop.loader.reads_storage:
            summary.notes.append(load_into_memory([each.loader.job.index for each in loops.values()], world))
        recorder.set_summary(summary, cores, config.warnings)
    evictor = Evictor(world, skip_damaged=reader.on_error == "skip")
    return Epochs(world, recorder, summary, gpu, workload, evictor, train, evaluation, checkpointer)


def loader_of(job: Job, reader: Reader) -> Loader:
    if job.accelerators > 1:  # they share this process's limit of open files, so raise it
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    return instantiate_partial(reader.loader)(job) if reader.loader else make_loader(reader.data_loader, job)


def _assemble(job: Job, reader: Reader, rank: int, stack: ExitStack) -> Assembly:
    """As an `ImagePipe` does. `stack` closes it, even if another rank fails to start."""
    return stack.enter_context(closing(Assembly(loader_of(job, reader), rank, wait_for_copies=True)))


def _accelerators(workload: Workload, compute: str, rank: int, gpu: int | None, split: Split) -> Accelerators:
    training = split == "train"
    if compute == "emulated":
        step_time = workload.train.computation_time if training else workload.evaluation.eval_time
        return Emulated(step_time, (workload.train.seed % 2**64, rank, training))
    from .compute.models import RealAccelerator

    return RealAccelerator(compute, workload.model.name, workload.reader.layout, gpu, training)


def _kill_workers(loader: Loader, failure: object) -> None:
    """When the job is aborted nothing else ends them."""
    for pid in loader.worker_pids():
        kill_tree(pid)
