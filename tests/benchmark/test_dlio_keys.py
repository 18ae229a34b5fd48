"""The effect of DLIO's keys for reading, for times and for the steps that count."""

import time

import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of, write_arrays
from simulated_run import summary_of

from dlio_imagepipe import run_benchmark
from dlio_imagepipe.benchmark import eviction
from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.loaders.common.counting import Counter
from dlio_imagepipe.storage import storage_for


def test_excluded_steps_leave_utilisation_but_not_the_rates(bench, photos):
    excluded = {"output__metric__exclude_start_steps": 5, "output__metric__exclude_end_steps": 3}
    summary = bench.measure(
        f"data={photos}", "workload.workflow.evaluation=true", ranks=2, reader__batch_size_eval=1, **excluded
    )
    (epoch,), result = summary["per_epoch"], summary["result"]
    assert (epoch["steps"], result["running_compute_seconds"]) == (36, pytest.approx(28 * 0.002))
    running = sum(seconds for key, seconds in result.items() if key.startswith("running_"))
    assert result["au_percent"] == pytest.approx(100 * result["running_compute_seconds"] / running)
    assert result["samples_per_second"] == pytest.approx(144 / epoch["seconds"])
    assert summary["per_eval"][0]["running_compute_seconds"] == pytest.approx(4 * 0.065)
    assert "after the first 5 steps and before the last 3 steps" in bench.done.stdout


def test_excluding_every_step_is_refused_before_the_run(bench, photos):
    done = bench.run(f"data={photos}", metric__exclude_start_steps=70, metric__exclude_end_steps=2)
    assert done.returncode == 2 and "leave no step" in done.stderr and not list(bench.output.iterdir())


def test_an_evaluation_whose_steps_are_all_excluded_says_so(bench, photos):
    settings = {"metric__exclude_start_steps": 6, "reader__batch_size_eval": 4}
    summary = bench.measure(f"data={photos}", "workload.workflow.evaluation=true", **settings)
    assert summary["per_eval"][0]["steps"] > 1 and summary["result"]["au_percent"]
    assert "exclude_start_steps" in summary["unavailable"]["per_eval.au_percent"]


def test_a_few_counted_steps_give_no_verdict():
    whole = summary_of(1, 1)
    short = summary_of(1, 1, exclude_start_steps=whole.per_epoch[0].steps - 4, exclude_end_steps=2)
    assert (whole.verdict.too_short, short.verdict.too_short) == (False, True)


def test_step_times_are_drawn_by_the_seed_for_each_rank(bench, photos):
    uniform = "{type:uniform,min:0.001,max:0.003}"
    summary = bench.measure(f"data={photos}", ranks=2, train__computation_time=uniform, train__seed=5)
    drawn = [np.random.default_rng((5, rank, 1)).uniform(0.001, 0.003, 36).sum() for rank in range(2)]
    assert [rank["compute_seconds"] for rank in summary["ranks"]] == pytest.approx(drawn)
    assert summary["setup"]["step_seconds"] == pytest.approx(0.002)


@pytest.mark.slow
def test_preprocessing_sleeps_follow_their_distribution(photos, tmp_path, monkeypatch):
    sleeps = []
    monkeypatch.setattr(Counter, "preprocess", lambda self, sleep: sleeps.append(sleep))
    job = f"workload=resnet50 loader=python accelerator=none data={photos} workload.train.epochs=1"
    settings = "workload.reader.batch_size=1 workload.reader.preprocess_time={type:poisson,lam:3}"
    for run in "ab":
        run_benchmark(f"{job} {settings} output={tmp_path / run}".split())
    first, second = sleeps[:145], sleeps[145:]
    assert sorted(first) == sorted(second) and set(first) <= set(range(20))
    assert (np.mean(first), np.var(first)) == pytest.approx((3, 3), rel=0.3)


@pytest.mark.slow
def test_the_engine_sleeps_as_long_as_a_python_loader_plans_to(tmp_path, monkeypatch):
    write_arrays(tmp_path, "hdf5")
    settings = {"preprocess_seconds": (1e-9, 0.0), "preprocess_draws": (0.0, 0.0, 0.0, 0.05), "decode_threads": 1}
    sleeps = []
    monkeypatch.setattr(Counter, "preprocess", lambda self, sleep: sleeps.append(sleep))
    with loader_of("python", tmp_path, 4, **settings) as loader:
        epoch_of(loader)
    with loader_of("native", tmp_path, 4, **settings) as loader:
        began = time.monotonic()
        epoch_of(loader)
    assert time.monotonic() - began >= sum(sleeps) > 0.1  # a sleep never ends early


@pytest.mark.parametrize("read_type", ["on_demand", "memory"])
def test_read_type_memory_reads_the_dataset_before_the_first_epoch(bench, own_photos, read_type):
    storage = storage_for(str(own_photos))
    if "cold" not in storage.witness(str(own_photos)).proves:
        pytest.skip("this file system cannot prove a cold read")
    for path in own_photos.rglob("*.jpg"):
        storage.evict(str(path))
    summary = bench.measure(f"data={own_photos}", ranks=2, reader__read_type=read_type, dataset__num_samples_per_file=1)
    assert (summary["per_epoch"][0]["cache"] == "warm") == (read_type == "memory")
    assert any("each host loaded" in note for note in summary["notes"]) == (read_type == "memory")


@pytest.mark.slow
def test_read_type_memory_is_refused_where_it_cannot_hold(photos, tmp_path, monkeypatch):
    job = f"workload=resnet50 loader=native data={photos} output={tmp_path / 'out'} workload.reader.read_type=memory"
    with pytest.raises(ConfigError, match="cache=evict prevents"):
        run_benchmark([*job.split(), "workload.reader.cache=evict"])
    monkeypatch.setattr(eviction, "memory_bytes", lambda: 100_000)
    with pytest.raises(ConfigError, match="but one has 100 kB"):
        run_benchmark(job.split())


def test_read_type_memory_is_refused_on_s3(bench, s3):
    small = {"dataset__num_files_train": 2, "dataset__record_length_bytes": 5000}
    done = bench.run(dataset__data_folder=s3, reader__read_type="memory", **small)
    assert done.returncode == 2 and "no host caches" in done.stderr


@pytest.mark.parametrize(("file_access", "files_of_a_rank"), [("multi", 2), ("shared", 4)])
def test_with_shared_file_access_each_rank_reads_a_part_of_every_file(bench, tmp_path, file_access, files_of_a_rank):
    (tmp_path / "arrays").mkdir()
    for number in range(4):
        np.save(tmp_path / "arrays" / f"{number}.npy", np.zeros((16, 8, 8, 3), np.uint8))
    unshuffled = {"reader__file_shuffle": "off", "reader__sample_shuffle": "off", "reader__decode": False}
    summary = bench.measure(f"data={tmp_path / 'arrays'}", ranks=2, reader__file_access=file_access, **unshuffled)
    assert (summary["per_epoch"][0]["samples"], summary["per_epoch"][0]["opens"]) == (64, 2 * files_of_a_rank)
