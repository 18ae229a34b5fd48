"""A TIFF file's pages, as tifffile parses them, with the checks that it leaves out. tifffile is imported late.

tifffile's own `pages` and `series` are not used. They take a cut chain of pages for a short one, and open the other
files that OME metadata names.
"""

import math
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...core.limits import MAX_DEFLATE_RATIO
from ...storage.failures import BadFile, check_extent, damaged
from ..layout import Filter, Int64s

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Codec(NamedTuple):
    filters: tuple[int, ...]
    most_growth: int  # how many bytes one stored byte can stand for
    takes_predictor: bool


# Those of the engine, by the Compression tag. native/engine/codecs/tiff.cc has the same.
CODECS = {
    1: Codec((), 1, False),
    5: Codec((Filter.LZW,), 2560, True),
    8: Codec((Filter.ZLIB,), MAX_DEFLATE_RATIO, True),
    32773: Codec((Filter.PACKBITS,), 64, False),
    32946: Codec((Filter.ZLIB,), MAX_DEFLATE_RATIO, True),
    50000: Codec((Filter.ZSTD,), 32768, True),
}
# tifffile leaves out a tag that it cannot parse. Without one of these, it would give other values than were stored.
_PIXEL_TAGS = frozenset((256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 284, 317, 322, 323, 324, 325, 339))
_COMPLEX_INTEGERS = 5  # a SampleFormat


def parsed(file: BinaryIO) -> Any:
    import tifffile

    if not (head := file.read(4)).startswith(SIGNATURES):
        found = f"starts with {head!r}" if head else "is empty"
        raise BadFile(f"is no TIFF image: it {found}. Convert or remove the file.")
    # The flags keep tifffile from walking through the pages by itself.
    tiff = tifffile.TiffFile(file, name="TIFF", offset=0, is_lsm=False, is_ndpi=False, is_scanimage=False)
    if not tiff.pages:
        raise damaged("its first page is missing")
    return tiff


def page_at(tiff: Any, offset: int) -> Any:
    import tifffile

    if offset == tiff.pages.first.offset:
        return tiff.pages.first
    tiff.filehandle.seek(offset)
    return tifffile.TiffPage(tiff, index=1)  # the index only tells it from the first


def all_pages(tiff: Any) -> Iterator[Any]:
    file, form, offset = tiff.filehandle, tiff.tiff, tiff.pages.first.offset
    seen: set[int] = set()
    pieces = 0
    while offset:
        if offset in seen or offset >= file.size:
            raise damaged(f"page {len(seen)} {'is an earlier one again' if offset in seen else 'lies past its end'}")
        seen.add(offset)
        page = page_at(tiff, offset)
        file.seek(offset)
        (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
        if not count:  # zeros would else pass for a last page of no size, and hide those after it
            raise damaged(f"page {len(seen) - 1} has no tags, as if zeroed")
        *codes, offset = struct.unpack(
            tiff.byteorder + f"H{form.tagsize - 2}x" * count + form.offsetformat[1],
            file.read(count * form.tagsize + form.offsetsize),
        )
        if lost := [code for code in _PIXEL_TAGS.intersection(codes) if code not in page.tags]:
            raise damaged(f"the tag {min(lost)} of page {len(seen) - 1} cannot be read")
        if (pieces := pieces + len(page.dataoffsets)) > file.size:  # pages that share a table could fill the memory
            raise damaged("it has more strips or tiles than bytes")
        yield page


def piece_table(page: Any) -> Int64s:
    """The offset and the size of each strip or tile. tifffile would fill in those that are missing."""
    if page.dtype is None or page.sampleformat == _COMPLEX_INTEGERS:
        raise BadFile(f"has samples of {page.bitspersample} bits in format {page.sampleformat}, which cannot be read.")
    check_extent("a page", page.nbytes)
    check_extent("a tile", math.prod(page.chunks) * page.dtype.itemsize)
    if not page.nbytes or not len(page.dataoffsets) == len(page.databytecounts) == math.prod(page.chunked):
        raise damaged(f"its strips or tiles do not fit a page of shape {page.shape}")
    table = np.array([page.dataoffsets, page.databytecounts], np.int64).T
    written = table[table.any(axis=1)]  # a sparse file leaves tiles out
    if written.min(initial=1) < 1 or not (page.is_tiled or len(written) == len(table)):
        raise damaged("a strip or tile has no offset or no size")
    check_within_file(page, max(map(sum, written.tolist()), default=0))
    if len(written) == len(table) and page.compression in CODECS and has_whole_bytes(page) and not page.is_subsampled:
        stored = int(table[:, 1].sum())
        if stored * CODECS[page.compression].most_growth < page.nbytes:
            raise damaged(f"{stored:,} bytes cannot hold a page of {page.nbytes:,}")
    return table


def check_within_file(page: Any, end: int) -> None:
    if end > (size := page.parent.filehandle.size):
        raise damaged(f"its pages need {end:,} bytes, and it has {size:,}")


def has_whole_bytes(page: Any) -> bool:
    return page.bitspersample == 8 * page.dtype.itemsize


def is_planar(page: Any) -> bool:
    """Whether each channel is stored apart, so that tifffile gives the channels first."""
    return page.axes.startswith("S")
