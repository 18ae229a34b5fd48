"""feed=cuda: each rank's batches go to its GPU."""

import numpy as np

from ...cuda.device_memory import DeviceArray, Gpu
from ...cuda.utilisation import Utilisation
from ...loaders.base import Batch, Loader, Stream
from ...loaders.common.gpu_copier import Copier, CopyTally
from ...mpi.world import World


class CudaFeed:
    name = "cuda"

    def __init__(self, gpu: Gpu, world: World) -> None:
        self.gpu: int | None = gpu.driver.ordinal
        self._gpu, self._world = gpu, world
        self._tally = CopyTally()
        self._reported_seconds = 0.0
        self._copiers: dict[Loader, Copier] = {}
        self._utilisation = Utilisation(gpu.driver.bus_id)

    def wrap(self, stream: Stream, loader: Loader) -> Stream:
        if loader.name == "synthetic":
            return _Resident(stream, Copier(self._gpu, loader, wait=True))
        if loader not in self._copiers:
            self._copiers[loader] = Copier(self._gpu, loader, wait=True, tally=self._tally)
        return _Sampled(self._copiers[loader].wrap(stream), self._utilisation)

    def take_exposed_seconds(self) -> float:
        before, self._reported_seconds = self._reported_seconds, self._tally.held_seconds
        return self._reported_seconds - before

    def figures(self) -> tuple[dict[str, float | bool | None], str]:
        tally, nvml = self._tally, self._utilisation
        mine = (tally.copies, tally.page_locked, tally.bytes, tally.seconds, tally.exposed_seconds)
        totals = self._world.sum(np.array([*mine, nvml.total, nvml.samples], np.float64))
        copies, locked, size, seconds, exposed, busy, samples = totals.tolist()
        figures = {
            "copy_seconds": seconds / self._world.size if seconds else None,
            "copy_bytes_per_second": size / seconds if seconds else None,
            "page_locked": locked == copies if copies else None,
            "copy_hidden_percent": max(100 * (1 - exposed / seconds), 0.0) if seconds else None,
            "utilisation_percent": busy / samples if samples else None,
        }
        no_copy = "no batch has been copied from the host: none was read, or the GPU decoded them"
        return figures, nvml.reason if seconds else no_copy

    def close(self) -> None:
        self._utilisation.close()
        for copier in self._copiers.values():
            copier.close()


class _Passing(Stream):
    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __next__(self) -> Batch:
        return next(self._stream)

    def ready(self) -> int | None:
        return self._stream.ready()

    def close(self) -> None:
        self._stream.close()


class _Sampled(_Passing):
    """Utilisation is that of the passes over real data."""

    def __init__(self, stream: Stream, utilisation: Utilisation) -> None:
        super().__init__(stream)
        self._utilisation = utilisation
        utilisation.active = True

    def close(self) -> None:
        self._utilisation.active = False
        super().close()


class _Resident(_Passing):
    """The synthetic batch is copied once. A copy each step would slow the baseline, and flatter every loader."""

    def __init__(self, stream: Stream, copier: Copier) -> None:
        super().__init__(stream)
        self._copier = copier
        self._data: DeviceArray | None = None

    def __next__(self) -> Batch:
        batch = next(self._stream)
        if self._data is None or len(self._data) != len(batch.data):
            self._data = self._copier.send(batch.data)
        return Batch(self._data, batch.labels, batch.ids)

    def close(self) -> None:
        self._data = None
        self._copier.close()
        super().close()
