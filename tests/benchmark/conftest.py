import json

import numpy as np
import pytest
from launch import run_command, start_command
from PIL import Image


def write_photos(folder, count, side):
    random = np.random.default_rng(count)
    for number in range(count):
        path = folder / f"class{number % 3}" / f"{number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(path, quality=90)
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """145 files to train on and 23 to evaluate on, of about 9 KB. Tests must not change them."""
    folder = tmp_path_factory.mktemp("photos")
    write_photos(folder / "train", 145, 96)
    write_photos(folder / "valid", 23, 96)
    return folder


@pytest.fixture
def own_photos(tmp_path):
    """For a test that changes files, or their place in the page cache."""
    return write_photos(tmp_path / "photos", 64, 96)


class Bench:
    """The command on a small job. A keyword such as `reader__batch_size` sets workload.reader.batch_size."""

    def __init__(self, folder):
        self.folder = folder
        self.output = folder / "out"

    def start(self, *overrides, ranks=1, env=None, prefix=(), **settings):
        return start_command(
            *self._arguments(overrides, settings), ranks=ranks, env=env, cwd=self.folder, prefix=prefix
        )

    def run(self, *overrides, ranks=1, env=None, prefix=(), **settings):
        return run_command(*self._arguments(overrides, settings), ranks=ranks, env=env, cwd=self.folder, prefix=prefix)

    def measure(self, *overrides, **settings):
        self.done = self.run(*overrides, **settings)
        assert (self.done.returncode, self.done.stderr) == (0, "")
        return self.summary()

    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    def _arguments(self, overrides, settings):
        given = dict(override.split("=", 1) for override in overrides)
        usual = {"reader__batch_size": 2, "train__epochs": 1, "train__computation_time": 0.002}
        values = {
            "workload": "resnet50",
            "loader": "native",
            "output": self.output,
            **{f"workload.{key.replace('__', '.')}": value for key, value in (usual | settings).items()},
            **given,
        }
        return [f"{key}={value}" for key, value in values.items()]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
