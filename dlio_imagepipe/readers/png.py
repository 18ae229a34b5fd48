"""PNG files."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from .base import WriteOptions
from .image import ImageReader
from .image_framing import PNG_SIGNATURE


class PngReader(ImageReader):
    name = "png"
    suffixes = (".png",)
    photo_encoding = "PNG"

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(PNG_SIGNATURE)

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        from PIL import Image

        sample = self._only_sample(samples, labels)
        if isinstance(sample, bytes):
            file.write(sample)
            return
        if sample.dtype != np.uint8 or sample.ndim < 2 or sample.shape[2:] not in ((), (3,)):
            raise ConfigError(
                f"A PNG image holds grey or RGB uint8 pixels, not {sample.dtype} of shape {sample.shape}. "
                "Choose npy, npz or hdf5."
            )
        Image.fromarray(sample).save(file, "PNG", compress_level=options.compression_level)
