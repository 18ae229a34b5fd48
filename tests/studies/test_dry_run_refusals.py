"""A dry run refuses what the run refuses, in the same words."""

import itertools
import re
from dataclasses import replace

import pytest

from dlio_imagepipe import DataError, run_benchmark
from dlio_imagepipe.benchmark.data import planned_indexes
from dlio_imagepipe.core import registry
from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions

pytestmark = pytest.mark.slow

SMALL = {"dataset__num_files_train": 8, "dataset__record_length_bytes": 5000, "dataset__record_length_bytes_stdev": 0}
NOISE = {"dataset__content": "noise"}
RECOVERY = {"workflow__train": False, "workflow__checkpoint": True, "model__model_size_bytes": 1000}
RECOVERY |= {"checkpoint__num_checkpoints_write": 0, "checkpoint__num_checkpoints_read": 1}


@pytest.fixture
def refusal(job, monkeypatch):
    monkeypatch.chdir(job.folder)

    def of(*flags, **settings):
        with pytest.raises((ConfigError, DataError)) as raised:
            run_benchmark(job.arguments(*flags, **SMALL | settings))
        return re.sub(r"\(N, N|\(\d+,|\(N,", "(", str(raised.value))  # only the files tell a photo's size

    return of


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "csv"}, "RandomResizedCrop needs samples of 2 to 3 axes"),
        (NOISE | {"format": "tfrecord"}, "RandomResizedCrop needs samples of 2 to 3 axes"),
        (NOISE | {"format": "npy", "reader__transforms": "[{name:RandomCrop,size:100}]"}, "smaller than the crop"),
        ({"strict": True, "train__computation_time": 0}, "needs a step time"),
        ({"compute": "torch", "accelerators_per_rank": 2}, "one model a rank"),
        ({"compute": "torch", "model__name": "bert"}, "has no model"),
        ({"task": "diagnose", "resume": True, "output": None}, "needs the folder"),
        ({"fail_on_regression": True}, "needs an earlier result"),
        (RECOVERY, "holds no checkpoints"),
    ],
)
def test_what_is_refused_before_anything_is_generated(job, refusal, settings, message):
    assert message in (dry := refusal(dry_run=True, **settings))
    assert refusal(**settings) == dry
    assert not (job.folder / "data").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric__exclude_start_steps": 4}, "leave no step"),
        ({"loader": "tensorflow", "reader__on_error": "skip"}, "cannot skip"),
        ({"loader": "python", "reader__cache": "direct"}, "O_DIRECT"),
        ({"accelerators_per_rank": 4, "reader__read_threads": 4096, "reader__computation_threads": 9}, "cannot start"),
        ({"reader__batch_size": 9}, "fewer than one global batch"),
    ],
)
def test_what_a_run_refuses_with_its_index_is_foretold_with_and_without_one(refusal, settings, message):
    assert message in (before := refusal(dry_run=True, **settings))
    assert refusal(**settings) == before == refusal(dry_run=True, **settings)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_table_is_read_directly_only_if_it_is_not_decoded(job, refusal, format, samples):
    settings = NOISE | {"format": format, "reader__cache": "direct", "reader__transforms": "[]"}
    settings |= {"dataset__num_samples_per_file": samples}
    run_benchmark(job.arguments(dry_run=True, reader__decode=False, **SMALL | settings))
    assert "O_DIRECT" in refusal(dry_run=True, **settings)
    assert "O_DIRECT" in refusal(**settings)


@pytest.mark.parametrize("writer", ["raw", "torch_save", "torch_distributed"])
def test_a_kept_checkpoint_that_would_be_read_must_have_its_files(job, refusal, writer):
    settings = RECOVERY | {"checkpoint__writer": writer, "checkpoint__streams": 3, "checkpoint__keep_files": True}
    run_benchmark(job.arguments(**settings | {"checkpoint__num_checkpoints_write": 2}))
    run_benchmark(job.arguments(dry_run=True, **settings | {"checkpoint__num_checkpoints_read": 5}))
    lost = max(path for path in job.folder.rglob("*") if path.is_file() and "checkpoint-1" in str(path))
    lost.unlink()
    run_benchmark(job.arguments(dry_run=True, **settings))  # only the newest is read
    both = settings | {"checkpoint__num_checkpoints_read": 2}
    assert f"{lost} cannot be recovered" in refusal(dry_run=True, **both)
    run_benchmark(job.arguments("plan.ranks=1", dry_run=True, **both))  # the file may lie on the job's own host


def test_no_host_caches_a_bucket(refusal, s3):
    settings = {"storage": "s3", "dataset__data_folder": f"{s3}/data", "reader__read_type": "memory"}
    assert "no host caches" in (dry := refusal(dry_run=True, **settings))
    assert refusal(**settings) == dry


def test_a_study_that_cannot_be_resumed(job, refusal):
    sweep = {"reader__read_threads": "1,2", "resume": True}
    run_benchmark(job.arguments("-m", **SMALL | sweep))
    run_benchmark(job.arguments("-m", dry_run=True, **SMALL | sweep))
    for other, message in (({"train__seed": 1}, "unlike runs"), ({"reader__read_threads": "1,3"}, "does not run")):
        assert message in (dry := refusal("-m", dry_run=True, **sweep | other))
        assert refusal("-m", **sweep | other) == dry
    assert "cannot resume" in refusal(dry_run=True, task="scale", resume=True)


def test_a_sweep_goes_on_past_a_format_that_its_transforms_do_not_fit(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    results = run_benchmark(job.arguments("-m", format="csv,jpeg", **SMALL))
    assert [point.status for point in results.points] == ["refused", "complete"]


@pytest.mark.parametrize("format", registry.names("format"))
def test_the_planned_sample_is_the_one_that_the_index_finds(tmp_path, format):
    contents = [("photo", "uint8"), ("noise", "uint8"), ("noise", "float32"), ("counts", "uint16")]
    compared = 0
    for number, ((content, dtype), dims, dlio) in enumerate(itertools.product(contents, [(), (16, 24)], [False, True])):
        recipe = Recipe(format, content, 1, record_length_bytes=3000, record_dims=dims, record_element_type=dtype)
        recipe = replace(recipe, write=WriteOptions(dlio_layout=dlio))
        try:
            planned = planned_indexes(recipe, "")["train"].decoded_spec
        except ConfigError:  # the format cannot hold this content
            continue
        found = open_index(ensure_dataset(recipe, tmp_path / str(number)), format=format).decoded_spec
        assert (planned.encoded, len(planned.shape)) == (found.encoded, len(found.shape))
        assert planned.dtype == found.dtype or len(found.shape) == 1  # some formats keep only the bytes
        assert all(ours == side or None in (ours, side) for ours, side in zip(planned.shape, found.shape, strict=True))
        compared += 1
    assert compared >= 4
