import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """48 noisy pictures in three classes, each brightest in a channel of its own."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(48):
        pixels = random.integers(0, 128, (40 + number, 60, 3), np.uint8)
        pixels[..., number % 3] += 100
        (folder / f"class{number % 3}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"class{number % 3}" / f"{number:02}.jpg")
    return folder


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    """A file of 64 frames, and the frames. A batch of four is large enough to have a mapping of its own."""
    values = np.random.default_rng(1).integers(0, 2**32, (64, 72, 64), np.uint32)
    path = tmp_path_factory.mktemp("frames") / "frames.npy"
    np.save(path, values)
    return path, values


@pytest.fixture
def cuda(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from fake_cuda import FakeCuda

    yield FakeCuda(gpus=2).install(monkeypatch.setattr)
    from dlio_imagepipe.cuda import device_memory

    device_memory._gpu_at.cache_clear()


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments, and returns what it printed."""

    def run(*arguments, launcher=(), env=None):
        done = subprocess.run(
            [*launcher, sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run
