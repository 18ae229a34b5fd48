import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native.datasets import write_dataset


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "suffix", "epochs"), [("image", ".jpg", 500), ("indexed", ".h5", 250), ("indexed", ".hdf5", 100)]
)
def test_memory_threads_and_files_stay_flat(tmp_path, route, suffix, epochs):
    write_dataset(tmp_path, route, suffix)
    command = [sys.executable, Path(__file__).with_name("soak.py"), tmp_path, suffix, str(epochs)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    table = np.loadtxt(done.stdout.splitlines())
    memory, threads, files = table[-3:].min(axis=0) - table[2:5].max(axis=0)
    # Pools and thread stacks keep their high-water marks, which a rare burst raises by up to a megabyte.
    assert memory < 2 << 20, table
    assert threads <= 0 and files <= 0, table
