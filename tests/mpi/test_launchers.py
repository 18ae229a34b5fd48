"""Launchers on one host: their libraries, and the cores that they give each rank."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mpi.hosts import Mpi

from dlio_imagepipe.core.cgroup import cpu_quota

COMMAND = (sys.executable, "-m", "dlio_imagepipe")


def launch(mpi, folder, *arguments):
    command = [mpi.launcher, *map(str, arguments)]
    return subprocess.run(command, env=mpi.environment, cwd=folder, capture_output=True, text=True, timeout=180)


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_a_launcher_of_another_mpi_gets_one_message(mpich, open_mpi, library, job, equal_photos, tmp_path):
    mixed = Mpi(open_mpi.launcher, mpich.library) if library == "MPICH" else Mpi(mpich.launcher, open_mpi.library)
    done = launch(mixed, tmp_path, "-n", 2, *COMMAND, *job(), f"data={equal_photos}")
    assert done.returncode == 2, done.stderr
    assert done.stderr.count("MPI4PY_LIBMPI") == 1 and library in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("mpi", "masks", "cores", "threads"),
    [
        ("MPICH", ["0,1"], 2, 2),
        ("MPICH", ["0,1", "0,1"], 2, 1),
        ("Open MPI", ["0", "1"], 2, 1),
        ("MPICH", ["1", "1"], 1, 1),
    ],
    indirect=["mpi"],
    ids=["alone", "unbound", "a core each", "one core for both"],
)
def test_ranks_share_the_cores_of_their_binding(mpi, job, equal_photos, tmp_path, masks, cores, threads):
    usable = sorted(os.sched_getaffinity(0))
    if min(len(usable), cpu_quota(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))[1]) < 2:
        pytest.skip("it takes two cores")
    arguments = []
    for mask in masks:
        binding = ",".join(str(usable[int(core)]) for core in mask.split(","))
        arguments += [":", "-n", 1, "taskset", "--cpu-list", binding, *COMMAND, *job(), f"data={equal_photos}"]
    done = launch(mpi, tmp_path, "--bind-to", "none", *arguments[1:])
    assert done.returncode == 0, done.stderr
    setup = json.loads((tmp_path / "out" / "summary.json").read_text())["setup"]
    assert (setup["cores"], setup["computation_threads"]) == (cores, threads)
