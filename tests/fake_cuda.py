"""A stand-in for `cuda.bindings.driver` that does queued work only when something must wait for it.

A copy reads its source as late as CUDA's rules allow, so a buffer that is reused too early gives wrong pixels. Running
this file runs the benchmark on it.
"""

import ctypes
import itertools
import os
import sys
import threading
import time
from collections import defaultdict, deque
from types import SimpleNamespace

from cuda.bindings import driver as real

from dlio_imagepipe.cuda import device_memory, driver

OK = real.CUresult.CUDA_SUCCESS
BYTES_PER_SECOND = 1e9
_UNWRITTEN = 0xCD
CONSUMER = 0x77
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnHost:
    """The fake's device memory is the host's, so with the device field changed real consumers can parse a capsule."""

    def __init__(self, array, versioned=True, stream=CONSUMER):
        self.capsule = array.__dlpack__(stream=stream, max_version=(1, 1) if versioned else None)
        self.pointer = _pointer_of(self.capsule, b"dltensor_versioned" if versioned else b"dltensor")
        device = (ctypes.c_int32 * 2).from_address(self.pointer + (40 if versioned else 8))
        assert tuple(device) == array.__dlpack_device__()
        device[:] = (1, 0)

    def __dlpack__(self, **options):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def needs_context(method):
    def checked(self, *arguments):
        if not self.contexts():
            return (real.CUresult.CUDA_ERROR_INVALID_CONTEXT,)
        return method(self, *arguments)

    return checked


