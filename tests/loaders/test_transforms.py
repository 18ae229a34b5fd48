"""The backends' own operators give the engine's crops, flips and values, or are refused."""

import numpy as np
import pytest
from backend_helpers import (
    BACKENDS,
    FRAMEWORKS,
    SAMPLES,
    assert_close,
    by_id,
    loader_of,
    read,
    tags,
    write_arrays,
    write_images,
)

from dlio_imagepipe import DataError
from dlio_imagepipe import transforms as T
from dlio_imagepipe.core.errors import ConfigError

TRAINING = (T.RandomResizedCrop((20, 28)), T.RandomFlip())
NORMALIZE = T.Normalize((120, 110, 100), (50, 60, 70))
SQUARE = T.CenterCrop(33)
# name: (settings, the largest difference, the largest mean difference of a sample)
ON_IMAGES = {
    "training": ({"transforms": TRAINING}, 2, 0.6),
    "no_attempt_fits": ({"transforms": (T.RandomResizedCrop(16, (1, 1), (3, 4)),)}, 2, 0.6),
    "evaluation": ({"transforms": (T.Resize(24), T.CenterCrop(20))}, 2, 0.6),
    "crop_after_flip": ({"transforms": (T.RandomFlip(), T.RandomFlip(0.3), T.RandomResizedCrop(20))}, 2, 0.6),
    "padded_crops": ({"transforms": (T.CenterCrop((45, 50)), T.RandomCrop((60, 31), pad=True))}, 0, 0),
    "planar_floats": ({"transforms": (T.RandomCrop(30), NORMALIZE), "layout": "NCHW"}, 1e-5, 1e-5),
    "halves": ({"transforms": (NORMALIZE, T.RandomFlip(), SQUARE), "dtype": np.dtype("f2")}, 4e-3, 1e-3),
    "wrapping_cast": ({"transforms": (SQUARE,), "dtype": np.dtype("i1")}, 0, 0),
    "rotation": ({"transforms": (SQUARE, T.RandomRotation(1.0, fill=9))}, 1, 0.1),
    "nearest_shift": ({"transforms": (SQUARE, T.Projective((1, 0, 3, 0, 1, -2, 0, 0), "nearest", 7))}, 0, 0),
    "projective": ({"transforms": (SQUARE, T.Projective((0.9, 0.1, 1, -0.1, 1.1, 0, 0.002, 0.001), fill=9))}, 8, 0.3),
}
# name: (shape, dtype, settings, the largest difference)
ON_ARRAYS = {
    "uint32_moves": ((9, 8), "u4", {"transforms": (T.RandomCrop(7), T.RandomFlip(), T.CenterCrop((4, 10)))}, 0),
    "volumes": ((6, 7, 8), "u8", {"transforms": (T.RandomCrop((3, 4, 5)), T.RandomFlip()), "layout": "NCHW"}, 0),
    "four_axes": ((5, 6, 4, 2), "f8", {"transforms": (T.RandomCrop((3, 4, 5), pad=True), T.RandomFlip())}, 0),
    "planar": ((4, 5, 2), "u4", {"layout": "NCHW", "dtype": np.dtype("f8")}, 0),
    "resized_int16": ((12, 10), "i2", {"transforms": (T.Resize((18, 15)),)}, 1),
    "normalized_rows": ((4, 3), "u1", {"transforms": (NORMALIZE, T.RandomFlip())}, 1e-5),
    "normalized_numbers": ((), "i2", {"transforms": (T.Normalize(5, 1000),)}, 1e-4),
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    write_images(folder, "PNG", size=lambda number: (34 + number, 70 - number))
    return folder


def assert_as_native(name, folder, most, mean=None, **settings):
    found, expected = (read(each, folder, seed=2**64 - 5, **settings) for each in (name, "native"))
    assert tags(found) == tags(expected)
    assert len(by_id(found)) == SAMPLES
    for sample, other in zip(by_id(found), by_id(expected), strict=True):
        assert_close(sample, other, most, mean)


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("case", ON_IMAGES)
def test_images(case, name, images):
    settings, most, mean = ON_IMAGES[case]
    assert_as_native(name, images, most, mean, **settings)


@pytest.mark.parametrize("name", BACKENDS)
def test_jpeg_crops(name, tmp_path):
    """A decoder that is given only the crop repeats the colour at its edge, where Pillow has the neighbours."""
    write_images(tmp_path, "JPEG", size=lambda number: (90 + number, 130 - number))
    assert_as_native(name, tmp_path, 12, 0.6, transforms=TRAINING, layout="NCHW", cores=2)


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("case", ON_ARRAYS)
def test_arrays(case, name, tmp_path):
    shape, dtype, settings, most = ON_ARRAYS[case]
    write_arrays(tmp_path, "npy", shape=shape, dtype=dtype)
    assert_as_native(name, tmp_path, most, **settings)


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("transform", [T.Resize(3), T.RandomResizedCrop(3), T.RandomRotation(1)])
def test_a_transform_that_would_lose_bits_is_refused_by_name_and_dtype(transform, name, tmp_path):
    write_arrays(tmp_path, "npy")
    refusal = pytest.raises(ConfigError, match=f"{name} cannot apply {type(transform).__name__} to uint32")
    with refusal, loader_of(name, tmp_path, transforms=(transform,)):
        pass


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_transforms_that_do_not_fit(name, images, tmp_path):
    write_arrays(tmp_path, "npy", shape=(5,))
    with pytest.raises(ConfigError, match=r"RandomFlip.*samples of 1 axes"):
        read(name, tmp_path, transforms=(T.RandomFlip(),))
    with pytest.raises(ConfigError, match=r"Normalize.*RGB images"):
        read(name, images, transforms=(T.Normalize((1, 2), 1),))
    with pytest.raises(DataError, match=r"00.png: a sample of shape .* is smaller than the crop"):
        read(name, images, transforms=(T.RandomCrop(35),))
