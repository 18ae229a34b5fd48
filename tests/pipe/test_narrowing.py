"""A dtype that cannot hold the stored values is used as asked, with a warning."""

import warnings

import numpy as np
import pytest
from launch import run_command

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T


@pytest.mark.parametrize(
    ("stored", "dtype", "transforms", "count"),
    [
        ("uint32", "uint16", (), 1),
        ("uint16", "float16", (), 1),
        ("int16", "uint32", (), 1),
        ("float32", "int64", (), 1),
        ("uint8", "float16", (), 0),
        ("uint32", "int64", (), 0),
        ("float64", "float32", (), 0),
        ("uint32", "float16", [T.Normalize(0, 1e6)], 0),
    ],
)
def test_the_library_warns_once(tmp_path, stored, dtype, transforms, count):
    np.save(tmp_path / "a.npy", np.ones((4, 8, 8), stored))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ImagePipe(tmp_path, 2, dtype=dtype, transforms=transforms) as pipe:
            assert {batch.data.dtype for batch in pipe.epoch(0)} == {np.dtype(dtype)}
    assert [f"dtype={dtype} " in str(each.message) for each in caught] == [True] * count


@pytest.mark.slow
def test_the_command_warns_once(frames, tmp_path):
    settings = ("loader=native", "accelerator=none", "workload.reader.batch_size=4", "workload.reader.transforms=[]")
    done = run_command(
        "workload=detector", f"data={frames[0]}", "workload.reader.dtype=uint16", *settings, cwd=tmp_path
    )
    assert (done.returncode, done.stdout.count("dtype=uint16 holds only 0 to 65,535")) == (0, 1)
