"""The life of host and device buffers, against a fake driver."""

import ctypes
import gc
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from fake_cuda import CONSUMER, OnHost

from dlio_imagepipe import DataError, ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.loaders.common import gpu_copier as copier


def read_later(cuda, array, results, stream=CONSUMER):
    """Queues a kernel that reads the batch, and keeps no hold on it, as PyTorch does."""
    view = np.from_dlpack(OnHost(array, stream=stream))
    address, size, dtype, shape = view.ctypes.data, view.nbytes, view.dtype, view.shape
    cuda.launch(
        stream or 1, lambda: results.append(np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape))
    )


def consume(cuda, pipe, epochs=2, stream=CONSUMER):
    ids, results = [], []
    for epoch in range(epochs):
        for batch in pipe.epoch(epoch):
            read_later(cuda, batch.data, results, stream)
            ids.append(batch.ids.copy())
            time.sleep(0.002)  # for the engine to refill whatever it has been given back
    cuda.finish(stream or 1)
    return np.concatenate(ids), np.concatenate(results)


@pytest.mark.parametrize("version", [12020, 12080])
@pytest.mark.parametrize("stream", [None, 2, CONSUMER])
def test_queued_kernels_see_their_own_batch(cuda, frames, version, stream):
    cuda.version = version
    with ImagePipe(frames[0], 4, prefetch=3, device="cuda") as pipe:
        ids, seen = consume(cuda, pipe, stream=stream)
    np.testing.assert_array_equal(seen, frames[1][ids])
    assert len(cuda.copies) == 32 and all(locked for _, _, locked in cuda.copies)
    assert len({stream for _, stream, _ in cuda.copies} - {0, 1, 2, CONSUMER}) == 1
    assert cuda.count("cuMemHostRegister") <= 8 and cuda.count("cuMemAlloc") <= 8
    assert cuda.locked == {} and cuda.memory == {} and cuda.contexts() == []


@pytest.mark.parametrize("fault", ["host buffer returned early", "no fence", "no stream order"])
def test_the_fake_reveals_each_fault(cuda, frames, monkeypatch, fault):
    if fault == "host buffer returned early":
        start = copier.Copier._start
        monkeypatch.setattr(copier.Copier, "_start", lambda *a: (c := start(*a), setattr(c, "host", None))[0])
    else:
        name = "fence" if fault == "no fence" else "make_stream_wait"
        monkeypatch.setattr(f"dlio_imagepipe.cuda.driver.Driver.{name}", lambda *arguments: None)
    with ImagePipe(frames[0], 4, device="cuda") as pipe:
        ids, seen = consume(cuda, pipe)
    assert not np.array_equal(seen, frames[1][ids])


def test_the_real_bindings_accept_every_call(cuda, frames):
    from cuda.bindings import driver as real

    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("a real driver would follow the fake's handles")
    with ImagePipe(frames[0], 4, device="cuda") as pipe:
        consume(cuda, pipe, epochs=1)
        assert pipe._assembly.copier._gpu.driver.bus_id == "0000:00:00.0"
    calls = {name: arguments for name, arguments, _ in cuda.calls}
    assert calls.keys() == {name for name in dir(cuda) if name.startswith("cu")}
    for name, arguments in calls.items():  # the bindings convert the arguments before they look for the driver
        with pytest.raises(RuntimeError, match=r"(?i)cuda"):
            getattr(real, name)(*arguments)


def test_the_next_copy_is_queued_a_step_ahead_and_the_host_does_not_wait(cuda, frames):
    with ImagePipe(frames[0], 4, device="cuda") as pipe:
        stream = pipe._assembly.copier.wrap(pipe._loader.stream(0, 0))
        while stream.ready() < 2:
            time.sleep(0.01)
        next(stream)
        assert len(cuda.copies) == 2
        assert cuda.count("cuEventSynchronize") == cuda.count("cuCtxSynchronize") == 0


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.slow
def test_kept_batches_outlive_the_pipe_and_lock_no_more_pages(cuda, frames, versioned):
    torch = pytest.importorskip("torch")
    with ImagePipe(frames[0], 4, prefetch=3, device="cuda") as pipe:
        kept = [(torch.from_dlpack(OnHost(batch.data, versioned)), batch.ids) for batch in pipe.epoch(0)]
    del pipe
    gc.collect()
    for tensor, ids in kept:
        np.testing.assert_array_equal(tensor.numpy(), frames[1][ids])
    assert cuda.most_locked <= 7 and cuda.locked == {} and len(cuda.memory) == 16
    calls = len(cuda.calls)
    del tensor
    dropping = threading.Thread(target=kept.clear)
    dropping.start()
    dropping.join()
    assert len(cuda.calls) == calls
    ImagePipe(frames[0], 4, device="cuda").close()
    assert cuda.memory == {}


