"""What held a client back apart from the job's own work: other programs, a CPU quota, or the launcher's binding."""

from typing import Any

import numpy as np

from ..core import units
from .figures import known


def cores_of_others(host: dict[str, Any], own: np.ndarray) -> float | None:
    """Of the cores that a host's ranks may use, how many ran something else on average. `own` has their rows."""
    wall = own["wall"].mean()
    cores = known((host["allowed_cores"] * own["cores_busy"].mean() - own["cpu"].sum()) / wall)
    return None if cores is None else max(cores, 0.0)


def binding(host: dict[str, Any]) -> str | None:
    allowed, present = host["allowed_cores"], host["cpu_count"]
    if not present or allowed >= present:
        return None
    return (
        f"The job is bound to {allowed:,} of the {units.count(present, 'core')} of {host['name']}. Open MPI binds one "
        "or two ranks to a core each: use mpirun --bind-to none, or with srun --cpus-per-task=N."
    )
