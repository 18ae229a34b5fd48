"""HDF5 files. h5py, and the modules here that need it, are imported only when a file is touched."""

import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NoReturn

from numpy.typing import NDArray

from ...core.errors import DataError, StorageError
from ...storage import storage_for
from ...storage.failures import BadFile, check_one_sample, raise_if_storage_failed
from ..base import Description, Opener, Reader, ReadSamples, Samples, WriteOptions
from ..image import is_image
from ..image_losses import losses
from ..layout import Int64s, Layout, LinkedLayout, OpaqueLayout, labels_checksum, sample_count
from .errors import reading_hdf5

if TYPE_CHECKING:
    from .source import Source

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEADER_BYTES = 32 << 10  # more than this beside a sample is taken for other arrays
_IMAGES_PROBED, _IMAGES_CHECKED = 4, 32
_RAW_FILE_FAILED = "external raw data file"
_UNCHECKED_CHUNKS = (
    "has compressed chunks that only HDF5 can read, for a scale-offset, n-bit or unusual filter, or an irregular "
    "virtual mapping. A damaged chunk of the wrong length would go unnoticed. Copy the data to a plain gzip dataset to "
    "check it."
)


class Hdf5Reader(Reader):
    name = "hdf5"
    suffixes = (".hdf5", ".h5", ".hdf", ".he5", ".nxs", ".cxi")
    other_names = r"(?is).*\.(nc|nc4|mat|nx|nx5)"
    engine_parser: ClassVar[str | None] = "hdf5"
    described_lazily = True
    may_link = True
    reads_urls = True
    library = "h5py"
    uses_opener = False
    has_global_lock = True
    writes_chunks = True
    compressions: ClassVar[tuple[str, ...]] = (
        "none", "gzip", "lzf", "lz4", "zstd", "blosc", "bitshuffle", "bitshuffle_lz4", "bitshuffle_zstd"
    )  # fmt: skip

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return any(head.startswith(_SIGNATURE, user_block) for user_block in (0, 512, 1024, 2048))

    @classmethod
    def library_versions(cls) -> tuple[str, ...]:
        """HDF5 may be the system's library, and finds linked files by its environment variables."""
        import h5py

        variables = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("HDF5_"))
        return h5py.__version__, h5py.version.hdf5_version, *variables

    def infer_options(self, path: str) -> "Hdf5Reader":
        from .virtual import has_unchecked_chunks

        with self._source(path) as source, reading_hdf5(path):
            if source.holds_images:
                _check_first_image(source, path)
                return Hdf5ImagesReader(source.options, source.spec).with_findings(path, source.findings)
            if any(map(has_unchecked_chunks, source.datasets)):
                source.findings.guesses.append(_UNCHECKED_CHUNKS)
            kind = _StackReader if source.is_stack else Hdf5Reader
            reader, first = kind(source.options, source.array.dataset_spec), source.datasets[0]
            stored = first.id.get_storage_size()
            reader.sample_fills_file = first.file.id.get_filesize() <= stored * 1.1 + _HEADER_BYTES
            return reader.with_findings(path, source.findings)

    def describe(self, path: str) -> Description:
        from .locate import details

        with self._source(path) as source, reading_hdf5(path):
            layout, reason = (
                _image_layout(source, path, source.array.count) if source.holds_images else _layout_of(source)
            )
            labels = source.labels(0, source.array.count)
            if isinstance(layout, OpaqueLayout | LinkedLayout):
                layout = replace(layout, labels_checksum=_checksum_of_labels(source))
            return Description(
                layout,
                source.spec,
                labels,
                reason,
                details(source.datasets[0]),
                source.linked_files,
                side_files=source.label_files,
                warning=_narrowing_warning(source),
            )

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading_hdf5(path):
                try:
                    return source.read(first, count)
                except OSError as error:
                    if _RAW_FILE_FAILED in str(error):
                        _raise_raw_failure(path, source.linked_files, error)
                    raise

        with self._source(path) as source:
            with reading_hdf5(path):
                if self.spec and self.spec.encoded != source.holds_images:
                    raise BadFile("and the dataset's first file differ: one holds arrays, and one encoded images.")
                source.array.check_matches(self.spec)
                if layout is None:
                    check_one_sample(source.array.count)
                    if source.holds_images:
                        _image_layout(source, path, 1)  # refuses a broken heap, on which HDF5 may hang
                else:
                    _check_unchanged(source, layout)
            yield read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        from .writer import write_file

        write_file(file, samples, labels, options)

    def write_master(self, file: BinaryIO, data_files: Sequence[str], labels: NDArray) -> None:
        from .writer import write_master

        write_master(file, data_files, labels)

    @contextmanager
    def _source(self, path: str) -> Iterator["Source"]:
        from . import links
        from .source import Source

        with ExitStack() as stack:
            with reading_hdf5(path):
                open_file = links.open_file if storage_for(path).is_mounted else links.open_remote
                file = stack.enter_context(open_file(path))
                source = Source(file, self.options, find_labels=self.spec is None)
            for dataset in source.datasets:  # those in linked files would otherwise stay open
                stack.callback(dataset.id.close)
            yield source