def test_the_deleter_needs_no_gil(cuda, frames):
    with ImagePipe(frames[0], 4, device="cuda") as pipe:
        export = OnHost(next(pipe.epoch(0)).data)
        rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
        rename(("PyCapsule_SetName", ctypes.pythonapi))(export.capsule, b"used_dltensor_versioned")
        deleter = ctypes.c_void_p.from_address(export.pointer + 16)
        libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()  # whose calls keep the GIL
        assert libc.pthread_create(ctypes.byref(thread), None, deleter, ctypes.c_void_p(export.pointer)) == 0
        assert libc.pthread_timedjoin_np(thread, None, (ctypes.c_long * 2)(int(time.time()) + 30, 0)) == 0
    assert cuda.memory == {}


def test_varying_shapes_keep_locked_and_device_memory_bounded(cuda, tmp_path):
    random = np.random.default_rng(2)
    samples = [random.integers(0, 256, int(5000 * 1.12**n), np.uint8) for n in range(60)]
    for number, sample in enumerate(samples):
        np.save(tmp_path / f"{number:02}.npy", sample)
    results, most_device_buffers = [], 0
    with ImagePipe(tmp_path, 1, sample_axis=None, shuffle=False, prefetch=3, device="cuda") as pipe:
        for batch in pipe.epoch(0):
            read_later(cuda, batch.data, results)
            most_device_buffers = max(most_device_buffers, len(cuda.memory))
    for result, sample in zip(results, samples, strict=True):
        np.testing.assert_array_equal(result[0], sample)
    assert cuda.count("cuMemHostRegister") > 7 >= cuda.most_locked and most_device_buffers <= 10
    assert all(locked for _, _, locked in cuda.copies)


@pytest.mark.parametrize(("loader", "locked"), [("tf_native", True), ("python", False)])
def test_other_loaders(cuda, frames, loader, locked):
    with ImagePipe(frames[0], 4, loader=loader, device="cuda") as pipe:
        ids, seen = consume(cuda, pipe, epochs=1)
    np.testing.assert_array_equal(seen, frames[1][ids])
    assert {copy[2] for copy in cuda.copies} == {locked}


def test_small_batches_that_share_a_buffer_all_count_as_page_locked(cuda, frames):
    with ImagePipe(frames[0], 2, loader="tf_native", access="sequential", device="cuda") as pipe:
        assert pipe._loader.steps_per_call > 1
        ids, seen = consume(cuda, pipe, epochs=1)
        tally = pipe._assembly.copier.tally
    np.testing.assert_array_equal(seen, frames[1][ids])
    assert all(locked for _, _, locked in cuda.copies) and tally.page_locked == tally.copies > 16


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float64", "bool", "complex64"])
def test_types_and_short_and_empty_batches(cuda, tmp_path, dtype):
    values = np.arange(5 * 6).reshape(5, 2, 3).astype(dtype)
    np.save(tmp_path / "a.npy", values)
    for rank, sizes in ((0, [2, 1]), (1, [2, 0])):
        with ImagePipe(tmp_path, 2, rank=rank, world_size=2, drop_last=False, device="cuda") as pipe:
            batches = list(pipe.epoch(0))
        assert [len(batch.data) for batch in batches] == sizes
        for batch in batches:
            view = np.from_dlpack(OnHost(batch.data))
            assert view.dtype == dtype and view.tolist() == values[batch.ids].tolist()


def test_a_driver_older_than_the_bindings_is_refused(cuda, frames):
    cuda.version = 11080
    with pytest.raises(ValueError, match="driver is of CUDA 11"):
        ImagePipe(frames[0], 4, device="cuda")


