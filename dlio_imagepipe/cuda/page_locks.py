"""Page-locks the engine's own batch buffers, so that the GPU reads what the decoders wrote."""

import os
import warnings
import weakref

from .. import _engine
from .driver import CudaError, Driver


class PageLocks:
    """Holds each locked allocation mapped until it is unlocked, whatever becomes of its pipeline."""

    def __init__(self, driver: Driver, pool: _engine.Pool) -> None:
        self._driver, self._pool = driver, pool
        self._locked: dict[int, _engine.Allocation] = {}  # by address; the most recently used is last
        self._refused = False
        self.close = weakref.finalize(self, _unlock_all, driver, pool, self._locked, os.getpid())  # at exit too

    def lock(self, address: int, most: int) -> bool:
        """Whether the batch at `address` is now page-locked. Beyond `most`, the least recently used is unlocked."""
        for start, locked in self._locked.items():
            if start <= address < start + locked.size:  # small batches may share a buffer
                self._locked[start] = self._locked.pop(start)
                return True
        if self._refused or not self.close.alive or not (allocation := self._pool.keep(address)):
            return False
        while len(self._locked) >= most:
            _unlock(self._driver, self._pool, self._locked, next(iter(self._locked)))
        return self._register(allocation)

    def reserve(self, size: int, count: int) -> None:
        """Page-locks buffers ahead for the TensorFlow op, whose batches bypass Python. The engine fills these first."""
        while len(self._locked) < count and not self._refused:
            self._register(self._pool.keep_new(size))

    def _register(self, allocation: _engine.Allocation) -> bool:
        try:
            self._driver.page_lock(allocation.address, allocation.size)
        except CudaError as error:
            self._refused = True
            self._pool.stop_keeping(allocation)
            warnings.warn(f"Batches cannot be page-locked, so copies to the GPU will be slower: {error}.", stacklevel=2)
            return False
        self._locked[allocation.address] = allocation
        return True


def _unlock(driver: Driver, pool: _engine.Pool, locked: dict[int, _engine.Allocation], address: int) -> None:
    driver.wait_for_all()  # a copy may still be reading it
    driver.page_unlock(address)
    pool.stop_keeping(locked.pop(address))


def _unlock_all(driver: Driver, pool: _engine.Pool, locked: dict[int, _engine.Allocation], owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not call CUDA
        for address in list(locked):
            _unlock(driver, pool, locked, address)
