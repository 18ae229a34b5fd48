"""What all kinds of content share: random streams, and sizes whose mean is right even for a few files."""

import math
from abc import ABC, abstractmethod
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe

_GOLDEN = (math.sqrt(5) - 1) / 2
_LARGEST_DEVIATION = 0.98  # of the mean, so that no size is negative. Both sides are clipped, so the mean holds
_SPLIT_BIT = 62


def sample_key(split: str, sample_id: int) -> int:
    """One number for a sample of either split."""
    return (split != "train") << _SPLIT_BIT | sample_id


def low_discrepancy(key: int, step: float = _GOLDEN) -> float:
    """A fraction in (0, 1). Any run of consecutive keys covers that range far more evenly than random draws would."""
    return min(max((0.5 + (key % (1 << _SPLIT_BIT) + 1) * step) % 1, 1e-9), 1 - 1e-9)


class Content(ABC):
    """Samples may be made on several threads at once."""

    samples_at_once = 1  # that one call of `sample` makes

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.seed = recipe.seed % (1 << 64)
        self.dtype = np.dtype(recipe.record_element_type)

    def prepare(self) -> None:  # noqa: B027
        """Called once, before the first sample."""

    @abstractmethod
    def sample(self, key: int, first_key: int) -> NDArray | bytes:
        """`first_key` is that of the first sample of the same file."""

    @property
    def has_one_shape(self) -> bool:
        return bool(self.recipe.record_dims) or not self.recipe.record_length_bytes_stdev

    @property
    def decoded_bytes(self) -> float:
        """The size of a mean sample in memory."""
        dims = self.recipe.record_dims
        return math.prod(dims) * self.dtype.itemsize if dims else self.recipe.record_length_bytes

    @property
    def stored_bytes(self) -> float:
        """The estimated size of a mean sample on storage."""
        return self.decoded_bytes

    @property
    @abstractmethod
    def seconds(self) -> float:
        """Roughly what one core takes for a mean sample."""

    def random(self, key: int) -> np.random.Generator:
        return np.random.default_rng((key, self.seed))

    def length(self, number: int) -> float:
        """Normally distributed bytes. Neighbours deviate by opposite amounts, so every pair has the asked mean."""
        mean = self.recipe.record_length_bytes
        deviation = NormalDist().inv_cdf(low_discrepancy(number // 2)) * self.recipe.record_length_bytes_stdev
        deviation = math.copysign(min(abs(deviation), _LARGEST_DEVIATION * mean), deviation)
        return mean + deviation * (-1) ** (number % 2)

    def file_shape(self, first_key: int) -> tuple[int, ...]:
        """`record_dims`, or DLIO's square of the file's own size."""
        if self.recipe.record_dims:
            return self.recipe.record_dims
        file = first_key % (1 << _SPLIT_BIT) // self.recipe.num_samples_per_file
        side = max(round(math.sqrt(self.length(file) / self.dtype.itemsize)), 1)
        return side, side