def test_a_refusal_to_lock_pages_is_a_warning(cuda, frames):
    cuda.can_page_lock = False
    with pytest.warns(UserWarning, match="page-locked.*OUT_OF_MEMORY"), ImagePipe(frames[0], 4, device="cuda") as pipe:
        ids, seen = consume(cuda, pipe, epochs=1)
    np.testing.assert_array_equal(seen, frames[1][ids])


def test_an_error_comes_at_its_own_step(cuda, photos, tmp_path):
    (tmp_path / "z.jpg").write_bytes(b"\xff\xd8\xff broken")
    (tmp_path / "a.jpg").write_bytes(next(photos.glob("*/*.jpg")).read_bytes())
    with ImagePipe(tmp_path, 1, transforms=[T.CenterCrop(8)], shuffle=False, device="cuda") as pipe:
        stream = pipe._assembly.copier.wrap(pipe._loader.stream(0, 0))
        while stream.ready() < 2:
            time.sleep(0.01)
        assert next(stream).ids.tolist() == [0]
        with pytest.raises(DataError, match=r"z\.jpg"):
            next(stream)


def test_a_dropped_pipe_unlocks_its_pages(cuda, frames):
    batches = ImagePipe(frames[0], 4, device="cuda").epoch(0)
    batch = next(batches)
    assert cuda.locked
    del batches
    gc.collect()
    assert cuda.locked == {}
    np.testing.assert_array_equal(np.from_dlpack(OnHost(batch.data)), frames[1][batch.ids])


def test_requests_that_dlpack_lets_a_producer_refuse(cuda, frames):
    with ImagePipe(frames[0], 4, device="cuda:1") as pipe:
        array = next(pipe.epoch(0)).data
    waits = cuda.count("cuStreamWaitEvent")
    array.__dlpack__(stream=-1, dl_device=(2, 1), copy=False)
    assert cuda.count("cuStreamWaitEvent") == waits
    for options in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)
    with pytest.raises(TypeError, match="from_dlpack"):
        np.asarray(array)


@pytest.mark.parametrize(
    ("variables", "gpu"),
    [
        ({}, 0),
        ({"MPI_LOCALRANKID": "1"}, 1),
        ({"SLURM_LOCALID": "3"}, 1),
        ({"LOCAL_RANK": "0", "SLURM_LOCALID": "1"}, 0),
    ],
)
def test_ranks_map_to_gpus_by_local_rank(cuda, frames, monkeypatch, variables, gpu):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with ImagePipe(frames[0], 4, device="cuda") as pipe:
        assert next(pipe.epoch(0)).data.__dlpack_device__() == (2, gpu)


@pytest.mark.parametrize(
    ("gpus", "device", "message"),
    [
        (0, "cuda", "needs a GPU, but .*NO_DEVICE"),
        (2, "cuda:2", "no GPU number 2"),
        (2, "gpu", "must be None"),
        (2, "cuda:1", "GPU 1 cannot be used .*UNAVAILABLE"),
    ],
)
def test_a_missing_gpu_is_a_clear_error(cuda, frames, gpus, device, message):
    cuda.gpus, cuda.is_taken = gpus, True
    with pytest.raises(ValueError, match=message):
        ImagePipe(frames[0], 4, device=device)


@pytest.mark.parametrize("one_sample_a_file", [False, True])
@pytest.mark.slow
def test_tensorflow_gets_page_locked_buffers_and_keeps_the_length(
    cuda, frames, tmp_path, monkeypatch, one_sample_a_file
):
    monkeypatch.setattr("dlio_imagepipe.loaders.tf_native.gpu_names", lambda: ["/device:CPU:0"])
    for number, frame in enumerate(frames[1] if one_sample_a_file else ()):
        np.save(tmp_path / f"{number:02}.npy", frame)
    source, axis = (tmp_path, None) if one_sample_a_file else (frames[0], 0)
    with ImagePipe(source, 4, sample_axis=axis) as pipe:
        dataset = pipe.as_tf_dataset()
        assert len(dataset) == 16 and "Prefetch" in type(dataset).__name__
        for epoch in range(2):
            for (data, _), batch in zip(dataset, pipe.epoch(epoch), strict=True):
                np.testing.assert_array_equal(data, batch.data)
        addresses = {np.asarray(memoryview(data)).ctypes.data for data, _ in dataset}
        assert addresses <= cuda.locked.keys()
    assert cuda.locked == {}
