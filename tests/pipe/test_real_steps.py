"""feed= and compute= in the benchmark."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from launch import _OPEN_MPI, MPIRUN, run_command

from dlio_imagepipe.benchmark.compute.models import RealAccelerator
from dlio_imagepipe.cuda.driver import NoGpuError, gpu_count
from dlio_imagepipe.loaders.base import Batch

FAKE = Path(__file__).parents[1] / "fake_cuda.py"
SMALL = "workload.reader.transforms=[{name:RandomResizedCrop,size:40}]"


def job(photos, *overrides):
    usual = ("workload=resnet50", f"data={photos}", "output=out", "workload.train.epochs=1")
    return (*usual, "workload.reader.batch_size=2", *overrides)


def summary_in(folder):
    return json.loads((folder / "out" / "summary.json").read_text())


@pytest.mark.slow
def test_without_a_gpu_the_feed_is_the_host_and_cuda_is_refused(photos, tmp_path):
    try:
        gpu_count()
        pytest.skip("this host has a GPU")
    except NoGpuError as error:
        reason = str(error)
    refused = run_command(*job(photos, "loader=native", "feed=cuda"), cwd=tmp_path)
    assert refused.returncode == 2 and reason in refused.stderr and "feed=host" in refused.stderr
    assert run_command(*job(photos, "loader=native", "accelerator=none"), cwd=tmp_path).returncode == 0
    summary = summary_in(tmp_path)
    assert summary["setup"]["feed"] == "host" and set(summary["gpu"].values()) == {None}
    assert all(reason in summary["unavailable"][f"gpu.{key}"] for key in summary["gpu"])


def test_two_ranks_feed_two_gpus_by_default(photos, python, tmp_path):
    pytest.importorskip("cuda.bindings")
    overrides = job(photos, "loader=native", "workload.train.computation_time=0.1")
    python(FAKE, *overrides, launcher=(MPIRUN, "-n", "2"), env={"FAKE_NVML": "1", **_OPEN_MPI})
    summary = summary_in(tmp_path)
    gpu = summary["gpu"]
    assert summary["setup"]["feed"] == "cuda" and gpu["page_locked"] is True
    assert gpu["copy_bytes_per_second"] == pytest.approx(1e9)
    assert gpu["copy_seconds"] == pytest.approx(24 * 224 * 224 * 3 / 1e9)  # and none of the synthetic pass
    assert gpu["copy_hidden_percent"] == pytest.approx(0)  # the fake copies only while it is waited for
    assert 40 < gpu["utilisation_percent"] < 60  # one rank on each GPU


def test_another_loader_is_reported_as_not_page_locked(photos, python, tmp_path):
    pytest.importorskip("cuda.bindings")
    python(FAKE, *job(photos, "loader=python", "feed=cuda", "accelerator=none"))
    summary = summary_in(tmp_path)
    assert summary["gpu"]["page_locked"] is False
    assert (
        summary["gpu"]["utilisation_percent"] is not None or "NVML" in summary["unavailable"]["gpu.utilisation_percent"]
    )


def test_copies_that_finish_during_the_step_count_as_hidden(cuda, frames):
    from dlio_imagepipe import ImagePipe
    from dlio_imagepipe.loaders.assembly import Assembly

    with ImagePipe(frames[0], 4, prefetch=16, device="cuda") as pipe:
        pipe._assembly = waiting = Assembly(pipe._loader, 0, wait_for_copies=True)
        copier, stream = waiting.copier, waiting.stream(0, 0)
        while stream.ready() < 16:
            os.sched_yield()
        for _ in stream:
            cuda.finish()  # the step
    assert copier.tally.copies == 16 and copier.tally.exposed_seconds == pytest.approx(copier.tally.seconds / 16)


def test_a_real_model_reports_its_own_step_time_and_the_ratio(photos, python, tmp_path):
    overrides = job(
        photos, "loader=native", "feed=host", "compute=torch", SMALL, "workload.train.total_training_steps=3"
    )
    output = python("-m", "dlio_imagepipe", *overrides)
    summary = summary_in(tmp_path)
    step, result = summary["setup"]["step_seconds"], summary["result"]
    assert step != 0.195 and f"workload.train.computation_time={step:.4g}" in output and "Warning" not in output
    assert 0.5 * 2 / step < result["synthetic_samples_per_second"] <= 2 / step
    assert result["percent_of_synthetic"] == pytest.approx(
        100 * result["samples_per_second"] / result["synthetic_samples_per_second"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [("workload.model.name=unet3d", "resnet50 or inception3"), ("accelerators_per_rank=2", "one model a rank")],
)
def test_what_a_real_model_cannot_do_is_refused(photos, tmp_path, override, message):
    done = run_command(*job(photos, "loader=native", "compute=torch", override), cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(("options", "message"), [({"decode": False}, "gives bytes"), ({}, "None, None, 3")])
def test_a_real_model_needs_images_of_one_size(photos, options, message):
    from dlio_imagepipe import ImagePipe
    from dlio_imagepipe.benchmark.compute.models import check_input

    with ImagePipe(photos, 2, **options) as pipe, pytest.raises(ValueError, match=message):
        check_input("keras", "resnet50", pipe._job)


@pytest.mark.slow
# Parameters and multiply-adds are those that torchvision publishes.
@pytest.mark.parametrize(
    ("name", "side", "parameters", "operations"),
    [("resnet50", 224, 25_557_032, 4.09e9), ("inception3", 299, 27_161_264, 5.71e9)],
)
def test_the_torch_models_are_the_published_ones_and_take_a_step(name, side, parameters, operations):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    torch.set_num_threads(1)
    accelerator = RealAccelerator("torch", name, "NHWC", None, True)
    model = accelerator._model._model
    assert sum(weights.numel() for weights in model.parameters()) == parameters
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(1, 3, side, side))
    assert counter.get_total_flops() / 2 == pytest.approx(operations, abs=0.005e9)
    before = [weights.clone() for weights in model.train().parameters()]
    take_step(accelerator, (2, 64, 64, 3) if name == "resnet50" else (2, side, side, 3))
    assert all(not torch.equal(old, new) for old, new in zip(before, model.parameters(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layout", "shape", "training"),
    [("resnet50", "NHWC", (2, 32, 32, 3), True), ("inception3", "NCHW", (2, 3, 75, 75), False)],
)
def test_the_keras_models_learn_in_training_only(name, layout, shape, training):
    accelerator = RealAccelerator("keras", name, layout, None, training)
    bias = accelerator._model._model.trainable_variables[-1]
    take_step(accelerator, shape)
    assert bool(np.any(bias.numpy())) == training and np.isfinite(accelerator._model._loss)


def take_step(accelerator, shape):
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    accelerator.start([Batch(images, np.array([-1, 1003]), np.arange(2))])
    assert accelerator.finish()[0] > 0
