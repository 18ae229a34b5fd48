"""Everything that a loader is asked to do, checked once."""

import math
import os
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..core.errors import ConfigError, DataError
from ..dataset.index import Index
from ..readers.base import SampleSpec
from ..readers.layout import group_unit
from ..storage import storage_for
from ..storage.base import Storage
from ..transforms import Normalize, Resize, Transform

_MAX_DEFAULT_READ_THREADS = 4096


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
    transforms: tuple[Transform, ...] = ()
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    dtype: np.dtype | None = None
    decode: bool = True
    handed_bytes: int = 4096  # the size of each delivered sample when `decode` is off
    preprocess_seconds: tuple[float, float] = (0.0, 0.0)  # mean and deviation of a sleep for each sample
    preprocess_draws: tuple[float, ...] = ()  # possible lengths of that sleep; a sample's id chooses one
    on_error: Literal["stop", "skip"] = "stop"
    direct: bool = False  # O_DIRECT
    transfer_bytes: int = 4 << 20
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))  # that this process may use
    read_threads: int | None = None  # the total for all accelerators of this process; None chooses by `cores`
    decode_threads: int | None = None
    prefetch: int | None = None  # batches that are filling or ready, per shard
    trace: bool = False
    gpu: int | None = None  # CUDA's number of the GPU that the batches go to
    accelerators: int = 1  # in this process; each reads one shard, with an equal share of the threads

    def __post_init__(self) -> None:
        if not self.decode and (self.transforms or self.dtype is not None):
            raise ConfigError("Transforms and a dtype need decoded samples. Remove them, or turn decode on.")
        if self.dtype is not None and (
            self.dtype.kind not in "iuf" or self.dtype.itemsize > 8 or not self.dtype.isnative
        ):
            raise ConfigError(f"The dtype is {self.dtype}, but must be an integer or float type in native byte order.")
        if self.normalizes and self.dtype is not None and self.dtype.kind != "f":
            raise ConfigError(f"Normalize gives fractions, which {self.dtype} cannot hold. Use a float dtype.")

    @property
    def storage(self) -> Storage:
        return storage_for(self.index.path(0))

    @property
    def preprocess_sleeps(self) -> tuple[float, ...]:
        """Empty if samples take no time."""
        mean = self.preprocess_seconds[0]
        return (self.preprocess_draws or (mean,)) if mean else ()

    @property
    def head_bytes(self) -> int:
        """How many of a sample's first bytes are delivered when `decode` is off. The rest of it is zero."""
        return min(self.handed_bytes, 4096)

    @property
    def decodes_images(self) -> bool:
        spec = self.index.reader.spec
        return self.decode and spec is not None and spec.encoded

    @property
    def normalizes(self) -> bool:
        return any(isinstance(transform, Normalize) for transform in self.transforms)

    @property
    def checks_checksums(self) -> bool:
        reader = self.index.reader
        return reader.options.checksum and reader.has_checksums and (self.decode or not reader.checksum_needs_decoding)

    def share_of(self, threads: int) -> int:
        """One accelerator's part of the process's threads."""
        return math.ceil(threads / self.accelerators)

    @property
    def cores_per_accelerator(self) -> int:
        """The cores that each accelerator would have if it were a rank of its own."""
        return max(self.cores // self.accelerators, 1)

    @property
    def decode_thread_count(self) -> int:
        return self.decode_threads or self.cores

    @property
    def read_thread_count(self) -> int:
        """Readers mostly wait. 32 of them keep an H100 fed with small files when each open and read takes 5 ms."""
        each = max(min(24 + 8 * self.cores_per_accelerator, 128), self.storage.least_read_threads)
        return self.read_threads or min(each * self.accelerators, _MAX_DEFAULT_READ_THREADS)

    @property
    def queue_batches(self) -> int:
        """Enough open slots to keep every decode thread busy while the oldest batch is finished."""
        return self.prefetch or max(3, math.ceil(2 * self.share_of(self.decode_thread_count) / self.batch_size) + 1)

    @property
    def group_unit(self) -> tuple[int, int] | None:
        """The samples and the bytes that are read at once from files of row groups, judged by the first file."""
        return group_unit(self.index.layout(0))

    @property
    def steps(self) -> int:
        """The steps in an epoch, which are as many for every shard."""
        whole, rest = divmod(self.index.sample_count, self.batch_size * self.shards)
        steps = whole + (rest > 0 and not self.drop_last)
        return steps if self.max_steps is None else min(steps, self.max_steps)

    def batch_samples(self, step: int, shard: int) -> int:
        """The batch size, except in the last step when the remainder is kept."""
        left = self.index.sample_count - (step * self.shards + shard) * self.batch_size
        return min(max(left, 0), self.batch_size)

    def result_dtype(self, stored: np.dtype) -> np.dtype:
        if self.dtype is not None:
            return self.dtype
        return np.dtype(np.float32) if self.normalizes and stored != np.float64 else stored

    def output_spec(self) -> SampleSpec | None:
        """What is known of a delivered sample without reading any, or None if the reader has no spec."""
        stored = self.index.decoded_spec
        if not self.decode:
            return SampleSpec(np.dtype(np.uint8), (self.handed_bytes,))
        if stored is None:
            return None
        shape = stored.shape
        for transform in self.transforms:
            sides: tuple[int | None, ...] = transform._packed().size
            if isinstance(transform, Resize) and len(sides) == 1:
                sides = _with_shorter_side(shape[:2], transform._packed().size[0])
            shape = (*sides, *shape[len(sides) :])
        if self.layout == "NCHW" and len(shape) == 3:
            shape = (shape[2], *shape[:2])
        return SampleSpec(self.result_dtype(stored.dtype), shape)

    def empty_data(self) -> NDArray:
        spec = self.output_spec() or SampleSpec(np.dtype(np.uint8), ())
        return np.empty((0, *(side or 0 for side in spec.shape)), spec.dtype)


def check_global_batch(root: str, samples: int, batch_size: int, shards: int) -> None:
    if samples < batch_size * shards:
        raise DataError(
            f"{root} holds {samples:,} samples, fewer than one global batch of {batch_size * shards:,} (batch "
            f"size {batch_size:,} x {shards:,} shards). Use a smaller batch, fewer ranks or more data."
        )


def _with_shorter_side(sides: tuple[int | None, ...], shorter: int) -> tuple[int | None, ...]:
    known = [side for side in sides if side]
    return tuple(shorter * side // min(known) for side in known) if len(known) == 2 else (None, None)
