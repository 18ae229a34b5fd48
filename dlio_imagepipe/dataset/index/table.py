"""The index: which file holds each sample, and where. It is a few flat arrays, shared with the engine as they are."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...readers.base import Reader
from ...readers.layout import Words, family
from ..names import ListedNames, Names, NumberedNames
from .patches import NO_PATCH, is_worth_patching, patch_between

MOST_FILES_SIZED = 4096  # a `stat` for each of millions of files would take longer than all the rest
_LAST_PATCH_START = 2**32 - 1


def some_of(count: int, most: int) -> list[int]:
    """All numbers below `count`, or always the same `most` of them, chosen at random."""
    return sorted(np.random.default_rng(0).choice(count, min(most, count), replace=False).tolist())


class _Distinct:
    """Byte strings back to back, each once."""

    def __init__(self) -> None:
        self._start_of: dict[bytes, int] = {}
        self.size = 0

    def add(self, item: bytes) -> int:
        start = self._start_of.setdefault(item, self.size)
        if start == self.size:
            self.size += len(item)
        return start

    def joined(self) -> bytes:
        return b"".join(self._start_of)


@dataclass(frozen=True)
class Layouts:
    """The layouts of files that were opened to be indexed. Each is a base, which files share, and perhaps a patch."""

    first_ids: NDArray[np.int64]  # of each file, and then the number of samples
    words: Words  # the bases, back to back
    starts: NDArray[np.int64]  # of each file's base, and then the number of words
    patches: NDArray[np.uint8] | None = None  # None: each file's base is its layout
    patch_starts: NDArray[np.uint32] | None = None

    @classmethod
    def packed(cls, counts: Sequence[int], layouts: Iterable[Words]) -> "Layouts":
        """The base of a patched layout is the first of its family. Any other is its own."""
        bases, patches = _Distinct(), _Distinct()
        patches.add(NO_PATCH)
        first_of: dict[object, Words] = {}
        starts, patch_starts = [], []
        for count, layout in zip(counts, layouts, strict=True):
            patchable = is_worth_patching(layout, count) and patches.size <= _LAST_PATCH_START
            base = first_of.setdefault(family(layout), layout) if patchable else layout
            starts.append(bases.add(base.tobytes()))
            patch_starts.append(patches.add(NO_PATCH if base is layout else patch_between(base, layout)))
        words = np.frombuffer(bases.joined(), np.int64)
        word_starts = np.array([*starts, bases.size], np.int64) // words.itemsize
        unpatched = cls(np.cumsum([0, *counts], dtype=np.int64), words, word_starts)
        if not any(patch_starts):
            return unpatched
        return replace(
            unpatched, patches=np.frombuffer(patches.joined(), np.uint8), patch_starts=np.array(patch_starts, np.uint32)
        )

    def arrays(self) -> dict[str, NDArray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def first(self, count: int) -> "Layouts":
        return replace(self, first_ids=self.first_ids[: count + 1], starts=self.starts[: count + 1])

    def of_file(self, file: int) -> Words:
        base = self.words[self.starts[file] :]
        if self.patches is None or self.patch_starts is None or not self.patch_starts[file]:
            return base
        from ..._engine import patched_layout

        return patched_layout(base, self.patches[self.patch_starts[file] :])


@dataclass(frozen=True)
class LinkedFiles:
    """The files that reading touches through links, in the order of the first file that leads to each."""

    paths: ListedNames  # absolute
    first_users: NDArray[np.int64]
    sizes: NDArray[np.int64]  # 0 for one that is among the dataset's own files too

    @property
    def stored_bytes(self) -> int:
        return int(self.sizes.sum())

    def of_first(self, files: int) -> "LinkedFiles":
        count = int(np.searchsorted(self.first_users, files))
        return LinkedFiles(self.paths.first(count), self.first_users[:count], self.sizes[:count])


@dataclass(frozen=True)
class Index:
    root: str  # absolute; names are relative to it
    names: Names
    reader: Reader  # settled
    classes: tuple[str, ...] = ()
    layouts: Layouts | None = None  # None: each file holds one sample, and is not opened until it is due
    # A label is the first that exists of: `sample_labels`, the label inside a record or a one-sample file,
    # `file_labels`, the folder of `NumberedNames`, -1.
    sample_labels: NDArray[np.int64] | None = None
    file_labels: NDArray[np.int32] | None = None
    stored_bytes: int = 0  # of all files that an epoch touches
    library_reasons: tuple[str, ...] = ()  # why the engine needs the reader's library for some files
    generated_at: float | None = None  # when our generator finished this dataset, in seconds since 1970
    stored_bytes_estimated: bool = False  # true: from the sizes of some of the files
    damaged: tuple[str, ...] = ()  # a message for each file that `skip_damaged` left out
    guesses: tuple[str, ...] = ()  # a warning for each choice that may be wrong, naming the option that settles it
    file_stamps: NDArray[np.uint32] | None = None  # the `file_stamp` that each file had when its layout was read
    linked: LinkedFiles | None = None  # such as the data files behind an HDF5 master file
    may_hide_links: bool = False  # true: `linked` is unknown, since only some files were opened

    @property
    def file_count(self) -> int:
        return len(self.names)

    @property
    def sample_count(self) -> int:
        return self.file_count if self.layouts is None else int(self.layouts.first_ids[-1])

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
            stored_bytes=own_bytes * self.first_id(count) // self.sample_count + (linked.stored_bytes if linked else 0),
            stored_bytes_estimated=True,
        )

    def some_files(self, most: int) -> list[int]:
        return some_of(self.file_count, most)

    def path(self, file: int) -> str:
        return os.path.join(self.root, self.names[file])

    @property
    def touched_count(self) -> int:
        """How many files an epoch touches: the dataset's own, and then the linked ones."""
        return self.file_count + (len(self.linked.paths) if self.linked else 0)

    def touched_path(self, number: int) -> str:
        if self.linked is None or number < self.file_count:
            return self.path(number)
        return self.linked.paths[number - self.file_count]

    @property
    def data_folder(self) -> str:
        """A folder on the file system that holds most of the bytes."""
        if self.linked is None or 2 * self.linked.stored_bytes <= self.stored_bytes:
            return self.root
        return os.path.dirname(self.linked.paths[int(self.linked.sizes.argmax())])

    def first_id(self, file: int) -> int:
        return file if self.layouts is None else int(self.layouts.first_ids[file])

    def layout(self, file: int) -> Words | None:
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
