"""The ranks of a benchmark job, over MPI or alone, with the job's console, watchdog and aborter."""

import socket
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..core.communicator import Communicator, wait_for
from .abort import Aborter, Failure, RaisingAborter, print_error
from .console import Console
from .startup import library_name
from .watchdog import Watchdog

if TYPE_CHECKING:
    from mpi4py import MPI


class _MpiRanks(Communicator):
    @cached_property
    def _object_comm(self) -> Any:
        """Sends objects past the 2 GiB that MPI's counts allow, and does not copy their arrays."""
        from mpi4py.util import pkl5

        return pkl5.Intracomm(self._comm)


class World(_MpiRanks):
    """`World()` is one process, and loads no MPI library. `embedded`: the process is a user's program."""

    def __init__(self, comm: "MPI.Intracomm | None" = None, *, embedded: bool = False) -> None:
        super().__init__(comm)
        self.rank_name = f"Rank {self.rank} on {socket.gethostname()}"
        self.console = Console(active=self.rank == 0)
        self.aborter = (RaisingAborter if embedded and self.size == 1 else Aborter)(self._comm, self.console)
        self.watchdog = Watchdog(self.aborter, self.rank_name)
        self.host: Communicator = self  # the ranks that share this rank's memory
        self.mpi_library: str | None = None
        self.gate_failure: str | None = None  # see `fail_gate`
        if self._comm:
            from mpi4py import MPI

            self.host = _MpiRanks(MPI.Intracomm(self._comm.Split_type(MPI.COMM_TYPE_SHARED, key=self.rank)))
            self.mpi_library = library_name()
            self._max = MPI.MAX

    def say(self, text: str = "", style: str = "") -> None:
        """Print on rank 0; do nothing on the others."""
        self.console.say(text, style)

    def fail_gate(self, message: str) -> None:
        """On rank 0, print why the result is not accepted. The job goes on, and `run_benchmark` raises at its end."""
        self.gate_failure = message
        print_error(message)

    def fail(self, error: BaseException) -> NoReturn:
        """End the job, from any one rank."""
        self.aborter.abort(Failure.of(error, self.rank_name))

    @contextmanager
    def on_abort(self, cleanup: Callable[[Failure], None]) -> Iterator[None]:
        """If the job is aborted during the block, the failing rank and rank 0 call `cleanup`, on any thread."""
        self.aborter.cleanups.append(cleanup)
        try:
            yield
        finally:
            self.aborter.cleanups.remove(cleanup)

    @contextmanager
    def step_barrier(self) -> Iterator[Callable[[float, float, float], Sequence[float]]]:
        """Gives a barrier that is cheap enough for every step, and tells the largest of three values over all ranks."""
        if self._comm is None:
            yield lambda *values: values
            return
        comm, mine, largest = self._comm, array("d", [0.0] * 3), array("d", [0.0] * 3)
        try:  # setting a collective up takes as long as running it, so it is done once where MPI 4 allows that
            persistent = comm.Allreduce_init(mine, largest, self._max)
        except NotImplementedError:
            persistent = None

        def wait_for_largest(*values: float) -> Sequence[float]:
            mine[0], mine[1], mine[2] = values
            if persistent is None:
                wait_for(comm.Iallreduce(mine, largest, self._max))
            else:
                persistent.Start()
                wait_for(persistent)
            return largest

        yield wait_for_largest
        if persistent is not None:  # after a failure it may be active, and the job is aborted anyway
            persistent.Free()

    def rows(self, row: NDArray) -> NDArray:
        """On rank 0, every rank's row as one table. The others get a table without rows."""
        if self._comm is None:
            return row[np.newaxis]
        table = np.empty((self.size if self.rank == 0 else 0, len(row)), row.dtype)
        wait_for(self._comm.Igather(row, table if self.rank == 0 else None))
        return table
