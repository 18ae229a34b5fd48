"""Which of a TIFF file's pages are samples, and where their strips or tiles lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...storage.failures import BadFile
from ..arrays import SampledArray
from ..layout import BY_CHANNEL, SHORT_CHUNK, ArrayLayout, Filter, Int64s, OpaqueLayout
from .axes import declared_axes, may_have_untagged_pages, stands_for_a_series
from .pages import CODECS, all_pages, check_within_file, has_whole_bytes, is_planar, page_at, piece_table


@dataclass(frozen=True)
class Stack:
    """The pages that are samples. The index keeps it, since finding them takes longer than reading one."""

    sides: tuple[int, ...]  # such as time, depth and channel
    directories: Sequence[int] | Int64s  # the offset of each page's tags. With only one, all pages lie back to back

    def words(self) -> tuple[int, ...]:
        return (len(self.sides), len(self.directories), *self.sides, *self.directories)

    @classmethod
    def of_words(cls, words: Int64s) -> "Stack":
        return cls(tuple(words[2 : 2 + words[0]].tolist()), words[2 + words[0] :][: words[1]])

    def read_page(self, first_page: Any, number: int, out: NDArray) -> None:
        tiff = first_page.parent
        if number and len(self.directories) == 1:
            tiff.filehandle.seek(first_page.dataoffsets[0] + number * first_page.nbytes)
            tiff.filehandle.read_array(first_page.dtype.newbyteorder(tiff.byteorder), first_page.size, out=out)
        else:
            page = page_at(tiff, int(self.directories[number])) if number else first_page
            page.asarray(out=out, maxworkers=1)


class Survey:
    """What a walk through all of a file's pages finds. The largest pages are the stack, and others are left out."""

    def __init__(self, tiff: Any) -> None:
        self.page: Any = None  # the stack's first
        self._tables: list[Int64s] = []  # for each page, the offset and the size of each strip or tile
        self._is_uniform = True
        directories: list[int] = []
        full_pages = 0
        for page in all_pages(tiff):
            if page.is_reduced or page.is_mask:
                continue
            full_pages += 1
            if self.page is None or page.imagelength * page.imagewidth > self.page.imagelength * self.page.imagewidth:
                self.page, self._tables, self._is_uniform, directories = page, [], True, []
            if (page.shape, page.dtype) == (self.page.shape, self.page.dtype):
                self._tables.append(piece_table(page))
                self._is_uniform &= page.hash == self.page.hash
                directories.append(page.offset)
                if page is not tiff.pages.first and (stands_for_a_series(page) or stands_for_a_series(self.page)):
                    raise BadFile("has several series, and not all their pages have tags. Write it without truncate.")
        if self.page is None:
            raise BadFile("has no page other than thumbnails and masks. Replace or remove the file.")
        self.warning = None
        if left_out := full_pages - len(directories):
            self.warning = (
                f"has pages of several sizes or types. Those of shape {self.page.shape} and type {self.page.dtype} are "
                f"read, and {left_out:,} more left out. If these are samples too, store them in files of their own."
            )
        declared, count = declared_axes(tiff.pages.first), len(directories)
        sides = [side for _, side in declared]
        if count == 1 and self.page.is_final and may_have_untagged_pages(self.page):
            start, stated = self.page.dataoffsets[0], max(math.prod(sides), 1)
            end = start + stated * self.page.nbytes
            if not start < self.page.offset < end:  # else it was split off a stack, and kept that one's metadata
                check_within_file(self.page, end)
                count = stated
        if count == 1 or math.prod(sides) != count or min(sides) < 1:
            declared = [("I", count)]
        self.axes = "".join(letter for letter, _ in declared)
        self.stack = Stack(tuple(side for _, side in declared), directories)

    @property
    def library_reason(self) -> str | None:
        page = self.page
        if not (codec := CODECS.get(page.compression)):
            return f"{_name(page.compression)} compression"
        usual_predictor = {"u": 2, "i": 2, "f": 3}.get(page.dtype.kind) if codec.takes_predictor else None
        reasons = {
            "pages that are stored in different ways": not self._is_uniform,
            "an unusual predictor": page.predictor not in (1, usual_predictor),
            "packed or reversed bits": not has_whole_bytes(page) or page.fillorder != 1,
            "subsampled colour": page.is_subsampled,
            "a value for missing tiles": page.nodata != 0 and not all(table.all() for table in self._tables),
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def details(self) -> dict[str, str]:
        page = self.page
        pieces = f"tiles of {page.tilelength} x {page.tilewidth}" if page.is_tiled else "strips"
        return {
            "pages": " x ".join(map(str, self.stack.sides)) + f" ({self.axes})" * bool(self.axes.strip("IQ")),
            "stored as": f"{_name(page.photometric)}, {'planar ' * is_planar(page)}{pieces}",
            "compression": _name(page.compression) + " with a predictor" * (page.predictor != 1),
        }

    def layout(self, array: SampledArray) -> ArrayLayout | OpaqueLayout:
        if not self._is_uniform:
            return OpaqueLayout(array.count, array.sample_bytes)
        page, stack, by_library = self.page, self.stack, self.library_reason is not None
        if page.is_final and all(map(_is_one_range, self._tables)):
            starts = np.array([table[0, 0] for table in self._tables])
            if (np.diff(starts) == page.nbytes).all():
                stack = replace(stack, directories=[page.offset])
            chunk_shape, chunks = self._whole_pages(array, stack, starts)
        else:
            chunk_shape, chunks = self._strips_or_tiles()
        return ArrayLayout(
            page.dtype.newbyteorder(page.parent.byteorder),
            array.shape,
            array.axis,
            (1,) * (len(array.shape) - len(chunk_shape)) + chunk_shape,
            chunks.reshape(-1, 3),
            () if by_library else self._filters(),
            by_library=by_library,
            reader_words=stack.words(),
        )

    def _filters(self) -> tuple[int, ...]:
        page = self.page
        differences = {1: (), 2: (Filter.DIFFERENCES,), 3: (Filter.FLOAT_DIFFERENCES,)}[page.predictor]
        return (*(step + BY_CHANNEL * ("S" in page.axes) for step in differences), *CODECS[page.compression].filters)

    def _whole_pages(self, array: SampledArray, stack: Stack, starts: Int64s) -> tuple[tuple[int, ...], Int64s]:
        """Uncompressed strips that follow each other are one chunk, and so are such pages. The index stays small."""
        page, count, planes = self.page, math.prod(stack.sides), self.page.shaped[0]
        if len(stack.directories) == 1:
            if planes == 1 and not array.axis:
                return array.shape, np.array([starts[0], count * page.nbytes, 0])
            starts = starts[0] + page.nbytes * np.arange(count)
        size = page.nbytes // planes
        chunks = np.stack(np.broadcast_arrays(starts[:, np.newaxis] + size * np.arange(planes), size, 0), axis=-1)
        return (*page.shape[1:], 1) if is_planar(page) else page.shape, chunks

    def _strips_or_tiles(self) -> tuple[tuple[int, ...], Int64s]:
        page = self.page
        planes, depth, height, width, channels = page.shaped
        chunks = np.pad(np.stack(self._tables), [(0, 0), (0, 0), (0, 1)])
        if page.is_tiled:
            sides = (page.tiledepth, page.tilelength, page.tilewidth)
        else:
            sides = (1, page.rowsperstrip, width)
            chunks.reshape(-1, math.ceil(height / page.rowsperstrip), 3)[:, -1, 2] = SHORT_CHUNK
        chunks = chunks.reshape(len(self._tables), planes, -1, 3).swapaxes(1, 2)  # planes become the last axis
        return sides[depth == 1 :] + (channels,) * ("S" in page.axes), chunks


def _is_one_range(table: Int64s) -> bool:
    return bool(table.all() and (np.diff(table[:, 0]) == table[:-1, 1]).all())


def _name(tag_value: Any) -> str:
    return getattr(tag_value, "name", str(tag_value))
