"""The arguments that say how a pipe uses storage, cores and other ranks."""

import json
import os

import numpy as np
import pytest
from launch import _OPEN_MPI, MPIRUN
from library_helpers import batches, joined

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core import cores

pytestmark = pytest.mark.filterwarnings("ignore:.*sample_axis")


def test_read_threads_sets_how_many_threads_run(frames):
    def threads_with(read_threads):
        with ImagePipe(frames[0], 4, threads=1, read_threads=read_threads) as pipe:
            assert len(list(pipe.epoch(0))) == 16
            return len(os.listdir("/proc/self/task"))

    assert threads_with(40) - threads_with(3) == 37


def test_direct_reads_the_same_samples_past_the_page_cache(frames):
    def open_flags(**options):
        with ImagePipe(frames[0], 4, shuffle=False, prefetch=1, **options) as pipe:
            for _ in pipe.epoch(0):
                for number in os.listdir("/proc/self/fd"):
                    if os.path.realpath(f"/proc/self/fd/{number}") == os.path.realpath(frames[0]):
                        with open(f"/proc/self/fdinfo/{number}") as info:
                            return int(info.read().split()[3], 8)

    try:
        os.close(os.open(frames[0], os.O_RDONLY | os.O_DIRECT))
    except OSError:
        pytest.skip("this file system has no O_DIRECT")
    assert open_flags(direct=True) & os.O_DIRECT and not open_flags() & os.O_DIRECT
    assert np.array_equal(joined(batches(frames[0], batch_size=4, shuffle=False, direct=True), "data"), frames[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"read_threads": 0}, "read_threads is 0"),
        ({"direct": "False"}, "direct cannot be"),
        ({"direct": True, "loader": "python"}, "O_DIRECT"),
        ({"comm": 4}, "mpi4py communicator"),
    ],
)
def test_bad_values_are_refused(frames, options, message):
    with pytest.raises(ValueError, match=message):
        ImagePipe(frames[0], 4, **options)


@pytest.mark.parametrize(("quota", "threads"), [("max", 64), ("250000", 3), ("10000", 1), ("9000000", 64)])
def test_decoding_threads_follow_the_cgroups_quota(frames, tmp_path, monkeypatch, quota, threads):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(cores, "MOUNTS", tmp_path)
    monkeypatch.setattr(cores, "own_groups", lambda: "0::/\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    with ImagePipe(frames[0], 4) as pipe:
        assert pipe._loader.concurrency.decode_threads == threads


RANK = """
import json, os, sys
from mpi4py import MPI
from dlio_imagepipe import DataError, ImagePipe
from dlio_imagepipe.core import cores

comm, opened = MPI.COMM_WORLD, set()
os.sched_getaffinity, cores.own_groups = lambda pid: set(range(4)), lambda: ""
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".npy") and opened.add(str(args[0])))
try:
    with ImagePipe(sys.argv[1], 2, rank=comm.rank, world_size=comm.size, comm=comm) as pipe:
        found = {"opened": len(opened), "threads": pipe._loader.concurrency.decode_threads}
        found["data"] = [int(value) for batch in pipe.epoch(0) for value in batch.data]
except DataError as error:
    found = str(error)
found = comm.gather(found)
if comm.rank == 0:
    print(json.dumps(found))
"""


def test_ranks_share_the_indexing_the_cores_and_any_error(tmp_path, python):
    folder = tmp_path / "parts"
    folder.mkdir()
    for number in range(400):
        np.save(folder / f"{number:03}.npy", np.arange(3 * number, 3 * number + 3))

    def ranks():
        return json.loads(python("-c", RANK, folder, launcher=(MPIRUN, "-n", "2"), env=_OPEN_MPI))

    for rank, found in enumerate(ranks()):
        assert 100 < found["opened"] < 300
        assert found["threads"] == 2
        assert found["data"] == joined(batches(folder, batch_size=2, rank=rank, world_size=2), "data").tolist()
    (folder / "400.npy").write_bytes(b"damaged")
    first, second = ranks()
    assert first == second and "400.npy" in first


def test_the_library_loads_no_mpi(frames, python):
    program = "import sys, dlio_imagepipe as d; d.ImagePipe(sys.argv[1]).close(); print('mpi4py' in sys.modules)"
    assert python("-c", program, frames[0]) == "False\n"
