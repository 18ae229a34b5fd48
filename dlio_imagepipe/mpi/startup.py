"""What started this process, and the MPI library that must match it."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.launch_environment import first_number, launched_ranks

if TYPE_CHECKING:
    from mpi4py import MPI

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_UNCOUNTED_LAUNCHERS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID")
_LAUNCHER_PROGRAMS = ("mpirun", "mpiexec", "prterun", "orterun")


def launched_rank() -> int:
    return first_number(_RANK_VARIABLES) or 0


def connect() -> "MPI.Intracomm | None":
    """The communicator of all ranks. None for a process that runs alone, which needs no MPI library."""
    launched = launched_ranks()
    if launched == 1 or (launched is None and not any(name in os.environ for name in _UNCOUNTED_LAUNCHERS)):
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
    vendor, version = MPI.get_vendor()
    library = f"the MPI library ({vendor} {'.'.join(map(str, version))})"
    if not MPI.Is_initialized():
        if _misses_pmix(MPI.Get_library_version()):
            raise _mismatch(f"The launcher starts ranks by PMIx, but {library} was built without it")
        MPI.Init_thread()
    if launched not in (None, MPI.COMM_WORLD.size):
        raise _mismatch(f"The launcher started {launched} ranks, but {library} sees {MPI.COMM_WORLD.size}")
    return MPI.COMM_WORLD


def _misses_pmix(library_version: str) -> bool:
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


def let_rank_0_speak() -> None:
    """A launcher ends all ranks when one exits, so without MPI the others sleep while rank 0 prints its error."""
    if launched_rank():
        time.sleep(2)


def _ancestors() -> Iterator[tuple[int, str]]:
    pid = os.getppid()
    while pid > 1:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        yield pid, head.partition("(")[2]
        pid = int(tail.split()[1])


def terminal_width() -> int | None:
    """The columns of the terminal that shows our output; None when it goes to a log.

    MPICH gives each rank a pipe and Open MPI a pseudo-terminal, wherever the output ends, so the launcher is asked.
    """
    try:
        launchers = (pid for pid, name in _ancestors() if name.startswith(_LAUNCHER_PROGRAMS))
        output = os.readlink(f"/proc/{next(launchers, os.getpid())}/fd/1")
        if not output.startswith(("/dev/pts/", "/dev/tty")) or os.environ.get("TERM") == "dumb":
            return None
        descriptor = os.open(output, os.O_WRONLY | os.O_NOCTTY)
        try:
            return os.get_terminal_size(descriptor).columns or 80
        finally:
            os.close(descriptor)
    except OSError:
        return None
