"""File names by position in bytewise-sorted order: listed for a user's tree, computed for a generated one.

native/engine/catalog.cc computes the same names.
"""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

_NAMES_AT_ONCE = 8192  # This keeps the temporary arrays of a search small.
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


@dataclass(frozen=True)
class ListedNames:
    blob: NDArray[np.uint8]  # relative paths, back to back
    offsets: NDArray[np.int64]  # of each path, and then of the end

    @classmethod
    def of(cls, paths: Iterable[bytes]) -> "ListedNames":
        blob, offsets = bytearray(), array("q", [0])
        for path in paths:
            blob += path
            offsets.append(len(blob))
        return cls(np.frombuffer(blob, np.uint8), np.frombuffer(offsets, np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, position: int) -> str:
        offsets = self.offsets.data  # A memoryview is indexed and sliced much faster than an array.
        return os.fsdecode(self.blob.data[offsets[position] : offsets[position + 1]].tobytes())

    def encoded(self) -> Iterator[bytes]:
        """Every name in order, several times faster than by position."""
        offsets = self.offsets.data
        return map(memoryview.tobytes, map(self.blob.data.__getitem__, map(slice, offsets, offsets[1:])))

    def position(self, path: bytes) -> int:
        """How many names sort before `path`."""
        blob, offsets = self.blob.data, self.offsets.data
        return bisect_left(range(len(self)), path, key=lambda at: blob[offsets[at] : offsets[at + 1]].tobytes())

    def in_folder(self, folder: bytes) -> range:
        """The positions of the files below a folder, which are consecutive. "0" is the byte after "/"."""
        return range(self.position(folder + b"/"), self.position(folder + b"0"))

    def ends_with(self, suffixes: Sequence[str]) -> NDArray[np.bool_]:
        """For each name, in any letter case, whether it ends with one of the lower-case suffixes."""
        found = np.zeros(len(self), bool)
        for start in range(0, len(self), _NAMES_AT_ONCE):
            offsets = self.offsets[start : start + _NAMES_AT_ONCE + 1]
            ends, lengths = offsets[1:], np.diff(offsets)
            for suffix in map(os.fsencode, suffixes):
                files = np.flatnonzero(lengths >= len(suffix))
                for back, byte in enumerate(reversed(suffix), 1):
                    files = files[_LOWER_CASE[self.blob[ends[files] - back]] == byte]
                found[start + files] = True
        return found

    def select(self, mask: NDArray[np.bool_]) -> "ListedNames":
        return ListedNames.of(compress(self.encoded(), mask.data) if mask.any() else ())

    def first(self, count: int) -> "ListedNames":
        return ListedNames(self.blob, self.offsets[: count + 1])


@dataclass(frozen=True)
class NumberedNames:
    """DLIO's naming: file number i is `[i % folders]/[prefix]_[i]_of_[count][suffix]`, padded with zeros."""

    prefix: str
    count: int
    folders: int  # 0: the files lie in the root
    suffix: str
    used: int | None = None  # how many of the first files are in use; None: all

    def __len__(self) -> int:
        return self.count if self.used is None else self.used

    def first(self, count: int) -> "NumberedNames":
        return replace(self, used=count)

    def folder_and_number(self, position: int) -> tuple[int, int]:
        if not self.folders:
            return -1, position
        least, fuller = divmod(self.count, self.folders)
        in_fuller = fuller * (least + 1)
        if position < in_fuller:
            folder, place = divmod(position, least + 1)
        else:
            folder, place = divmod(position - in_fuller, least)
            folder += fuller
        return folder, place * self.folders + folder

    def folder_sizes(self) -> NDArray[np.int64]:
        """How many of the used files lie in each folder."""
        least, fuller = divmod(self.count, self.folders)
        ends = np.cumsum(least + (np.arange(self.folders) < fuller))
        return np.diff(np.minimum(ends, len(self)), prepend=0)

    def folder_name(self, folder: int) -> str:
        return str(folder).zfill(len(str(self.folders)))

    def __getitem__(self, position: int) -> str:
        folder, number = self.folder_and_number(position)
        name = f"{self.prefix}_{str(number).zfill(len(str(self.count)))}_of_{self.count}{self.suffix}"
        return f"{self.folder_name(folder)}/{name}" if self.folders else name


Names = ListedNames | NumberedNames
