"""Writes one HDF5 file of the generator."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ..arrays import uniform_samples
from ..base import WriteOptions

_FRAMES = "entry/data/data"  # where an Eiger detector puts them
_SLAB_BYTES = 4 << 20  # small samples are written this many bytes at a time
_SLAB_SAMPLES = 1 << 14
_MAX_CHUNK_BYTES = (1 << 32) - 1  # HDF5's own limit


class _DeferringFile:
    """Keeps a failure, such as a full disk, from h5py, which would lose it and leave the file half closed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._failure: BaseException | None = None

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            return 0 if self._failure is not None else method(*arguments)
        except BaseException as failure:
            self._failure = failure
            return 0

    def read(self, size: int) -> bytes:
        return self._call(self._file.read, size) or bytes(size)

    def write(self, data: memoryview) -> int:
        return self._call(self._file.write, data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._call(self._file.seek, offset, whence)

    def tell(self) -> int:
        return self._call(self._file.tell)

    def truncate(self, size: int) -> int:
        return self._call(self._file.truncate, size)

    def flush(self) -> None:
        self._call(self._file.flush)


@contextmanager
def _new_file(file: BinaryIO, labels: NDArray) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Gives the file, and a function that raises if a write has failed. The labels are added last."""
    deferring = _DeferringFile(file)
    with h5py.File(deferring, "w") as output:
        yield output, deferring.raise_failure
        output.create_dataset("labels", data=np.asarray(labels, np.int64), track_times=False)
    deferring.raise_failure()


def write_file(file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
    head, arrays = uniform_samples(samples, len(labels), "hdf5")
    keys = _keys(options)
    storage = _storage(head[: len(head) // len(keys)] if len(keys) > 1 else head, len(labels), options)
    shape = _row_shape(head.shape, len(keys))
    if storage and len(shape) < head.ndim:
        storage["chunks"] = storage["chunks"][:1] + storage["chunks"][2:]
    # Whole chunks, since HDF5 would compress a partly written one again for each write.
    together = storage["chunks"][0] if storage else 1
    slab = max(min(_SLAB_BYTES // max(head.nbytes, 1), _SLAB_SAMPLES) // together, 1) * together
    with _new_file(file, labels) as (output, raise_failure):
        datasets = [
            output.create_dataset(key, (len(labels), *shape), head.dtype, track_times=False, **storage) for key in keys
        ]
        first = 0
        while taken := list(itertools.islice(arrays, slab)):
            stacked = (taken[0] if len(taken) == 1 else np.array(taken)).reshape(len(taken), len(keys), *shape)
            for number, dataset in enumerate(datasets):
                dataset[first : first + len(taken)] = stacked[:, number]
            first += len(taken)
            raise_failure()
        if keys == ["records_0"]:
            output["records"] = h5py.SoftLink("/records_0")  # the name that DLIO 2.0 reads


def write_images(file: BinaryIO, images: Iterable[NDArray | bytes], labels: NDArray) -> None:
    with _new_file(file, labels) as (output, raise_failure):
        dataset = output.create_dataset("images", (len(labels),), h5py.vlen_dtype(np.uint8), track_times=False)
        for number, image in enumerate(images):
            dataset[number] = np.frombuffer(image, np.uint8)
            raise_failure()


def _keys(options: WriteOptions) -> list[str]:
    if options.samples_per_data_file:
        return [_FRAMES]
    if options.dlio_layout or options.num_dset_per_record > 1:
        return [f"records_{number}" for number in range(options.num_dset_per_record)]
    return ["data"]


def _row_shape(sample: tuple[int, ...], datasets: int) -> tuple[int, ...]:
    """DLIO divides the first side among the datasets, and drops it if that leaves 1."""
    if datasets == 1:
        return sample
    return sample[1:] if sample[0] == datasets else (sample[0] // datasets, *sample[1:])


def write_master(file: BinaryIO, data_files: Sequence[str], labels: NDArray) -> None:
    with _new_file(file, labels) as (output, _):
        for number, name in enumerate(data_files, 1):
            output[f"{_FRAMES}_{number:06}"] = h5py.ExternalLink(name, _FRAMES)


def _storage(sample: NDArray, count: int, options: WriteOptions) -> dict[str, Any]:
    """Arguments of `create_dataset`; none for a contiguous one."""
    compressed = options.compression != "none"
    if not (compressed or options.byte_shuffle or options.chunk_samples or options.chunk_shape):
        return {}
    within = options.chunk_shape or sample.shape
    if len(within) != sample.ndim:
        raise ConfigError(f"The chunk shape {within} must have a side for each axis of a sample, {sample.shape}.")
    chunks = (min(options.chunk_samples or 1, count), *map(min, within, sample.shape))
    if math.prod(chunks) * sample.itemsize > _MAX_CHUNK_BYTES:
        raise ConfigError(f"A chunk of shape {chunks} is past HDF5's limit of 4 GiB. Choose smaller chunks.")
    return {"chunks": chunks, "shuffle": options.byte_shuffle, **_compression(options)}


def _compression(options: WriteOptions) -> dict[str, Any]:
    name, level = options.compression, options.compression_level
    if name in ("none", "gzip", "lzf"):
        return {} if name == "none" else {"compression": name, "compression_opts": level if name == "gzip" else None}
    try:
        import hdf5plugin
    except ImportError:
        raise ConfigError(f"Writing {name} needs an extra: pip install 'dlio_imagepipe[hdf5plugin]'.") from None
    filters = {
        "lz4": hdf5plugin.LZ4(),
        "zstd": hdf5plugin.Zstd(clevel=max(level, 1)),
        "blosc": hdf5plugin.Blosc(cname="lz4", clevel=level),
        "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
        "bitshuffle_lz4": hdf5plugin.Bitshuffle(cname="lz4"),
        "bitshuffle_zstd": hdf5plugin.Bitshuffle(cname="zstd", clevel=max(level, 1)),
    }
    return dict(filters[name])
