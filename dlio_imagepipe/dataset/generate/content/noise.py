"""Random bytes, which no storage system can compress or deduplicate."""

import math
import threading

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe
from .base import Content

_BYTES_A_SECOND = 1e9


class Noise(Content):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._local = threading.local()

    @property
    def seconds(self) -> float:
        slowdown = 25 if self.recipe.write.compression == "gzip" else 1
        return self.decoded_bytes / _BYTES_A_SECOND * slowdown

    def sample(self, key: int, first_key: int) -> NDArray:
        from ...._engine import fill_random

        shape = self.file_shape(first_key)
        memory = self._memory(math.prod(shape) * self.dtype.itemsize)
        fill_random(memory, self.seed, key)
        return memory.view(self.dtype).reshape(shape)

    def _memory(self, size: int) -> NDArray[np.uint8]:
        """A thread reuses its buffer, since fresh pages cost more than filling them does.

        That is safe only with one sample a file: a writer may hold all samples of a file at once.
        """
        if self.recipe.num_samples_per_file > 1:
            return np.empty(size, np.uint8)
        if len(getattr(self._local, "memory", ())) < size:
            self._local.memory = np.empty(size + size // 2, np.uint8)
        return self._local.memory[:size]
