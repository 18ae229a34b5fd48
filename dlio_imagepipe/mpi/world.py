"""The ranks of a job, over MPI or alone. No wait for another rank spins away a core."""

import pickle
import socket
import time
import traceback
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError, DataError
from .alarm import Alarm
from .console import Console
from .watchdog import Watchdog

if TYPE_CHECKING:
    from mpi4py import MPI
    from mpi4py.util import pkl5

T = TypeVar("T")

_SPIN_SECONDS = 200e-6
_SHORTEST_NAP, _LONGEST_NAP = 20e-6, 2e-3


def _wait(request: "MPI.Request") -> None:
    """Poll briefly, then sleep between polls for a small share of the time already waited."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(max(waited / 32, _SHORTEST_NAP), _LONGEST_NAP))


def _portable(error: Exception, rank: int) -> Exception:
    """An error that other ranks can raise. Pickling loses the traceback, which a fault of ours needs."""
    if isinstance(error, ConfigError | DataError | OSError):
        try:
            return pickle.loads(pickle.dumps(error))
        except (pickle.PickleError, TypeError, AttributeError):
            pass
    return RuntimeError(f"on rank {rank}:\n{''.join(traceback.format_exception(error))}")


class World:
    """A `Group`. `World()` is one process, and loads no MPI library. All members make the same calls in order."""

    def __init__(self, comm: "MPI.Intracomm | None" = None, parent: "World | None" = None) -> None:
        self._comm = comm if comm is not None and comm.size > 1 else None
        self.rank: int = self._comm.rank if self._comm else 0
        self.size: int = self._comm.size if self._comm else 1
        self.console: Console = parent.console if parent else Console(active=self.rank == 0)
        self.alarm: Alarm = parent.alarm if parent else Alarm(self._comm, self.console)
        self.whereabouts: str = parent.whereabouts if parent else f"Rank {self.rank} on {socket.gethostname()}"
        self.watchdog: Watchdog = parent.watchdog if parent else Watchdog(self.alarm, self.whereabouts)
        # The ranks that share this rank's memory.
        self.host: World = World(self._split_by_host(), self) if self._comm and not parent else self

    @cached_property
    def mpi_library(self) -> str | None:
        if self._comm is None:
            return None
        from mpi4py import MPI

        name, version = MPI.get_vendor()
        return f"{name} {'.'.join(map(str, version))}"

    def say(self, text: str = "", style: str = "") -> None:
        """Print on the job's rank 0; do nothing on the others."""
        self.console.say(text, style)

    def barrier(self) -> None:
        if self._comm:
            _wait(self._comm.Ibarrier())

    def sum(self, values: NDArray) -> NDArray:
        """Element by element over all ranks, for all ranks."""
        if self._comm is None:
            return values
        mine, total = np.ascontiguousarray(values), np.empty(values.shape, values.dtype)
        _wait(self._comm.Iallreduce(mine, total))
        return total

    def total(self, value: float) -> float:
        """The sum of one number over all ranks, for all ranks."""
        return float(self.sum(np.array([value], np.float64))[0])

    def most(self, *values: float) -> Sequence[float]:
        """A barrier that also tells the largest of each value over all ranks. Cheap enough for every step."""
        if self._comm is None:
            return values
        mine, largest = array("d", values), array("d", values)
        _wait(self._comm.Iallreduce(mine, largest, self._max))
        return largest

    @cached_property
    def _max(self) -> "MPI.Op":
        from mpi4py import MPI

        return MPI.MAX

    def any(self, flag: bool) -> bool:
        """A barrier that also tells whether any rank raised the flag."""
        return self.total(flag) > 0

    def rows(self, row: NDArray) -> NDArray:
        """On rank 0, every rank's row as one table. The others get a table without rows."""
        if self._comm is None:
            return row[np.newaxis]
        table = np.empty((self.size if self.rank == 0 else 0, len(row)), row.dtype)
        _wait(self._comm.Igather(row, table if self.rank == 0 else None))
        return table

    def gather(self, value: T) -> list[T]:
        """On rank 0, every rank's value. The others get an empty list."""
        if self._comm is None:
            return [value]
        self.barrier()
        return self._unlimited.gather(value) or []

    @cached_property
    def _unlimited(self) -> "pkl5.Intracomm":
        """Sends objects past the 2 GiB that MPI's counts allow, and does not copy their arrays."""
        from mpi4py.util import pkl5

        return pkl5.Intracomm(self._comm)

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank, each keeping its own result. If any raises, all raise the lowest rank's error."""
        if self._comm is None:
            return work()
        result: Any = None
        failure = None
        try:
            result = work()
        except Exception as error:
            failure = _portable(error, self.rank)
        if not self.any(failure is not None):
            return result
        from mpi4py import MPI

        raise self._comm.bcast(failure, self._comm.allreduce(self.rank if failure else self.size, MPI.MIN))

    def each(self, work: Callable[[], T]) -> list[T]:
        result = self.together(work)
        return self._comm.allgather(result) if self._comm else [result]

    def first(self, work: Callable[[], T]) -> T:
        if self._comm is None:
            return work()
        return self._unlimited.bcast(self.together(work if self.rank == 0 else lambda: None))

    def _split_by_host(self) -> "MPI.Intracomm":
        from mpi4py import MPI

        assert self._comm
        return MPI.Intracomm(self._comm.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank))
