"""A dataset's files with their labels, in the form in which every step of indexing caches them."""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..names import ListedNames

Arrays = dict[str, NDArray[Any]]


def pack_names(paths: Iterable[bytes]) -> Arrays:
    blob, offsets = bytearray(), array("q", [0])
    for path in paths:
        blob += path
        offsets.append(len(blob))
    return {"blob": np.frombuffer(blob, np.uint8), "offsets": np.frombuffer(offsets, np.int64)}


def listed_names(arrays: Arrays) -> ListedNames:
    return ListedNames(arrays["blob"], arrays["offsets"])


def name_bytes(names: ListedNames) -> Iterator[bytes]:
    """Every name in order, several times faster than by position."""
    blob, offsets = names.blob.data, names.offsets.data
    for position in range(len(names)):
        yield bytes(blob[offsets[position] : offsets[position + 1]])
