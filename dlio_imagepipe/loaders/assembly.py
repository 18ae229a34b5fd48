"""A rank's loader with its copy to the GPU: what an `ImagePipe` and the benchmark's step loop both read from."""

from typing import TYPE_CHECKING

from ..cuda.named_device import gpu_named
from .base import Loader, Stream

if TYPE_CHECKING:
    from .common.gpu_copier import Copier


class Assembly:
    def __init__(self, loader: Loader, rank: int, *, wait_for_copies: bool = False) -> None:
        """With `wait_for_copies`, a batch is handed over only once it is on the GPU, which shows the copy's cost."""
        self.loader, self.rank, job = loader, rank, loader.job
        self.shards = range(rank * job.accelerators, (rank + 1) * job.accelerators)  # one for each accelerator
        self.copier: Copier | None = None
        if gpu := gpu_named(None if job.gpu is None else f"cuda:{job.gpu}"):
            from .common import gpu_copier

            self.copier = gpu_copier.Copier(gpu, loader, wait=wait_for_copies)

    def stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        """Reading starts at once."""
        stream = self.loader.stream(epoch, shard, start_step)
        return self.copier.wrap(stream) if self.copier else stream

    def close(self) -> None:
        self.loader.close()
        if self.copier:
            self.copier.close()
