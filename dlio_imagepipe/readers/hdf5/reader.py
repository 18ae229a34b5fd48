"""HDF5 files. h5py, and the modules here that need it, are imported only when a file is touched."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, BinaryIO, NoReturn

from numpy.typing import NDArray

from ...core.errors import StorageError
from ...storage import storage_for
from ...storage.failures import BadFile, check_one_sample, reading
from ..base import Description, Opener, Reader, ReadSamples, Samples, WriteOptions
from ..layout import Words, sample_count

if TYPE_CHECKING:
    from .source import Source

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LIBRARY_ERRORS = (KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_RAW_FILE_FAILED = "external raw data file"
_UNCHECKED_GZIP = (
    "has gzip chunks that only HDF5 can read, for another filter, an unusual type or an irregular virtual mapping. "
    "A damaged chunk of the wrong length would go unnoticed. Copy the data to a plain gzip dataset to check it."
)


class Hdf5Reader(Reader):
    name = "hdf5"
    suffixes = (".hdf5", ".h5", ".hdf", ".he5", ".nxs", ".cxi")
    other_names = r"(?is).*\.(nc|nc4|mat|nx|nx5)"
    engine_parser = "described"
    described_when_due = True
    may_link = True
    reads_urls = True
    library = "h5py"
    uses_opener = False
    has_global_lock = True
    writes_chunks = True

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return any(head.startswith(_SIGNATURE, user_block) for user_block in (0, 512, 1024, 2048))

    @classmethod
    def library_versions(cls) -> tuple[str, ...]:
        """HDF5 may be the system's library, and finds linked files by its environment variables."""
        import h5py

        variables = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("HDF5_"))
        return h5py.__version__, h5py.version.hdf5_version, *variables

    def settled(self, path: str) -> "Hdf5Reader":
        from .checked import has_unchecked_gzip

        with self._source(path) as source, reading(path, *_LIBRARY_ERRORS):
            if any(map(has_unchecked_gzip, source.parts)):
                source.findings.guesses.append(_UNCHECKED_GZIP)
            return Hdf5Reader(source.options, source.array.open_spec).noting(path, source.findings)

    def describe(self, path: str) -> Description:
        from .layout import details, layout_of

        with self._source(path) as source, reading(path, *_LIBRARY_ERRORS):
            layout, reason = layout_of(source)
            labels = source.labels(0, source.array.count)
            return Description(
                layout,
                source.array.spec,
                labels,
                reason,
                details(source.parts[0]),
                source.linked_files,
                label_files=source.label_files,
            )

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Words | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading(path, *_LIBRARY_ERRORS):
                try:
                    return source.read(first, count)
                except OSError as error:
                    if _RAW_FILE_FAILED in str(error):
                        _raise_raw_failure(path, source.linked_files, error)
                    raise

        with self._source(path) as source:
            with reading(path):
                source.array.check_matches(self.spec)
                if layout is None:
                    check_one_sample(source.array.count)
                else:
                    _check_count(source.array.count, sample_count(layout))
            yield read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        from .writer import write_file

        write_file(file, samples, labels, options)

    @contextmanager
    def _source(self, path: str) -> Iterator["Source"]:
        from . import links
        from .source import Source

        with ExitStack() as stack:
            with reading(path, *_LIBRARY_ERRORS):
                open_file = links.open_file if storage_for(path).is_mounted else links.open_remote
                file = stack.enter_context(open_file(path))
                source = Source(file, self.options, find_labels=self.spec is None)
            for part in source.parts:  # those in linked files would otherwise stay open
                stack.callback(part.id.close)
            yield source


def _check_count(count: int, indexed: int) -> None:
    """A linked file that was replaced by one of another length would shift all later samples."""
    if count != indexed:
        raise BadFile(
            f"holds {count:,} samples, {'more' if count > indexed else 'fewer'} than when it was indexed. "
            "Do not change it, or the files that it links to, in a run."
        )


def _raise_raw_failure(path: str, linked_files: Iterable[str], error: OSError) -> NoReturn:
    """HDF5 drops the errno of a raw file. Its size was checked, so its content is not to blame."""
    from .links import probe

    for linked in linked_files:
        with reading(linked):
            probe(linked)
    raise StorageError(f"{path} cannot be read: {error}. Check the storage of its raw files, and this host.") from None
