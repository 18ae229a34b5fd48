"""What JPEG and PNG share. An image is recognised by its content, so either reader takes both."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError, DataError
from ..storage.failures import BadFile, damaged, reading
from .base import IMAGE_SPEC, Description, Opener, Reader, ReadOptions, ReadSamples, Samples, SampleSpec
from .image_framing import JPEG_SIGNATURE, PNG_SIGNATURE, with_extra_png_row, without_metadata
from .image_losses import file_losses
from .layout import OpaqueLayout, Words

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG_BITS, _PNG_INTERLACE = slice(24, 25), slice(28, 29)  # in the file, whose first chunk is its header


class ImageReader(Reader):
    one_sample_a_file = True
    is_image_file = True
    engine_parser = "image"
    reads_urls = True
    framework_reader = "file"
    stores_labels = False
    other_names = r"(?is).*\.(jpeg|jpg|jpe|jfif|png)"

    def __init__(self, options: ReadOptions = ReadOptions(), spec: SampleSpec | None = None) -> None:  # noqa: B008
        super().__init__(options, IMAGE_SPEC)

    def describe(self, path: str) -> Description:
        return Description(OpaqueLayout(count=1), IMAGE_SPEC)

    def content_warnings(self, paths: Sequence[str]) -> tuple[str, ...]:
        return file_losses(paths)

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Words | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading(path), opener(path) as file:
                return Samples([file.read()])

        yield read

    def _only(self, samples: Iterable[NDArray | bytes], labels: NDArray) -> NDArray | bytes:
        if len(labels) != 1:
            raise ConfigError(f"A {self.name} file holds one image, not {len(labels)}. Set num_samples_per_file=1.")
        (sample,) = samples
        return sample


def is_image(data: bytes) -> bool:
    return data.startswith((JPEG_SIGNATURE, PNG_SIGNATURE))


def is_16_bit(data: bytes) -> bool:
    return data.startswith(PNG_SIGNATURE) and data[_PNG_BITS] == b"\x10"


def check_image(data: bytes, path: str, *, png_rows: bool = False) -> tuple[int, int]:
    """Refuses what the engine would, and gives the height and width. A PNG is inflated only with `png_rows`."""
    from .. import _engine

    with reading(path):
        if not is_image(data):
            found = f"starts with {data[:8]!r}" if data else "is empty"
            raise BadFile(f"is neither a JPEG nor a PNG image: it {found}. Convert or remove the file.")
        try:
            return _engine.check_image(data, png_rows)
        except DataError as error:
            raise _as_bad_file(str(error)) from None


def _as_bad_file(cause: str) -> BadFile:
    """Rewords an error of the engine, which follows "PATH: ", so that it follows the bare path."""
    if cause.startswith("it is "):
        return BadFile(f"{cause.removeprefix('it ')}.")
    if "the limit" in cause:
        return BadFile(f"is past the limit of what is decoded: {cause}. Convert or remove the file.")
    return damaged(cause)


def decode_image(data: bytes, path: str) -> "Image":
    """RGB pixels: alpha dropped, 16 bits cut to their high byte, EXIF orientation ignored."""
    check_image(data, path)
    with reading(path, SyntaxError, ValueError, EOFError):
        bare = without_metadata(data)
        image = _decode_jpeg(bare) if data.startswith(JPEG_SIGNATURE) else _decode_png(bare, path)
        return image if image.mode == "RGB" else image.convert("RGB")


# Pillow's plug-in classes are used in place of `Image.open`, whose size limit is a global of the user's program.
def _decode_jpeg(data: bytes) -> "Image":
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(io.BytesIO(data))
    image.load()
    return image


def _decode_png(data: bytes, path: str) -> "Image":
    """Pillow stops at the last row, before the zlib checksum. Declaring one more row makes it read on to the end."""
    from PIL.Image import Resampling, fromarray

    image = None
    with suppress(OSError):
        if data[_PNG_INTERLACE] == b"\0":
            taller = _load_png(with_extra_png_row(data))
            size = (taller.width, taller.height - 1)
            image = taller.resize(size, Resampling.NEAREST, (0, 0, *size))  # `crop` would apply Pillow's size limit
    # Where the deflate stream ends early, Pillow leaves the remaining rows zero and reports nothing.
    if image is None or not any(image.crop((0, image.height - 1, image.width, image.height)).tobytes()):
        check_image(data, path, png_rows=True)
        image = image or _load_png(data)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
        return fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _load_png(data: bytes) -> "Image":
    from PIL.PngImagePlugin import PngImageFile

    image = PngImageFile(io.BytesIO(data))
    image.load()
    return image
