"""The facts about a run that are known before its first epoch: settings, dataset, hosts and versions."""

import os
import platform
import socket
import sys
import time
from typing import Any

from msgspec.structs import asdict, replace

from .. import __version__
from ..config.fitting import too_large_for_quick
from ..config.schema import Metric, Workload
from ..core import units
from ..dataset.index import Index
from ..loaders.native import build_facts
from ..mpi.machine import host_facts, installed_memory_bytes
from ..mpi.world import World
from ..results import dlio, wording
from ..results.summary import Dataset, Host, HostWitness, Setup, ShortSummary, Summary
from ..storage import storage_for
from ..storage.base import Witness
from .sizing import MUCH_SMALLER, stated_sample_bytes

_FRESH_SECONDS = 3600
_LIBRARIES = ("numpy", "PIL", "h5py", "tensorflow", "torch", "nvidia.dali", "mpi4py")


def describe_job(world: World, tag: str | None, accelerators_per_rank: int) -> ShortSummary:
    """What is known without a dataset. All ranks call it. Each describes its own host, and rank 0 lists them all."""
    start, memory = dlio.timestamp(), installed_memory_bytes() / 2**30
    hosts = [each for each in world.gather((memory, os.cpu_count()) if world.host.rank == 0 else None) if each]
    return ShortSummary(
        tag=tag,
        start=start,
        num_accelerators=world.size * accelerators_per_rank,
        num_hosts=len(hosts),
        host_memory_GB=[size for size, _ in hosts],
        host_cpu_count=[count for _, count in hosts],
        hostname=socket.gethostname(),
        host_processor_name=platform.machine(),
        host_cpuinfo=dlio.proc_listing("cpuinfo"),
        host_meminfo=dlio.proc_listing("meminfo"),
    )


def describe_run(
    job: ShortSummary, world: World, workload: Workload, setup: Setup, index: Index, witness: Witness, cores: float
) -> Summary:
    """All ranks call it. Only rank 0's summary lists the hosts."""
    place, leads = index.place_of_data, world.host.rank == 0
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
    per_file = index.sample_count / index.file_count
    with_files = replace(
        job,
        num_files_train=index.file_count if workload.workflow.train else 0,
        num_samples_per_file=int(per_file) if per_file.is_integer() else per_file,
        data_size_per_host_GB=index.stored_bytes * world.host.size / world.size / 2**30,
    )
    return Summary(
        **asdict(with_files),
        setup=setup,
        dataset=_dataset(workload, index, file_system, is_shrunken=bool(setup.shrunk_by)),
        hosts=hosts,
        versions=_versions(world),
    )


def threshold_percent(metric: Metric) -> float:
    return round(100 * metric.au, 9)  # or 0.57 would give 56.99999999999999


def _dataset(workload: Workload, index: Index, file_system: dict[str, str], *, is_shrunken: bool) -> Dataset:
    asked = workload.dataset.num_files_train if workload.workflow.train else None
    replaced = index.file_count == asked  # other files of the folder stand in for the damaged ones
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
        warnings=_dataset_warnings(workload, index, asked, is_shrunken),
    )


def _dataset_warnings(workload: Workload, index: Index, asked: int | None, is_shrunken: bool) -> list[str]:
    warnings = list(index.guesses)
    if asked not in (None, index.file_count):
        warnings.append(f"num_files_train is {asked:,}, but the folder has only {index.file_count:,} files.")
    stated, found = stated_sample_bytes(workload.dataset), index.stored_bytes / index.sample_count
    batch, step = workload.reader.batch_size, workload.train.computation_time.mean
    # Photos are cropped, so a size mismatch gets a warning only if the workload's samples are very large.
    size_matters = stated and (workload.dataset.content != "photo" or too_large_for_quick(stated, batch))
    if stated and size_matters and not is_shrunken and MUCH_SMALLER * found < stated:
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
        "dlio_imagepipe": __version__,
        "python": platform.python_version(),
        "mpi": world.mpi_library or "none",
        **loaded,
        "engine": build_facts(),
    }
