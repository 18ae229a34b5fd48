"""Random bytes for a table's columns. They are made a row group at a time, since a file may have millions of rows."""

import numpy as np
from numpy.typing import NDArray

from ....readers.base import DLIO_GROUP_ROWS
from ...recipe import Recipe
from .base import Content

_BYTES_A_SECOND = 3e8


class Columns(Content):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.samples_at_once = recipe.write.chunk_samples or DLIO_GROUP_ROWS

    @property
    def decoded_bytes(self) -> int:
        return sum(column.row_bytes for column in self.recipe.write.columns)

    @property
    def seconds(self) -> float:
        return self.decoded_bytes / _BYTES_A_SECOND

    def sample(self, key: int, first_key: int) -> NDArray:
        from ...._engine import fill_random

        rows = min(self.samples_at_once, first_key + self.recipe.num_samples_per_file - key)
        memory = np.empty(rows * self.decoded_bytes, np.uint8)
        fill_random(memory, self.seed, key)
        return memory
