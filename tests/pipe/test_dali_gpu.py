"""Where DALI decodes and leaves its batches. Its CPU operators stand in for those of a GPU, on the fake driver."""

import ctypes

import numpy as np
import pytest
from fake_cuda import OnHost

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.cuda import driver

pytest.importorskip("nvidia.dali")
CROP = [T.CenterCrop(32)]


class GpuOutput:
    """The methods of DALI's TensorListGPU, over a TensorListCPU."""

    def __init__(self, output):
        self._output, self.shape, self.dtype = output, output.shape, output.dtype

    def __len__(self):
        return len(self._output)

    def as_cpu(self):
        return self._output

    def copy_to_external(self, ptr, cuda_stream, non_blocking):
        assert isinstance(cuda_stream, ctypes.c_void_p) and not non_blocking
        self._output.copy_to_external(ptr)


@pytest.fixture
def gpus_asked_for(cuda, monkeypatch):
    from dlio_imagepipe.loaders.dali import loader

    asked, build = [], loader.decoding_pipeline

    def on_cpu(job, spec, gpu, **options):
        asked.append(gpu)
        pipeline = build(job, spec, None, **options)
        if gpu is not None:
            run = pipeline.run
            pipeline.run = lambda: (GpuOutput((outputs := run())[0]), outputs[1])
        return pipeline

    monkeypatch.setattr(loader, "decoding_pipeline", on_cpu)
    return asked


def test_batches_for_the_host_take_no_gpu(photos, gpus_asked_for):
    with ImagePipe(photos, 4, loader="dali", transforms=CROP) as pipe:
        assert isinstance(next(pipe.epoch(0)).data, np.ndarray)
    assert gpus_asked_for == [None]


@pytest.mark.parametrize(("dtype", "copies_from_host"), [(None, 0), ("float32", 0), ("int16", 10)])
def test_batches_stay_on_the_gpu_unless_numpy_casts_them(photos, cuda, gpus_asked_for, dtype, copies_from_host):
    options = {"loader": "dali", "transforms": CROP, "dtype": dtype, "drop_last": False}
    with ImagePipe(photos, 5, **options) as pipe:
        expected = [batch.data for batch in pipe.epoch(0)]
    with ImagePipe(photos, 5, device="cuda:1", **options) as pipe:
        kept = [OnHost(batch.data) for batch in pipe.epoch(0)]
    cuda.finish()
    for batch, pixels in zip(kept, expected, strict=True):
        np.testing.assert_array_equal(np.from_dlpack(batch), pixels, strict=True)
    assert (gpus_asked_for[-1], len(cuda.copies)) == (1, copies_from_host)


def test_a_pipeline_that_cannot_be_built_is_refused_with_the_remedy(photos, request):
    try:
        driver.gpu_count()
    except driver.NoGpuError:
        request.getfixturevalue("cuda")  # DALI calls the real driver, which is missing
    else:
        pytest.skip("this host has a GPU")
    with pytest.raises(ValueError, match=r"DALI cannot build its pipeline on GPU 0: .+feed=host"):
        ImagePipe(photos, 4, loader="dali", transforms=CROP, device="cuda:0")


def test_a_last_step_refuses_batches_that_are_decoded_on_the_gpu(photos, gpus_asked_for):
    options = {"loader": "dali", "transforms": CROP, "device": "cuda", "last_step": lambda batch, epoch: batch}
    with ImagePipe(photos, 4, **options) as pipe, pytest.raises(ValueError, match="dali decodes on the GPU"):
        next(pipe.epoch(0))
