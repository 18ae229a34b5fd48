"""PyTorch's DataLoader with persistent workers, which run each format's usual library, Pillow and NumPy."""

import math
import multiprocessing
import os
import pickle

from ...core.errors import ConfigError
from ..base import ReadSetting, Stream, Tally
from ..common.counting import add_tally
from ..common.thread_limits import too_many_threads
from ..job import Job
from ..python import PythonLoader
from .pool import WorkerPool

_PREFETCH_FACTOR = 2  # PyTorch's default
_THREADS_A_WORKER = 4  # its own three, and the parent's that feeds its queue
_LEAST_WORKER_BYTES = 128 << 20  # of private memory, once PyTorch is imported


class PytorchLoader(PythonLoader):
    name = "pytorch"
    kind_of_workers = "DataLoader worker processes"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        _check_picklable(job)
        _check_can_have_workers(job, self.workers * job.accelerators)
        factor = math.ceil(job.prefetch / self.workers) if job.prefetch else _PREFETCH_FACTOR
        self.depth = factor * self.workers
        self._pools: list[WorkerPool] = []
        try:
            for _ in range(job.accelerators):
                self._pools.append(WorkerPool(job, self.workers, self.depth))
            for pool in self._pools:
                pool.await_workers()
        except BaseException:
            self.close()
            raise

    @classmethod
    def threads_needed(cls, job: Job) -> int:
        return _THREADS_A_WORKER * super().threads_needed(job)

    @property
    def _read_setting(self) -> ReadSetting:
        return "read_threads"  # each worker has a library lock of its own

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        return self._pools[shard % len(self._pools)].stream(epoch, shard, start_step)

    def take_tally(self) -> Tally:
        total = Tally()
        for pool in self._pools:
            add_tally(total, pool.take_tally())
        return total

    def worker_pids(self) -> list[int]:
        return [pid for pool in self._pools for pid in pool.worker_pids()]

    def close(self) -> None:
        for pool in self._pools:
            pool.close()


def _check_can_have_workers(job: Job, count: int) -> None:
    if multiprocessing.current_process().daemon:
        raise ConfigError(
            "The loader pytorch starts worker processes, which Python forbids in a daemonic process such as the worker "
            "of a Pool or a DataLoader. Use the loader native or python here."
        )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if count * _LEAST_WORKER_BYTES > memory:
        raise too_many_threads(
            job, count, f"the host's memory holds at most {memory // _LEAST_WORKER_BYTES:,} of PyTorch's"
        )


def _check_picklable(job: Job) -> None:
    reader = job.index.reader
    try:
        if type(reader).__module__ == "__main__":
            raise pickle.PicklingError("its class is in the main script, which workers do not run")
        pickle.dumps(reader)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"The loader pytorch cannot send the reader {reader.name} to its workers: {error}. "
            "Define the reader in a module of its own, and keep open files and locks out of its attributes."
        ) from None
