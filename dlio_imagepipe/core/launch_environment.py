"""What the launcher says about this job, which can be read without MPI."""

import os

# Slurm's come last: under mpirun or torchrun they count the launcher's own processes, not the ranks.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_LOCAL_RANK_VARIABLES = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


def first_number(variables: tuple[str, ...]) -> int | None:
    """The value of the first of these environment variables that holds a number."""
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdigit()), None)


def launched_ranks() -> int | None:
    return first_number(_SIZE_VARIABLES)


def launched_rank() -> int:
    return first_number(_RANK_VARIABLES) or 0


def local_rank() -> int:
    return first_number(_LOCAL_RANK_VARIABLES) or 0
