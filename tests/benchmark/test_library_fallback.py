"""Where h5py has to read in the engine's place, the user is told why."""

import h5py
import numpy as np
import pytest

from dlio_imagepipe import ImagePipe


def test_a_run_warns_once_when_the_library_steps_in(bench, tmp_path):
    (tmp_path / "files").mkdir()
    for number in range(8):
        with h5py.File(tmp_path / "files" / f"{number}.h5", "w", libver="latest") as file:
            file.create_dataset("data", data=np.ones((8, 8, 3), np.uint8), chunks=(2, 8, 3), maxshape=(None, 8, 3))
    settings = {"dataset__num_samples_per_file": 1, "dataset__sample_axis": "null", "train__epochs": 2}
    summary = bench.measure(f"data={tmp_path / 'files'}", **settings)
    assert "The route has changed" in bench.done.stdout
    assert sum("The route has changed" in warning and "h5py" in warning for warning in summary["notes"]) == 1


def test_the_refusal_of_direct_reads_names_the_filter(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=np.ones((8, 4, 4), np.int32), scaleoffset=0)
    with pytest.raises(ValueError, match=r"O_DIRECT.*scaleoffset filter"):
        ImagePipe(tmp_path / "a.h5", 2, direct=True)
