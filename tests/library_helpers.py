"""Small datasets, and whole epochs as arrays."""

import numpy as np
from PIL import Image

from dlio_imagepipe import ImagePipe


def picture(height, width, seed=0):
    """Smooth, with some noise, so that both interpolation and offsets show."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (height // 6 + 2, width // 6 + 2, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.integers(-9, 10, smooth.shape), 0, 255).astype(np.uint8)


def image_tree(folder, count, suffix="jpg", classes=3, size=None):
    """The paths, in the order of their ids."""
    paths = []
    for number in range(count):
        path = folder / f"class{number % classes}" / f"{number:04}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(*size or (40 + number % 17, 60 - number % 13), number)).save(path)
        paths.append(path)
    return sorted(paths)


def numbered_files(folder, counts, shape=()):
    """NPY files in which every element of a sample is its id."""
    folder.mkdir(parents=True, exist_ok=True)
    start = 0
    for number, count in enumerate(counts):
        ids = np.arange(start, start + count, dtype=np.uint32).reshape(-1, *[1] * len(shape))
        np.save(folder / f"part{number:03}.npy", np.broadcast_to(ids, (count, *shape)))
        start += count
    return folder


def batches(source, epoch=0, start_step=0, **options):
    with ImagePipe(source, **options) as pipe:
        return list(pipe.epoch(epoch, start_step))


def joined(parts, field):
    return np.concatenate([getattr(batch, field) for batch in parts])


def transformed(folder, samples, transforms, **options):
    """An array's samples after the transforms, in order."""
    path = folder / "samples.npy"
    np.save(path, samples)
    (batch,) = batches(path, batch_size=len(samples), shuffle=False, transforms=transforms, **options)
    return batch.data


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected.astype(expected.dtype.newbyteorder("=")), strict=True)
