"""TIFF files: one page, or a stack of them."""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ...storage import open_file
from ...storage.failures import BadFile, reading
from ..arrays import SampledArray, raw_bytes, uniform_samples
from ..base import Description, Findings, Opener, Reader, ReadSamples, Samples, WriteOptions
from ..choice import option
from ..layout import Int64s, reader_words
from .pages import SIGNATURES, is_planar, page_at, parsed
from .stack import Stack, Survey

_PHOTOMETRIC_NOTES = {0: "is min-is-white", 3: "has a palette"}
_CLASSIC_BYTES = 3 << 30  # of samples; tags and incompressible data need room too below the format's 4 GiB


class TiffReader(Reader):
    name = "tiff"
    suffixes = (".tiff", ".tif", ".btf", ".tf8")
    yields_to_other_formats = True
    engine_parser: ClassVar[str | None] = "tiff"
    described_lazily = True
    reads_urls = True
    library = "tifffile"
    stores_labels = False
    compressions = ("none", "gzip", "zstd")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(SIGNATURES)

    def infer_options(self, path: str) -> "TiffReader":
        with _reading(path), open_file(path) as file:
            if self.options.key is not None or self.options.label_key:
                raise BadFile("is a TIFF file, whose pages have no names. Leave key and label_key unset.")
            found = Survey(parsed(file))
            array = self._array(found.page, found.stack)
        asked, page, sides = self.options.sample_axis, found.page, found.stack.sides
        kind = _LibraryTiffReader if found.library_reason else TiffReader
        reader = kind(replace(self.options, sample_axis=array.axis, label_key=None), array.dataset_spec)
        guesses = []
        if asked == "auto" and (len(sides) > 1 or found.axes in ("C", "Z")):
            guesses.append(
                f"is read as {array.count:,} samples of shape {array.sample_shape}, but its stack has the axes "
                f"{found.axes}. Set {option('sample_axis', None)} if it is one sample, or name the samples' axis."
            )
        if (note := _PHOTOMETRIC_NOTES.get(page.photometric)) and not page.is_imagej:  # ImageJ's is only for display
            guesses.append(f"{note}, which is not applied: samples hold the stored numbers.")
        return reader.with_findings(path, Findings(guesses))

    def describe(self, path: str) -> Description:
        with _reading(path), open_file(path) as file:
            found = Survey(parsed(file))
            array = self._array(found.page, found.stack)
            return Description(
                found.layout(array), array.spec, None, found.library_reason, found.details(), warning=found.warning
            )

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with _reading(path):
                numbers = page_numbers[array.selection(first, count)]
                pages = np.empty((numbers.size, *page.shape), page.dtype)
                for number, out in zip(numbers.ravel().tolist(), pages, strict=True):
                    stack.read_page(page, number, out)
                pages = np.moveaxis(pages, 1, -1) if is_planar(page) else pages
                return Samples(array.samples_first(pages.reshape(*numbers.shape, *pages.shape[1:])))

        with ExitStack() as closing:
            with _reading(path):
                tiff = parsed(closing.enter_context(opener(path)))
                if layout is None or (words := reader_words(layout)) is None:
                    found = Survey(tiff)
                    page, stack = found.page, found.stack
                else:
                    stack = Stack.of_words(words)
                    page = page_at(tiff, int(stack.directories[0]))
                array = self._array(page, stack)
                array.check_matches(self.spec)
                if layout is None and array.count != 1:
                    raise BadFile(
                        f"holds {array.count:,} samples, but the dataset is read as one sample a file. Set "
                        f"{option('sample_axis', 0)} to count each file's pages, and give no num_samples_per_file."
                    )
                page_numbers = np.arange(math.prod(stack.sides)).reshape(array.shape[: -len(page.shape)])
            yield read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        import tifffile

        head, arrays = uniform_samples(samples, len(labels), self.name)
        if head.ndim < 2:
            raise ConfigError(f"A TIFF page has a height and a width, but the samples have the shape {head.shape}.")
        shape = head.shape[:-1] if head.ndim > 2 and head.shape[-1] == 1 else head.shape  # grey has no channel axis
        has_channels = len(shape) > 2 and shape[-1] in (3, 4)
        page_shape = shape[-2 - has_channels :]
        pages = (page for array in arrays for page in array.reshape(-1, *page_shape))
        compression = {"none": None, "gzip": "zlib", "zstd": "zstd"}[options.compression]
        tifffile.imwrite(
            tifffile.FileHandle(file, name="TIFF"),  # a temporary file has no name that tifffile could use
            pages if compression else (bytes(raw_bytes(page)) for page in pages),  # NumPy's writes would lose the errno
            shape=(len(labels), *shape),
            dtype=head.dtype,
            bigtiff=len(labels) * head.nbytes > _CLASSIC_BYTES,
            photometric="rgb" if has_channels else "minisblack",
            planarconfig="contig" if has_channels else None,
            compression=compression,
            compressionargs={"level": options.compression_level} if compression else None,
            maxworkers=1,
        )

    def _array(self, page: Any, stack: Stack) -> SampledArray:
        """The stack's axes, then a page's with its channels last. A lone page that is the sample has no more."""
        axis, sides = self.options.sample_axis, stack.sides
        page_shape = (*page.shape[1:], page.shape[0]) if is_planar(page) else page.shape
        shape = page_shape if axis is None and sides == (1,) else (*sides, *page_shape)
        array = SampledArray.checked(page.dtype, shape, axis)
        if array.axis is not None and array.axis >= len(sides):
            raise BadFile(f"has the shape {shape}, so sample_axis={axis} would cut its pages. Choose an earlier axis.")
        return array


class _LibraryTiffReader(TiffReader):
    """For files that only tifffile decodes. It reads one of one sample at once, and the engine does not try first."""

    engine_parser = None
    described_lazily = False


def _reading(path: str) -> AbstractContextManager[None]:
    """A damaged tag gives tifffile a value of any type, so it fails in many ways."""
    errors = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError, RuntimeError)
    return reading(path, *errors, SyntaxError, struct.error, zlib.error)
