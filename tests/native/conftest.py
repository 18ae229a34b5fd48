import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from dlio_imagepipe import _engine

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def sanitized():
    """Builds a program of native/fuzz, where scripts/fuzz does, and gives its path."""
    if not shutil.which("clang++"):
        pytest.skip("the sanitizers need Clang")
    folder = ROOT / "build" / "sanitized"
    folder.mkdir(parents=True, exist_ok=True)

    def build(program):
        configure = ["cmake", "-S", ROOT / "native" / "fuzz", "-B", folder, "-DCMAKE_CXX_COMPILER=clang++"]
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for command in configure, ["cmake", "--build", folder, "--target", program]:
                done = subprocess.run(command, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout + done.stderr
        return folder / program

    return build


@pytest.fixture
def instruction_sets():
    """Each iteration of the result runs with another of the instruction sets that this processor has."""

    def each():
        for name in _engine.instruction_sets():
            _engine.use_instruction_set(name)
            assert _engine.build_facts()["instructions"] == name
            yield name

    yield each
    _engine.use_instruction_set(_engine.instruction_sets()[0])
