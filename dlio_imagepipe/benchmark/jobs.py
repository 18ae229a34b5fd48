"""From settings and an index to a loader."""

import resource
from collections.abc import Callable

import numpy as np

from ..config.schema import Config
from ..dataset.index.table import Index
from ..loaders import make_loader
from ..loaders.base import Loader
from ..loaders.job import Job
from ..transforms import from_config


def make_job(config: Config, index: Index, ranks: int, cores: float, gpu: int | None = None, *, training: bool) -> Job:
    """Evaluation goes through its files in order, and drops no sample."""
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
        transforms=from_config(reader.transforms if training else reader.transforms_eval or reader.transforms)
        if reader.decode
        else (),
        layout=reader.layout,
        dtype=np.dtype(reader.dtype) if reader.dtype and reader.decode else None,
        decode=reader.decode,
        handed_bytes=config.workload.dataset.record_length_bytes_resize or Job.handed_bytes,
        preprocess_seconds=(reader.preprocess_time.mean, reader.preprocess_time.stdev),
        on_error=reader.on_error,
        direct=reader.cache == "direct",
        transfer_bytes=reader.transfer_size,
        cores=max(int(cores), 1),
        # As in DLIO, where each accelerator is a rank, the keys count for each accelerator.
        read_threads=reader.read_threads and reader.read_threads * accelerators,
        decode_threads=reader.computation_threads and reader.computation_threads * accelerators,
        prefetch=reader.prefetch_size,
        trace=config.trace,
        gpu=gpu,
        accelerators=accelerators,
    )


def open_loader(config: Config, job: Job) -> Loader:
    if job.accelerators > 1:  # as ranks of their own, each would have had the soft limit of open files
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    reader = config.workload.reader
    plugin: Callable[[Job], Loader] | None = None
    if reader.loader:
        from ..config.plugins import instantiate_partial

        plugin = instantiate_partial(reader.loader)
    return make_loader(reader.data_loader, job, plugin)
