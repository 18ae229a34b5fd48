"""A short, seeded run of each fuzz target. scripts/fuzz runs them for long."""

import os
import subprocess

import numpy as np
import pytest
from native.seeds import TARGETS, counted, index_input, write_seeds

from dlio_imagepipe.readers.layout import ArrayLayout, OpaqueLayout

RUNS = 5000


@pytest.fixture(scope="module")
def fuzz(sanitized, tmp_path_factory):
    program, findings = sanitized("fuzz"), tmp_path_factory.mktemp("findings")

    def run(target, *arguments, explain=False):
        done = subprocess.run(
            [program, "-timeout=60", "-malloc_limit_mb=64", "-print_funcs=0", *arguments],
            env=os.environ | {"DLIO_FUZZ_TARGET": target} | ({"DLIO_FUZZ_EXPLAIN": "1"} if explain else {}),
            cwd=findings,
            capture_output=True,
            text=True,
            errors="backslashreplace",
        )
        assert done.returncode == 0, done.stderr[-8000:]
        return done

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_mutations_of_sound_input_find_nothing(fuzz, target, tmp_path):
    seeds = sorted(write_seeds(tmp_path, target).iterdir())
    assert set(fuzz(target, *seeds, explain=True).stdout.splitlines()) == {"accepted"}
    assert f"Done {RUNS} runs" in fuzz(target, "-seed=1", f"-runs={RUNS}", tmp_path).stderr


@pytest.mark.parametrize(
    ("layouts", "first_ids", "cause"),
    [
        ([OpaqueLayout(1 << 25, 1 << 22)], [0, 9], "counts disagree"),
        ([OpaqueLayout(3), OpaqueLayout(9)], [0, 6, 12], "counts disagree"),
        ([OpaqueLayout(1 << 25, 1 << 22), OpaqueLayout(9)], [0, 1 << 25, 9], "counts disagree"),
        ([OpaqueLayout(9)], [np.iinfo(np.int64).min, 9], "counts disagree"),
        ([OpaqueLayout(9)], [0, -9], "counts disagree"),
        ([OpaqueLayout(1 << 59)], [0, 9], "the limit for one such file"),
    ],
)
@pytest.mark.parametrize("sequential", [False, True])
def test_a_damaged_index_is_refused(fuzz, tmp_path, layouts, first_ids, cause, sequential):
    (tmp_path / "input").write_bytes(index_input(layouts, 6 + sequential, first_ids))
    assert cause in fuzz("index", tmp_path / "input", explain=True).stdout


def test_an_array_that_is_one_sample_has_no_second(fuzz, tmp_path):
    words = ArrayLayout(np.dtype("u1"), (4,), None, (4,), np.array([0, 4, 0])).words()
    (tmp_path / "input").write_bytes(bytes([0, 1, 0]) + counted(words) + bytes(4))
    assert "fewer samples" in fuzz("chunks", tmp_path / "input", explain=True).stdout
