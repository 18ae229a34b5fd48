"""Reads targets by sample id, so that they pair with whatever a loader delivers."""

import math
import threading
from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError, StorageError
from ...dataset.index import Index
from ...readers.layout import unit_samples
from ...readers.mask import decode_mask
from ..common.open_files import OpenFiles

_CACHE_BYTES = 256 << 20
_LEAST_UNITS = 8  # cached whatever their size, since sequential access interleaves this many
_LOCKS = 64


class StoredTargets:
    """Shared by all threads. Reads and caches a whole unit, such as a chunk, if the rest of it is likely to be used."""

    def __init__(self, files: Index, *, sequential: bool) -> None:
        self.files = files
        spec, first = files.reader.spec, files.layout(0)
        size = math.prod(side or math.inf for side in spec.shape) * spec.dtype.itemsize if spec else math.inf
        self._reads_units = (
            first is not None
            and not (spec and spec.encoded)
            and (
                sequential
                or files.sample_count * size <= _CACHE_BYTES
                or files.sample_count <= _LEAST_UNITS * unit_samples(first)
            )
        )
        self._units: OrderedDict[int, NDArray] = OrderedDict()  # by their first id
        self._cached_bytes = 0
        self._lock = threading.Lock()
        self._reading = [threading.Lock() for _ in range(_LOCKS)]  # so that no two threads read one unit

    def read(self, sample_id: int, open_files: OpenFiles) -> tuple[NDArray, str]:
        """The target, which must not be changed, and its file."""
        file, position = self.files.locate(sample_id)
        path = self.files.path(file)
        if self._reads_units and (layout := self.files.layout(file)) is not None:
            first = position - position % unit_samples(layout)
            count = min(unit_samples(layout), self.files.samples_in(file) - first)
            if (unit := self._unit(file, first, count, open_files)) is not None:
                return unit[position - first, ...], path
        target = open_files.read(file, position, 1).data[0]
        return decode_mask(target, path) if isinstance(target, bytes) else np.asarray(target), path

    def _unit(self, file: int, first: int, count: int, open_files: OpenFiles) -> NDArray | None:
        """None if its targets must be read one by one: some are damaged, or they differ in shape."""
        key = self.files.first_id(file) + first
        with self._reading[hash((key,)) % _LOCKS]:
            with self._lock:
                if key in self._units:
                    self._units.move_to_end(key)
                    return self._units[key]
            try:
                unit = open_files.read(file, first, count).data
            except StorageError:
                raise
            except DataError:
                return None
            if not isinstance(unit, np.ndarray):
                self._reads_units = False
                return None
            with self._lock:
                self._units[key] = unit
                self._cached_bytes += unit.nbytes
                while self._cached_bytes > _CACHE_BYTES and len(self._units) > _LEAST_UNITS:
                    self._cached_bytes -= self._units.popitem(last=False)[1].nbytes
            return unit
