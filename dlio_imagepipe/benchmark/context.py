"""The facts about a run that are known before its first epoch: settings, dataset, hosts and versions."""

import importlib.metadata
import os
import platform
import socket
import sys
import time
from typing import Any

from msgspec.structs import asdict, replace

from ..config.columns import share_read
from ..config.fitting import too_large_for_quick, unshrunk_length
from ..config.schema import Config
from ..config.schema import Dataset as DatasetSettings
from ..core import units
from ..dataset.index import Index
from ..dataset.index.generated import manifest_above
from ..loaders.base import Loader
from ..loaders.native import build_facts
from ..mpi.machine import host_facts, installed_memory_bytes
from ..mpi.world import World
from ..results import dlio, wording
from ..results.summary import Dataset, Host, HostWitness, Setup, ShortSummary, Summary
from ..storage import storage_for
from ..storage.base import Witness

_FRESH_SECONDS = 3600
_MUCH_SMALLER = 2  # size=quick shrinks samples by at least this factor
_LIBRARIES = ("numpy", "PIL", "h5py", "tensorflow", "torch", "nvidia.dali", "mpi4py")


def describe_job(config: Config, world: World) -> ShortSummary:
    """What is known without a dataset. All ranks call it. Each describes its own host, and rank 0 lists them all."""
    start, memory, workflow = dlio.timestamp(), installed_memory_bytes() / 2**30, config.workload.workflow
    hosts = [each for each in world.gather((memory, os.cpu_count()) if world.host.rank == 0 else None) if each]
    return ShortSummary(
        tag=config.tag,
        start=start,
        num_accelerators=world.size * (config.accelerators_per_rank if workflow.train or workflow.evaluation else 1),
        num_hosts=len(hosts),
        host_memory_GB=[size for size, _ in hosts],
        host_cpu_count=[count for _, count in hosts],
        hostname=socket.gethostname(),
        host_processor_name=platform.machine(),
        host_cpuinfo=dlio.proc_listing("cpuinfo"),
        host_meminfo=dlio.proc_listing("meminfo"),
    )


def describe_run(
    config: Config,
    world: World,
    loader: Loader,
    witness: Witness,
    feed: str,
    cores: float,
    eval_files: int,
    job: ShortSummary,
) -> Summary:
    """All ranks call it. Only rank 0's summary lists the hosts."""
    index, leads = loader.job.index, world.host.rank == 0
    place = index.place_of_data
    file_system = world.on_every_rank(lambda: storage_for(place).describe(place) if leads else {})
    facts: dict[str, Any] = host_facts(world)
    host = Host(
        **facts,
        file_system=file_system.get("type", ""),
        witness=HostWitness.of(witness),
        ranks=world.host.size,
        cores=round(world.host.total(cores), 3),
    )
    hosts = [each for each in world.gather(host if leads else None) if each]
    shrunk_by = world.on_rank_0(lambda: _shrunk_by(config, index))
    per_file = index.sample_count / index.file_count
    with_files = replace(
        job,
        num_files_train=index.file_count if config.workload.workflow.train else 0,
        num_files_eval=eval_files,
        num_samples_per_file=int(per_file) if per_file.is_integer() else per_file,
        data_size_per_host_GB=index.stored_bytes * world.host.size / world.size / 2**30,
    )
    return Summary(
        **asdict(with_files),
        setup=_setup(config, loader, feed, world.size, round(world.total(cores), 3), shrunk_by),
        dataset=_dataset(config, index, file_system, is_shrunken=bool(shrunk_by)),
        hosts=hosts,
        versions=_versions(world),
    )


def threshold_percent(config: Config) -> float:
    return round(100 * config.workload.metric.au, 9)  # or 0.57 would give 56.99999999999999


def _stated_sample_bytes(config: Config) -> float | None:
    """The size of the workload's real samples, if it states one."""
    dataset = config.workload.dataset
    unstated = dataset.record_dims or dataset.record_length_bytes == DatasetSettings().record_length_bytes
    return unshrunk_length(config) or (None if unstated else dataset.record_length_bytes)


