"""scripts/gpu_check must work the first time that it meets a GPU, so its benchmark is rehearsed on the fake."""

import subprocess
from pathlib import Path

import pytest

from dlio_imagepipe.cuda.driver import NoGpuError, gpu_count

ROOT = Path(__file__).parents[2]
REHEARSAL = """
import runpy, sys, tempfile, time
from pathlib import Path

for absent in ("hydra", "omegaconf", "rich", "h5py", "PIL", "mpi4py", "tensorflow", "keras", "nvidia", "pytest"):
    sys.modules[absent] = None
from fake_cuda import OK, FakeCuda

class WithHostMemory(FakeCuda):
    def cuMemHostAlloc(self, size, flags):
        return OK, int(self.cuMemAlloc(size)[1])

    def cuMemFreeHost(self, address):
        return self.cuMemFree(address)

class Sleeper:
    def __init__(self, *arguments): ...
    def launch(self, images, labels):
        assert images.shape == (2, 224, 224, 3)
    def wait(self):
        time.sleep(0.002)

WithHostMemory().install()
sys.modules["dlio_imagepipe.benchmark.compute.models_torch"] = type(sys)("stand_in")
sys.modules["dlio_imagepipe.benchmark.compute.models_torch"].Trainer = Sleeper
benchmark = runpy.run_path(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    benchmark["check_link"](Path(folder), 2, 8)
    photos = benchmark["linked_photos"](sys.argv[2], Path(folder), 60)
    for framework in ("torch", "keras"):
        benchmark["check_model"](framework, "resnet50", photos, 2, 5)
"""


def test_the_benchmark_needs_few_packages_and_names_what_it_skips(photos, python):
    pytest.importorskip("cuda.bindings")
    output = python("-c", REHEARSAL, ROOT / "perf/gpu_feed.py", photos, env={"PYTHONPATH": str(ROOT / "tests")})
    link, torch, keras = output.splitlines()
    assert link.startswith("MEETS copy rate: 100.0%")
    assert "torch resnet50, of synthetic" in torch
    assert keras.startswith("SKIPPED keras resnet50") and "tensorflow" in keras


def test_without_a_gpu_it_says_so_and_does_not_pass():
    try:
        gpu_count()
    except NoGpuError as reason:
        done = subprocess.run([ROOT / "scripts/gpu_check"], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (2, f"Nothing was checked: {reason}.\n")
    else:
        pytest.skip("this host has a GPU")
