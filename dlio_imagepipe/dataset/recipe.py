"""What the generator is asked for. The same recipe always gives the same bytes."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..readers import reader_class
from ..readers.base import Reader, WriteOptions
from .names import NumberedNames

SPLITS = ("train", "valid")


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

    @property
    def reader(self) -> type[Reader]:
        return reader_class(self.format)

    @property
    def holds_only_images(self) -> bool:
        return self.reader.is_image_file or self.reader.writes_only_images

    @property
    def file_count(self) -> int:
        return self.num_files_train + self.num_files_eval

    @property
    def digest(self) -> str:
        lengths = {name: float(getattr(self, name)) for name in ("record_length_bytes", "record_length_bytes_stdev")}
        return hashlib.sha256(json.dumps(self.as_json() | lengths, sort_keys=True).encode()).hexdigest()[:8]

    def as_json(self) -> dict[str, Any]:
        """A setting that the first release lacked is left out unless it is used, so that old digests still match."""
        fields = asdict(self)
        for name in ("samples_per_data_file", "num_dset_per_record", "columns"):
            if getattr(self.write, name) == getattr(WriteOptions, name):
                del fields["write"][name]
        return fields

    @property
    def data_files_each(self) -> int:
        """How many data files each file links to."""
        each = self.write.samples_per_data_file
        return -(-self.num_samples_per_file // each) if each else 0

    def data_files(self, path: str) -> list[str]:
        stem, suffix = os.path.splitext(path)
        return [f"{stem}_data_{number + 1:06}{suffix}" for number in range(self.data_files_each)]

    def side_files(self, split: str, position: int = 0) -> tuple[str, ...]:
        return self.reader.side_files(f"{split}/{self.names(split)[position]}", self.write)

    def names(self, split: str) -> NumberedNames:
        count = self.num_files_train if split == "train" else self.num_files_eval
        folders = self.num_subfolders_train if split == "train" else self.num_subfolders_eval
        return NumberedNames(self.file_prefix, count, folders, self.reader.generated_suffix(self.write))

    def labels(self, split: str, first_id: int, count: int) -> NDArray[np.int64]:
        """The class folders that these samples would lie in with one sample a file, so that all formats agree."""
        files = self.names(split)
        if not files.folders:
            return np.full(count, 0 if self.write.dlio_layout else -1, np.int64)
        least, fuller = divmod(files.count * self.num_samples_per_file, files.folders)
        ids = np.arange(first_id, first_id + count, dtype=np.int64)
        return np.maximum(ids // (least + 1), (ids - fuller) // least if least else 0)
