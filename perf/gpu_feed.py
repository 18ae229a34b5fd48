"""The GPU feed against its targets, through the library alone: no Hydra, MPI or network.

    python perf/gpu_feed.py [--data FOLDER_OF_JPEG_CLASSES] [--batch-size 256] [--steps 100]

The targets are stated for an H100 with 16 cores. Exits with 1 if one is missed, and with 2 without a GPU.
"""

import argparse
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from dlio_imagepipe import Batch, ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.benchmark.compute.models import RealAccelerator
from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.cuda import driver
from dlio_imagepipe.cuda.device_memory import open_gpu
from dlio_imagepipe.cuda.utilisation import Utilisation
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.loaders.assembly import Assembly

SIDES = {"resnet50": 224, "inception3": 299}
MODEL_TARGET, LINK_TARGET = 96, 90  # percent
WARM_STEPS, ROUNDS, PHOTOS = 10, 3, 1024


def judge(name: str, percent: float, target: float, details: str) -> bool:
    print(f"{'MEETS' if percent >= target else 'MISSES'} {name}: {percent:.1f}% (target {target}%); {details}")
    return percent >= target


def link_rate(size: int) -> float:
    """Bytes a second from page-locked memory that the driver itself allocated."""
    gpu = open_gpu().driver
    host, device = int(gpu._call("cuMemHostAlloc", size, 0)), gpu.allocate(size)
    began, ended, seconds = gpu.new_event(), gpu.new_event(), []
    for _ in range(30):
        gpu.copy(device, host, size, began, ended)
        gpu.wait_for(ended)
        seconds.append(gpu.seconds_between(began, ended))
    gpu.free(device)
    gpu._call("cuMemFreeHost", host)
    return size / statistics.median(seconds)


def check_link(folder: Path, batch_size: int, steps: int) -> bool:
    frames = np.random.default_rng(0).integers(0, 256, (4 * batch_size, 224, 224, 3), np.uint8)
    np.save(folder / "frames.npy", frames)
    with ImagePipe(folder / "frames.npy", batch_size, device="cuda") as pipe:
        for epoch in range(math.ceil(steps / len(pipe))):
            for _ in pipe.epoch(epoch):
                pass
        tally = pipe._assembly.copier.tally
    rate, link = tally.bytes / tally.seconds, link_rate(frames[:batch_size].nbytes)
    details = f"{rate / 1e9:.1f} of {link / 1e9:.1f} GB/s; {tally.page_locked} of {tally.copies} copies page-locked"
    return judge("copy rate", 100 * rate / link, LINK_TARGET, details)


def linked_photos(source: str | None, folder: Path, count: int) -> Path:
    """A dataset of `count` links, so that an epoch is long enough to time."""
    if source is None:
        recipe = Recipe("jpeg", "photo", PHOTOS, record_length_bytes=110_000, record_length_bytes_stdev=40_000)
        source = os.path.join(ensure_dataset(recipe, str(folder / "generated")), "train")
    with ImagePipe(source, 1) as pipe:
        paths = [Path(pipe.locate(number)[0]).resolve() for number in range(min(len(pipe), count))]
    for number in range(count):
        photo, class_folder = paths[number % len(paths)], folder / "linked" / f"{number % 100:02}"
        class_folder.mkdir(parents=True, exist_ok=True)
        (class_folder / f"{number}{photo.suffix}").symlink_to(photo)
    return folder / "linked"


def step_seconds(model: RealAccelerator, batches: Iterable[Batch], steps: int) -> float:
    """The mean of the steps after the warm ones, waits included."""
    ends = []
    for batch in islice(batches, WARM_STEPS + steps):
        model.start([batch])
        model.finish()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[WARM_STEPS - 1]) / steps


def check_model(framework: str, name: str, photos: str, batch_size: int, steps: int) -> bool:
    gpu = open_gpu()
    try:
        model = RealAccelerator(framework, name, "NHWC", gpu.driver.ordinal, training=True)
    except ConfigError as reason:
        print(f"SKIPPED {framework} {name}: {reason}")
        return True
    nvml, resident, fed = Utilisation(gpu.driver.bus_id), [], []
    transforms = [T.RandomResizedCrop(SIDES[name]), T.RandomFlip()]
    with ImagePipe(photos, batch_size, transforms=transforms, device="cuda") as pipe:
        pipe._assembly = Assembly(pipe._loader, 0, wait_for_copies=True)  # as in the benchmark, each wait is timed
        kept = next(pipe.epoch(0))
        for epoch in range(ROUNDS):
            resident.append(step_seconds(model, repeat(kept), steps))
            nvml.active = True
            with closing(pipe.epoch(epoch)) as batches:
                fed.append(step_seconds(model, batches, steps))
            nvml.active = False
        tally = pipe._assembly.copier.tally
    nvml.close()
    details = (
        f"{batch_size / statistics.median(fed):,.0f} images/s; resident step {statistics.median(resident):.4f} s; "
        f"{100 * (1 - tally.exposed_seconds / tally.seconds):.0f}% of copy time hidden; "
        + (f"GPU {nvml.total / nvml.samples:.0f}% busy" if nvml.samples else nvml.reason)
    )
    percent = 100 * statistics.median(np.divide(resident, fed))
    return judge(f"{framework} {name}, of synthetic", percent, MODEL_TARGET, details)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="photos, which are only read; without it some are generated")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100, help="timed in each round")
    parser.add_argument("--model", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    batch_size, steps = arguments.batch_size, arguments.steps
    try:
        driver.gpu_count()
    except driver.NoGpuError as reason:
        print(f"Nothing was measured: {reason}.", file=sys.stderr)
        return 2
    if arguments.model:
        return int(not check_model(*arguments.model, arguments.data, batch_size, steps))
    print(f"GPU at {open_gpu().driver.bus_id}, {len(os.sched_getaffinity(0))} cores, batch {batch_size}")
    with tempfile.TemporaryDirectory() as folder:
        met = check_link(Path(folder), batch_size, steps)
        if not (arguments.data or importlib.util.find_spec("PIL")):
            print("SKIPPED resnet50 and inception3: there is no --data, and no Pillow to generate photos with")
            return int(not met)
        photos = linked_photos(arguments.data, Path(folder), batch_size * (WARM_STEPS + steps + 8))
        sys.stdout.flush()
        for model in ((framework, name) for framework in ("torch", "keras") for name in SIDES):
            # A process each, since frameworks keep the GPU memory that they have used.
            options = (f"--data={photos}", f"--batch-size={batch_size}", f"--steps={steps}", "--model", *model)
            met &= subprocess.run([sys.executable, __file__, *options]).returncode == 0
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
