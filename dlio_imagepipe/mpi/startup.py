"""Starts MPI, and explains a library that does not match the launcher."""

import os
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.launch_environment import launched_ranks

if TYPE_CHECKING:
    from mpi4py import MPI

# These show that a launcher started this process, even if it does not tell the number of ranks.
_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID")


def connect() -> "MPI.Intracomm | None":
    """The communicator of all ranks. None for a process that runs alone, which needs no MPI library."""
    launched = launched_ranks()
    if launched == 1 or (launched is None and not any(name in os.environ for name in _LAUNCHER_VARIABLES)):
        return None
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ConfigError(
            f"A launcher started this job, but no MPI library can be loaded ({str(error).splitlines()[0]}). "
            "Load the launcher's MPI, or name its library with MPI4PY_LIBMPI=/path/to/libmpi.so."
        ) from error
    library = f"the MPI library ({library_name()})"
    if not MPI.Is_initialized():
        if _lacks_pmix(MPI.Get_library_version()):
            raise _mismatch(f"The launcher starts ranks by PMIx, but {library} was built without it")
        MPI.Init_thread()
    if launched not in (None, MPI.COMM_WORLD.size):
        raise _mismatch(f"The launcher started {launched} ranks, but {library} sees {MPI.COMM_WORLD.size}")
    return MPI.COMM_WORLD


def library_name() -> str:
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


def _lacks_pmix(library_version: str) -> bool:
    """Under Open MPI's mpirun or `srun --mpi=pmix`, an MPICH with only its own PMI aborts as it starts."""
    only_pmix = "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT"} & os.environ.keys()
    return only_pmix and "MPICH configure" in library_version and "--with-pmi" not in library_version


def _under_srun() -> bool:
    """mpirun starts its daemons with srun too, so their ranks inherit the step's variables."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and not {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"} & os.environ.keys()


def _mismatch(symptom: str) -> ConfigError:
    if _under_srun():
        return ConfigError(
            f"{symptom}: srun and the library do not share a way to connect ranks. Give srun --mpi=pmix for Open MPI, "
            "or --mpi=pmi2 for MPICH and its relatives; srun --mpi=list shows what this cluster has. Or name the "
            "cluster's library with MPI4PY_LIBMPI=/path/to/libmpi.so. PyPI's mpich package hides a cluster's MPI."
        )
    return ConfigError(
        f"{symptom}: the two come from different MPIs. Use this library's own mpirun, or name the launcher's library "
        "with MPI4PY_LIBMPI=/path/to/libmpi.so. PyPI's mpich package hides a cluster's MPI."
    )
