"""Emulated times that are drawn from a distribution: each one's parameters, its mean and deviation, and draws."""

import math
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError
from .keys import EVALUATION, READER, TRAIN, Values
from .schema import Seconds

TIMES = (TRAIN + "computation_time", EVALUATION + "eval_time", READER + "preprocess_time")
_PARAMETERS = ("min", "max", "shape", "scale", "lam")


class _Distribution(NamedTuple):
    parameters: tuple[str, ...]  # in the order of NumPy's method of the same name
    mean_and_stdev: Callable[..., tuple[float, float]]


_DISTRIBUTIONS = {
    "normal": _Distribution(("mean", "stdev"), lambda mean, stdev: (mean, stdev)),
    "uniform": _Distribution(("min", "max"), lambda low, high: ((low + high) / 2, (high - low) / math.sqrt(12))),
    "gamma": _Distribution(("shape", "scale"), lambda shape, scale: (shape * scale, math.sqrt(shape) * scale)),
    "exponential": _Distribution(("scale",), lambda scale: (scale, scale)),
    "poisson": _Distribution(("lam",), lambda lam: (lam, math.sqrt(lam))),
}


def draw(time: Seconds, random: "np.random.Generator", count: int) -> NDArray[np.float64]:
    parameters = (getattr(time, name) for name in _DISTRIBUTIONS[time.type].parameters)
    return getattr(random, time.type)(*parameters, size=count).clip(0).astype(np.float64)


def replaced_distributions(values: Values, layer: Collection[str]) -> Values:
    """Unsets an earlier file's parameters where a later one, with the keys `layer`, gives a type or a plain mean."""
    unset: Values = {}
    for time in TIMES:
        kind, unused = values[f"{time}.type"], {each.name for each in fields(Seconds)}
        if f"{time}.type" in layer:
            unused -= {"type", *_DISTRIBUTIONS[kind].parameters}
        elif f"{time}.mean" not in layer or kind == "normal":
            continue
        unset |= {f"{time}.{name}": getattr(Seconds, name) for name in unused}
    return unset


def derive_means(values: Values) -> list[str]:
    """Sets each time's `mean` and `stdev` to those of its distribution, since sizes and results use them."""
    warnings = []
    for time in TIMES:
        kind = values[f"{time}.type"]
        needed, mean_and_stdev = _DISTRIBUTIONS[kind]
        parameters = [values[f"{time}.{name}"] for name in needed]
        if None in parameters:
            raise ConfigError(f"{time}.type={kind} needs {' and '.join(f'{time}.{name}' for name in needed)}.")
        if kind == "uniform" and parameters[0] > parameters[1]:
            raise ConfigError(f"{time}.min={parameters[0]} is more than {time}.max={parameters[1]}.")
        mean, stdev = mean_and_stdev(*parameters)
        derived = {name: None for name in _PARAMETERS if name not in needed} | {"mean": mean, "stdev": stdev}
        for name, value in derived.items():
            if (stated := values[key := f"{time}.{name}"]) and stated != value:
                if kind == "normal":
                    raise ConfigError(f"{key} needs {time}.type, since a normal distribution has no {name}.")
                warnings.append(f"{key}={stated} is ignored: a {kind} distribution is given by {' and '.join(needed)}.")
            values[key] = value
        if stdev and not mean:
            warnings.append(f"{time}.stdev={stdev} is ignored: with a mean of 0, no time is spent.")
    return warnings
