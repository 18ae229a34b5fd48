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
from .image_framing import JPEG_SIGNATURE, PNG_SIGNATURE, is_cmyk, with_extra_png_row, without_metadata
from .image_losses import file_losses
from .layout import Int64s, OpaqueLayout

if TYPE_CHECKING:
    from PIL.Image import Image

# Fields of a PNG's header, which is always its first chunk.
_PNG_BITS, _PNG_COLOUR, _PNG_INTERLACE = slice(24, 25), slice(25, 26), slice(28, 29)
_GREY, _GREY_ALPHA = b"\0", b"\4"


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
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading(path), opener(path) as file:
                return Samples([file.read()])

        yield read

    def _only_sample(self, samples: Iterable[NDArray | bytes], labels: NDArray) -> NDArray | bytes:
        if len(labels) != 1:
            raise ConfigError(f"A {self.name} file holds one image, not {len(labels)}. Set num_samples_per_file=1.")
        (sample,) = samples
        return sample


def is_image(data: bytes) -> bool:
    return data.startswith((JPEG_SIGNATURE, PNG_SIGNATURE))


def is_16_bit(data: bytes) -> bool:
    return data.startswith(PNG_SIGNATURE) and data[_PNG_BITS] == b"\x10"


def has_deep_channels(data: bytes) -> bool:
    """Whether a PNG has several channels of 16 bits. Pillow keeps 16 bits only of a lone channel."""
    return is_16_bit(data) and data[_PNG_COLOUR] != _GREY


def own_kind(data: bytes) -> SampleSpec:
    """How an image arrives with `keep_depth`."""
    is_grey = data.startswith(PNG_SIGNATURE) and data[_PNG_COLOUR] in (_GREY, _GREY_ALPHA)
    return SampleSpec(np.dtype("u2" if is_16_bit(data) else "u1"), (None, None) if is_grey else (None, None, 3), True)


def kind_in_words(kind: SampleSpec) -> str:
    return f"{8 * kind.dtype.itemsize}-bit {'grey' if len(kind.shape) == 2 else 'RGB'}"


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
    height, width = check_image(data, path)
    with reading(path, SyntaxError, ValueError, EOFError):
        if data.startswith(JPEG_SIGNATURE):
            image = _decode_jpeg(data, height, width)
        else:
            image = _decode_png(without_metadata(data), path)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
            from PIL.Image import fromarray

            image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image if image.mode == "RGB" else image.convert("RGB")


def decode_own_kind(data: bytes, path: str) -> NDArray:
    """Pixels as `own_kind` describes them, without alpha."""
    kind = own_kind(data)
    if kind == IMAGE_SPEC:
        return np.asarray(decode_image(data, path))
    check_image(data, path, png_rows=has_deep_channels(data))
    with reading(path, SyntaxError, ValueError, EOFError, RuntimeError):
        if has_deep_channels(data):
            from imagecodecs import png_decode

            return png_decode(without_metadata(data))[..., 0 if len(kind.shape) == 2 else slice(3)]
        image = _decode_png(without_metadata(data), path)
        return np.asarray(image if is_16_bit(data) else image.convert("L"), kind.dtype)


def _decode_jpeg(data: bytes, height: int, width: int) -> "Image":
    """One call of Pillow's decoder. `Image.open` would parse the header again, and feed the file in small pieces."""
    from PIL.Image import frombytes

    mode, stored_mode = ("CMYK", "CMYK;I") if is_cmyk(data) else ("RGB", "RGB")  # JPEG files hold CMYK inverted
    return frombytes(mode, (width, height), data, "jpeg", stored_mode, "")


def _decode_png(data: bytes, path: str) -> "Image":
    """Pillow stops at the last row, before the zlib checksum. Declaring one more row makes it read on to the end."""
    from PIL.Image import Resampling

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
    return image


def _load_png(data: bytes) -> "Image":
    """Not by `Image.open`, whose size limit is a global of the user's program."""
    from PIL.PngImagePlugin import PngImageFile

    image = PngImageFile(io.BytesIO(data))
    image.load()
    return image