class FakeCuda:
    def __init__(self, gpus=1, version=12080):
        self.gpus, self.version = gpus, version
        self.can_page_lock = True
        self.is_taken = False  # by another process, in exclusive mode
        self.calls = []  # (name, arguments, thread)
        self.locked = {}  # address: size
        self.most_locked = 0
        self.memory = {}
        self.copies = []  # (source, stream, whether it was page-locked)
        self._queues, self._queued, self._clocks = defaultdict(deque), defaultdict(int), defaultdict(float)
        self._events = {}  # handle: (marks, the list that receives its time)
        self._handles = itertools.count(0x1000)
        self._threads = threading.local()

    def install(self, setattr=setattr):
        calls = {name: self._logged(name) for name in dir(self) if name.startswith("cu")}
        names = ("CUresult", "CUstream_flags", "CUevent_flags", "CU_MEMHOSTREGISTER_PORTABLE")
        api = SimpleNamespace(CUDA_VERSION=12080, **calls, **{name: getattr(real, name) for name in names})
        setattr(driver, "bindings", lambda: api)
        device_memory._gpu_at.cache_clear()
        return self

    def contexts(self):
        return self._threads.__dict__.setdefault("stack", [])

    def count(self, name):
        return sum(call[0] == name for call in self.calls)

    def launch(self, stream, work):
        """Queue a kernel. Returns its place in the stream."""
        self._queues[stream].append(work)
        self._queued[stream] += 1
        return stream, self._queued[stream]

    def finish(self, *streams):
        """The streams in the given order, or else all."""
        self._reach([(stream, self._queued[stream]) for stream in streams or list(self._queued)])

    def _reach(self, marks):
        for stream, place in marks:
            while not self._reached([(stream, place)]):
                self._queues[stream].popleft()()

    def _reached(self, marks):
        return all(self._queued[stream] - len(self._queues[stream]) >= place for stream, place in marks)

    def _is_locked(self, address, size):
        return any(start <= address <= start + length - size for start, length in self.locked.items())

    def _logged(self, name):
        def call(*arguments):
            self.calls.append((name, arguments, threading.get_ident()))
            return getattr(self, name)(*arguments)

        return call

    def cuInit(self, flags):
        return (OK if self.gpus else real.CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, self.gpus

    def cuDeviceGet(self, ordinal):
        return OK, real.CUdevice(ordinal)

    def cuDeviceGetPCIBusId(self, length, device):
        return OK, f"0000:{int(device):02}:00.0".encode().ljust(length, b"\0")

    def cuDevicePrimaryCtxRetain(self, device):
        if self.is_taken:
            return real.CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE, None
        return OK, real.CUcontext(0x100 + int(device))

    def cuCtxPushCurrent(self, context):
        self.contexts().append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts().pop()

    @needs_context
    def cuCtxSynchronize(self):
        self.finish()
        return (OK,)

    def cuCtxRecordEvent(self, context, event):
        assert self.version >= 12050
        self._events[int(event)] = (list(self._queued.items()), [])
        return (OK,)

    @needs_context
    def cuStreamCreate(self, flags):
        assert flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING, "it would wait for the default stream's steps"
        return OK, real.CUstream(next(self._handles))

    @needs_context
    def cuStreamWaitEvent(self, stream, event, flags):
        marks = self._events[int(event)][0]
        self.launch(int(stream), lambda: self._reach(marks))
        return (OK,)

    @needs_context
    def cuEventCreate(self, flags):
        handle = next(self._handles)
        self._events[handle] = ([], [])
        return OK, real.CUevent(handle)

    def cuEventDestroy(self, event):
        del self._events[int(event)]
        return (OK,)

    @needs_context
    def cuEventRecord(self, event, stream):
        stream, times = int(stream), []
        self._events[int(event)] = ([self.launch(stream, lambda: times.append(self._clocks[stream]))], times)
        return (OK,)

    def cuEventQuery(self, event):
        return (OK if self._reached(self._events[int(event)][0]) else real.CUresult.CUDA_ERROR_NOT_READY,)

    def cuEventSynchronize(self, event):
        self._reach(self._events[int(event)][0])
        return (OK,)

    def cuEventElapsedTime(self, began, ended):
        first, last = self._events[int(began)][1], self._events[int(ended)][1]
        return (OK, 1000 * (last[0] - first[0])) if first and last else (real.CUresult.CUDA_ERROR_NOT_READY, None)

    @needs_context
    def cuMemHostRegister(self, address, size, flags):
        if not self.can_page_lock:
            return (real.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
        assert address % 4096 == size % 4096 == 0
        assert all(address + size <= start or start + length <= address for start, length in self.locked.items())
        self.locked[address] = size
        self.most_locked = max(self.most_locked, len(self.locked))
        return (OK,)

    @needs_context
    def cuMemHostUnregister(self, address):
        ctypes.string_at(address, self.locked.pop(address))  # which crashes if it has been unmapped
        return (OK,)

    @needs_context
    def cuMemAlloc(self, size):
        assert size > 0
        memory = ctypes.create_string_buffer(bytes([_UNWRITTEN]) * size, size)
        self.memory[ctypes.addressof(memory)] = memory
        return OK, real.CUdeviceptr(ctypes.addressof(memory))

    @needs_context
    def cuMemFree(self, address):
        memory = self.memory.pop(address)
        ctypes.memset(memory, _UNWRITTEN, len(memory))
        return (OK,)

    @needs_context
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        locked = self._is_locked(source, size)
        self.copies.append((source, int(stream), locked))

        def copy():
            assert size <= len(self.memory[to]) and (self._is_locked(source, size) or not locked)
            ctypes.memmove(to, source, size)
            self._clocks[int(stream)] += size / BYTES_PER_SECOND
            time.sleep(size / BYTES_PER_SECOND)

        self.launch(int(stream), copy)
        return (OK,)


def fake_nvml():
    """GPU n is busy for 40 + 20 n percent of the time."""
    return SimpleNamespace(
        NVMLError=OSError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetHandleByPciBusId=lambda bus_id: int(bus_id.split(":")[1]),
        nvmlDeviceGetUtilizationRates=lambda device: SimpleNamespace(gpu=40 + 20 * device),
    )


if __name__ == "__main__":
    import runpy

    FakeCuda(gpus=2).install()
    if os.environ.get("FAKE_NVML"):
        sys.modules["pynvml"] = fake_nvml()
    runpy.run_module("dlio_imagepipe", run_name="__main__")
