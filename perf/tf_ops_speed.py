"""Our crop against TensorFlow's, and our rotation against SciPy's, in interleaved rounds.

python perf/tf_ops_speed.py [--rounds 7] [--images 256]
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from scipy import ndimage

from dlio_imagepipe import ImagePipe, tf_ops
from dlio_imagepipe import transforms as T

ANGLE = 0.3
LEVEL = 0.95  # of the stock op's rate, which is within the noise of two equal runs
CROPS_AN_IMAGE = 40  # a crop is so quick that a round needs many

Work = Callable[[], object]


def mapped(image: np.ndarray, count: int, function: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> Work:
    """The results are dropped inside TensorFlow, so that Python's loop is not what is timed."""
    dataset = tf.data.Dataset.from_tensors(image).repeat(count).enumerate().map(function, tf.data.AUTOTUNE)
    return tf.function(lambda: dataset.reduce(0, lambda total, result: total + tf.size(result)), autograph=False)


def scipy_rotation(_: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    def rotate(eager: tf.Tensor) -> np.ndarray:
        return ndimage.rotate(eager.numpy(), math.degrees(ANGLE), reshape=False, order=1)

    return tf.py_function(rotate, [image], image.dtype)


def compare(name: str, ours: Work, peer: Work, count: int, rounds: int, target: float) -> None:
    """Wall time is judged. CPU time is shown too, since other programs on the cores disturb it less."""
    taken = np.empty((rounds + 1, 2, 2))  # round, ours or the peer's, wall or CPU
    for round_ in range(rounds + 1):
        for side in (0, 1) if round_ % 2 else (1, 0):
            began = time.perf_counter(), time.process_time()
            (ours, peer)[side]()
            taken[round_, side] = np.subtract((time.perf_counter(), time.process_time()), began)
    taken = taken[1:]  # the first round warms up
    ratios, rates = taken[:, 1] / taken[:, 0], count / np.median(taken[:, :, 0], axis=0)
    ratio, cpu_ratio = np.median(ratios, axis=0)
    print(
        f"{name:<54} {rates[0]:6,.0f} against {rates[1]:6,.0f} images/s: {ratio:5.2f} x "
        f"({ratios[:, 0].min():.2f} to {ratios[:, 0].max():.2f}; by CPU time {cpu_ratio:.2f}), "
        f"{'meets' if ratio >= target else 'MISSES'} {target} x",
        flush=True,
    )


def measure(dtype: type, count: int, rounds: int, folder: Path) -> None:
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (256, 256, 3), dtype)
    crops, label = count * CROPS_AN_IMAGE, image.dtype.name
    crop = mapped(image, crops, lambda n, x: tf_ops.random_crop(x, (224, 224), (n, 0)))
    stock = mapped(image, crops, lambda n, x: tf.image.stateless_random_crop(x, (224, 224, 3), tf.stack([n, 0])))
    compare(f"{label} random_crop / stateless_random_crop", crop, stock, crops, rounds, LEVEL)
    scipy = mapped(image, count, scipy_rotation)
    np.save(folder / f"{label}.npy", np.broadcast_to(image, (count, *image.shape)))
    transforms = [T.RandomRotation((ANGLE, ANGLE))]
    with ImagePipe(folder / f"{label}.npy", 8, transforms=transforms, drop_last=False) as pipe:
        rotations: dict[str, Work] = {
            "the engine's rotation": lambda: sum(1 for _ in pipe.epoch(0)),
            "tf_ops.rotate": mapped(image, count, lambda n, x: tf_ops.rotate(x, ANGLE)),
        }
        for name, work in rotations.items():
            compare(f"{label} {name} / SciPy in py_function", work, scipy, count, rounds, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--images", type=int, default=256, help="rotated in a round")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for dtype in (np.uint8, np.uint32):
            measure(dtype, arguments.images, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
