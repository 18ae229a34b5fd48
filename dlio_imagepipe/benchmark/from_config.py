"""Translates a `Config` into the arguments of a run's parts. Besides `run.py`, nothing else here sees one."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from ..config import Config, to_yaml
from ..config.columns import share_read
from ..config.fitting import unshrunk_length
from ..config.times import draw
from ..core.errors import ConfigError
from ..dataset.index import Index
from ..dataset.recipe import Recipe
from ..loaders.base import Loader
from ..loaders.job import Job
from ..mpi.machine import memory_of_all_hosts
from ..mpi.world import World
from ..results.folder import RESULTS, read_results
from ..results.summary import Setup
from . import checks, output, sizing
from .context import threshold_percent
from .splits import Split, index_split, splits_of, transforms_of

_PREPROCESS_DRAWS = 1 << 16  # the standard error of their mean is 0.4% of the stdev


def asked_folder(config: Config) -> Path:
    """The folder that will hold the results, or their subfolder. Nothing is made."""
    parent = Path(config.output or output.USUAL_FOLDER).absolute()
    if config.data and parent.resolve().is_relative_to(Path(config.data).resolve()):
        raise ConfigError(
            f"The results folder {parent} lies inside data={config.data}, which is never written to. "
            "Give another with output=FOLDER."
        )
    return parent


def results_folder(config: Config, world: World) -> AbstractContextManager[Path]:
    world.on_rank_0(lambda: asked_folder(config))
    name, files = config.workload.name if config.task == "run" else config.task, dict(config.hydra_files)
    if files and world.rank == 0:
        files[str(Path(next(iter(files))).with_name("config.yaml"))] = to_yaml(config)
    return output.new_folder(world, config.output, name, files, resume=config.resume)


def file_count(config: Config, accelerators: int, memory_bytes: int) -> int:
    """The training files to generate. `memory_bytes` is that of all hosts."""
    workload = config.workload
    if workload.dataset.num_files_train is not None:
        return workload.dataset.num_files_train
    if config.size == "full":
        return sizing.full_files(workload, accelerators, memory_bytes)
    return sizing.quick_files(workload, accelerators, workload.dataset.dlio_layout and _resumes_first_release(config))


def _resumes_first_release(config: Config) -> bool:
    """A study keeps its dataset. The first release gave all quick epochs 32 steps, and wrote no `skipped_much`."""
    if not (config.resume and config.output and Path(config.output, RESULTS).exists()):
        return False
    return any(run.skipped_much is None for point in read_results(Path(config.output)).points for run in point.runs)


def _generates(config: Config) -> bool:
    return config.workload.workflow.generate_data and config.task != "inspect"


def recipe_of(config: Config, ranks: int, memory_bytes: int) -> Recipe | None:
    """None where the workload names a dataset that only another program can have written."""
    dataset = config.workload.dataset
    is_foreign = dataset.data_folder and (dataset.reader or not dataset.format)
    if config.data is not None or (is_foreign and not _generates(config)):
        return None
    return sizing.recipe_of(dataset, file_count(config, ranks * config.accelerators_per_rank, memory_bytes))


def locate(config: Config, world: World) -> str:
    """The dataset's folder. It is generated first if the workflow says so, unless the run could not use it."""
    if config.data is not None:
        return config.data
    from . import data  # a run on the user's own data needs no generator

    dataset, recipe = config.workload.dataset, recipe_of(config, world.size, memory_of_all_hosts(world))
    if not (recipe and _generates(config)):
        return data.find(recipe, dataset, world)
    if not dataset.node_local and (found := data.find_generated(recipe, dataset, world)):
        return found
    for split, index in data.planned_indexes(recipe, dataset.data_folder or "").items():
        if config.task != "generate" and split in splits_of(config.workload.workflow):
            checks.check_samples(job_of(config, index, split), config.workload, config.compute)
    return data.generate(recipe, dataset, world)


