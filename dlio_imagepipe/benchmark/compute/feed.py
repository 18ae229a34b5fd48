"""How batches get from a loader's stream to where the accelerator computes."""

import os
from typing import Protocol

from ...config.schema import Config
from ...core.errors import ConfigError
from ...cuda.driver import NoGpuError, gpu_count
from ...loaders.base import Loader, Stream
from ...mpi.world import World

_GPU_KEYS = ("copy_seconds", "copy_bytes_per_second", "page_locked", "copy_hidden_percent", "utilisation_percent")


class Feed(Protocol):
    name: str
    gpu: int | None  # by CUDA's numbering

    def wrap(self, stream: Stream, loader: Loader) -> Stream:
        """The same batches, on the device. Closing it closes `stream`."""

    def take_exposed_seconds(self) -> float:
        """The part of the waits for batches since the last call that went to copies."""

    def figures(self) -> tuple[dict[str, float | bool | None], str]:
        """The summary's `gpu` section, and the reason for any None in it. All ranks call it together."""

    def close(self) -> None: ...


class HostFeed:
    """Batches stay in the host's memory."""

    name = "host"
    gpu: int | None = None

    def __init__(self, why: str = "no batch was copied to a GPU") -> None:
        self._why = why

    def wrap(self, stream: Stream, loader: Loader) -> Stream:
        return stream

    def take_exposed_seconds(self) -> float:
        return 0.0

    def figures(self) -> tuple[dict[str, float | bool | None], str]:
        return dict.fromkeys(_GPU_KEYS), f"feed=host: {self._why}"

    def close(self) -> None:
        """It holds nothing."""


def make_feed(config: Config, world: World) -> Feed:
    """All ranks call it together. Unless it is chosen, the feed is cuda where every rank has a GPU."""
    if config.feed == "host":
        return HostFeed()
    try:
        world.together(gpu_count)
        return _cuda_feed(world)
    except NoGpuError as reason:
        if config.feed == "cuda":
            raise ConfigError(f"feed=cuda needs a GPU on every host, but {reason}. Use feed=host.") from None
        return HostFeed(str(reason))


def _cuda_feed(world: World) -> Feed:
    from ...cuda.device_memory import open_gpu
    from .feed_cuda import CudaFeed

    gpu = world.together(lambda: open_gpu(world.host.rank % gpu_count()))
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or each rank's TensorFlow may claim a whole GPU
    return CudaFeed(gpu, world)
