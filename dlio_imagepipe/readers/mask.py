"""Images as targets. They keep their stored numbers, where a sample would become RGB."""

import io
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..storage.failures import BadFile, reading
from .image import check_image, has_deep_channels, is_16_bit
from .image_framing import PNG_SIGNATURE, without_metadata

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile


def decode_mask(data: bytes, path: str) -> NDArray:
    """Palette indices and grey values have two axes, and colours three."""
    check_image(data, path, png_rows=data.startswith(PNG_SIGNATURE))
    with reading(path, SyntaxError, ValueError, EOFError):
        if has_deep_channels(data):
            raise BadFile("has several channels of 16 bits, which a PNG target cannot keep. Store it as TIFF or NPY.")
        pixels = np.asarray(_opened(data))
    if pixels.dtype == bool:  # Pillow stores true as 255, which other libraries do not expect of a bool.
        return pixels.view(np.uint8) != 0
    return pixels.astype(np.uint16, copy=False) if is_16_bit(data) else pixels


def image_sides(data: bytes, path: str) -> tuple[int, int]:
    """The height and width, from the header alone."""
    with reading(path, SyntaxError, ValueError, EOFError):
        width, height = _opened(data).size
    return height, width


def _opened(data: bytes) -> "ImageFile":
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    return (PngImageFile if data.startswith(PNG_SIGNATURE) else JpegImageFile)(io.BytesIO(without_metadata(data)))
