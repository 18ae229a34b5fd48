"""The files that all contenders read. Each set is made once, by the format's usual library where that matters."""

import io
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions

STEPS = 104
VOLUME_BYTES = 146_600_628
RECORD_BYTES = 114_660


def once(make: Callable[["Inputs", Path], None]) -> Callable[["Inputs"], Path]:
    def folder(self: "Inputs") -> Path:
        done = self.folder / make.__name__
        if not done.exists():
            partial = done.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(self, partial)
            os.sync()  # so that no write-back runs during a measurement
            partial.rename(done)
        return done

    return folder


def link_many(files: list[Path], folder: Path, count: int) -> None:
    for number in range(len(files), count):
        original = files[number % len(files)]
        os.link(original, folder / f"{number:05}{original.suffix}")


class Inputs:
    def __init__(self, folder: Path, photos: Path | None) -> None:
        self.folder = folder
        self.photos = photos

    def photo_files(self) -> list[Path]:
        recipe = Recipe("jpeg", "photo", 256, record_length_bytes=110_000, record_length_bytes_stdev=50_000)
        root = self.photos or Path(ensure_dataset(recipe, self.folder / "generated_photos"))
        return sorted(path for path in root.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))[:1000]

    def _photos_as(self, folder: Path, suffix: str, convert: Callable[[Path], bytes], count: int) -> None:
        files = []
        for number, photo in enumerate(self.photo_files()):
            files.append(folder / f"{number:05}{suffix}")
            files[-1].write_bytes(convert(photo))
        link_many(files, folder, count)

    @once
    def jpeg(self, folder: Path) -> None:
        self._photos_as(folder, ".jpg", Path.read_bytes, STEPS * 64)

    @once
    def jpeg_for_two(self, folder: Path) -> None:
        self._photos_as(folder, ".jpg", Path.read_bytes, 2 * STEPS * 64)

    @once
    def png(self, folder: Path) -> None:
        def convert(photo: Path) -> bytes:
            file = io.BytesIO()
            Image.open(photo).convert("RGB").save(file, "PNG", icc_profile=None)  # libpng warns about some
            return file.getvalue()

        self._photos_as(folder, ".png", convert, STEPS * 64)

    @once
    def hdf5_photos(self, folder: Path) -> None:
        pixels = np.stack([Image.open(photo).convert("RGB").resize((256, 256)) for photo in self.photo_files()[:256]])
        with h5py.File(folder / "00000.h5", "w") as file:
            file.create_dataset("data", data=pixels, chunks=(1, 256, 256, 3), compression="gzip")
        link_many([folder / "00000.h5"], folder, 13)

    @once
    def hdf5_frames(self, folder: Path) -> None:
        options = WriteOptions("gzip", byte_shuffle=True, chunk_samples=1)
        recipe = Recipe(
            "hdf5",
            "counts",
            4,
            num_samples_per_file=64,
            record_dims=(512, 512),
            record_element_type="uint32",
            write=options,
        )
        generated = Path(ensure_dataset(recipe, self.folder / "generated_frames"))
        files = sorted((generated / "train").iterdir())
        link_many(files, folder, len(files) + 13)

    @once
    def hdf5_scalars(self, folder: Path) -> None:
        counts = np.random.default_rng(0).poisson(1000, 1 << 25).astype(np.uint32)
        with h5py.File(folder / "counts.h5", "w") as file:
            file.create_dataset("data", data=counts, chunks=(1 << 16,), compression="gzip")

    @once
    def npz(self, folder: Path) -> None:
        files = [folder / f"{number:05}.npz" for number in range(8)]
        for seed, path in enumerate(files):
            np.savez(path, x=np.random.SFC64(seed).random_raw(VOLUME_BYTES // 8).view(np.uint8)[np.newaxis])
        link_many(files, folder, STEPS)

    def tfrecord(self) -> Path:
        recipe = Recipe("tfrecord", "noise", 12, num_samples_per_file=1251, record_length_bytes=RECORD_BYTES)
        return Path(ensure_dataset(recipe, self.folder / "tfrecord")) / "train"

    def _noise(self, folder: Path, count: int, size: int) -> None:
        """Named as images, so that no header is looked for."""
        for number in range(count):
            (folder / f"{number:05}.jpg").write_bytes(np.random.SFC64(number).random_raw(size // 8).tobytes())

    @once
    def small_files(self, folder: Path) -> None:
        self._noise(folder, 16_384, 110_592)

    @once
    def large_files(self, folder: Path) -> None:
        self._noise(folder, 16, 140 << 20)
