"""The files and the peers of the rows on Parquet. pyarrow writes the files with its defaults, as Hugging Face does."""

import io
import itertools
import multiprocessing
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from inputs import STEPS, Inputs, link_many, once
from interleave import Measure
from peers import BATCH, CORES, files_of, pillow_crop, steady_rate

TABLE_BATCH = 16_384
CHOSEN = [f"feature_{number:03}" for number in range(0, 200, 5)]
_GROUP_ROWS, _GROUPS = 6144, 32


@once
def parquet_columns(inputs: Inputs, folder: Path) -> None:
    """Shaped like dlrm's files: 200 columns of one number, not compressed."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    table = pa.table({f"feature_{number:03}": rng.random(_GROUP_ROWS * _GROUPS, np.float32) for number in range(200)})
    pq.write_table(table, folder / "00000.parquet", _GROUP_ROWS, use_dictionary=False, compression="none")
    link_many([folder / "00000.parquet"], folder, 64)


@once
def parquet_photos(inputs: Inputs, folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    photos = itertools.islice(itertools.cycle(inputs.photo_files()), STEPS * BATCH // 8)
    images = [{"bytes": photo.read_bytes(), "path": photo.name} for photo in photos]
    pq.write_table(pa.table({"image": images, "label": range(len(images))}), folder / "00000.parquet", 100)
    link_many([folder / "00000.parquet"], folder, 8)


def _column_batches(folder: Path, threaded: bool) -> Iterator[np.ndarray]:
    import pyarrow.parquet as pq

    for path in itertools.cycle(files_of(folder)):
        for batch in pq.ParquetFile(path).iter_batches(TABLE_BATCH, columns=CHOSEN, use_threads=threaded):
            yield batch.to_tensor().to_numpy()


def _photo_batches(folder: Path) -> Iterator[np.ndarray]:
    import pyarrow.parquet as pq

    for path in itertools.cycle(files_of(folder)):
        for batch in pq.ParquetFile(path).iter_batches(BATCH, columns=["image.bytes", "label"], use_threads=False):
            yield np.stack([pillow_crop(io.BytesIO(data)) for data in batch["image"].field("bytes").to_pylist()])


def _column_rate(folder: Path, seconds: float, threaded: bool) -> float:
    return steady_rate(_column_batches(folder, threaded), TABLE_BATCH, seconds)()


def _photo_rate(folder: Path, seconds: float) -> float:
    return steady_rate(_photo_batches(folder), BATCH, seconds)()


def pyarrow_columns(folder: Path, seconds: float, processes: int) -> Measure:
    """One process uses Arrow's own threads. The processes keep their batches, which are matrices in file order."""
    pool = multiprocessing.get_context("fork").Pool(processes)
    return lambda: sum(pool.starmap(_column_rate, [(folder, seconds, processes == 1)] * processes, chunksize=1))


def pyarrow_photos(folder: Path, seconds: float) -> Measure:
    """Pillow decodes. The processes keep their batches, and do not shuffle."""
    pool = multiprocessing.get_context("fork").Pool(CORES)
    return lambda: sum(pool.starmap(_photo_rate, [(folder, seconds)] * CORES, chunksize=1))
