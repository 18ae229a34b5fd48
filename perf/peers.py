"""What users would otherwise run, each in its best ordinary form on two cores.

Image peers shuffle, read, decode, take a random resized crop of 224, flip, and batch 64 as uint8. They are timed in
their steady state, whereas our figures include each epoch's start.
"""

import itertools
import math
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from interleave import Measure

BATCH, SIDE, CORES = 64, 224, 2
AREA, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
QUEUED_BATCHES = 6  # more than any peer makes ahead while it waits for its turn


def steady_rate(batches: Iterator[Any], samples_a_batch: int, seconds: float, queued: int = 0) -> Measure:
    def measure() -> float:
        for _ in range(queued):
            next(batches)
        began, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < seconds:
            next(batches)
            count += samples_a_batch
        time.sleep(1 if queued else 0)  # for its queue to fill before the next contender starts
        return count / spent

    next(batches)
    return measure


def files_of(folder: Path) -> list[str]:
    return sorted(map(str, folder.iterdir()))


def random_box(height: int, width: int) -> tuple[int, int, int, int]:
    """Left, top, right, bottom."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(*AREA), math.exp(random.uniform(*map(math.log, RATIO)))
        rows, columns = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randrange(height - rows + 1), random.randrange(width - columns + 1)
            return left, top, left + columns, top + rows
    return 0, 0, width, height


def tf_images(folder: Path, seconds: float, antialias: bool) -> Measure:
    import tensorflow as tf

    paths = files_of(folder)

    def window(shape: Any) -> Any:
        no_boxes = tf.zeros((1, 0, 4))
        return tf.image.sample_distorted_bounding_box(shape, no_boxes, 0, 0, RATIO, AREA, 10, True)[:2]

    def jpeg_crop(data: Any) -> Any:
        corner, size = window(tf.io.extract_jpeg_shape(data))
        return tf.io.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), channels=3)

    def png_crop(data: Any) -> Any:
        pixels = tf.io.decode_png(data, channels=3)
        return tf.slice(pixels, *window(tf.shape(pixels)))

    def sample(path: Any) -> Any:
        crop = (png_crop if paths[0].endswith(".png") else jpeg_crop)(tf.io.read_file(path))
        resized = tf.image.resize(crop, (SIDE, SIDE), antialias=antialias)
        return tf.cast(tf.image.random_flip_left_right(resized), tf.uint8)

    dataset = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    return steady_rate(
        iter(dataset.map(sample, tf.data.AUTOTUNE).batch(BATCH).prefetch(2)), BATCH, seconds, QUEUED_BATCHES
    )


def dali_crop(stored: Any, antialias: bool) -> Any:
    from nvidia.dali import fn

    crops = fn.decoders.image_random_crop(stored, random_area=AREA, random_aspect_ratio=RATIO, num_attempts=10)
    return fn.flip(fn.resize(crops, size=(SIDE, SIDE), antialias=antialias), horizontal=fn.random.coin_flip())


def dali_images(folder: Path, seconds: float, antialias: bool) -> Measure:
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, CORES, device_id=None) as pipeline:
        stored, _ = fn.readers.file(files=files_of(folder), random_shuffle=True)
        pipeline.set_outputs(dali_crop(stored, antialias))
    return steady_rate((pipeline.run() for _ in itertools.count()), BATCH, seconds, QUEUED_BATCHES)


def pillow_crop(file: str | BinaryIO) -> np.ndarray:
    from PIL import Image, ImageOps

    photo = Image.open(file).convert("RGB")
    crop = photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, random_box(photo.height, photo.width))
    return np.array(ImageOps.mirror(crop) if random.getrandbits(1) else crop)


class _PillowPhotos:
    def __init__(self, paths: list[str]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return 100 * len(self._paths)

    def __getitem__(self, number: int) -> np.ndarray:
        return pillow_crop(self._paths[number % len(self._paths)])


def torch_images(folder: Path, seconds: float) -> Measure:
    from torch.utils.data import DataLoader

    loader = DataLoader(_PillowPhotos(files_of(folder)), BATCH, True, num_workers=CORES, multiprocessing_context="fork")
    return steady_rate(iter(loader), BATCH, seconds, QUEUED_BATCHES)


def opencv_images(folder: Path, seconds: float) -> Measure:
    import cv2

    cv2.setNumThreads(0)
    paths, pool = files_of(folder), ThreadPoolExecutor(CORES)

    def batch() -> np.ndarray:
        slots = np.empty((BATCH, SIDE, SIDE, 3), np.uint8)
        for slot, path in zip(slots, random.choices(paths, k=BATCH), strict=True):
            pixels = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
            left, top, right, bottom = random_box(*pixels.shape[:2])
            cv2.resize(pixels[top:bottom, left:right], (SIDE, SIDE), slot, interpolation=cv2.INTER_AREA)
            if random.getrandbits(1):
                cv2.flip(slot, 1, slot)
        return slots

    def batches() -> Iterator[np.ndarray]:
        ahead = [pool.submit(batch) for _ in range(CORES + 1)]
        while True:
            ahead.append(pool.submit(batch))
            yield ahead.pop(0).result()

    return steady_rate(batches(), BATCH, seconds, QUEUED_BATCHES)


def _h5py_rate(folder: Path, batch_size: int, seconds: float) -> float:
    import h5py

    files = [h5py.File(path) for path in files_of(folder)]
    arrays = [max(file.values(), key=lambda array: array.size) for file in files]

    def batches() -> Iterator[np.ndarray]:
        while True:
            yield np.stack([array[random.randrange(len(array))] for array in random.choices(arrays, k=batch_size)])

    return steady_rate(batches(), batch_size, seconds)()


def h5py_random(folder: Path, batch_size: int, seconds: float, processes: int) -> Measure:
    """The processes keep their batches, so they are spared what a real loader pays to pass them on."""
    pool = multiprocessing.get_context("fork").Pool(processes)
    return lambda: sum(pool.starmap(_h5py_rate, [(folder, batch_size, seconds)] * processes, chunksize=1))


def h5py_slabs(folder: Path, batch_size: int, seconds: float) -> Measure:
    import h5py

    array = h5py.File(files_of(folder)[0])["data"]
    starts = itertools.cycle(range(0, len(array), batch_size))
    return steady_rate((array[start : start + batch_size] for start in starts), batch_size, seconds)


def numpy_load(folder: Path, seconds: float) -> Measure:
    return steady_rate((np.load(path)["x"] for path in itertools.cycle(files_of(folder))), 1, seconds)


def tf_records(folder: Path, batch_size: int, seconds: float) -> Measure:
    import tensorflow as tf

    records = tf.data.TFRecordDataset(files_of(folder), buffer_size=256 << 10, num_parallel_reads=CORES)
    return steady_rate(iter(records.repeat().batch(batch_size).prefetch(2)), batch_size, seconds, QUEUED_BATCHES)
