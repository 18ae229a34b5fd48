"""A `Group` over an mpi4py communicator. It uses only that object's methods, so the library never imports MPI."""

import pickle
import time
import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .errors import ConfigError, DataError

T = TypeVar("T")

_SPIN_SECONDS = 200e-6
_SHORTEST_SLEEP, _LONGEST_SLEEP = 20e-6, 2e-3


def wait_for(request: Any) -> None:
    """MPI's own wait spins on a core. This one polls briefly, then sleeps a small share of the time already waited."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > _SPIN_SECONDS:
            time.sleep(min(max(waited / 32, _SHORTEST_SLEEP), _LONGEST_SLEEP))


def _picklable(error: Exception, rank: int) -> Exception:
    """Pickling loses the traceback, so an unexpected error is sent as its text."""
    if isinstance(error, ConfigError | DataError | OSError):
        try:
            return pickle.loads(pickle.dumps(error))
        except (pickle.PickleError, TypeError, AttributeError):
            pass
    return RuntimeError(f"on rank {rank}:\n{''.join(traceback.format_exception(error))}")


class Communicator:
    """All ranks make the same calls in the same order. Without `comm` it is one process."""

    def __init__(self, comm: Any = None) -> None:
        self._comm = comm if comm is not None and comm.size > 1 else None
        self.rank: int = self._comm.rank if self._comm else 0
        self.size: int = self._comm.size if self._comm else 1

    @cached_property
    def _object_comm(self) -> Any:
        """The communicator that carries large Python objects."""
        return self._comm

    def barrier(self) -> None:
        if self._comm:
            wait_for(self._comm.Ibarrier())

    def sum(self, values: NDArray) -> NDArray:
        """Element by element over all ranks, for all ranks."""
        if self._comm is None:
            return values
        mine, total = np.ascontiguousarray(values), np.empty(values.shape, values.dtype)
        wait_for(self._comm.Iallreduce(mine, total))
        return total

    def total(self, value: float) -> float:
        """The sum of one number over all ranks, for all ranks."""
        return float(self.sum(np.array([value], np.float64))[0])

    def any(self, flag: bool) -> bool:
        """A barrier that also tells whether any rank raised the flag."""
        return self.total(flag) > 0

    def gather(self, value: T) -> list[T]:
        if self._comm is None:
            return [value]
        self.barrier()  # so that waiting for a late rank does not spin inside MPI
        return self._object_comm.gather(value) or []

    def on_every_rank(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank, each keeping its own result. If any raises, all raise the lowest rank's error."""
        if self._comm is None:
            return work()
        result: Any = None
        failure = None
        try:
            result = work()
        except Exception as error:
            failure = _picklable(error, self.rank)
        if not self.any(failure is not None):
            return result
        raise self._comm.bcast(failure, self._comm.allreduce(self.rank if failure else self.size, min))

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        result = self.on_every_rank(work)
        return self._comm.allgather(result) if self._comm else [result]

    def on_rank_0(self, work: Callable[[], T]) -> T:
        if self._comm is None:
            return work()
        return self._object_comm.bcast(self.on_every_rank(work if self.rank == 0 else lambda: None))
