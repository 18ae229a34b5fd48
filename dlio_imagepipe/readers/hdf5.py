"""HDF5 files. h5py, and the modules here that need it, are imported only when a file is touched."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError
from .arrays import uniform_samples
from .base import Description, Opener, Reader, ReadSamples, Samples, WriteOptions
from .failures import check_one_sample, reading
from .layout import Words

if TYPE_CHECKING:
    from .hdf5_source import Source

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LIBRARY_ERRORS = (KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_SLAB_BYTES = 4 << 20  # small samples are written this many bytes at a time
_SLAB_SAMPLES = 1 << 14
_MAX_CHUNK_BYTES = (1 << 32) - 1  # HDF5's own limit


class Hdf5Reader(Reader):
    name = "hdf5"
    suffixes = (".hdf5", ".h5", ".hdf", ".he5", ".nxs", ".cxi")
    other_names = r"(?is).*\.(nc|nc4|mat|nx|nx5)"
    engine_parser = "described"
    uses_opener = False

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return any(head.startswith(_SIGNATURE, user_block) for user_block in (0, 512, 1024, 2048))

    def settled(self, path: str) -> "Hdf5Reader":
        with self._source(path) as source:
            return Hdf5Reader(source.options, source.array.open_spec)

    def describe(self, path: str) -> Description:
        from .hdf5_layout import details, layout_of

        with self._source(path) as source, reading(path, *_LIBRARY_ERRORS):
            layout, reason = layout_of(source)
            labels = source.labels(0, source.array.count)
            return Description(layout, source.array.spec, labels, reason, details(source.parts[0]), source.linked_files)

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Words | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading(path, *_LIBRARY_ERRORS):
                return source.read(first, count)

        with self._source(path) as source:
            with reading(path):
                source.array.check_matches(self.spec)
                if layout is None:
                    check_one_sample(source.array.count)
            yield read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        import h5py

        head, arrays = uniform_samples(samples, len(labels), self.name)
        storage = _storage(head, len(labels), options)
        # Whole chunks, since HDF5 would compress a partly written one again for each write.
        together = storage["chunks"][0] if storage else 1
        slab = max(min(_SLAB_BYTES // max(head.nbytes, 1), _SLAB_SAMPLES) // together, 1) * together
        with h5py.File(file, "w") as output:
            key = "records_0" if options.dlio_layout else "data"
            dataset = output.create_dataset(key, (len(labels), *head.shape), head.dtype, track_times=False, **storage)
            first = 0
            while taken := list(itertools.islice(arrays, slab)):
                dataset[first : first + len(taken)] = taken[0][np.newaxis] if len(taken) == 1 else np.array(taken)
                first += len(taken)
            output.create_dataset("labels", data=np.asarray(labels, np.int64), track_times=False)

    @contextmanager
    def _source(self, path: str) -> Iterator["Source"]:
        from .hdf5_links import open_file
        from .hdf5_source import Source

        with ExitStack() as stack:
            with reading(path, *_LIBRARY_ERRORS):
                file = stack.enter_context(open_file(path))
                source = Source(file, self.options, find_labels=self.spec is None)
            for part in source.parts:  # those in linked files would otherwise stay open
                stack.callback(part.id.close)
            yield source


def _storage(sample: NDArray, count: int, options: WriteOptions) -> dict[str, Any]:
    """Arguments of `create_dataset`; none for a contiguous one."""
    compressed = options.compression == "gzip"
    if not (compressed or options.byte_shuffle or options.chunk_samples or options.chunk_shape):
        return {}
    within = options.chunk_shape or sample.shape
    if len(within) != sample.ndim:
        raise ConfigError(f"The chunk shape {within} must have a side for each axis of a sample, {sample.shape}.")
    chunks = (min(options.chunk_samples or 1, count), *map(min, within, sample.shape))
    if np.prod(chunks, dtype=object) * sample.itemsize > _MAX_CHUNK_BYTES:
        raise ConfigError(f"A chunk of shape {chunks} is past HDF5's limit of 4 GiB. Choose smaller chunks.")
    compression = {"compression": "gzip", "compression_opts": options.compression_level} if compressed else {}
    return {"chunks": chunks, "shuffle": options.byte_shuffle, **compression}
