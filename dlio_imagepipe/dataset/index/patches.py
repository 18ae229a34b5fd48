"""A short layout as its difference from another of the same length. native/engine/layout.cc applies it.

A patch is the number of words, in one byte. Then, for each eight words, comes a byte whose bits tell which of them
differ, and for each that does, the XOR of the two words as a LEB128 varint.
"""

import numpy as np

from ...readers.example import varint_bytes
from ...readers.layout import Words

_MOST_WORDS = 128
_CHEAP_WORDS_A_SAMPLE = 2
NO_PATCH = b"\0"


def is_worth_patching(layout: Words, count: int) -> bool:
    """A patch is applied at each access, so layouts that are long, or small for their `count` samples, stay whole."""
    return _CHEAP_WORDS_A_SAMPLE * count < len(layout) <= _MOST_WORDS


def patch_between(base: Words, layout: Words) -> bytes:
    changes = (base ^ layout).view(np.uint64).tolist()
    if not any(changes):
        return NO_PATCH
    patch = bytearray([len(changes)])
    for place, change in enumerate(changes):
        if place % 8 == 0:
            mask_at = len(patch)
            patch.append(0)
        if change:
            patch[mask_at] |= 1 << place % 8
            patch += varint_bytes(change)
    return bytes(patch)
