"""A workload's keys as a loader's job, and that loader in the assembly that an `ImagePipe` reads from too."""

import resource
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from ..config.schema import Config, Reader, Seconds
from ..config.times import draw
from ..dataset.index import Index
from ..loaders import make_loader
from ..loaders.assembly import Assembly
from ..loaders.job import Job
from ..transforms import Transform, from_config

_PREPROCESS_DRAWS = 1 << 16  # the standard error of their mean is 0.4% of the stdev


def transforms_of(reader: Reader, training: bool) -> tuple[Transform, ...]:
    entries = reader.transforms if training else reader.transforms_eval or reader.transforms
    return from_config(entries) if reader.decode else ()


def job_of(config: Config, index: Index, *, training: bool, ranks: int, cores: float, gpu: int | None) -> Job:
    """Evaluation reads its files in order, and drops no sample.

    As in DLIO, where each accelerator is a rank of its own, the thread counts hold for each.
    """
    reader, train, accelerators = config.workload.reader, config.workload.train, config.accelerators_per_rank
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
        transforms=transforms_of(reader, training),
        layout=reader.layout,
        dtype=np.dtype(reader.dtype) if reader.decode and reader.dtype else None,
        decode=reader.decode,
        handed_bytes=config.workload.dataset.record_length_bytes_resize or Job.handed_bytes,
        preprocess_seconds=(reader.preprocess_time.mean, reader.preprocess_time.stdev),
        preprocess_draws=_preprocess_draws(reader.preprocess_time, train.seed),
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


def _preprocess_draws(time: Seconds, seed: int) -> tuple[float, ...]:
    """Drawn here, so that neither the engine nor any other loader needs to know the distributions."""
    return tuple(draw(time, np.random.default_rng(seed), _PREPROCESS_DRAWS).tolist()) if time.stdev else ()


def assemble(job: Job, reader: Reader, rank: int, stack: ExitStack) -> Assembly:
    """`stack` closes it, even if another rank fails to start."""
    if job.accelerators > 1:  # they share this process's limit of open files, so raise it
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    loader = plugin_of(reader.loader)(job) if reader.loader else make_loader(reader.data_loader, job)
    return stack.enter_context(closing(Assembly(loader, rank, wait_for_copies=True)))


def plugin_of(target: dict[str, Any]) -> Callable[..., Any]:
    from ..config.plugins import instantiate_partial

    return instantiate_partial(target)
