"""The layouts of all files, packed into a few arrays. native/engine/layout.cc unpacks them.

Files with equal layouts share one. A short layout is stored as a patch to a similar one: whole, an array's layout would
take 100 to 130 bytes a sample in files of two samples, where the index may take 40.

A patch starts with the number of words, in one byte. Each eight words then have a byte whose bits tell which of them
differ, followed by the XOR of each such pair as a LEB128 varint.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...readers.layout import Int64s, family

# A patch is applied at each access, so a layout stays whole if it is long, or if it is small for its samples.
_MAX_WORDS_PATCHED = 128
_CHEAP_WORDS_A_SAMPLE = 2
_LAST_PATCH_START = 2**32 - 1
_NO_PATCH = b"\0"


@dataclass(frozen=True)
class Layouts:
    first_ids: NDArray[np.int64]  # of each file, and then the number of samples
    words: Int64s  # the whole layouts, back to back
    starts: NDArray[np.int64]  # in `words`, of each file's layout or of the one that its patch applies to
    patches: NDArray[np.uint8] | None = None
    patch_starts: NDArray[np.uint32] | None = None  # in `patches`; 0 for a file without one

    @classmethod
    def packed(cls, counts: Sequence[int], layouts: Iterable[Int64s]) -> "Layouts":
        bases, patches = _UniqueBytes(), _UniqueBytes()
        patches.add(_NO_PATCH)
        first_of_family: dict[object, Int64s] = {}
        starts, patch_starts = [], []
        for count, layout in zip(counts, layouts, strict=True):
            base = layout
            if _CHEAP_WORDS_A_SAMPLE * count < len(layout) <= _MAX_WORDS_PATCHED and patches.size <= _LAST_PATCH_START:
                base = first_of_family.setdefault(family(layout), layout)
            starts.append(bases.add(base.tobytes()))
            patch_starts.append(0 if base is layout else patches.add(_patch(base, layout)))
        words = bases.joined().view(np.int64)
        word_starts = np.array([*starts, bases.size], np.int64) // words.itemsize
        whole = cls(np.cumsum([0, *counts], dtype=np.int64), words, word_starts)
        if not any(patch_starts):
            return whole
        return replace(whole, patches=patches.joined(), patch_starts=np.array(patch_starts, np.uint32))

    def first(self, count: int) -> "Layouts":
        return replace(self, first_ids=self.first_ids[: count + 1], starts=self.starts[: count + 1])

    def of_file(self, file: int) -> Int64s:
        base = self.words[self.starts[file] :]
        if self.patches is None or self.patch_starts is None or not self.patch_starts[file]:
            return base
        from ..._engine import patched_layout

        return patched_layout(base, self.patches[self.patch_starts[file] :])


class _UniqueBytes:
    """Byte strings back to back, each stored once."""

    def __init__(self) -> None:
        self._start_of: dict[bytes, int] = {}
        self.size = 0

    def add(self, item: bytes) -> int:
        start = self._start_of.setdefault(item, self.size)
        if start == self.size:
            self.size += len(item)
        return start

    def joined(self) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(self._start_of), np.uint8)


def _patch(base: Int64s, layout: Int64s) -> bytes:
    changes = (base ^ layout).view(np.uint64).tolist()
    if not any(changes):
        return _NO_PATCH
    patch = bytearray([len(changes)])
    for start in range(0, len(changes), 8):
        eight = changes[start : start + 8]
        patch.append(sum(1 << bit for bit, change in enumerate(eight) if change))
        for change in eight:
            while change:
                patch.append(change & 0x7F | (0x80 if change > 0x7F else 0))
                change >>= 7
    return bytes(patch)
