"""What opening a file told of it, and the warnings that take all of a dataset's files to judge."""

import dataclasses
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...readers.base import SampleSpec
from ...readers.layout import Words
from .table import Index


@dataclass(frozen=True)
class Found:
    file: int
    error: str | None = None
    count: int = 0
    stamp: int = 0
    size: int = 0
    words: Words = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    spec: SampleSpec | None = None
    labels: NDArray[np.int64] | None = None
    library_reason: str | None = None
    linked_files: tuple[str, ...] = ()
    label_files: tuple[str, ...] = ()

    def bytes_to_send(self) -> int:
        arrays = self.words.nbytes + (0 if self.labels is None else self.labels.nbytes)
        return 1024 + arrays + sum(map(len, self.linked_files))


def master_guesses(index: Index, every: list[Found], kept: list[Found]) -> Iterator[str]:
    """Master files stand in for the data files beside them, which is right if they present each value once."""
    masters = [one for one in kept if one.linked_files]
    if not masters:
        return
    linked = {path for one in masters for path in one.linked_files}
    inside = [one for one in every if one.count and os.path.realpath(index.path(one.file)) in linked]
    stored, presented = _values([one for one in inside if not one.linked_files]), _values(masters)
    are_repeated = len(masters) > 1 and len(inside) == len(linked) and 0 < 2 * stored <= presented
    if presented < stored or (are_repeated and sum(len(one.linked_files) for one in masters) > len(linked)):
        yield (
            f"Master files such as {index.path(masters[0].file)} are read in place of the data files beside them, but "
            f"present {presented / stored:.0%} as much data as those hold. Give the file or the list that you mean."
        )


def _values(files: list[Found]) -> int:
    return sum(one.count * math.prod(side or 1 for side in one.spec.shape) for one in files if one.spec)


def empty_file_guesses(index: Index, found: list[Found]) -> Iterator[str]:
    if empty := [one.file for one in found if not one.count and not one.error]:
        yield (
            f"Files that hold no samples are left out ({len(empty):,}, such as {index.path(empty[0])}). Their writing "
            "may have failed. Remove them, or give a list of the other files as source=."
        )


def unlabelled_guesses(index: Index, kept: list[Found]) -> Iterator[str]:
    unlabelled = [one.file for one in kept if one.labels is None]
    if 0 < len(unlabelled) < len(kept):
        yield (
            f"Only some files hold labels. The others ({len(unlabelled):,}, such as {index.path(unlabelled[0])}) get "
            "their class folder's, or -1. Give all labels with label_file=."
        )
