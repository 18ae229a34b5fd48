"""The layouts of all files, packed into a few arrays. native/engine/layout.cc unpacks them.

Files with equal layouts share one. Whole, an array's layout would still take 100 to 130 bytes a sample in files of two
samples, where the index may take 40. So the short layouts of one family are stored as a table with a column a byte:

- `words` holds the first of them as a template, then the number of columns that vary, then those columns.
- A file's patch holds the template's length in words, as one byte, and then the file's own byte in each such column.
"""

from collections import defaultdict
from collections.abc import Sequence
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
    """Where the samples of each file lie. A file's words may be followed by other files'."""

    first_ids: NDArray[np.int64]  # of each file, and then the number of samples
    words: Int64s  # the whole layouts, back to back
    starts: NDArray[np.int64]  # in `words`, of each file's layout or template
    patches: NDArray[np.uint8] | None = None
    patch_starts: NDArray[np.uint32] | None = None  # in `patches`; 0 for a file without one

    @classmethod
    def packed(cls, counts: Sequence[int], layouts: Sequence[Int64s]) -> "Layouts":
        words, patches = _UniqueBytes(), _UniqueBytes()
        patches.add(_NO_PATCH)
        starts, patch_starts = np.zeros(len(layouts) + 1, np.int64), np.zeros(len(layouts), np.uint32)
        families = defaultdict(list)
        for file, (count, layout) in enumerate(zip(counts, layouts, strict=True)):
            if _CHEAP_WORDS_A_SAMPLE * count < len(layout) <= _MAX_WORDS_PATCHED:
                families[family(layout)].append(file)
            else:
                starts[file] = words.add(layout.tobytes())
        for files in families.values():
            template, table = layouts[files[0]], np.array([layouts[file] for file in files]).view(np.uint8)
            columns = np.flatnonzero(table.min(axis=0) != table.max(axis=0))
            if not len(columns):
                starts[files] = words.add(template.tobytes())
            elif patches.size + len(files) * (1 + len(columns)) > _LAST_PATCH_START:
                starts[files] = [words.add(row.tobytes()) for row in table]
            else:
                starts[files] = words.add(np.concatenate([template, [len(columns)], columns]).tobytes())
                patch_starts[files] = [patches.add(bytes([len(template)]) + row.tobytes()) for row in table[:, columns]]
        starts[-1] = words.size
        whole = cls(np.cumsum([0, *counts], dtype=np.int64), words.joined().view(np.int64), starts // 8)
        return replace(whole, patches=patches.joined(), patch_starts=patch_starts) if patch_starts.any() else whole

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
