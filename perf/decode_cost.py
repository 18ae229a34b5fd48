"""How costly are generated photos to decode, against real ones of the same mean size?

python perf/decode_cost.py FOLDER_OF_REAL_JPEGS
"""

import argparse
import io
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe


def read_files(folder: str, most: int) -> list[bytes]:
    index = open_index(folder, cache=False)
    step = max(index.file_count // most, 1)
    return [Path(index.path(file)).read_bytes() for file in range(0, index.file_count, step)]


def cpu_seconds_a_picture(files: list[bytes]) -> float:
    started = time.process_time()
    for data in files:
        Image.open(io.BytesIO(data)).load()
    return (time.process_time() - started) / len(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--pictures", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    real = read_files(arguments.photos, arguments.pictures)
    recipe = Recipe("jpeg", "photo", len(real), record_length_bytes=statistics.mean(map(len, real)))
    with tempfile.TemporaryDirectory() as folder:
        generated = read_files(ensure_dataset(recipe, folder), len(real))
    pairs = [(cpu_seconds_a_picture(real), cpu_seconds_a_picture(generated)) for _ in range(arguments.repeats)]
    for name, files, seconds in zip(("real", "generated"), (real, generated), zip(*pairs, strict=True), strict=True):
        size = statistics.mean(map(len, files))
        print(f"{name:10} {size:9,.0f} bytes, {statistics.median(seconds) * 1e3:.2f} ms of CPU a picture")
    print(f"generated / real: {statistics.median(ours / theirs for theirs, ours in pairs):.2f}")


if __name__ == "__main__":
    main()
