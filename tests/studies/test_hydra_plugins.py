"""Hydra's sweepers and launchers, its folder in the results, and the call from Python."""

import json
import subprocess
import sys

import pytest
import yaml
from hydra import compose, initialize_config_module
from launch import MPIRUN

from dlio_imagepipe import DataError, run_benchmark
from dlio_imagepipe.results.folder import read_summary

OPTUNA = ("-m", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=1")


def test_optuna_picks_points_for_all_ranks_and_the_study_names_the_best(job, photos):
    space = {"reader__read_threads": "1,2,3,4", "reader__transfer_size": "int(interval(4096,1e6))"}
    trials = ("hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.n_startup_trials=2")
    done = job.run(*OPTUNA, *trials, ranks=2, data=photos, **space)
    results = job.results()
    points = results["points"]
    assert (results["status"], len(points)) == ("complete", 4)
    for point in points:
        folder = point["runs"][0]["folder"]
        reader = yaml.safe_load((job.output / folder / "config.yaml").read_text())["workload"]["reader"]
        assert list(point["settings"].values()) == [str(reader["read_threads"]), str(reader["transfer_size"])]
        assert job.summary(folder)["setup"]["ranks"] == 2
    best = points[results["conclusion"]["best"]]
    optunas = yaml.safe_load((job.output / "optimization_results.yaml").read_text())
    assert {key: str(value) for key, value in optunas["best_params"].items()} == best["settings"]
    assert -optunas["best_value"] == best["samples_per_second"]["median"]
    assert done.stdout.count(results["conclusion"]["override"]) >= 1 and done.stdout.count("\nBest ") == 1


def test_a_sweepers_bad_point_ends_all_ranks_with_one_message(job, photos):
    done = job.run(*OPTUNA, ranks=2, status=2, data=photos, reader__read_threads="interval(1,4)")
    assert "whole number" in done.stderr


def test_a_launcher_runs_each_point_as_a_job(job, photos):
    job.run("-m", "hydra/launcher=submitit_local", data=photos, reader__batch_size="2,4,1000")
    points = job.results()["points"]
    assert [point["status"] for point in points] == ["complete", "complete", "refused"]
    assert [job.summary(point["runs"][0]["folder"])["setup"]["batch_size"] for point in points[:2]] == [2, 4]
    assert len(list(job.output.glob(".submitit/*/*_result.pkl"))) == 3


def test_the_hydra_folder_is_written_once_and_repeats_the_run(job, photos):
    job.run(ranks=2, data=photos)
    (folder,) = job.folder.rglob(".hydra")
    assert yaml.safe_load((folder / "overrides.yaml").read_text()) == job.arguments(data=photos)
    assert yaml.safe_load((folder / "hydra.yaml").read_text())["hydra"]["runtime"]["choices"]["loader"] == "native"
    again = run_benchmark(["--config-path", str(folder), f"output={job.folder}/again"])
    assert again.setup.changes == read_summary(job.output).setup.changes


def test_a_refused_run_leaves_no_hydra_folder(job, photos):
    with pytest.raises((ValueError, DataError), match="batch"):
        run_benchmark(job.arguments(data=photos, reader__batch_size=1000))
    assert list(job.output.iterdir()) == []


def test_a_composed_config_runs_from_python_and_errors_are_raised(job, make_photos):
    photos = make_photos(job.folder / "photos", 8)
    with initialize_config_module("dlio_imagepipe.conf", version_base="1.3"):
        config = compose("config", job.arguments(data=photos))
    summary = run_benchmark(config)
    assert summary == read_summary(job.output) and summary.per_epoch[0].samples == 8
    for photo in list(photos.rglob("*.jpg"))[:1]:
        photo.write_bytes(photo.read_bytes()[:-200])
    config.output = str(job.output / "damaged")
    with pytest.raises(DataError, match=photo.name):
        run_benchmark(config)
    assert job.summary("damaged")["status"] == "failed"
    config.workload.reader.batch_size = 0
    with pytest.raises(ValueError, match="at least 1"):
        run_benchmark(config)


def test_every_rank_gets_the_summary(job, photos):
    program = (
        "import json, os, sys, dlio_imagepipe\n"
        "summary = dlio_imagepipe.run_benchmark(sys.argv[1:])\n"
        "json.dump([summary.result.samples_per_second, summary.setup.ranks], open(f'{os.getpid()}.json', 'w'))"
    )
    command = [MPIRUN, "-n", "2", sys.executable, "-c", program, *job.arguments(data=photos)]
    subprocess.run(command, cwd=job.folder, check=True, capture_output=True, timeout=180)
    rate = job.summary()["result"]["samples_per_second"]
    assert [json.loads(path.read_text()) for path in job.folder.glob("*.json")] == [[rate, 2]] * 2
