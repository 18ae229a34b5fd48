"""Runs us and the peers interleaved on the same files, on two cores, and prints median ratios."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import detector
import dlio_peer
import object_store
import ours
import packed
import peers
import shards
import tables
import tiff_stacks
from fio import fio_reads, fio_writes
from inputs import RECORD_BYTES, STEPS, VOLUME_BYTES, Inputs
from interleave import Contender, fastest, interleave, ratio, warm_up

from dlio_imagepipe import transforms as T
from dlio_imagepipe.dataset.recipe import Recipe

HERE = Path(__file__).resolve().parent
PEER_SECONDS = 3.0
TRANSFER = 1 << 20
CROP = [T.RandomResizedCrop(224), T.RandomFlip()]
BYTES_ONLY = ("workload=resnet50", "loader=native", "workload.reader.decode=false")


def show(what: str, values: Sequence[float], target: float | None = None, *, at_most: bool = False) -> None:
    median = statistics.median(values)
    line = f"  {what:<58}{median:>14,.{2 if median < 1000 else 0}f}   ({min(values):.4g} to {max(values):.4g})"
    if target is not None:
        met = median <= target if at_most else median >= target
        line += f"   target {'<=' if at_most else '>='} {target:g}: {'met' if met else 'MISSED'}"
    print(line, flush=True)


class Bench:
    """Each public method is a row."""

    def __init__(self, inputs: Inputs, rounds: int) -> None:
        self._inputs = inputs
        self._rounds = rounds

    def _measure(
        self, unit: str, contenders: Mapping[str, Contender], warm: Path | None = None
    ) -> dict[str, list[float]]:
        figures = interleave(contenders, self._rounds, warm)
        for name, values in figures.items():
            show(f"{name}, {unit}", values)
        return figures

    def _against(
        self, folder: Path, rivals: Mapping[str, Contender], targets: Mapping[str, float | None], **options: object
    ) -> None:
        """`targets` are by peer, or for the "fastest" of them."""
        engines = {name: partial(ours.library, folder, loader=name, **options) for name in ("native", "tf_native")}
        figures = self._measure("samples/s", {**engines, **rivals}, folder)
        for peer, target in targets.items():
            name = fastest(figures, list(rivals)) if peer == "fastest" else peer
            for engine in engines:
                show(f"{engine} / {name}", ratio(figures, engine, name), target)

    def _images(self, folder: Path, target: float) -> None:
        rivals = {
            "tf.data": partial(peers.tf_images, folder, PEER_SECONDS, False),
            "tf.data, antialias": partial(peers.tf_images, folder, PEER_SECONDS, True),
            "DALI": partial(peers.dali_images, folder, PEER_SECONDS, False),
            "DALI, antialias": partial(peers.dali_images, folder, PEER_SECONDS, True),
            "PyTorch": partial(peers.torch_images, folder, PEER_SECONDS),
            "OpenCV": partial(peers.opencv_images, folder, PEER_SECONDS),
        }
        self._against(folder, rivals, {"fastest": target}, transforms=CROP)

    def jpeg(self) -> None:
        self._images(self._inputs.jpeg(), 2.5)

    def png(self) -> None:
        self._images(self._inputs.png(), 3.5)

    def webdataset(self) -> None:
        folder = shards.photo_shards(self._inputs)
        rivals = {
            "webdataset": partial(shards.library_images, folder, PEER_SECONDS),
            "DALI": partial(shards.dali_images, folder, PEER_SECONDS, False),
            "DALI, antialias": partial(shards.dali_images, folder, PEER_SECONDS, True),
        }
        self._against(folder, rivals, dict.fromkeys(rivals, 2), transforms=CROP, access="sequential")

    def parquet_photos(self) -> None:
        folder = tables.parquet_photos(self._inputs)
        rivals = {"pyarrow and Pillow x 2": partial(tables.pyarrow_photos, folder, PEER_SECONDS)}
        self._against(folder, rivals, {"fastest": 2}, transforms=CROP, access="sequential")

    def parquet_columns(self) -> None:
        """Arrow decodes for us too, so the target is to lose nothing."""
        folder, options = tables.parquet_columns(self._inputs), {"access": "sequential", "shuffle": False}
        rivals = {f"pyarrow x {n}": partial(tables.pyarrow_columns, folder, PEER_SECONDS, n) for n in (1, 2)}
        self._against(
            folder, rivals, {"fastest": 1}, batch_size=tables.TABLE_BATCH, key=",".join(tables.CHOSEN), **options
        )

    def tensorflow(self) -> None:
        """Whether our tf.data loader is fair to tf.data."""
        folder = self._inputs.jpeg()
        contenders = {
            "loader=tensorflow": partial(ours.library, folder, loader="tensorflow", transforms=CROP),
            "tf.data, antialias": partial(peers.tf_images, folder, PEER_SECONDS, True),
        }
        show("loader=tensorflow / tf.data", ratio(self._measure("samples/s", contenders, folder), *contenders))

    def _hdf5(self, folder: Path, batch_size: int) -> None:
        rivals = {f"h5py x {n}": partial(peers.h5py_random, folder, batch_size, PEER_SECONDS, n) for n in (1, 2)}
        self._against(folder, rivals, {"h5py x 1": 3, "h5py x 2": 1.5}, batch_size=batch_size)

    def hdf5_uint8(self) -> None:
        self._hdf5(self._inputs.hdf5_photos(), 32)

    def hdf5_uint32(self) -> None:
        self._hdf5(self._inputs.hdf5_frames(), 8)

    def hdf5_scalars(self) -> None:
        folder = self._inputs.hdf5_scalars()
        rivals = {"h5py": partial(peers.h5py_slabs, folder, 4096, PEER_SECONDS / 2)}
        self._against(folder, rivals, {"h5py": 1.5}, batch_size=4096, access="sequential", shuffle=False)

    def hdf5_images(self) -> None:
        folder = packed.encoded_photos(self._inputs)
        rivals = {"h5py and Pillow": partial(packed.h5py_photos, folder, PEER_SECONDS)}
        self._against(folder, rivals, {"h5py and Pillow": 2}, transforms=CROP)

    def csv(self) -> None:
        folder = packed.csv_rows(self._inputs)
        rivals = {"np.loadtxt x 2": partial(packed.numpy_loadtxt, folder, PEER_SECONDS)}
        self._against(folder, rivals, {"np.loadtxt x 2": 1}, access="sequential")

    def indexed_binary(self) -> None:
        """In sequence the peer does not shuffle, so neither do we."""
        folder = packed.sequences(self._inputs)
        for access, shuffle in [("sequential", False), ("random", True)]:
            rivals = {f"np.memmap x 2, {access}": partial(packed.numpy_memmap, folder, PEER_SECONDS, shuffle)}
            self._against(folder, rivals, dict.fromkeys(rivals, 1), access=access, shuffle=shuffle)

    def eiger(self) -> None:
        folder = detector.eiger(self._inputs)
        rivals = {"h5py x 2": partial(detector.h5py_frames, folder, 4, PEER_SECONDS, 2)}
        self._against(folder, rivals, {"h5py x 2": 2}, batch_size=4)

    def tiff(self) -> None:
        for compression in tiff_stacks.COMPRESSIONS:
            print(f"  {compression or 'uncompressed'}", flush=True)
            folder = tiff_stacks.stacks(self._inputs, compression)
            rivals = {
                f"tifffile x {n}": partial(tiff_stacks.tifffile_random, folder, 8, PEER_SECONDS, n) for n in (1, 2)
            }
            self._against(folder, rivals, dict.fromkeys(rivals), batch_size=8)

    def _one_sample(self, microseconds: int) -> None:
        for size, count, batch_size in [(150_528, 32_768, 64), (2_828_486, 2048, 4)]:
            options = {"batch_size": batch_size, "sample_axis": None}
            contenders = {
                name: partial(ours.library, detector.one_sample_files(self._inputs, name, size, count), **options)
                for name in ("hdf5", "npy")
            }
            for contender in contenders.values():
                warm_up(contender.args[0])
            with detector.latency(self._inputs.folder, microseconds):
                figures = self._measure("samples/s", contenders)
            show(f"hdf5 / npy, files of {size:,} bytes", ratio(figures, *contenders), 0.7)

    def hdf5_one_sample(self) -> None:
        self._one_sample(0)

    def hdf5_one_sample_latency(self) -> None:
        """With 1 ms on each open and read."""
        self._one_sample(1000)

    def npz(self) -> None:
        folder = self._inputs.npz()
        rivals = {"np.load": partial(peers.numpy_load, folder, PEER_SECONDS)}
        self._against(folder, rivals, {"np.load": 4}, batch_size=1, checksum=False)

    def tfrecord(self) -> None:
        folder = self._inputs.tfrecord()
        rivals = {"tf.data": partial(peers.tf_records, folder, 64, PEER_SECONDS)}
        self._against(folder, rivals, {"tf.data": 2.5}, access="sequential", decode=False, checksum=True)

    def _fio(self, cache: str, threads: int, target: float) -> None:
        passes = 7 if cache == "keep" else 1
        for label, folder, batch in [
            ("110 KB", self._inputs.small_files(), 64),
            ("146 MB", self._inputs.large_files(), 1),
        ]:
            settings = f"read_threads={threads} transfer_size={TRANSFER} cache={cache} batch_size={batch}".split()
            overrides = [*BYTES_ONLY, "accelerator=none", f"data={folder}", f"workload.train.epochs={passes}"]
            overrides += [f"workload.reader.{setting}" for setting in settings]
            peer = partial(fio_reads, folder, threads, TRANSFER, cache, passes)
            figures = self._measure(
                "bytes/s",
                {"native": partial(ours.command, "read_bytes_per_second", *overrides), "fio": peer},
                folder if cache == "keep" else None,
            )
            show(f"native / fio, files of {label}, {threads} threads", ratio(figures, "native", "fio"), target)

    def warm(self) -> None:
        self._fio("keep", 2, 0.9)

    def cold(self) -> None:
        self._fio("evict", 8, 0.9)

    def direct(self) -> None:
        self._fio("direct", 8, 0.9)

    def generate(self) -> None:
        folder = self._inputs.folder
        for name, samples, size in [("npz", 1, VOLUME_BYTES), ("tfrecord", 1251, RECORD_BYTES)]:
            recipe = Recipe(name, "noise", 12, num_samples_per_file=samples, record_length_bytes=size)
            contenders = {
                name: partial(ours.generation, folder, recipe),
                "fio": partial(fio_writes, folder, 2, 12, samples * size),
            }
            show(f"{name} / fio", ratio(self._measure("bytes/s", contenders), name, "fio"), 0.8)

    def _runs(self, *overrides: str, ranks: int = 1, env: Mapping[str, str] | None = None) -> list[dict]:
        return [ours.run_command(overrides, ranks, env) for _ in range(min(self._rounds, 3))]

    def _show_runs(self, what: str, figure: str, runs: list[dict], target: float, *, at_most: bool = False) -> None:
        show(what, [run["result"][figure] for run in runs], target, at_most=at_most)

    def v100(self) -> None:
        for ranks, folder, target in [(1, self._inputs.jpeg(), 99), (2, self._inputs.jpeg_for_two(), 96)]:
            warm_up(folder)
            runs = self._runs("workload=resnet50", f"data={folder}", "workload.train.epochs=1", ranks=ranks)
            self._show_runs(f"percent of synthetic, {ranks} ranks", "percent_of_synthetic", runs, target)

    def memory(self) -> None:
        """TensorFlow's own is what a process has after importing it and running one op."""
        alone = "import resource, tensorflow as tf; tf.zeros(1) + 1; print(resource.getrusage(0).ru_maxrss * 1024)"
        own = int(subprocess.run([sys.executable, "-c", alone], capture_output=True, check=True).stdout)
        run = ours.run_command(
            ["workload=resnet50", "accelerator=none", f"data={self._inputs.jpeg()}", "workload.train.epochs=4"]
        )
        queue = run["setup"]["prefetch_size"] * 64 * 224 * 224 * 3
        peaks = [epoch["peak_rss_bytes"] for epoch in run["per_epoch"]]
        show("MB beyond TensorFlow's own and the queue", [(peaks[-1] - own - queue) / 1e6], 150, at_most=True)
        show("MB grown from epoch 1 to epoch 4", [(peaks[-1] - peaks[0]) / 1e6])

    def harness(self) -> None:
        settings = ("workload.reader.batch_size=1", "workload.train.computation_time=0.0035", "workload.train.epochs=1")
        overrides = (
            "workload=resnet50",
            "loader=synthetic",
            f"data={self._inputs.jpeg()}",
            "workload.train.total_training_steps=1000",
        )
        for ranks, target in [(1, 99), (2, 97)]:
            self._show_runs(
                f"utilisation at 3.5 ms, {ranks} ranks",
                "au_percent",
                self._runs(*overrides, *settings, ranks=ranks),
                target,
            )

    def latency(self) -> None:
        folder, shim = self._inputs.small_files(), self._inputs.folder / "slow_io.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, HERE.parent / "tests/shim/slow_io.c", "-ldl"], check=True)
        env = {
            "LD_PRELOAD": str(shim),
            "SLOW_IO_PREFIX": str(folder),
            "SLOW_IO_OPEN_US": "5000",
            "SLOW_IO_READ_US": "5000",
        }
        runs = self._runs(*BYTES_ONLY, "accelerator=h100", f"data={folder}", "workload.train.epochs=1", env=env)
        self._show_runs("H100 utilisation with 5 ms on each open and read", "au_percent", runs, 90)

    def _objects(self, objects: object_store.Objects, unit: str, target: float, *threads: tuple[int, ...]) -> None:
        with object_store.serving(objects, self._inputs.folder):
            figures = self._measure(unit, object_store.contenders(objects, *threads))
        peer = fastest(figures, list(figures)[1:])
        show(f"native / {peer}", ratio(figures, "native", peer), target)

    def s3_small(self) -> None:
        self._objects(object_store.Objects(1024, 110_592, by_cpu=True), "objects/CPU-s", 3, (1, 8), (1, 8, 32))

    def s3_large(self) -> None:
        self._objects(object_store.Objects(6, 140 << 20, by_cpu=False), "bytes/s", 1, (2, 8), (1, 3))

    def s3_latency(self) -> None:
        with (
            object_store.serving(object_store.Objects(4000, 110_592, by_cpu=False), self._inputs.folder) as endpoint,
            object_store.delayed(endpoint, 0.02) as env,
        ):
            overrides = ("accelerator=h100", f"data={object_store.URL}", "workload.train.epochs=1")
            runs = self._runs(*BYTES_ONLY, *overrides, env=env)
        self._show_runs("H100 utilisation with 20 ms on each request", "au_percent", runs, 90)

    def trace(self) -> None:
        """Only many short turns resolve a few percent. The file is written between epochs, and is not timed."""
        for label, folder, settings in [
            ("JPEG", self._inputs.jpeg(), {"batch_size": 4, "transforms": tuple(CROP), "max_steps": STEPS}),
            ("bytes only", self._inputs.small_files(), {"batch_size": 64, "decode": False, "max_steps": STEPS}),
        ]:
            warm_up(folder)
            contenders = {f"trace={on}": partial(ours.engine, folder, trace=on, **settings) for on in (True, False)}
            show(f"traced / not, {label}", ratio(interleave(contenders, 20 * self._rounds), *contenders), 0.97)

    def dlio(self) -> None:
        for what, values in dlio_peer.compare(self._inputs.folder, self._rounds):
            show(what, values)

    def startup(self) -> None:
        runs = self._runs(
            "workload=resnet50", "loader=native", f"data={self._inputs.jpeg()}", "workload.train.total_training_steps=1"
        )
        self._show_runs(
            "seconds from the process's start to the first batch", "startup_seconds", runs, 1.5, at_most=True
        )

    def _script(self, name: str, *arguments: object) -> None:
        subprocess.run([sys.executable, HERE / f"{name}.py", *map(str, arguments)], check=True)

    def photos(self) -> None:
        if not self._inputs.photos:
            return print("  It compares generated photos with real ones, so it needs --photos.")
        self._script("decode_cost", self._inputs.photos)

    def transforms(self) -> None:
        self._script("tf_ops_speed")

    def checkpoint(self) -> None:
        self._script("checkpoint_rate", "--folder", self._inputs.folder)

    def index(self) -> None:
        self._script("index_scale")

    def ranks(self) -> None:
        self._script("rank_scale")


def main() -> None:
    rows: dict[str, Callable[[Bench], None]] = {name: row for name, row in vars(Bench).items() if name[0] != "_"}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {' '.join(rows)}; by default all")
    parser.add_argument("--photos", type=Path, help="a folder of real JPEG photos; by default they are generated")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "data" / "bench", help="for 12 GB of test files")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"no such row: {', '.join(unknown)}")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: peers.CORES])
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    photos = arguments.photos and arguments.photos.resolve()
    folder = arguments.folder.resolve() / ("generated" if photos is None else "-".join(photos.parts[-2:]))
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Photos: {photos or 'generated, not real'}. Medians of {arguments.rounds} rounds, and their range.")
    for name in arguments.rows or rows:
        print(name, flush=True)
        rows[name](Bench(Inputs(folder, photos), arguments.rounds))


if __name__ == "__main__":
    main()
