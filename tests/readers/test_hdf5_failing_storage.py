import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from reading import opener, reader_for

from dlio_imagepipe.core.errors import StorageError


def errors_of(master, switch):
    """When the storage fails on opening the data file, on its metadata, and on its chunks."""
    reader = reader_for(master, sample_axis=0)
    words, errors = reader.describe(master).layout.words(), []
    for fault in ("open 116 0", "read 116 0", "read 116 50000"):
        switch.write_text(fault)
        with pytest.raises(StorageError) as caught, reader.open(master, opener, words) as read:
            read(0, 20)
        switch.unlink()
        errors.append(str(caught.value))
    return errors


def test_error_names_the_data_file_behind_a_master(tmp_path, monkeypatch):
    shim, source = tmp_path / "strict_io.so", Path(__file__).parents[1] / "shim" / "strict_io.c"
    subprocess.run(["cc", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    monkeypatch.setenv("STRICT_IO_SWITCH", str(tmp_path / "switch"))
    (tmp_path / "strict").mkdir()
    data, values = tmp_path / "strict/data.h5", np.random.default_rng(0).integers(256, size=(20, 5000), dtype="u1")
    with h5py.File(data, "w") as file:
        file["plain"] = values
        file.create_dataset("gzip", data=values, compression="gzip")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for key in ("plain", "gzip"):
            layout = h5py.VirtualLayout(values.shape, "u1")
            layout[:] = h5py.VirtualSource(data, key, values.shape)
            with h5py.File(tmp_path / "linked.h5", "w") as linked, h5py.File(tmp_path / "virtual.h5", "w") as virtual:
                linked["x"] = h5py.ExternalLink(data, key)
                virtual.create_virtual_dataset("x", layout)
            for master in ("linked.h5", "virtual.h5"):
                for error in pool.submit(errors_of, str(tmp_path / master), tmp_path / "switch").result():
                    assert error.startswith(f"{data} cannot be read") and "ESTALE" in error