def indexes_of(config: Config, world: World) -> list[Index]:
    """Of each split that the workflow reads."""
    splits = splits_of(config.workload.workflow)
    root = locate(config, world) if splits else ""
    return [index_split(config.workload, world, root, split) for split in splits]


def job_of(config: Config, index: Index, split: Split, ranks: int = 1, cores: float = 1, gpu: int | None = None) -> Job:
    """Evaluation reads its files in order, and drops no sample.

    As in DLIO, where each accelerator is a rank of its own, the thread counts hold for each.
    """
    reader, train, accelerators = config.workload.reader, config.workload.train, config.accelerators_per_rank
    training, sleep = split == "train", reader.preprocess_time
    # Drawn here, so that no loader needs to know the distributions.
    sleeps = draw(sleep, np.random.default_rng(train.seed), _PREPROCESS_DRAWS).tolist() if sleep.stdev else ()
    return Job(
        index,
        batch_size=reader.batch_size if training else reader.batch_size_eval,
        shards=ranks * accelerators,
        seed=train.seed,
        access=reader.access or ("sequential" if index.sample_count > index.file_count else "random"),
        shuffle_files=training and reader.file_shuffle,
        shuffle_samples=training and reader.sample_shuffle,
        shuffle_window=reader.shuffle_size,
        reshuffle=train.seed_change_epoch,
        drop_last=training,
        max_steps=train.total_training_steps if training else None,
        transforms=transforms_of(reader, split),
        layout=reader.layout,
        dtype=np.dtype(reader.dtype) if reader.decode and reader.dtype else None,
        decode=reader.decode,
        handed_bytes=config.workload.dataset.record_length_bytes_resize or Job.handed_bytes,
        preprocess_seconds=(sleep.mean, sleep.stdev),
        preprocess_draws=tuple(sleeps),
        on_error=reader.on_error,
        direct=reader.cache == "direct",
        transfer_bytes=reader.transfer_size,
        cores=max(int(cores), 1),
        read_threads=reader.read_threads and reader.read_threads * accelerators,
        decode_threads=reader.computation_threads and reader.computation_threads * accelerators,
        prefetch=reader.prefetch_size,
        trace=config.trace,
        gpu=gpu,
        accelerators=accelerators,
    )


def setup_of(config: Config, world: World, loader: Loader, cores: float) -> Setup:
    """The summary's `setup` section. All ranks call it, each with its own `cores`."""
    workload, job, concurrency = config.workload, loader.job, loader.concurrency
    unshrunk = unshrunk_length(config)
    shrunk_by = world.on_rank_0(lambda: sizing.shrunk_by(workload.dataset, unshrunk, job.index))
    real = shrunk_by and (unshrunk or workload.dataset.record_length_bytes) * share_read(workload.dataset)
    return Setup(
        workload=workload.name,
        accelerator=config.accelerator,
        loader=workload.reader.data_loader,
        reads_storage=loader.reads_storage,
        uses_engine=loader.uses_engine,
        undetected_damage=loader.undetected_damage,
        route=loader.full_route,
        bytes_counted=loader.bytes_counted,
        access=job.access,
        decode=job.decode,
        checksum=job.checks_checksums,
        cache=workload.reader.cache,
        feed="host" if job.gpu is None else "cuda",
        compute=config.compute,
        batch_size=job.batch_size,
        step_seconds=workload.train.computation_time.mean,
        preprocess_seconds=workload.reader.preprocess_time.mean,
        ranks=world.size,
        accelerators_per_rank=job.accelerators,
        read_threads=concurrency.read_threads,
        computation_threads=concurrency.decode_threads,
        read_setting=concurrency.read_setting,
        prefetch_size=concurrency.prefetch,
        lookahead_samples=concurrency.lookahead_samples,
        transfer_size=loader.transfer_bytes,
        cores=round(world.total(cores), 3),
        au_threshold_percent=threshold_percent(workload.metric),
        exclude_start_steps=workload.metric.exclude_start_steps,
        exclude_end_steps=workload.metric.exclude_end_steps,
        shrunk_by=shrunk_by,
        real_sample_bytes=real,
        changes=config.changes,
    )
