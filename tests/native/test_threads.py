"""The whole engine under the thread sanitizer, and built without libdeflate."""

import os
import subprocess

import pytest
from native.datasets import CASES, write_dataset


@pytest.fixture(scope="module")
def stress(sanitized):
    return sanitized("stress")


@pytest.mark.parametrize(("route", "suffix"), CASES)
def test_streams_deliver_the_plan_without_races(stress, route, suffix, tmp_path):
    # Older sanitizers cannot start under the wider address randomisation of newer kernels.
    fixed_addresses = ["setarch", "-R"] if subprocess.run(["setarch", "-R", "true"]).returncode == 0 else []
    done = subprocess.run(
        [*fixed_addresses, stress, *write_dataset(tmp_path, route, suffix), "1", "20"],
        env=os.environ | {"TSAN_OPTIONS": "halt_on_error=1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout.split()[0]) > 100
