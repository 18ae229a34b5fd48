"""compute=keras and compute=torch: a real model in place of the emulated step."""

import importlib
import importlib.util
import os
import time
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError
from ...loaders.base import Batch
from ...loaders.job import Job

CLASSES = 1000
# The least height and width. Inception's side classifier, which the torch model has, needs its full size.
_LEAST_SIDES = {
    "resnet50": {"keras": 32, "torch": 33},
    "inception3": {"keras": 75, "torch": 299},
}
_PACKAGES = {
    "keras": ("tensorflow", "pip install tensorflow"),
    "torch": ("torchvision", 'pip install ".[torch]"'),
}


class Model(Protocol):
    def launch(self, images: Any, labels: NDArray[np.int64]) -> None:
        """Begin a step on NumPy's or the GPU's images."""

    def wait(self) -> None: ...


class RealAccelerator:
    """One model on the rank's GPU, or on its cores where the feed is the host. Ranks exchange no gradients."""

    def __init__(self, framework: str, name: str, layout: str, gpu: int | None, training: bool) -> None:
        check_model(framework, name)
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spinning threads would take the loader's cores
        module = importlib.import_module(f"{__name__}_{framework}")
        self._model: Model = module.Trainer(name, layout, gpu, training)
        self._began = 0.0

    def start(self, batches: Sequence[Batch]) -> None:
        (batch,) = batches
        self._began = time.perf_counter()
        if len(batch.ids):  # evaluation may end with an empty one
            self._model.launch(batch.data, batch.labels % CLASSES)  # which gives unlabelled samples a class too

    def finish(self) -> tuple[float, float]:
        self._model.wait()
        return time.perf_counter() - self._began, 0.0


def check_model(framework: str, name: str, accelerators_per_rank: int = 1) -> None:
    if accelerators_per_rank > 1:
        raise ConfigError(
            f"compute={framework} runs one model a rank, but accelerators_per_rank is {accelerators_per_rank}. "
            "Start a rank for each GPU instead."
        )
    if name not in _LEAST_SIDES:
        raise ConfigError(
            f"compute={framework} has no model {name!r}. Set workload.model.name to resnet50 or inception3."
        )
    package, remedy = _PACKAGES[framework]
    if not importlib.util.find_spec(package):
        raise ConfigError(f"compute={framework} needs {package}, which is not installed. Run {remedy}.")


def check_input(framework: str, name: str, job: Job) -> None:
    spec, least = job.output_spec(), _LEAST_SIDES[name][framework]
    shape = list(spec.shape) if spec else []
    channels = shape.pop(0 if job.layout == "NCHW" else 2) if len(shape) == 3 else None
    if channels != 3 or any((side or 0) < least for side in shape):
        given = "bytes" if not job.decode else f"samples of shape {spec.shape if spec else 'unknown'}"
        raise ConfigError(
            f"compute={framework} runs {name} on colour images of one size, at least {least} x {least}, but this "
            f"workload gives {given}. Use workload={name}, or turn on workload.reader.decode with a crop or a resize."
        )
