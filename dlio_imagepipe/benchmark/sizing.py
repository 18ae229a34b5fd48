"""The dataset that a run generates: its recipe, how many files `size` asks for, and how far it is shrunk."""

import math
from dataclasses import replace

import numpy as np

from ..config.columns import columns_of
from ..config.fitting import QUICK_BYTES, QUICK_STEPS
from ..config.schema import Dataset, Workload
from ..core.errors import ConfigError
from ..dataset.index import Index
from ..dataset.index.generated import manifest_above
from ..dataset.recipe import Recipe
from ..readers import reader_class
from ..readers.base import WriteOptions
from ..results.cache_state import MEMORY_MULTIPLE, STEPS_AN_EPOCH

MUCH_SMALLER = 2  # size=quick shrinks samples by at least this factor

_QUICK_PHOTOS = 4096  # so that one rank and two share a dataset
_QUICK_LEAST_STEPS = 3
_BLOCK_BYTES = 4096  # a smaller file takes this much of a disk too
_PILOT_FILES = 1000
_SIZE_MARGIN = 1.06  # generated files may be 5% smaller than asked


def _sample_bytes(dataset: Dataset) -> float:
    if dataset.record_dims:
        return math.prod(dataset.record_dims) * np.dtype(dataset.record_element_type).itemsize
    return max(dataset.record_length_bytes, 1)


def _quick_steps(dataset: Dataset, step: float) -> int:
    """A verdict needs epochs that outlast the read-ahead, and DLIO's workloads with short steps read far ahead."""
    if not (dataset.dlio_layout and step):
        return QUICK_STEPS
    if step < 0.04:  # batches of a few samples, of which threads hold dozens
        return 10 * QUICK_STEPS
    if step < 0.125 and dataset.format and reader_class(dataset.format).is_record_stream:
        return 4 * QUICK_STEPS  # tf.data holds three batches for each reader
    return QUICK_STEPS


def quick_files(workload: Workload, accelerators: int, short: bool) -> int:
    """With `short`, an epoch has the least steps whatever the workload."""
    dataset, global_batch = workload.dataset, workload.reader.batch_size * accelerators
    per_file = dataset.num_samples_per_file or 1
    steps = QUICK_STEPS if short else _quick_steps(dataset, workload.train.computation_time.mean)
    samples = max(steps * global_batch, _QUICK_PHOTOS if dataset.content == "photo" and per_file == 1 else 0)
    fitting = QUICK_BYTES // max(_sample_bytes(dataset), _BLOCK_BYTES / per_file)
    return math.ceil(max(min(samples, fitting), _QUICK_LEAST_STEPS * global_batch) / per_file)


def full_files(workload: Workload, accelerators: int, memory_bytes: int) -> int:
    """`memory_bytes` is that of all hosts."""
    from ..dataset.generate.ensure import estimated_bytes

    dataset, global_batch = workload.dataset, workload.reader.batch_size * accelerators
    per_file = dataset.num_samples_per_file or 1
    # The stored size counts, and compression or the format can make it differ from a sample's.
    stored = estimated_bytes(replace(recipe_of(dataset, _PILOT_FILES), num_files_eval=0)) / _PILOT_FILES / per_file
    samples = max(STEPS_AN_EPOCH * global_batch, _SIZE_MARGIN * MEMORY_MULTIPLE * memory_bytes / stored)
    return math.ceil(samples / per_file)


def stated_sample_bytes(dataset: Dataset) -> float | None:
    is_unstated = dataset.record_dims or dataset.record_length_bytes == Dataset.record_length_bytes
    return None if is_unstated else dataset.record_length_bytes


def shrunk_by(dataset: Dataset, unshrunk_bytes: float | None, index: Index) -> float | None:
    """How many times smaller than the workload's the generator made these samples, for this run or an earlier one."""
    if unshrunk_bytes:
        return unshrunk_bytes / dataset.record_length_bytes
    manifest, stated = manifest_above(index.root)[0] if index.generated_at else None, stated_sample_bytes(dataset)
    if not (manifest and stated) or manifest.recipe.record_dims:
        return None
    factor = stated / manifest.recipe.record_length_bytes
    return factor if factor >= MUCH_SMALLER else None


def recipe_of(dataset: Dataset, files: int) -> Recipe:
    if dataset.format is None or dataset.reader is not None:
        raise ConfigError(
            "Only the built-in formats can be generated. Choose one with format=NAME, or give an existing dataset "
            "with data=FOLDER."
        )
    return Recipe(
        format=dataset.format,
        content=dataset.content,
        num_files_train=files,
        num_files_eval=dataset.num_files_eval,
        num_samples_per_file=dataset.num_samples_per_file or 1,
        num_subfolders_train=dataset.num_subfolders_train,
        num_subfolders_eval=dataset.num_subfolders_eval,
        record_length_bytes=dataset.record_length_bytes,
        record_length_bytes_stdev=dataset.record_length_bytes_stdev,
        record_dims=dataset.record_dims,
        record_element_type=dataset.record_element_type,
        file_prefix=dataset.file_prefix,
        write=WriteOptions(
            compression=dataset.compression,
            compression_level=dataset.compression_level,
            byte_shuffle=dataset.byte_shuffle,
            chunk_samples=dataset.chunk_samples,
            chunk_shape=dataset.chunk_shape,
            dlio_layout=dataset.dlio_layout,
            samples_per_data_file=dataset.samples_per_data_file,
            num_dset_per_record=dataset.num_dset_per_record,
            columns=columns_of(dataset.parquet.columns),
        ),
    )
