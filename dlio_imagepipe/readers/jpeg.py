"""JPEG files."""

from collections.abc import Iterable
from typing import BinaryIO

from numpy.typing import NDArray

from ..core.errors import ConfigError
from .base import WriteOptions
from .image import ImageReader
from .image_framing import JPEG_SIGNATURE


class JpegReader(ImageReader):
    name = "jpeg"
    suffixes = (".jpeg", ".jpg", ".jpe", ".jfif")
    photo_encoding = "JPEG"

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(JPEG_SIGNATURE)

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        sample = self._only_sample(samples, labels)
        if not isinstance(sample, bytes):
            raise ConfigError(f"A JPEG file cannot keep a {sample.dtype} array exactly. Choose npy, npz or hdf5.")
        file.write(sample)
