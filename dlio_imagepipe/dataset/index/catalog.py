"""The `Index` itself. It is a few flat arrays, which native/engine/catalog.h reads as they are."""

import copy
import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.threads import in_threads_if_waiting
from ...readers.base import Reader, SampleSpec
from ...readers.layout import Int64s
from ...storage import status_of
from ...storage.base import Status
from ..names import ListedNames, Names, NumberedNames
from .layouts import Layouts

MAX_FILES_SIZED = 4096  # A `stat` for each of millions of files would take longer than all the rest.
_PATHS_A_TASK = 64


def fixed_random_subset(count: int, most: int) -> list[int]:
    """All numbers below `count`, or always the same `most` of them, chosen at random."""
    return list(range(count)) if count <= most else sorted(random.Random(0).sample(range(count), most))


def statuses_of(paths: Iterable[str]) -> Iterator[tuple[str, Status | None]]:
    """Threads get the paths in batches, since a task costs more than a cached `stat` does."""
    rest = iter(paths)
    batches = iter(lambda: list(islice(rest, _PATHS_A_TASK)), [])
    return chain.from_iterable(in_threads_if_waiting(lambda batch: [(one, status_of(one)) for one in batch], batches))


@dataclass(frozen=True)
class FileList:
    """The columns of an `Index` that have one entry for each file, before there is an `Index`."""

    names: ListedNames
    classes: tuple[str, ...] = ()
    labels: NDArray[np.int32] | None = None
    sizes: NDArray[np.int64] | None = None
    stamps: NDArray[np.uint32] | None = None

    def select(self, mask: NDArray[np.bool_]) -> "FileList":
        if mask.all():
            return self
        columns: list[Any] = [None if one is None else one[mask] for one in (self.labels, self.sizes, self.stamps)]
        return FileList(self.names.select(mask), self.classes, *columns)


@dataclass(frozen=True)
class LinkedFiles:
    """The files that reading touches through links, sorted by `first_linkers`."""

    paths: ListedNames  # absolute
    first_linkers: NDArray[np.int64]  # the first of the dataset's files that leads to each
    sizes: NDArray[np.int64]  # 0 for one that is among the dataset's own files too
    state: object  # their fingerprint when they were found

    @property
    def stored_bytes(self) -> int:
        return int(self.sizes.sum())

    def of_first(self, files: int) -> "LinkedFiles":
        count = int(np.searchsorted(self.first_linkers, files))
        return LinkedFiles(self.paths.first(count), self.first_linkers[:count], self.sizes[:count], self.state)


