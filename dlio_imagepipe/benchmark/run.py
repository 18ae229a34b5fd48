"""One whole run, from settings to a results folder."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.schema import Config
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError
from ..loaders.base import Loader
from ..loaders.job import Job
from ..mpi.alarm import Ending
from ..mpi.processes import kill_tree
from ..mpi.world import World
from . import data
from .compute.accelerator import make_accelerators
from .compute.feed import make_feed
from .compute.models import check_input
from .context import gather_context
from .jobs import make_job, open_loader
from .recorder import Recorder
from .steps import StepLoop
from .training import Training

if TYPE_CHECKING:
    from ..checkpoint.checkpointer import Checkpointer


def run(config: Config, world: World, folder: Path, *, quiet: bool = False) -> dict[str, Any]:
    """Returns the summary on every rank.

    What is found before the run raises `ConfigError` or `DataError` on all ranks together, and leaves no results.
    A failure or an interruption during it ends the job, and does not return.
    """
    recorder, workflow = Recorder(config, world, folder, quiet), config.workload.workflow
    with world.alarm.last_words(recorder.abandon), ExitStack() as stack:
        started = False
        try:
            recorder.claim()
            if workflow.train or workflow.evaluation:
                training = _prepare(config, world, recorder, stack)
                started = True
                training.run()
            if workflow.checkpoint and not workflow.train:
                from ..checkpoint.checkpointer import checkpoint_only

                recorder.course.checkpoint = checkpoint_only(
                    config.workload.checkpoint, config.workload.model.model_size_bytes, world
                )
            return recorder.complete(ran_epochs=started)
        except (Exception, KeyboardInterrupt) as error:
            if not started and isinstance(error, ConfigError | DataError):
                recorder.withdraw()
                raise
            world.alarm.end(Ending.of(error, world.whereabouts))


def _prepare(config: Config, world: World, recorder: Recorder, stack: ExitStack) -> Training:
    """Everything that can be refused, the quick checks first. `stack` closes what is opened."""
    workload = config.workload
    if config.strict and config.compute == "emulated" and not workload.train.computation_time.mean:
        raise ConfigError("strict=true judges utilisation, which needs a step time. Choose an accelerator.")
    with world.watchdog.starting_up():
        feed = stack.enter_context(closing(make_feed(config, world)))
        make = partial(make_accelerators, config, world.rank, feed.gpu)
        accelerators = {
            training: stack.enter_context(closing(world.together(partial(make, training))))
            for training in data.splits_of(config)
        }
    checkpointer = _checkpointer(config, world)
    root, cores = data.locate(config, world), core_budget(world.host)
    with world.watchdog.untimed("preparing to read", root):
        loops = {}
        for training in accelerators:
            index = data.open_split(config, world, root, training=training)
            job = world.together(partial(make_job, config, index, world.size, cores, feed.gpu, training=training))
            loops[training] = StepLoop(world, _start_loader(config, world, job, stack), feed, accelerators[training])
        train, evaluation = loops.get(True), loops.get(False)
        eval_files = evaluation.loader.job.index.file_count if evaluation else 0
        context = gather_context(config, world, (train or loops[False]).loader, feed.name, cores, eval_files)
    return Training(config, world, recorder, context, feed, train, evaluation, checkpointer)


def _checkpointer(config: Config, world: World) -> "Checkpointer | None":
    if not (config.workload.workflow.checkpoint and config.workload.workflow.train):
        return None
    from ..checkpoint.checkpointer import Checkpointer

    workload = config.workload
    epochs = workload.train.epochs if workload.train.duration is None else None
    return Checkpointer(workload.checkpoint, workload.model.model_size_bytes, world, epochs=epochs)


def _start_loader(config: Config, world: World, job: Job, stack: ExitStack) -> Loader:
    if config.compute != "emulated":
        check_input(config.compute, config.workload.model.name, job)
    with world.watchdog.starting_up():
        loader = world.together(lambda: stack.enter_context(closing(open_loader(config, job))))
        stack.enter_context(world.alarm.last_words(lambda _: _kill_workers(loader)))
        world.together(loader.prepare)
    return loader


def _kill_workers(loader: Loader) -> None:
    """When the job is aborted nothing else ends them."""
    for pid in loader.worker_pids():
        kill_tree(pid)
