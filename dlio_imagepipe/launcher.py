"""What the launcher says about this job, which can be read without MPI."""

import os

# Slurm's comes last: under mpirun it counts the daemons, not the ranks.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def first_number(variables: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdigit()), None)


def launched_ranks() -> int | None:
    return first_number(SIZE_VARIABLES)
