"""What every format provides: where samples lie, how its usual library reads them, and how they are written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import BinaryIO, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from .layout import Layout, OpaqueLayout, Words


@dataclass(frozen=True)
class ReadOptions:
    key: str | None = None
    label_key: str | None = None  # "": the files' own labels are not used
    sample_axis: int | Literal["auto"] | None = "auto"
    checksum: bool = True


@dataclass(frozen=True)
class WriteOptions:
    compression: Literal["none", "gzip"] = "none"
    compression_level: int = 4
    byte_shuffle: bool = False
    chunk_samples: int | None = None  # samples a chunk; None: contiguous, or one a chunk when compressed
    chunk_shape: tuple[int, ...] | None = None  # a chunk's extent within a sample; None: all of it
    dlio_layout: bool = False  # DLIO's array names, sample axis and raw records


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
    library_reason: str | None = None  # why the engine cannot read this file by itself, such as "lzf filter"
    details: Mapping[str, str] = field(default_factory=dict)  # for `task=inspect`, such as chunking
    linked_files: tuple[str, ...] = ()  # real paths of other files whose samples this file presents as its own
    label_files: tuple[str, ...] = ()  # real paths of other files that hold this file's labels


@dataclass
class Findings:
    """What `settled` noticed about the choices that were left to it."""

    guesses: list[str] = field(default_factory=list)  # worded to follow the file's name
    guessed_shape: tuple[int, ...] = ()  # of the array, unless something confirms its sample axis
    label_range: tuple[int, int] | None = None  # the least and the greatest of the labels that were seen
    has_unused_labels: bool = False


ReadSamples = Callable[[int, int], Samples]  # (first, count)
Opener = Callable[[str], BinaryIO]


class Reader(ABC):
    """One format. Instances are immutable and picklable. Bad files raise `DataError`, with the path."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]  # lower case, with the dot; generated files get the first
    other_names: ClassVar[str | None] = None  # a pattern for names that are samples too, but do not tell the format
    one_sample_a_file: ClassVar[bool] = False  # true of every file of the format
    # How the engine reads a one-sample file that was not opened before: "image", "npy", "npz" or "tfrecord" by its
    # own parser, "described" by asking `describe` when the file is due, "library" through `open`.
    engine_parser: ClassVar[str] = "library"
    uses_opener: ClassVar[bool] = True  # false where the library opens files itself, so that reads cannot be counted
    has_checksums: ClassVar[bool] = False
    guesses: tuple[str, ...] = ()  # a warning for each choice of `settled` that may be wrong, naming its option
    findings: Findings | None = None

    def __init__(self, options: ReadOptions = ReadOptions(), spec: SampleSpec | None = None) -> None:
        self.options = options
        self.spec = spec

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        """Whether a file that starts with `head`, up to 4 KiB of it, is of this format."""
        return False

    def settled(self, path: str) -> "Reader":
        """This reader with all that was left open decided from one file: key, label key, sample axis and `spec`."""
        return self

    def noting(self, path: str, findings: Findings) -> Self:
        """For `settled`, on the new reader that it returns."""
        self.findings = findings
        self.guesses = tuple(f"{path} {guess}" for guess in findings.guesses)
        return self

    def describe(self, path: str) -> Description:
        """Find the samples of a file, without reading them where the format allows."""
        return Description(OpaqueLayout(count=1))

    @abstractmethod
    def open(self, path: str, opener: Opener, layout: Words | None) -> AbstractContextManager[ReadSamples]:
        """Read a file with the format's usual library, on one thread. `layout` is None for a one-sample file."""

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        """Write one file of the generator, with a sample for each label."""
        raise ConfigError(f"The format {self.name} cannot be generated. Give an existing dataset with data=FOLDER.")
