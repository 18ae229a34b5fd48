"""Transforms. Each is a description: the loader carries it out, with draws keyed by (seed, epoch, sample id).

A sample is (height, width) or (height, width, channels), of any real dtype. Sizes are (height, width). Angles are
radians, anticlockwise.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .core.argument_checks import check_choice, numbers, sizes, span
from .core.errors import ConfigError, suggestion

__all__ = [
    "CenterCrop",
    "Normalize",
    "Projective",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "Resize",
]

_Size = int | Sequence[int]
_Interpolation = Literal["nearest", "bilinear"]


class _Packed(NamedTuple):
    """A transform as the engine takes it: `Transform` in native/engine/transforms/geometry.h."""

    kind: int
    size: tuple[int, ...] = ()
    numbers: tuple[float, ...] = ()
    pad: bool = False
    nearest: bool = False
    fill: float = 0.0


class Transform:
    """The base of the transforms below. It is not a way to add others."""

    def __post_init__(self) -> None:
        self._packed()

    def _packed(self) -> _Packed:
        """Checks the arguments, and returns them in the engine's form."""
        raise NotImplementedError

    def _sampling(self, interpolation: str, fill: float) -> dict[str, Any]:
        check_choice(f"{type(self).__name__}'s interpolation", interpolation, ("nearest", "bilinear"))
        (value,) = numbers(f"{type(self).__name__}'s fill", fill, count=1, finite=False)
        return {"nearest": interpolation == "nearest", "fill": value}


@dataclass(frozen=True)
class Resize(Transform):
    """Antialiased bilinear resizing to a pair, or of the shorter side to one number."""

    size: _Size

    def _packed(self) -> _Packed:
        return _Packed(0, sizes("Resize's size", self.size, square=False))


@dataclass(frozen=True)
class CenterCrop(Transform):
    """The middle of a sample. A smaller sample is padded with zeros on both sides."""

    size: _Size

    def _packed(self) -> _Packed:
        return _Packed(1, sizes("CenterCrop's size", self.size))


@dataclass(frozen=True)
class RandomCrop(Transform):
    """A crop at an offset that is uniform over all that fit. Three sizes crop a volume's first three axes.

    A smaller sample is an error, or with `pad` is followed by zeros.
    """

    size: _Size
    pad: bool = False

    def _packed(self) -> _Packed:
        check_choice("RandomCrop's pad", self.pad, (False, True))
        return _Packed(2, sizes("RandomCrop's size", self.size, most=3), pad=bool(self.pad))


@dataclass(frozen=True)
class RandomResizedCrop(Transform):
    """A crop of random area and aspect ratio, resized. The distribution and its defaults are torchvision's."""

    size: _Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)

    def _packed(self) -> _Packed:
        scale = span("RandomResizedCrop's scale", self.scale, above=0)
        ratio = span("RandomResizedCrop's ratio", self.ratio, above=0)
        return _Packed(3, sizes("RandomResizedCrop's size", self.size), (*scale, *ratio))


@dataclass(frozen=True)
class RandomFlip(Transform):
    """Reverses the second axis, which mirrors an image left to right, with probability `p`."""

    p: float = 0.5

    def _packed(self) -> _Packed:
        (p,) = numbers("RandomFlip's p", self.p, count=1)
        if not 0 <= p <= 1:
            raise ConfigError(f"RandomFlip's p is {p}, but a probability lies between 0 and 1.")
        return _Packed(4, numbers=(p,))


@dataclass(frozen=True)
class RandomRotation(Transform):
    """Rotates about the centre by an angle uniform in (-angle, angle), or in a pair. The shape is kept."""

    angle: float | Sequence[float]
    interpolation: _Interpolation = "bilinear"
    fill: float = 0

    def _packed(self) -> _Packed:
        given = numbers("RandomRotation's angle", self.angle)
        bounds = span("RandomRotation's angle", (-abs(given[0]), abs(given[0])) if len(given) == 1 else given)
        if max(map(abs, bounds)) > 2 * math.pi + 1e-6:
            raise ConfigError(f"RandomRotation's angle is {self.angle}, over a full turn. Give radians, not degrees.")
        return _Packed(5, numbers=bounds, **self._sampling(self.interpolation, self.fill))


@dataclass(frozen=True)
class Projective(Transform):
    """Output (x, y) is input ((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k), where k = c0 x + c1 y + 1.

    `matrix` is (a0, a1, a2, b0, b1, b2, c0, c1), as in TensorFlow, or the same as 3 by 3. The shape is kept.
    """

    matrix: Sequence[float] | Sequence[Sequence[float]]
    interpolation: _Interpolation = "bilinear"
    fill: float = 0

    def _packed(self) -> _Packed:
        matrix = numbers("Projective's matrix", self.matrix)
        if len(matrix) == 9 and matrix[8]:
            matrix = tuple(value / matrix[8] for value in matrix[:8])
        if len(matrix) != 8:
            raise ConfigError(f"Projective's matrix is {self.matrix}; give 8 numbers, or 3 by 3 not ending in 0.")
        return _Packed(6, numbers=matrix, **self._sampling(self.interpolation, self.fill))


@dataclass(frozen=True)
class Normalize(Transform):
    """(value - mean) / std in the stored units, so 0 to 255 for images: one number each, or one a channel.

    The result is float32 (float64 for float64 samples), unless the pipe has another float `dtype`.
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]

    def _packed(self) -> _Packed:
        mean, std = numbers("Normalize's mean", self.mean), numbers("Normalize's std", self.std)
        channels = max(len(mean), len(std))
        if {len(mean), len(std)} - {1, channels} or not all(std):
            raise ConfigError(f"Normalize has mean {self.mean} and std {self.std}; give as many of each, and no std 0.")
        return _Packed(7, numbers=tuple(np.concatenate([np.resize(mean, channels), np.resize(std, channels)]).tolist()))


def narrowing_warnings(
    stored: np.dtype | None, transforms: Iterable[Transform], cast: DTypeLike | None
) -> Iterator[str]:
    """float32 is taken to hold any real data, so that the usual cast from float64 is quiet."""
    if stored is None or cast is None or any(isinstance(transform, Normalize) for transform in transforms):
        return
    if (dtype := np.dtype(cast)) == np.float32 or not {stored.kind, dtype.kind} <= set("iuf"):
        return
    kinds: tuple[np.dtype, ...] = (stored, dtype)
    source, target = (np.finfo(each) if each.kind == "f" else np.iinfo(each) for each in kinds)
    if int(source.min) < int(target.min) or int(source.max) > int(target.max):
        yield (
            f"dtype={dtype} holds only {int(target.min):,} to {int(target.max):,}, but the samples are stored as "
            f"{stored.name}. Values beyond that range will be wrong. If there are any, choose a wider dtype."
        )


def from_config(entries: Iterable[Mapping[str, Any]]) -> tuple[Transform, ...]:
    """Each entry is a class's name under "name", and its arguments. For the benchmark; not public."""
    return tuple(_from_entry(**entry) for entry in entries)


def _from_entry(name: str = "", **arguments: Any) -> Transform:
    if name not in __all__:
        raise ConfigError(f"The transform {name!r} is unknown. {suggestion(str(name), __all__)}")
    kind = globals()[name]
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for argument in arguments.keys() - fields.keys():
        raise ConfigError(f"The transform {name} has no argument {argument!r}. {suggestion(argument, fields)}")
    for argument, field in fields.items():
        if field.default is dataclasses.MISSING and argument not in arguments:
            raise ConfigError(f"The transform {name} needs the argument {argument}.")
    return kind(**arguments)
