import os
import signal
from contextlib import closing, suppress

import files
import pytest
from mpi.hosts import Hosts, find_mpi, may_make_hosts


def _mpi_or_skip(vendor):
    return find_mpi(vendor) or pytest.skip(f"{vendor} is not installed")


@pytest.fixture(params=["MPICH", "Open MPI"])
def mpi(request):
    return _mpi_or_skip(request.param)


@pytest.fixture
def mpich():
    return _mpi_or_skip("MPICH")


@pytest.fixture
def open_mpi():
    return _mpi_or_skip("Open MPI")


@pytest.fixture
def hosts(tmp_path):
    if not may_make_hosts():
        pytest.skip("this user may not make network and mount namespaces")
    with closing(Hosts(tmp_path)) as made:
        yield made
        for pid in made.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def equal_photos(tmp_path_factory):
    """43 files of one size, so that bytes tell who read how many."""
    folder = tmp_path_factory.mktemp("equal_photos")
    for number in range(43):
        (folder / f"{number:02}.jpg").write_bytes(files.encoded_image()[0])
    return folder


@pytest.fixture
def job(tmp_path):
    """The overrides of a small run. A keyword such as `reader__batch_size` sets workload.reader.batch_size."""

    def overrides(**settings):
        usual = {"reader__batch_size": 2, "train__epochs": 1, "train__computation_time": 0.01}
        given = [f"workload.{key.replace('__', '.')}={value}" for key, value in (usual | settings).items()]
        return ["workload=resnet50", "loader=native", f"output={tmp_path / 'out'}", *given]

    return overrides
