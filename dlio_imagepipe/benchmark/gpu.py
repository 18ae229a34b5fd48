"""The `feed` setting: which GPU a rank's batches go to, if any, and the figures of those copies."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..core.errors import ConfigError
from ..cuda.driver import NoGpuError, gpu_count
from ..cuda.utilisation import Utilisation
from ..mpi.world import World
from ..results.summary import GpuFigures

if TYPE_CHECKING:
    from ..loaders.common.gpu_copier import CopyTally


class RankGpu:
    """All ranks make it together. Unless `feed` chooses, a GPU is used where every rank has one."""

    def __init__(self, feed: Literal["host", "cuda"] | None, world: World) -> None:
        self.ordinal: int | None = None  # by CUDA's numbering
        self._world = world
        self._utilisation: Utilisation | None = None
        self._why_none = "no batch was copied to a GPU"
        if feed == "host":
            return
        try:
            self._open(world.on_every_rank(gpu_count))
        except NoGpuError as reason:
            if feed == "cuda":
                raise ConfigError(f"feed=cuda needs a GPU on every host, but {reason}. Use feed=host.") from None
            self._why_none = str(reason)

    @contextmanager
    def sampling_utilisation(self) -> Iterator[None]:
        if self._utilisation:
            self._utilisation.active = True
        yield
        if self._utilisation:
            self._utilisation.active = False

    def figures(self, tallies: "Iterable[CopyTally]") -> tuple[GpuFigures, str]:
        """The summary's `gpu` section, and the reason for any None in it. All ranks call it together."""
        if not (nvml := self._utilisation):
            return GpuFigures(), f"feed=host: {self._why_none}"
        mine = np.zeros(5)
        for tally in tallies:
            mine += (tally.copies, tally.page_locked, tally.bytes, tally.seconds, tally.exposed_seconds)
        totals = self._world.sum(np.array([*mine, nvml.total, nvml.samples]))
        copies, locked, size, seconds, exposed, busy, samples = totals.tolist()
        figures = GpuFigures(
            copy_seconds=seconds / self._world.size if seconds else None,
            copy_bytes_per_second=size / seconds if seconds else None,
            page_locked=locked == copies if copies else None,
            copy_hidden_percent=max(100 * (1 - exposed / seconds), 0.0) if seconds else None,
            utilisation_percent=busy / samples if samples else None,
        )
        no_copy = "no batch has been copied from the host: none was read, or the GPU decoded them"
        return figures, nvml.reason if seconds else no_copy

    def close(self) -> None:
        if self._utilisation:
            self._utilisation.close()

    def _open(self, gpus: int) -> None:
        from ..cuda.device_memory import open_gpu

        driver = self._world.on_every_rank(lambda: open_gpu(self._world.host.rank % gpus)).driver
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or each rank's TensorFlow may claim a whole GPU
        self.ordinal, self._utilisation = driver.ordinal, Utilisation(driver.bus_id)
