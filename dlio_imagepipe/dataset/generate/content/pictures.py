"""Valid image files of an asked mean size: colour photos, and the grey noise that DLIO's image presets hold."""

import io
import math
import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ....core.limits import MAX_IMAGE_SIDE
from ...recipe import Recipe
from .base import Content, low_discrepancy

if TYPE_CHECKING:
    from PIL.Image import Image

# ImageNet's common shapes as (height, width), about as often as it has them.
_SHAPES = (
    *[(375, 500)] * 7,
    *[(333, 500)] * 5,
    *[(500, 375)] * 2,
    (500, 333),
    (500, 500),
    (400, 500),
    (300, 400),
    (240, 320),
    (480, 640),
)
_MEAN_PIXELS = sum(map(math.prod, _SHAPES)) / len(_SHAPES)
_SMALLEST_SIDE = 8
LARGEST_SIDE = MAX_IMAGE_SIDE - 100  # libjpeg writes sides of at most 65,500.
_CALIBRATION_ROUNDS = 3
_CALIBRATION_BYTES = 1 << 20  # of pictures in a round

_TEXTURE_SIDE = 1024
_OCTAVES = ((1, 9, 0), (2, 14, 4), (4, 14, 8), (16, 20, 12), (64, 24, 16))  # size, grey and colour amplitudes


class _Pictures(Content):
    """The texture is fixed, so a file's size is proportional to its area. `prepare` measures the factor."""

    bytes_a_pixel: float  # of encoded files, nominally
    header_bytes: int

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._encoding = recipe.reader.photo_encoding
        self._correction = 1.0

    @abstractmethod
    def _encoded(self, key: int, height: int, width: int) -> bytes: ...

    @abstractmethod
    def _length_and_aspect(self, key: int) -> tuple[float, float]: ...

    @property
    def pixels(self) -> float:
        dims = self.recipe.record_dims
        return math.prod(dims[:2]) if dims else self.recipe.record_length_bytes / self.bytes_a_pixel

    def prepare(self) -> None:
        if self.recipe.record_dims:
            return
        keys = range(min(max(int(_CALIBRATION_BYTES / self.recipe.record_length_bytes), 2), 64))
        wanted = sum(self._length_and_aspect(key)[0] for key in keys)
        for _ in range(_CALIBRATION_ROUNDS):
            self._correction *= wanted / sum(len(self._encoded(key, *self._shape(key))) for key in keys)

    def _shape(self, key: int) -> tuple[int, int]:
        if dims := self.recipe.record_dims:
            return dims[0], dims[1]
        length, aspect = self._length_and_aspect(key)
        pixels = max(length - self.header_bytes, 0) / self.bytes_a_pixel * self._correction
        # Rounding up or down in turn keeps the mean size from jumping where a side gains a JPEG block.
        dither = (low_discrepancy(key, math.sqrt(2)) - 0.5) * self._dither
        height, width = (
            min(max(round(math.sqrt(square) + dither), _SMALLEST_SIDE), LARGEST_SIDE)
            for square in (pixels / aspect, pixels * aspect)
        )
        return height, width

    @property
    def _dither(self) -> int:
        return 8 if self.recipe.record_length_bytes < 50_000 else 0


class Photos(_Pictures):
    """Cloudy colour with fine grain, as costly to decode as ImageNet's photos: most of those are 4:4:4 too."""

    bytes_a_pixel = 0.6
    header_bytes = 620

    @property
    def has_one_shape(self) -> bool:
        return bool(self.recipe.record_dims)

    @property
    def decoded_bytes(self) -> float:
        return self.pixels * 3

    @property
    def stored_bytes(self) -> float:
        if self._encoding == "JPEG":
            return self.pixels * self.bytes_a_pixel
        if self._encoding == "PNG":
            return self.decoded_bytes * 0.5
        return self.decoded_bytes * (0.72 if self.recipe.write.compression == "gzip" else 1)

    @property
    def seconds(self) -> float:
        deflated = self._encoding == "PNG" or self.recipe.write.compression == "gzip"
        return self.pixels * (2e-7 if deflated else 3e-8)

    def prepare(self) -> None:
        self._texture = _texture()
        super().prepare()

    def sample(self, key: int, first_key: int) -> NDArray | bytes:
        from PIL.JpegImagePlugin import JpegImageFile

        if self._encoding == "JPEG":
            return self._encoded(key, *self._shape(key))
        return np.asarray(JpegImageFile(io.BytesIO(self._encoded(key, *self._shape(first_key)))))

    def _length_and_aspect(self, key: int) -> tuple[float, float]:
        height, width = _SHAPES[int(low_discrepancy(key, math.sqrt(3)) * len(_SHAPES))]
        relative_area = 1 if self.recipe.record_length_bytes_stdev else height * width / _MEAN_PIXELS
        return self.length(key) * relative_area, width / height

    def _encoded(self, key: int, height: int, width: int) -> bytes:
        from PIL import Image

        random = self.random(key)
        colours = Image.fromarray(random.integers(0, 100, (4, 4, 3), np.uint8))
        pixels = np.array(colours.resize((width, height), Image.Resampling.BILINEAR))
        for top in range(0, height, _TEXTURE_SIDE // 2):
            for left in range(0, width, _TEXTURE_SIDE // 2):
                tile = pixels[top : top + _TEXTURE_SIDE // 2, left : left + _TEXTURE_SIDE // 2]
                row, column = random.integers(_TEXTURE_SIDE // 2, size=2)
                tile += self._texture[row : row + tile.shape[0], column : column + tile.shape[1]]
        return _encode(Image.fromarray(pixels), "JPEG", quality=97, subsampling="4:4:4")


class NoisePictures(_Pictures):
    """Square and grey, as DLIO's are."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.bytes_a_pixel, self.header_bytes = (1.0, 70) if self._encoding == "PNG" else (0.6, 330)

    @property
    def stored_bytes(self) -> float:
        return self.pixels * self.bytes_a_pixel

    @property
    def seconds(self) -> float:
        return self.pixels * 1e-8

    def sample(self, key: int, first_key: int) -> bytes:
        return self._encoded(key, *self._shape(key))

    def _length_and_aspect(self, key: int) -> tuple[float, float]:
        return self.length(key), 1.0

    def _encoded(self, key: int, height: int, width: int) -> bytes:
        from PIL import Image

        words = self.random(key).bit_generator.random_raw(height * width // 8 + 1)
        image = Image.fromarray(words.view(np.uint8)[: height * width].reshape(height, width))
        return _encode(image, "PNG", compress_level=0) if self._encoding == "PNG" else _encode(image, "JPEG")


def _texture() -> NDArray[np.uint8]:
    """Detail at every scale, in values up to 155. Integer arithmetic gives the same on every machine."""
    from PIL import Image

    random = np.random.default_rng(0)
    total = np.zeros((_TEXTURE_SIDE, _TEXTURE_SIDE, 3), np.uint8)
    for size, grey, colour in _OCTAVES:
        side = _TEXTURE_SIDE // size
        octave = random.integers(0, grey + 1, (side, side, 1), np.uint8)
        octave = octave + random.integers(0, colour + 1, (side, side, 3), np.uint8)
        total += np.asarray(Image.fromarray(octave).resize(total.shape[:2], Image.Resampling.BILINEAR))
    return total


def _encode(image: "Image", format_name: str, **settings: Any) -> bytes:
    # Pillow lets other threads run only while it encodes into a real file.
    with open(os.memfd_create("picture"), "w+b") as file:
        image.save(file, format_name, **settings)
        file.seek(0)
        return file.read()