def _shrunk_by(config: Config, index: Index) -> float | None:
    """How many times smaller than the workload's the generator made these samples, for this run or an earlier one."""
    if real := unshrunk_length(config):
        return real / config.workload.dataset.record_length_bytes
    manifest = manifest_above(index.root)[0] if index.generated_at else None
    stated = _stated_sample_bytes(config)
    if not (manifest and stated) or manifest.recipe.record_dims:
        return None
    factor = stated / manifest.recipe.record_length_bytes
    return factor if factor >= _MUCH_SMALLER else None


def _setup(config: Config, loader: Loader, feed: str, ranks: int, cores: float, shrunk_by: float | None) -> Setup:
    workload, job, concurrency = config.workload, loader.job, loader.concurrency
    real = _stated_sample_bytes(config) if shrunk_by else None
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
        feed=feed,
        compute=config.compute,
        batch_size=job.batch_size,
        step_seconds=workload.train.computation_time.mean,
        preprocess_seconds=workload.reader.preprocess_time.mean,
        ranks=ranks,
        accelerators_per_rank=config.accelerators_per_rank,
        read_threads=concurrency.read_threads,
        computation_threads=concurrency.decode_threads,
        read_setting=concurrency.read_setting,
        prefetch_size=concurrency.prefetch,
        lookahead_samples=concurrency.lookahead_samples,
        transfer_size=loader.transfer_bytes,
        cores=cores,
        au_threshold_percent=threshold_percent(config),
        exclude_start_steps=workload.metric.exclude_start_steps,
        exclude_end_steps=workload.metric.exclude_end_steps,
        shrunk_by=shrunk_by,
        real_sample_bytes=real * share_read(workload.dataset) if real else None,
        changes=config.changes,
    )


def _dataset(config: Config, index: Index, file_system: dict[str, str], *, is_shrunken: bool) -> Dataset:
    replaced = index.file_count == _files_asked(config)  # other files of the folder stand in for the damaged ones
    return Dataset(
        path=index.root,
        format=index.reader.name,
        files=index.file_count,
        samples=index.sample_count,
        stored_bytes=index.stored_bytes,
        stored_bytes_estimated=index.stored_bytes_estimated,
        stored_bytes_per_sample=index.stored_bytes / index.sample_count,
        file_system=file_system,
        freshly_generated=index.generated_at is not None and time.time() - index.generated_at < _FRESH_SECONDS,
        needed_bytes_per_sample=index.sample_bytes and index.sample_bytes / index.sample_count,
        files_left_out=0 if replaced else len(index.damaged),
        bytes_left_out=0 if replaced else index.damaged_bytes,
        warnings=_dataset_warnings(config, index, is_shrunken),
    )


def _files_asked(config: Config) -> int | None:
    """The number of files that the workload states."""
    return config.workload.dataset.num_files_train if config.data is None and config.workload.workflow.train else None


def _dataset_warnings(config: Config, index: Index, is_shrunken: bool) -> list[str]:
    warnings = list(index.guesses)
    if (asked := _files_asked(config)) not in (None, index.file_count):
        warnings.append(f"num_files_train is {asked:,}, but the folder has only {index.file_count:,} files.")
    workload, stated, found = config.workload, _stated_sample_bytes(config), index.stored_bytes / index.sample_count
    batch, step = workload.reader.batch_size, workload.train.computation_time.mean
    # Photos are cropped, so a size mismatch gets a warning only if the workload's samples are very large.
    size_matters = stated and (workload.dataset.content != "photo" or too_large_for_quick(stated, batch))
    if stated and size_matters and not is_shrunken and _MUCH_SMALLER * found < stated:
        needs = f", of which one accelerator needs {wording.megabytes(stated * batch / step)}" if step else ""
        warnings.append(
            f"The dataset stores {units.size(found)} a sample, but the workload's samples have {units.size(stated)}"
            f"{needs}. The result holds for this dataset alone. For the workload's own, generate it with size=full."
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
