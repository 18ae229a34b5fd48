import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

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
