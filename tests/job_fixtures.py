"""Fixtures that run the command on a small job. A conftest.py imports those that its folder needs."""

import json
import subprocess

import numpy as np
import pytest
from launch import run_command, start_command
from PIL import Image


@pytest.fixture(scope="session")
def make_photos():
    def make(folder, count, side=32):
        random = np.random.default_rng(count)
        (folder / "class").mkdir(parents=True)
        for number in range(count):
            Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(folder / "class" / f"{number}.jpg")
        return folder

    return make


@pytest.fixture(scope="session")
def photos(tmp_path_factory, make_photos):
    """Shared, so their place in the page cache is anyone's guess."""
    return make_photos(tmp_path_factory.mktemp("photos"), 96)


class Job:
    """The command on a small job. A keyword such as `reader__batch_size` sets workload.reader.batch_size."""

    def __init__(self, folder):
        self.folder, self.output = folder, folder / "out"

    def arguments(self, *flags, **settings):
        usual = {"workload": "resnet50", "loader": "native", "output": self.output, "train__epochs": 1}
        usual |= {"reader__batch_size": 2, "reader__prefetch_size": 2, "train__computation_time": 0.001}
        given = {key: value for key, value in (usual | settings).items() if value is not None}
        return [*flags, *(f"{'workload.' * ('__' in key)}{key.replace('__', '.')}={given[key]}" for key in given)]

    def start(self, *flags, ranks=1, env=None, **settings):
        return start_command(*self.arguments(*flags, **settings), ranks=ranks, env=env, cwd=self.folder)

    def run(self, *flags, ranks=1, env=None, status=0, **settings):
        done = run_command(*self.arguments(*flags, **settings), ranks=ranks, env=env, cwd=self.folder)
        assert done.returncode == status, done.stdout + done.stderr
        assert done.stderr.count("Error:") == (status != 0), done.stderr
        assert "Traceback" not in done.stderr
        return done

    def results(self):
        return json.loads((self.output / "results.json").read_text())

    def summary(self, folder=""):
        return json.loads((self.output / folder / "summary.json").read_text())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture(scope="module")
def module_job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="session")
def cold(tmp_path_factory):
    """Skips where the kernel's count cannot prove a cold read."""
    kind = subprocess.run(["stat", "-f", "-c", "%T", tmp_path_factory.getbasetemp()], capture_output=True, text=True)
    if kind.stdout.strip() not in ("ext2/ext3", "xfs", "btrfs"):
        pytest.skip("temporary files do not lie on a block device")
