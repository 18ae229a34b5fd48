"""What the generator is asked for. The same recipe always gives the same bytes."""

from dataclasses import dataclass, field
from typing import Literal

from ..readers.base import WriteOptions


@dataclass(frozen=True)
class Recipe:
    format: str
    # photo: colour pictures whose JPEG files have the asked size; counts: detector frames; noise: incompressible bytes
    content: Literal["photo", "counts", "noise"]
    num_files_train: int
    num_files_eval: int = 0
    num_samples_per_file: int = 1
    num_subfolders_train: int = 0
    num_subfolders_eval: int = 0
    record_length_bytes: float = 0  # the mean
    record_length_bytes_stdev: float = 0
    record_dims: tuple[int, ...] = ()  # a fixed shape, in place of the two above
    record_element_type: str = "uint8"
    file_prefix: str = "img"
    seed: int = 0
    write: WriteOptions = field(default_factory=WriteOptions)
