"""Device buffers, and the array through which a consumer takes one."""

import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _engine
from ..core.launch_environment import local_rank
from .driver import CudaError, Driver, Event, NoGpuError, gpu_count

_DLPACK_CUDA = 2
_LEGACY_STREAM, _NO_ORDERING = 1, -1
IDLE_BUFFERS = 4  # each stream of batches keeps this many for reuse


@dataclass(eq=False)
class DeviceBuffer:
    address: int
    size: int
    began: Event  # this and `ended` are recorded around the last copy into the buffer
    ended: Event
    claim: _engine.Claim = field(default_factory=_engine.Claim)


class Gpu:
    """Recycles one GPU's batch buffers. It lasts as long as the process, since a batch may outlive its pipe."""

    def __init__(self, ordinal: int) -> None:
        self.driver = Driver(ordinal)
        self._lock = threading.RLock()  # the garbage collector may close a pipe on any thread, at any time
        self._lent: list[DeviceBuffer] = []
        self._idle: list[DeviceBuffer] = []  # copies into these are already ordered after their last use

    def lend(self, size: int) -> tuple[DeviceBuffer, _engine.Claim]:
        """The buffer is in use while any share of the claim exists."""
        with self._lock:
            idle, self._idle = self._idle, []
            buffer = next((buffer for buffer in reversed(idle) if size <= buffer.size <= max(4 * size, 4096)), None)
            self._idle += [other for other in idle if other is not buffer]
            buffer = buffer or self._allocate(size)
            claim = buffer.claim.share()
            self._lent.append(buffer)
            return buffer, claim

    def copy_within(
        self, shape: tuple[int, ...], dtype: np.dtype, copy_to: Callable[[int, int], None], streams: int
    ) -> "DeviceArray":
        """For a batch that a library has made on this GPU. `copy_to(address, stream)` copies it out, in that stream."""
        array = DeviceArray(self, shape, dtype, math.prod(shape) * dtype.itemsize)
        self.driver.record_after(functools.partial(copy_to, array._buffer.address), array._buffer.ended)
        self.reclaim(IDLE_BUFFERS * streams)
        return array

    def reclaim(self, most_idle: int) -> None:
        """Take back what consumers have dropped. Their kernels may still be queued, so later copies wait for those."""
        with self._lock:
            lent, self._lent = self._lent, []
            dropped = {buffer for buffer in lent if not buffer.claim.is_shared()}
            self._lent += [buffer for buffer in lent if buffer not in dropped]
            if dropped:
                self.driver.fence()
                self._idle += dropped
            if len(self._idle) > most_idle:
                cut = len(self._idle) - most_idle // 2  # freeing stalls the GPU, so it is done seldom
                surplus, self._idle = self._idle[:cut], self._idle[cut:]
                self._free(surplus)

    def _allocate(self, size: int) -> DeviceBuffer:
        step = max(1 << size.bit_length() >> 4, 512)  # eight sizes an octave, for batches that differ a little
        size = max(-(-size // step), 1) * step
        return DeviceBuffer(self.driver.allocate(size), size, self.driver.new_event(), self.driver.new_event())

    def _free(self, buffers: list[DeviceBuffer]) -> None:
        self.driver.wait_for_all()
        for buffer in buffers:
            self.driver.free(buffer.address)
            self.driver.destroy_event(buffer.began)
            self.driver.destroy_event(buffer.ended)


_gpu_at = functools.cache(Gpu)


def open_gpu(ordinal: int | None = None) -> Gpu:
    """Without an ordinal, the launcher's local rank chooses. Ranks share GPUs where they outnumber them."""
    count = gpu_count()
    if ordinal is not None and ordinal >= count:
        raise NoGpuError(f"there is no GPU number {ordinal} among the {count} that this process sees")
    ordinal = local_rank() % count if ordinal is None else ordinal
    try:
        return _gpu_at(ordinal)
    except CudaError as error:  # another process has it to itself, or has filled it
        raise NoGpuError(f"GPU {ordinal} cannot be used ({error})") from None


class DeviceArray:
    """A batch on a GPU. Take it with `torch.from_dlpack`, `jax.numpy.from_dlpack` or `cupy.from_dlpack`."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype, nbytes: int) -> None:
        self.shape, self.dtype, self.nbytes = shape, dtype, nbytes
        self._driver = gpu.driver
        self._buffer, self._claim = gpu.lend(nbytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device=cuda:{self._driver.ordinal})"

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(f"{self!r} is not in the host's memory. Take it with your framework's from_dlpack.")

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._driver.ordinal

    def __dlpack__(
        self,
        stream: int | None = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The consumer's stream waits for the copy; the host does not."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self!r} can only be shared where it is. Take it first, and then copy it.")
        if stream is not None and (not isinstance(stream, int) or stream < _NO_ORDERING):
            raise ValueError(f"The stream is {stream!r}, but DLPack wants None, -1 or a stream's handle.")
        if stream != _NO_ORDERING:
            self._driver.make_stream_wait(stream or _LEGACY_STREAM, self._buffer.ended)
        versioned = max_version is not None and max_version[0] >= 1
        return self._claim.capsule(self._buffer.address, self._driver.ordinal, self.dtype, self.shape, versioned)

    def _fill(self, source: int) -> None:
        self._driver.copy(self._buffer.address, source, self.nbytes, self._buffer.began, self._buffer.ended)

    def _has_arrived(self) -> bool:
        return self._driver.has_happened(self._buffer.ended)

    def _wait(self) -> float:
        """Returns the seconds that the copy took on the GPU's clock."""
        self._driver.wait_for(self._buffer.ended)
        return self._driver.seconds_between(self._buffer.began, self._buffer.ended)
