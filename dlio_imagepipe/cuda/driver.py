"""The only module that calls CUDA."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import ConfigError

Event = Any  # the bindings' handle

_CONTEXT_EVENTS_SINCE = 12050


class CudaError(RuntimeError):
    """A call of the driver failed."""


class NoGpuError(ConfigError):
    """No GPU can be used. The message is a clause, which callers put into their own sentence."""


def bindings() -> Any:
    """NVIDIA's Python bindings. Tests replace this function with a fake driver."""
    try:
        ctypes.CDLL("libcuda.so.1")  # far quicker than the bindings at finding that there is none
    except OSError:
        raise NoGpuError("this host has no NVIDIA driver (libcuda.so.1)") from None
    try:
        from cuda.bindings import driver
    except ImportError:
        raise NoGpuError('cuda-bindings is not installed (pip install ".[cuda]" in the checkout)') from None
    return driver


def _call(api: Any, name: str, *arguments: Any) -> Any:
    status, *results = getattr(api, name)(*arguments)
    if status != api.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if results else None


def gpu_count() -> int:
    """Raises `NoGpuError` if there is none."""
    api = bindings()
    try:
        _call(api, "cuInit", 0)
        count = _call(api, "cuDeviceGetCount")
    except RuntimeError as error:
        raise NoGpuError(str(error)) from None
    if not count:
        raise NoGpuError("the NVIDIA driver sees no GPU")
    if (major := _call(api, "cuDriverGetVersion") // 1000) < api.CUDA_VERSION // 1000:  # some calls would be missing
        raise NoGpuError(
            f'the driver is of CUDA {major}, which is older than cuda-bindings (pip install "cuda-bindings=={major}.*")'
        )
    return count


class Driver:
    """One GPU's primary context, which frameworks share, and our copy stream in it. Any thread may call it."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._api = api = bindings()
        self._device = _call(api, "cuDeviceGet", ordinal)
        self._context = _call(api, "cuDevicePrimaryCtxRetain", self._device)
        self._has_context_events = _call(api, "cuDriverGetVersion") >= _CONTEXT_EVENTS_SINCE
        self._stream = self._call("cuStreamCreate", int(api.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self._fence = self._call("cuEventCreate", int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    @functools.cached_property
    def bus_id(self) -> str:
        return _call(self._api, "cuDeviceGetPCIBusId", 32, self._device).partition(b"\0")[0].decode()

    def page_lock(self, address: int, size: int) -> None:
        self._call("cuMemHostRegister", address, size, self._api.CU_MEMHOSTREGISTER_PORTABLE)

    def page_unlock(self, address: int) -> None:
        self._call("cuMemHostUnregister", address)

    def allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def new_event(self) -> Event:
        """A thread that waits for this event sleeps and does not spin, which leaves the core to the decoders."""
        return self._call("cuEventCreate", int(self._api.CUevent_flags.CU_EVENT_BLOCKING_SYNC))

    def destroy_event(self, event: Event) -> None:
        self._call("cuEventDestroy", event)

    def copy(self, to: int, source: int, size: int, began: Event, ended: Event) -> None:
        """Queue a copy from the host between two events."""
        with self._current():  # only once, because host time between these calls would count as the copy's
            _call(self._api, "cuEventRecord", began, self._stream)
            if size:
                _call(self._api, "cuMemcpyHtoDAsync", to, source, size, self._stream)
            _call(self._api, "cuEventRecord", ended, self._stream)

    def record_after(self, queue_work: Callable[[int], None], ended: Event) -> None:
        """Let another library queue work on the copy stream, whose handle it gets."""
        with self._current():
            queue_work(int(self._stream))
            _call(self._api, "cuEventRecord", ended, self._stream)

    def has_happened(self, event: Event) -> bool:
        (status,) = self._api.cuEventQuery(event)
        if status not in (self._api.CUresult.CUDA_SUCCESS, self._api.CUresult.CUDA_ERROR_NOT_READY):
            raise CudaError(f"cuEventQuery failed with {status.name}")
        return bool(status == self._api.CUresult.CUDA_SUCCESS)

    def wait_for(self, event: Event) -> None:
        self._call("cuEventSynchronize", event)

    def seconds_between(self, began: Event, ended: Event) -> float:
        return self._call("cuEventElapsedTime", began, ended) / 1000

    def make_stream_wait(self, stream: int, event: Event) -> None:
        self._call("cuStreamWaitEvent", stream, event, 0)

    def fence(self) -> None:
        """Later copies wait for all work that is queued now, on any stream.

        The stream that a consumer named may be gone by now, or may not be the one on which it computed.
        """
        if self._has_context_events:
            self._call("cuCtxRecordEvent", self._context, self._fence)
            self._call("cuStreamWaitEvent", self._stream, self._fence, 0)
        else:
            self.wait_for_all()

    def wait_for_all(self) -> None:
        self._call("cuCtxSynchronize")

    def _call(self, name: str, *arguments: Any) -> Any:
        with self._current():
            return _call(self._api, name, *arguments)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The thread's own current context is left as it was."""
        _call(self._api, "cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call(self._api, "cuCtxPopCurrent")
