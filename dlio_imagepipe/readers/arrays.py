"""What the array formats share: types, the sample axis and labels."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from ..core.limits import MAX_AXES
from ..storage.failures import BadFile, check_extent, damaged
from . import choice
from .base import Findings, SampleSpec

_CONTENTS = {
    "S": "strings",
    "U": "strings",
    "O": "pickled or variable-length objects, which are never loaded",
    "V": "structured or compound records",
    "M": "dates",
    "m": "time spans",
}
_DESCRIPTIVE_CONTENTS = ("strings", "dates", "time spans", "no elements")
_DLIO_NAME = re.compile(r".*_\d+_of_\d+\.(np[yz]|hdf5)")
_MAX_ARRAY_BYTES = 1 << 60  # the engine counts in int64


def has_dlio_name(path: str) -> bool:
    return _DLIO_NAME.fullmatch(os.path.basename(path)) is not None


def non_numeric(dtype: np.dtype) -> str | None:
    """What an array of this type holds, unless that is numbers."""
    return None if dtype.kind in "biufc" else _CONTENTS.get(dtype.kind, str(dtype))


def native(dtype: np.dtype) -> np.dtype:
    """The type in native byte order, without the metadata in which h5py keeps an enumeration's names."""
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


class Stored(Protocol):
    """An array in a file, not yet read."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def entry_of(shape: tuple[int, ...], content: str | None, is_minor: bool = False) -> choice.Entry:
    """An array as a candidate for `choice.choose_key`."""
    return choice.Entry(shape, content, is_minor or shape in ((), (1,)), content in _DESCRIPTIVE_CONTENTS)


def as_labels(name: str, values: NDArray) -> NDArray[np.int64]:
    if (misfits := _not_int64(values)).size:
        raise BadFile(
            f"has the label {misfits[0]:g} in {name!r}. Labels are whole numbers that fit int64: name another array "
            f"with label_key, or set {choice.NO_LABELS} to go without."
        )
    return values.astype(np.int64).reshape(-1)


def _not_int64(values: NDArray) -> NDArray:
    """The values that int64 cannot hold, such as 0.5, NaN and 2**63."""
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            return values[values.astype(np.int64) != values]
    return values[values.astype(np.int64) < 0] if values.dtype.kind == "u" else np.empty(0)


@dataclass(frozen=True)
class SampledArray:
    """A stored array, seen as samples."""

    dtype: np.dtype
    shape: tuple[int, ...]
    axis: int | None  # not negative; None: the whole array is one sample

    @classmethod
    def checked(cls, dtype: np.dtype, shape: tuple[int, ...], axis: int | Literal["auto"] | None) -> "SampledArray":
        if content := non_numeric(dtype):
            raise BadFile(f"holds no numeric samples: its array has {content}. Only numbers and images can be read.")
        if len(shape) > MAX_AXES:
            raise BadFile(f"declares {len(shape)} axes, past the limit of {MAX_AXES}. Merge some of them.")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > _MAX_ARRAY_BYTES:
            raise damaged(f"it declares the shape {shape}")
        if axis == "auto":
            axis = 0
        if shape and axis is not None and not -len(shape) <= axis < len(shape):
            raise BadFile(f"has an array of shape {shape}, so sample_axis={axis} does not exist. Choose one that does.")
        array = cls(dtype, shape, axis % len(shape) if shape and axis is not None else None)
        if not array.sample_bytes:
            raise BadFile(f"holds no numeric samples: its array has the empty shape {shape}. Remove the file.")
        check_extent("a sample", array.sample_bytes)
        return array

    @property
    def count(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(side for axis, side in enumerate(self.shape) if axis != self.axis)

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.sample_shape) * self.dtype.itemsize

    @property
    def spec(self) -> SampleSpec:
        return SampleSpec(native(self.dtype), self.sample_shape)

    @property
    def dataset_spec(self) -> SampleSpec:
        """The spec for a whole dataset: other files have this type and number of axes, but their sides may differ."""
        return SampleSpec(native(self.dtype), (None,) * len(self.sample_shape))

    def resolved_axis(self, asked: int | Literal["auto"] | None) -> int | None:
        """The sample axis for the dataset's other files. A negative one stays negative."""
        return self.axis if asked == "auto" or self.axis is None else asked

    def selection(self, first: int, count: int) -> tuple[slice, ...]:
        if first + count > self.count:
            raise BadFile(f"holds {self.count:,} samples, fewer than when it was indexed. Do not change it in a run.")
        return () if self.axis is None else (*[slice(None)] * self.axis, slice(first, first + count))

    def samples_first(self, selected: NDArray) -> NDArray:
        """A selection of this array with samples on the first axis, in C order and native byte order."""
        if self.axis != 0:
            selected = np.asarray(selected)[np.newaxis] if self.axis is None else np.moveaxis(selected, self.axis, 0)
        return np.ascontiguousarray(selected, native(self.dtype))

    def check_matches(self, spec: SampleSpec | None) -> None:
        if spec is not None and spec.dtype != native(self.dtype):
            raise BadFile(
                f"holds {native(self.dtype)} samples, but the dataset's first file holds {spec.dtype}. "
                "Nothing is cast silently: store every file with one type."
            )

    def choose_label(
        self, key: str, named: Mapping[str, Stored | str], read: Callable[[str], NDArray], findings: Findings
    ) -> str | None:
        """Chooses the labels of `key` among the `named` arrays, and adds any warnings to `findings`.

        For an array that holds no numbers, `named` may have a description of its content instead.
        """
        problems = {name: self._label_problem(stored, partial(read, name)) for name, stored in named.items()}
        floats = [name for name, stored in named.items() if not isinstance(stored, str) and stored.dtype.kind == "f"]
        label_key, guesses = choice.choose_label(key, problems, floats)
        findings.guesses += guesses
        findings.has_unused_labels = label_key is None and bool(guesses)
        if label_key is not None and (labels := read(label_key)).size:
            findings.label_range = int(labels.min()), int(labels.max())
        return label_key

    def _label_problem(self, stored: Stored | str, read: Callable[[], NDArray]) -> str | None:
        if isinstance(stored, str):
            return f"holds {stored}"
        if content := non_numeric(stored.dtype):
            return f"holds {content}"
        if self._fits_as_labels(stored.dtype, stored.shape):
            check_extent("labels", self.count * 8)
            misfits = _not_int64(read())
            return f"holds {misfits[0]:g}, which is no int64" if misfits.size else None
        problem, size = (
            f"is {stored.dtype} of shape {stored.shape}, for {self.count:,} samples",
            math.prod(stored.shape),
        )
        if size == 1 or (size != self.count and size in self.shape):
            axis = None if size == 1 else self.shape.index(size)
            return f"{problem}, and would fit {choice.option('sample_axis', axis)}"
        return f"{problem}, as if one-hot" if len(stored.shape) == 2 and stored.shape[0] == self.count else problem

    def shape_if_guessed(self, label_shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
        """The array's shape, or () if a label or a one-hot row for each sample confirms the sample axis."""
        is_labelled = any(
            math.prod(shape) == self.count or (shape[:-1] == (self.count,) and shape != self.shape[:2])
            for shape in label_shapes
        )
        fits_last_axis_too = len(self.shape) > 1 and self.shape[-1] == self.count
        return () if is_labelled and not fits_last_axis_too else self.shape

    def _fits_as_labels(self, dtype: np.dtype, shape: tuple[int, ...]) -> bool:
        return dtype.kind in "biuf" and math.prod(shape) == self.count == max(shape, default=1)

    def check_labels(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        if not self._fits_as_labels(dtype, shape):
            raise BadFile(
                f"has {self.count:,} samples, but {name!r} is {dtype} of shape {shape}. "
                "Labels are one whole number a sample: check label_key and sample_axis."
            )
        check_extent("labels", self.count * 8)


def uniform_samples(samples: Iterable[NDArray | bytes], count: int, format: str) -> tuple[NDArray, Iterator[NDArray]]:
    """The first sample, and an iterator over all `count` that refuses any of another shape or type."""

    def checked() -> Iterator[NDArray]:
        expected = None
        for _, sample in zip(range(count), samples, strict=True):
            if isinstance(sample, bytes):
                raise ConfigError(f"The format {format} holds arrays, not encoded images. Choose jpeg or tfrecord.")
            found = (sample.dtype, sample.shape)
            expected = expected or found
            if found != expected:
                raise ConfigError(f"The samples of one {format} file must be alike, but got {expected} and {found}.")
            yield np.asarray(sample)

    stream = checked()
    head = next(stream)
    return head, itertools.chain([head], stream)


def raw_bytes(array: NDArray) -> memoryview:
    """The elements in C order; a view where they already lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
