"""The facts about a run that are known before its first epoch: settings, dataset, hosts and versions."""

import importlib.metadata
import platform
import sys
import time
from typing import Any

import numpy as np

from ..config.fitting import too_large_for_quick, unshrunk_length
from ..config.schema import Config
from ..core import units
from ..dataset.index.table import Index
from ..loaders.base import Loader
from ..loaders.native import build_facts
from ..mpi.machine import host_facts
from ..mpi.world import World
from ..results.ledger import Context
from ..storage.mounts import describe_file_system
from .strict import threshold_percent

_FRESH_SECONDS = 3600
_LIBRARIES = ("numpy", "PIL", "h5py", "tensorflow", "torch", "nvidia.dali", "mpi4py")


def gather_context(
    config: Config, world: World, loader: Loader, feed: str, cores: float, eval_files: int
) -> Context | None:
    """None on all ranks but the first."""
    index = loader.job.index
    leads = world.host.rank == 0
    file_system = world.together(lambda: describe_file_system(_place_of_data(index)) if leads else {})
    seats = world.rows(np.array([world.host.first(lambda: world.rank), cores], np.float64))
    own_host = host_facts(world)
    facts = world.gather({**own_host, "file_system": file_system["type"]} if leads else None)
    if world.rank:
        return None
    host_of_rank = np.unique(seats[:, 0], return_inverse=True)[1]
    counts, budgets = np.bincount(host_of_rank).tolist(), np.bincount(host_of_rank, seats[:, 1]).round(3).tolist()
    hosts = [
        {**host, "ranks": count, "cores": budget}
        for host, count, budget in zip(filter(None, facts), counts, budgets, strict=True)
    ]
    dataset = _dataset(config, index, file_system)
    return Context(
        setup=_setup(config, loader, feed, world.size, round(sum(budgets), 3)),
        dataset=dataset,
        hosts=hosts,
        host_of_rank=host_of_rank,
        cores_of_rank=seats[:, 1],
        versions=_versions(world),
        trains=config.workload.workflow.train,
        eval_files=eval_files,
        lookahead_samples=loader.concurrency.lookahead_samples,
        preprocess_seconds=config.workload.reader.preprocess_time.mean,
        real_sample_bytes=unshrunk_length(config),
        warnings=(*config.warnings, *dataset["warnings"]),
    )


def _place_of_data(index: Index) -> str:
    """The first file, which may be a symbolic link, unless most of the bytes lie in linked files elsewhere."""
    return index.path(0) if index.data_folder == index.root else index.data_folder


def _setup(config: Config, loader: Loader, feed: str, ranks: int, cores: float) -> dict[str, Any]:
    workload, job, concurrency = config.workload, loader.job, loader.concurrency
    return {
        "workload": workload.name,
        "accelerator": config.accelerator,
        "loader": workload.reader.data_loader,
        "route": loader.route,
        "bytes_counted": loader.bytes_counted,
        "access": job.access,
        "decode": job.decode,
        "checksum": job.checks_checksums,
        "cache": workload.reader.cache,
        "feed": feed,
        "compute": config.compute,
        "batch_size": job.batch_size,
        "step_seconds": workload.train.computation_time.mean,
        "ranks": ranks,
        "accelerators_per_rank": config.accelerators_per_rank,
        "read_threads": concurrency.read_threads,
        "computation_threads": concurrency.decode_threads,
        "prefetch_size": concurrency.prefetch,
        "transfer_size": loader.transfer_bytes,
        "cores": cores,
        "au_threshold_percent": threshold_percent(config),
        "shrunk_by": real / workload.dataset.record_length_bytes if (real := unshrunk_length(config)) else None,
        "changes": {key: list(values) for key, values in config.changes.items()},
    }


def _dataset(config: Config, index: Index, file_system: dict[str, str]) -> dict[str, Any]:
    return {
        "path": index.root,
        "format": index.reader.name,
        "files": index.file_count,
        "samples": index.sample_count,
        "stored_bytes": index.stored_bytes,
        "stored_bytes_estimated": index.stored_bytes_estimated,
        "stored_bytes_per_sample": index.stored_bytes / index.sample_count,
        "file_system": file_system,
        "freshly_generated": index.generated_at is not None and time.time() - index.generated_at < _FRESH_SECONDS,
        "files_left_out": 0 if index.file_count == _files_asked(config) else len(index.damaged),
        "warnings": _dataset_warnings(config, index),
    }


def _files_asked(config: Config) -> int | None:
    """A folder may hold more, which then stand in for damaged ones."""
    return config.workload.dataset.num_files_train if config.data is None and config.workload.workflow.train else None


def _dataset_warnings(config: Config, index: Index) -> list[str]:
    warnings = list(index.guesses)
    if (asked := _files_asked(config)) not in (None, index.file_count):
        warnings.append(f"num_files_train is {asked:,}, but the folder has only {index.file_count:,} files.")
    stated, found = config.workload.dataset.record_length_bytes, index.stored_bytes / index.sample_count
    if too_large_for_quick(stated, config.workload.reader.batch_size) and found < stated / 2:
        warnings.append(
            f"The dataset stores {units.size(found)} a sample, but the workload's samples have {units.size(stated)}. "
            "The result holds for this dataset alone. For the workload's own, generate it with size=full."
        )
    if index.damaged:
        warnings.append(f"Damaged files left out of the dataset: {len(index.damaged):,}. The first: {index.damaged[0]}")
    return warnings


def _versions(world: World) -> dict[str, Any]:
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {
        "dlio_imagepipe": importlib.metadata.version("dlio_imagepipe"),
        "python": platform.python_version(),
        "mpi": world.mpi_library or "none",
        **loaded,
        "engine": build_facts(),
    }
