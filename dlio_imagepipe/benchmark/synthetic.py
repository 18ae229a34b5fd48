"""The rate at which the same ranks and barriers step when nothing has to be loaded."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..config.schema import Metric
from ..loaders import make_loader
from ..loaders.assembly import Assembly
from .steps import StepLoop

_SECONDS = 1.0
_LEAST_STEPS, _MAX_STEPS = 3, 300
_MODEL_PASSES = 3  # a real step varies, so it is measured for this many times as long


def synthetic_rate(loop: StepLoop, step_seconds: float) -> float:
    """Samples a second. `step_seconds`, the same on all ranks, is the mean step time that the epochs had."""
    job = loop.loader.job
    seconds, compute = _mean_step(loop, _steps_for(step_seconds))
    return job.batch_size * job.shards / (seconds - compute + step_seconds)


def resident_step(loop: StepLoop) -> tuple[float, float]:
    """A real model's step time and samples a second, after warm-up, on a batch that is already on its device.

    The epochs' step time cannot serve here, since loading may slow the step itself.
    """
    job = loop.loader.job
    _mean_step(loop, 1)  # compiles, and chooses kernels
    warm = _mean_step(loop, 1)[0]
    seconds, compute = _mean_step(loop, loop.world.on_rank_0(lambda: _steps_for(warm / _MODEL_PASSES)))
    return compute, job.batch_size * job.shards / seconds


def _steps_for(step_seconds: float) -> int:
    return min(max(math.ceil(_SECONDS / step_seconds), _LEAST_STEPS), _MAX_STEPS) if step_seconds else _MAX_STEPS


def _without_io(real: Assembly, steps: int) -> Assembly:
    """The first `steps` of the same plan, with batches of the same shape, for which nothing is read."""
    job = replace(
        real.loader.job, max_steps=steps, on_error="stop", direct=False, trace=False, preprocess_seconds=(0.0, 0.0)
    )
    return Assembly(make_loader("synthetic", job), real.rank, wait_for_copies=True)


def _mean_step(loop: StepLoop, steps: int) -> tuple[float, float]:
    """The seconds that a step takes, and those that it computes."""
    steps = min(steps, loop.loader.job.steps)
    with closing(loop.world.on_every_rank(lambda: _without_io(loop.assembly, steps))) as assembly:
        record = replace(loop, assembly=assembly, metric=Metric()).run(0)
    # The first step is left out. Among so few it would lower this rate, and make the real loader look better.
    mine = (record.running, record.running_compute) if steps > 1 else (record.wall, record.compute)
    seconds, compute = loop.world.sum(np.array(mine)) / loop.world.size / max(steps - 1, 1)
    return float(seconds), float(compute)
