"""Our contenders: whole epochs of the library, or runs of the real command."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from interleave import Measure

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job


def library(folder: Path, **options: Any) -> Measure:
    """Samples a second over one epoch, its start included."""
    pipe, epochs = ImagePipe(folder, **options), itertools.count()
    next(pipe.epoch(0))

    def measure() -> float:
        began = time.perf_counter()
        samples = sum(len(batch.ids) for batch in pipe.epoch(next(epochs)))
        return samples / (time.perf_counter() - began)

    return measure


def engine(folder: Path, **settings: Any) -> Measure:
    """The same for settings of a `Job` that the library does not offer, always on the same samples."""
    loader = make_loader("native", Job(open_index(folder, format="jpeg"), **settings))

    def measure() -> float:
        loader.take_tally()
        began = time.perf_counter()
        samples = sum(len(batch.ids) for batch in loader.stream(0, 0))
        return samples / (time.perf_counter() - began)

    return measure


def run_command(overrides: Sequence[str], ranks: int = 1, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as output:
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
        arguments = [*launcher, sys.executable, "-m", "dlio_imagepipe", *overrides, f"output={output}"]
        done = subprocess.run(arguments, env={**os.environ, **(env or {})}, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr}")
        return json.loads(Path(output, "summary.json").read_text())


def command(figure: str, *overrides: str, ranks: int = 1, env: Mapping[str, str] | None = None) -> Measure:
    return lambda: run_command(overrides, ranks, env)["result"][figure]


def generation(folder: Path, recipe: Recipe) -> Measure:
    """Bytes a second, from nothing to a flushed dataset with its manifest."""

    def measure() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as target:
            began = time.perf_counter()
            ensure_dataset(recipe, target)
            spent = time.perf_counter() - began
            size = sum(path.stat().st_size for path in Path(target, "train").iterdir())
        os.sync()
        return size / spent

    return measure
