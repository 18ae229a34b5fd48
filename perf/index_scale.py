"""Start-up time and memory of the index, at one and at ten times a size. Each start is a new process.

python perf/index_scale.py --files 100000 --generated 5000000
"""

import argparse
import dataclasses
import multiprocessing
import os
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.manifest import read_manifest, write_manifest
from dlio_imagepipe.dataset.recipe import Recipe


def make_tree(root: Path, files: int, classes: int) -> None:
    """Empty files with ImageNet's names: indexing opens no image."""
    for label in range(classes):
        folder = root / f"n{label:08}"
        folder.mkdir(parents=True)
        for number in range(label, files, classes):
            os.close(os.open(f"{folder}/n{label:08}_{number}.JPEG", os.O_CREAT | os.O_WRONLY, 0o644))


def make_manifest(root: Path, files: int, classes: int) -> None:
    """A manifest for `files` files, of which only the first and the last exist: indexing touches no other."""
    ensure_dataset(Recipe("jpeg", "photo", 1, record_length_bytes=5000), root)
    manifest = read_manifest(str(root))
    recipe = dataclasses.replace(manifest.recipe, num_files_train=files, num_subfolders_train=classes)
    for position in (0, files - 1):
        path = root / "train" / recipe.names("train")[position]
        path.parent.mkdir(exist_ok=True)
        path.touch()
    write_manifest(str(root), dataclasses.replace(manifest, recipe=recipe, generated_at=time.time()))


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def start(root: Path) -> str:
    started = time.perf_counter()
    index = open_index(root)
    seconds = time.perf_counter() - started
    cached = sum(path.stat().st_size for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.index"))
    beside_names = (cached - len(getattr(index.names, "blob", ()))) / index.sample_count
    return (
        f"{index.sample_count:>12,} {seconds:8.3f} {memory_bytes('VmHWM') / 1e6:8.0f} "
        f"{beside_names:13.1f} {len(pickle.dumps(index)):8,}"
    )


def report(case: str, root: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(f"{case:24}{process.submit(start, root).result()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000, help="of the smaller scanned tree")
    parser.add_argument("--generated", type=int, default=5_000_000, help="files of the smaller manifest")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--folder", help="where the trees are made and removed; default: the temporary folder")
    arguments = parser.parse_args()

    print("Warm metadata cache. Bytes a sample: of the cached index, without the names.")
    print(f"{'':24}{'files':>12} {'seconds':>8} {'peak MB':>8} {'bytes/sample':>13} {'pickled':>8}")
    sizes = [(make_manifest, files) for files in (1000, arguments.generated, 10 * arguments.generated)]
    for make, files in [*sizes, (make_tree, arguments.files), (make_tree, 10 * arguments.files)]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
            root = Path(scratch, "data")
            make(root, files, min(arguments.classes, files))
            for case in ["manifest alone"] if make is make_manifest else ["tree, first start", "tree, later start"]:
                report(case, root)


if __name__ == "__main__":
    main()