@dataclass(frozen=True)
class Index:
    """Which file holds each sample, and where. Files are numbered in the order of their names."""

    root: str  # absolute; names are relative to it
    names: Names
    reader: Reader  # with its options inferred
    classes: tuple[str, ...] = ()
    layouts: Layouts | None = None  # None: each file holds one sample, and is not opened until it is due
    # A label is the first that exists of: `sample_labels`, the label inside a record or a one-sample file,
    # `file_labels`, the folder of `NumberedNames`, -1.
    sample_labels: NDArray[np.int64] | None = None
    file_labels: NDArray[np.int32] | None = None
    stored_bytes: int = 0  # of all files that an epoch touches
    sample_bytes: int | None = None  # the part of `stored_bytes` that holds samples; None: unknown
    damaged_bytes: int = 0  # of the files that `skip_damaged` left out
    library_reasons: tuple[str, ...] = ()  # why the engine needs the reader's library for some files
    generated_at: float | None = None  # when our generator finished this dataset, in seconds since 1970
    stored_bytes_estimated: bool = False  # true: from the sizes of some of the files
    sample_bytes_estimated: bool = False  # true: from the first file alone
    damaged: tuple[str, ...] = ()  # a message for each file that `skip_damaged` left out
    guesses: tuple[str, ...] = ()  # a warning for each choice that may be wrong, naming the option that decides it
    file_stamps: NDArray[np.uint32] | None = None  # the `Status.stamp` of each file when its layout was read
    file_sizes: NDArray[np.int64] | None = None  # kept only where asking the store for a size costs a request
    linked: LinkedFiles | None = None  # such as the data files behind an HDF5 master file
    may_hide_links: bool = False  # true: `linked` is unknown, since only some files were opened
    kept_image: SampleSpec | None = None  # what every image decodes to with `keep_depth`. None: 8-bit RGB

    @property
    def decoded_spec(self) -> SampleSpec | None:
        return self.kept_image or self.reader.spec

    @property
    def file_count(self) -> int:
        return len(self.names)

    @property
    def sample_count(self) -> int:
        return self.file_count if self.layouts is None else int(self.layouts.first_ids[-1])

    def with_files(self, files: FileList) -> "Index":
        columns: dict[str, Any] = {"file_labels": files.labels, "file_sizes": files.sizes, "file_stamps": files.stamps}
        return replace(self, names=files.names, classes=files.classes, **columns)

    def with_warnings(self, warnings: Iterable[str]) -> "Index":
        return replace(self, guesses=(*self.guesses, *warnings))

    def reader_with(self, **options: Any) -> Reader:
        """A copy of the reader with these options changed. A plug-in's constructor may take anything."""
        reader = copy.copy(self.reader)
        reader.options = replace(reader.options, **options)
        return reader

    def first_files(self, count: int) -> "Index":
        """The dataset without its files from position `count` on."""
        if count >= self.file_count:
            return self
        linked = self.linked and self.linked.of_first(count)
        own_bytes = self.stored_bytes - (self.linked.stored_bytes if self.linked else 0)
        return replace(
            self,
            names=self.names.first(count),
            linked=linked,
            layouts=self.layouts and self.layouts.first(count),
            file_stamps=None if self.file_stamps is None else self.file_stamps[:count],
            file_sizes=None if self.file_sizes is None else self.file_sizes[:count],
            stored_bytes=own_bytes * self.first_id(count) // self.sample_count + (linked.stored_bytes if linked else 0),
            sample_bytes=self.sample_bytes and self.sample_bytes * self.first_id(count) // self.sample_count,
            stored_bytes_estimated=True,
        )

    def some_files(self, most: int) -> list[int]:
        return fixed_random_subset(self.file_count, most)

    def path(self, file: int) -> str:
        return f"{self.root.removesuffix('/')}/{self.names[file]}"  # `os.path.join` would cost as much as a `stat`.

    @property
    def touched_count(self) -> int:
        """How many files an epoch touches: the dataset's own, and then the linked ones."""
        return self.file_count + (len(self.linked.paths) if self.linked else 0)

    def touched_path(self, number: int) -> str:
        if self.linked is None or number < self.file_count:
            return self.path(number)
        return self.linked.paths[number - self.file_count]

    def touched_sizes(self, numbers: list[int]) -> dict[int, int]:
        """The sizes of those of the files that exist."""
        if self.file_sizes is not None and self.linked is None:
            return dict(zip(numbers, self.file_sizes[numbers].tolist(), strict=True))
        statuses = statuses_of(map(self.touched_path, numbers))
        return {number: status.size for number, (_, status) in zip(numbers, statuses, strict=True) if status}

    def measure_files(self) -> tuple[int, bool]:
        """The bytes of the dataset's own files, and whether that is an estimate."""
        if self.file_sizes is not None:
            return int(self.file_sizes.sum()), False
        some = self.some_files(MAX_FILES_SIZED)
        return sum(self.touched_sizes(some).values()) * self.file_count // len(some), len(some) < self.file_count

    @property
    def data_folder(self) -> str:
        """A folder on the file system that holds most of the bytes."""
        if self.linked is None or 2 * self.linked.stored_bytes <= self.stored_bytes:
            return self.root
        return os.path.dirname(self.linked.paths[int(self.linked.sizes.argmax())])

    @property
    def place_of_data(self) -> str:
        """The first file, which may be a symbolic link, unless most of the bytes lie in linked files elsewhere."""
        return self.path(0) if self.data_folder == self.root else self.data_folder

    def first_id(self, file: int) -> int:
        return file if self.layouts is None else int(self.layouts.first_ids[file])

    def samples_in(self, file: int) -> int:
        return self.first_id(file + 1) - self.first_id(file)

    def layout(self, file: int) -> Int64s | None:
        return None if self.layouts is None else self.layouts.of_file(file)

    def folder_label(self, file: int) -> int:
        if self.file_labels is not None:
            return int(self.file_labels[file])
        return self.names.folder_and_number(file)[0] if isinstance(self.names, NumberedNames) else -1

    def locate(self, sample_id: int) -> tuple[int, int]:
        """The file that holds a sample, and the sample's position within it."""
        if not 0 <= sample_id < self.sample_count:
            raise IndexError(f"Sample id {sample_id} is not among the ids 0 to {self.sample_count - 1}.")
        if self.layouts is None:
            return sample_id, 0
        file = int(np.searchsorted(self.layouts.first_ids, sample_id, side="right")) - 1
        return file, sample_id - self.first_id(file)