class _StackReader(Hdf5Reader):
    engine_parser = None  # the engine's parser reads only one dataset


class Hdf5ImagesReader(Hdf5Reader):
    """JPEG or PNG files in a variable-length dataset of bytes. format=hdf5 finds them too, but writes arrays."""

    name = "hdf5_images"
    engine_parser = None
    photo_encoding = "JPEG"
    writes_only_images = True
    writes_chunks = False
    compressions = ("none",)

    def content_warnings(self, paths: Sequence[str]) -> tuple[str, ...]:
        return losses(itertools.islice(itertools.chain.from_iterable(map(self._first_images, paths)), _IMAGES_CHECKED))

    def _first_images(self, path: str) -> list[tuple[str, bytes]]:
        try:
            with self._source(path) as source, reading_hdf5(path):
                return [(path, image) for image in _first_images(source, path, _IMAGES_CHECKED)]
        except DataError as error:  # The run reports a damaged file when it is due.
            raise_if_storage_failed(path, error)
            return []

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        from .writer import write_images

        write_images(file, samples, labels)


def _image_layout(source: "Source", path: str, count: int) -> tuple[Layout, str | None]:
    from .images import image_layout

    is_own = len(source.datasets) == 1 and not source.linked_files
    found = image_layout(source.datasets[0], path, count) if is_own else "variable-length data in linked files"
    return (OpaqueLayout(count), found) if isinstance(found, str) else (found, None)


def _first_images(source: "Source", path: str, most: int) -> list[bytes]:
    if not (source.holds_images and (count := min(source.array.count, most))):
        return []
    _image_layout(source, path, count)  # refuses a broken heap, on which HDF5 may hang
    return list(map(bytes, source.read(0, count).data))


def _check_first_image(source: "Source", path: str) -> None:
    """Several are looked at, so that a damaged first image can be skipped like any other."""
    if not any(map(is_image, _first_images(source, path, _IMAGES_PROBED))):
        raise BadFile(
            f"holds no numeric samples: it has {source.options.key} (variable-length arrays, but no JPEG or PNG "
            "files). Only numbers and images can be read. To read another dataset, name it with key."
        )


def _layout_of(source: "Source") -> tuple[Layout, str | None]:
    from .joined import joined_layout, stacked_layout
    from .locate import layout_of, opaque_layout

    first = source.datasets[0]
    is_joined = source.is_stack or first.is_virtual or len(source.datasets) > 1
    if not (is_joined or (source.linked_files and not first.external)):
        return layout_of(first, source.array)
    join = stacked_layout if source.is_stack else joined_layout
    joined = "array element type" if first.dtype.shape else join(source)
    return (opaque_layout(first, source.array), joined) if isinstance(joined, str) else (joined, None)


def _narrowing_warning(source: "Source") -> str | None:
    from .virtual import narrowed_types

    for stored, virtual in itertools.chain(*map(narrowed_types, source.datasets)):
        return (
            f"presents {stored} sources as a virtual dataset of {virtual}, so HDF5 clips or rounds the values that do "
            f"not fit. Make the virtual dataset {stored}, or read the data files themselves."
        )
    return None


def _checksum_of_labels(source: "Source") -> int:
    """0 unless the samples lie in linked files. A change to the file itself shows in its size or time."""
    labels = source.labels(0, source.array.count) if source.linked_files else None
    return 0 if labels is None else zlib.crc32(labels.data)


def _check_unchanged(source: "Source", layout: Int64s) -> None:
    """A replaced linked file is read as it is now, unless its samples would shift or get the index's old labels."""
    count, indexed = source.array.count, sample_count(layout)
    if count != indexed:
        change = f"{count:,} samples, {'more' if count > indexed else 'fewer'}"
    elif _checksum_of_labels(source) not in (0, labels_checksum(layout)):
        change = "other labels"
    else:
        return
    raise BadFile(
        f"holds {change} than when it was indexed. Do not change it, or the files that it links to, in a run."
    )


def _raise_raw_failure(path: str, linked_files: Iterable[str], error: OSError) -> NoReturn:
    """HDF5 hides the errno of a raw external file. That file's size was checked, so the storage must have failed."""
    from .links import probe

    for linked in linked_files:
        probe(linked)
    raise StorageError(f"{path} cannot be read: {error}. Check the storage of its raw files, and this host.") from None
