"""What every format provides: where samples lie, how its usual library reads them, and how they are written."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from ..storage.failures import reading
from .layout import Int64s, Layout, OpaqueLayout

Compression = Literal[
    "none", "gzip", "lzf", "lz4", "zstd", "snappy", "blosc", "bitshuffle", "bitshuffle_lz4", "bitshuffle_zstd",
    "bz2", "xz", "zip",
]  # fmt: skip
DLIO_GROUP_ROWS = 1024


@dataclass(frozen=True)
class ReadOptions:
    key: str | None = None
    label_key: str | None = None  # "": the files' own labels are not used
    sample_axis: int | Literal["auto"] | None = "auto"
    checksum: bool = True
    target_key: str | None = None  # an array beside the samples, which is taken neither for them nor for their labels


def dlio_records_key(num_dset_per_record: int) -> str | None:
    """The key for samples that DLIO divides among the arrays records_0, records_1 and so on. None for one array."""
    return f"records_{{0..{num_dset_per_record - 1}}}" if num_dset_per_record > 1 else None


class Column(NamedTuple):
    """A column of a generated table."""

    name: str
    dtype: str  # NumPy's name of a number type, or bool, string or binary
    size: int  # elements a row

    @property
    def row_bytes(self) -> int:
        return self.size * (1 if self.dtype in ("string", "binary") else np.dtype(self.dtype).itemsize)


@dataclass(frozen=True)
class WriteOptions:
    compression: Compression = "none"
    compression_level: int = 4
    byte_shuffle: bool = False
    chunk_samples: int | None = None  # samples a chunk; None: contiguous, or one a chunk when compressed
    chunk_shape: tuple[int, ...] | None = None  # a chunk's extent within a sample; None: all of it
    dlio_layout: bool = False  # DLIO's array names, sample axis and raw records
    samples_per_data_file: int | None = None  # each file is then a master, which links to data files of this many
    num_dset_per_record: int = 1  # HDF5 datasets among which a sample's first axis is divided
    columns: tuple[Column, ...] = ()  # a table of random values, in place of samples


@dataclass(frozen=True)
class SampleSpec:
    """What is known of a sample before it is read."""

    dtype: np.dtype  # in native byte order
    shape: tuple[int | None, ...]
    encoded: bool = False  # stored as a JPEG or PNG file's bytes


IMAGE_SPEC = SampleSpec(np.dtype(np.uint8), (None, None, 3), encoded=True)


@dataclass(frozen=True)
class Samples:
    """Consecutive samples of one file: an array with samples on its first axis, or a list.

    An item of a list is an array, or the `bytes` of a JPEG or PNG file, which the loader decodes.
    """

    data: NDArray | Sequence[NDArray | bytes]
    labels: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class Description:
    layout: Layout
    spec: SampleSpec | None = None
    labels: NDArray[np.int64] | None = None  # one a sample, where the file has them apart from the samples
    library_reason: str | None = None  # why the engine cannot read this file by itself, such as "szip filter"
    details: Mapping[str, str] = field(default_factory=dict)  # for `task=inspect`, such as chunking
    linked_files: tuple[str, ...] = ()  # real paths of other files whose samples this file presents as its own
    side_files: tuple[str, ...] = ()  # real paths of other files that hold this file's labels or its index
    warning: str | None = None  # worded to follow the file's name


@dataclass
class Findings:
    """What `infer_options` noticed in one file. The index compares it with other files, and warns."""

    guesses: list[str] = field(default_factory=list)  # warnings, each worded to follow the file's name
    guessed_shape: tuple[int, ...] = ()  # the whole array's shape if the sample axis is a guess, else ()
    label_range: tuple[int, int] | None = None  # the least and the greatest of the labels that were seen
    has_unused_labels: bool = False  # the file has something like labels, but none were chosen


ReadSamples = Callable[[int, int], Samples]  # (first, count)
Opener = Callable[[str], BinaryIO]


class Reader(ABC):
    """One format. Instances are immutable and picklable. Bad files raise `DataError`, with the path.

    Code outside this folder never asks for a format's name. It asks the attributes here.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]  # lower case, with the dot
    other_names: ClassVar[str | None] = None  # a pattern for names that are samples too, but do not tell the format
    # Files like labels.csv also lie beside other formats' samples, so they count only where no other format is found.
    has_common_suffix: ClassVar[bool] = False
    has_columns: ClassVar[bool] = False  # `key` and `target_key` may name several, with commas between them
    companion_suffixes: ClassVar[tuple[str, ...]] = ()  # NAME with such a suffix holds notes on the sample file NAME
    summary_names: ClassVar[tuple[str, ...]] = ()  # files of these names look like the format, but hold no samples
    # Such files are often the originals or the masks of a dataset in another format, which is then the one to read.
    # A few images beside many of them are only previews.
    yields_to_other_formats: ClassVar[bool] = False

    # What the files are like.
    one_sample_a_file: ClassVar[bool] = False
    is_image_file: ClassVar[bool] = False  # a file is one JPEG or PNG image; all such formats read each other's files
    is_record_stream: ClassVar[bool] = False  # stock loaders read several files at once, each from front to back
    is_archive: ClassVar[bool] = False  # it holds files, which may also lie unpacked beside it
    may_link: ClassVar[bool] = False  # a file may present the samples of other files as its own
    orders_by_key: ClassVar[bool] = False  # which samples a file has, and their order, depend on the key
    has_checksums: ClassVar[bool] = False
    checksum_needs_decoding: ClassVar[bool] = False  # it covers the decoded bytes, so fetching alone cannot check it

    # How the engine reads a one-sample file that has no layout in the index. With an `engine_parser`, which names a
    # parser in native/engine/fetch.h, it needs no Python. Otherwise Python reads the sample with `open`, or, if the
    # format is `described_lazily`, finds it with `describe` for the engine to read. With both, `describe` gets only
    # the files that the parser does not know.
    engine_parser: ClassVar[str | None] = None
    described_lazily: ClassVar[bool] = False
    # The parser fetches a small file whole, in one read, unless the file holds much else.
    sample_fills_file: bool = True

    # Which of the frameworks' own readers can read the files, and what that reader must know.
    framework_reader: ClassVar[Literal["file", "numpy", "tfrecord", "tar"] | None] = None
    gzipped: ClassVar[bool] = False

    # How Python reads them.
    reads_urls: ClassVar[bool] = False  # every method opens files through `storage`, and so needs no local path
    library: ClassVar[str | None] = None  # the name that results give it, such as h5py
    route_note: ClassVar[str | None] = None  # results add it to the loader's route
    uses_opener: ClassVar[bool] = True  # false where the library opens files itself, so that reads cannot be counted
    has_global_lock: ClassVar[bool] = False  # the library serves one thread at a time, so its whole calls are timed
    buffer_bytes: ClassVar[int] = io.DEFAULT_BUFFER_SIZE  # for a library whose reads are too small to time one by one

    # What `write` does.
    photo_encoding: ClassVar[Literal["JPEG", "PNG"] | None] = None  # None: a photo is stored as an array
    stores_labels: ClassVar[bool] = True
    writes_only_images: ClassVar[bool] = False  # like an image file, it holds no arrays, so noise is encoded too
    writes_flat: ClassVar[bool] = False  # a uint8 array is stored without its shape, and is read back with one axis
    writes_text: ClassVar[bool] = False  # so a file's size depends on the digits of its values
    compressions: ClassVar[tuple[str, ...]] = ("none", "gzip")
    writes_chunks: ClassVar[bool] = False  # it honours byte_shuffle, chunk_samples and chunk_shape
    dlio_samples_last: ClassVar[bool] = False  # DLIO's layout has samples on the last axis, so a file is built whole

    # What `infer_options` noticed, on the reader that it returns.
    guesses: tuple[str, ...] = ()  # a warning for each choice that may be wrong, naming its option
    findings: Findings | None = None
    classes: tuple[str, ...] = ()  # the names of the labels, where the files tell them

    def __init__(self, options: ReadOptions = ReadOptions(), spec: SampleSpec | None = None) -> None:
        self.options = options
        self.spec = spec

    @property
    def engine_parses(self) -> bool:
        """Whether the engine reads any one-sample file with neither a layout nor Python."""
        return self.engine_parser is not None and not self.described_lazily

    @property
    def has_shape_features(self) -> bool:
        """Whether a TFRecord has its array's type and shape in KEY/dtype and KEY/shape. The engine asks any format."""
        return False

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        """Whether a file that starts with `head`, up to 4 KiB of it, is of this format."""
        return False

    @classmethod
    def library_versions(cls) -> tuple[str, ...]:
        """What else shapes `describe`'s answers, beside the installed files. It is part of the index's cache key."""
        return ()

    def infer_options(self, path: str) -> "Reader":
        """A reader with all that was left open decided from one file: key, label key, sample axis and `spec`."""
        return self.settled(path)

    def settled(self, path: str) -> "Reader":
        """The old name of `infer_options`, which plug-ins may override."""
        return self

    def target_reader(self, path: str, keys: tuple[str, ...]) -> "Reader | None":
        """A reader of the targets beside this one's samples. None if reading with their `key` pairs them already."""
        return None

    def content_warnings(self, paths: Sequence[str]) -> tuple[str, ...]:
        """What reading leaves out of these files, such as transparency. `paths` are a few of a dataset's files."""
        return ()

    def with_findings(self, path: str, findings: Findings) -> Self:
        """Attaches the findings, and their warnings, to the new reader that `infer_options` returns."""
        self.findings = findings
        self.guesses = tuple(f"{path} {guess}" for guess in findings.guesses)
        return self

    def describe(self, path: str) -> Description:
        """Find the samples of a file, without reading them where the format allows."""
        return Description(OpaqueLayout(count=1))

    def describe_start(self, path: str) -> Description:
        """For `task=inspect`. It may cover only the first samples, where finding all takes a pass over the file."""
        return self.describe(path)

    @abstractmethod
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> AbstractContextManager[ReadSamples]:
        """Read a file with the format's usual library, on one thread. `layout` is None for a one-sample file."""

    def write(
        self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions
    ) -> Sequence[bytes] | None:
        """Write one file of the generator, with a sample for each label. Returns the contents of its `side_files`."""
        raise ConfigError(f"The format {self.name} cannot be generated. Give an existing dataset with data=FOLDER.")

    def write_master(self, file: BinaryIO, data_files: Sequence[str], labels: NDArray) -> None:
        """Write a file that presents the samples of these files beside it. Only a format that `may_link` does."""
        raise NotImplementedError

    @classmethod
    def generated_suffix(cls, options: WriteOptions) -> str:
        return cls.suffixes[0]

    @classmethod
    def side_files(cls, path: str, options: WriteOptions) -> tuple[str, ...]:
        """The index files that a generated file gets. All these paths are relative to the folder that holds train/."""
        return ()


class FileReader(Reader):
    """A reader whose `open` works on one file object. It closes the file, and names it in every error."""

    reads_urls = True
    library_errors: ClassVar[tuple[type[Exception], ...]] = ()  # by which the format's library reports bad content

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Int64s | None) -> Iterator[ReadSamples]:
        with reading(path):
            file = opener(path)
        with file:
            with reading(path, *self.library_errors):
                read = self.read_function(file, path, layout)
            yield reading(path, *self.library_errors)(read)

    @abstractmethod
    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        """Checks the open file, and returns the function that reads its samples. Both may raise `BadFile`."""
