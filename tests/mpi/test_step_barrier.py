"""The barrier after each step, under real launchers."""

import subprocess
import sys

import pytest

RANK = """
from mpi4py import MPI
from dlio_imagepipe.mpi.world import World

class BeforeMpi4(MPI.Intracomm):
    def Allreduce_init(self, *arguments):
        raise NotImplementedError

for comm in (MPI.COMM_WORLD, BeforeMpi4(MPI.COMM_WORLD)):
    with World(comm).step_barrier() as most:
        for step in range(20):
            assert list(most(step + comm.rank, step - comm.rank, -1.5)) == [step + 1, step, -1.5]
"""


@pytest.mark.slow
def test_it_tells_the_largest_values_with_and_without_persistent_collectives(mpi):
    command = [mpi.launcher, "-n", "2", sys.executable, "-c", RANK]
    done = subprocess.run(command, env=mpi.environment, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert "persistent request" not in done.stderr  # MPICH says so of one that was not freed
