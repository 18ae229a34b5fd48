"""Everything that a loader is asked to do, checked once."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..dataset.index import Index
from ..errors import ConfigError

if TYPE_CHECKING:
    from ..transforms import Transform


@dataclass(frozen=True)
class Job:
    index: Index
    batch_size: int  # per shard
    shards: int = 1
    seed: int = 0
    access: Literal["random", "sequential"] = "random"
    shuffle_files: bool = True
    shuffle_samples: bool = True
    shuffle_window: int | None = None  # samples; sequential access
    reshuffle: bool = True  # false: every epoch has the order of epoch 0
    drop_last: bool = True
    max_steps: int | None = None  # ends the epoch early
    transforms: tuple["Transform", ...] = ()
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    dtype: np.dtype | None = None
    decode: bool = True
    handed_bytes: int = 4096  # of each sample, when `decode` is off
    preprocess_seconds: tuple[float, float] = (0.0, 0.0)  # mean and deviation of a sleep for each sample
    on_error: Literal["stop", "skip"] = "stop"
    direct: bool = False  # O_DIRECT
    transfer_bytes: int = 4 << 20
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))  # the budget of this process
    read_threads: int | None = None  # None: from `cores`
    decode_threads: int | None = None
    prefetch: int | None = None  # batches that are filling or ready, per shard
    trace: bool = False

    @property
    def steps(self) -> int:
        """Per epoch, the same for every shard."""
        whole, rest = divmod(self.index.sample_count, self.batch_size * self.shards)
        steps = whole + (rest > 0 and not self.drop_last)
        return steps if self.max_steps is None else min(steps, self.max_steps)

    def check_supported(self, loader: str, *, can_skip: bool, can_read_direct: bool) -> None:
        if self.on_error == "skip" and not can_skip:
            raise ConfigError(f"The loader {loader} cannot skip damaged samples. Use the loader native or tf_native.")
        if self.direct and not can_read_direct:
            raise ConfigError(f"The loader {loader} cannot read with O_DIRECT. Use the loader native or tf_native.")
