import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from launch import finish

GENERATED = {
    "dataset__num_files_train": 32,
    "dataset__record_length_bytes": 4000,
    "dataset__record_length_bytes_stdev": 0,
}


def test_two_ranks_run_every_point_interleaved_and_go_on_after_a_refusal(job):
    swept = {"format": "jpeg,npz", "loader": "native,python", "reader__cache": "direct"}
    done = job.run("-m", ranks=2, repeats=2, **GENERATED, **swept)
    results = job.results()
    points = results["points"]
    assert (results["schema_version"], results["status"]) == (1, "complete")
    assert [point["status"] for point in points] == ["complete", "complete", "refused", "refused"]
    assert "O_DIRECT" in points[2]["reason"]
    assert done.stdout.count("Generating 32") == len(list((job.folder / "data").iterdir())) == 2
    in_time = sorted(job.output.glob("*/summary.json"), key=lambda path: path.stat().st_mtime_ns)
    names = [f"{point}-repeat{repeat}" for repeat in (1, 2) for point in ("00-native-jpeg", "01-native-npz")]
    assert [path.parent.name for path in in_time] == names
    assert sorted(path.name for path in job.output.glob("[!.]*") if path.is_dir()) == sorted(names)
    with open(job.output / "results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for point, row in zip(points[:2], rows[:2], strict=True):
        summaries = [job.summary(run["folder"]) for run in point["runs"]]
        low, high = sorted(summary["result"]["samples_per_second"] for summary in summaries)
        assert float(row["samples_per_second"]) == point["samples_per_second"]["median"] == (low + high) / 2
        assert float(row["spread_percent"]) == pytest.approx(200 * (high - low) / (high + low))
        assert float(row["stored_bytes_per_sample"]) == summaries[0]["dataset"]["stored_bytes_per_sample"]
        assert (row["access"], summaries[0]["setup"]["ranks"]) == ("random", 2)
    best = max(points[:2], key=lambda point: point["samples_per_second"]["median"])
    assert results["conclusion"]["override"] == f"loader=native format={best['settings']['format']}"
    assert results["conclusion"]["override"] in done.stdout


def test_keep_starts_warm_whatever_ran_before(job, make_photos, cold):
    """`direct` leaves the cache empty, and a short epoch under `evict` leaves a part in it."""
    photos = make_photos(job.folder / "photos", 32)
    job.run("-m", data=photos, reader__cache="direct,keep,evict", repeats=2, train__total_training_steps=4)
    states = [[run["cache"] for run in point["runs"]] for point in job.results()["points"]]
    assert states == [["bypassed"] * 2, ["warm"] * 2, ["cold"] * 2]


def test_an_interrupted_sweep_resumes_with_its_finished_points(job, photos):
    settings = {"data": photos, "train__computation_time": "0.001,0.05", "train__total_training_steps": 20}
    process = job.start("-m", **settings)
    while not list(job.output.glob("01-*/config.yaml")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert finish(process).returncode == 1
    assert job.results()["status"] == "interrupted"
    assert [point["status"] for point in job.results()["points"]] == ["complete", "unfinished"]
    first = job.summary("00-0.001")
    job.run("-m", resume=True, **settings)
    assert [[run["folder"] for run in point["runs"]] for point in job.results()["points"]] == [
        ["00-0.001"],
        ["01-0.05-try2"],
    ]
    assert (job.summary("00-0.001"), job.summary("01-0.05")["status"]) == (first, "interrupted")


def test_resume_refuses_whatever_would_mix_unlike_runs(job, make_photos):
    photos = make_photos(job.folder / "photos", 16)
    settings = {"data": photos, "reader__read_threads": "1,2", "resume": True}
    job.run("-m", **settings)
    before = (job.output / "results.json").read_bytes()
    assert "workload.train.seed is 7, but was" in job.run("-m", status=2, train__seed=7, **settings).stderr
    assert "number of ranks is 2" in job.run("-m", status=2, ranks=2, **settings).stderr
    assert "read_threads=2, which" in job.run("-m", status=2, **settings | {"reader__read_threads": "1,3"}).stderr
    (photos / "class" / "0.jpg").unlink()
    assert "dataset's files is 15" in job.run("-m", status=2, **settings).stderr
    assert (job.output / "results.json").read_bytes() == before


def test_a_failing_rank_ends_the_sweep_on_all(job, photos, slow_io):
    env = slow_io(job.folder / "checkpoints", writes_left=0, rank=1)
    settings = {"workflow__checkpoint": "false,true", "model__model_size_bytes": 1000, "repeats": 2}
    done = job.run("-m", ranks=2, env=env, status=1, data=photos, **settings)
    results = job.results()
    assert results["status"] == "failed" and results["error"] in done.stderr
    assert [len(point["runs"]) for point in results["points"]] == [1, 0]


def test_strict_names_the_point_that_missed(job, photos):
    done = job.run("-m", status=3, data=photos, strict=True, metric__au="0.0001,1", train__computation_time=1e-4)
    assert done.stderr.endswith("missed by metric.au=1.\n")


def test_a_sweep_of_which_nothing_can_run_is_bad_input(job):
    assert "nowhere" in job.run("-m", status=2, data="nowhere", reader__read_threads="1,2").stderr
    assert not list(job.output.iterdir())
    assert "output=FOLDER" in job.run(status=2, output=None, resume=True, repeats=2).stderr


def test_other_tasks_are_swept_too(job):
    job.run("-m", task="generate", format="png,npy", **GENERATED)
    assert sorted(path.name[:3] for path in (job.folder / "data").iterdir()) == ["npy", "png"]


WATCHED = """
import json, os, sys
from dlio_imagepipe.__main__ import main
from dlio_imagepipe.studies import study

release, seen = study.release_memory, []

def watch():
    release()
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    seen.append((len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), resident))

study.release_memory = watch
assert main(sys.argv[1:]) == 0
print(json.dumps(seen))
"""


def test_nothing_leaks_from_point_to_point(job, photos):
    """A batch has 4.8 MB, so a single one that was kept from each run would show."""
    settings = {"data": photos, "reader__batch_size": 32, "loader": "native,synthetic", "repeats": 8}
    command = [sys.executable, "-c", WATCHED, *job.arguments("-m", **settings)]
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}  # each arena keeps a little, and there are more on more cores
    done = subprocess.run(command, cwd=job.folder, env=env, capture_output=True, text=True, check=True, timeout=180)
    threads, descriptors, resident = zip(*json.loads(done.stdout.splitlines()[-1]), strict=True)
    assert min(threads[-4:]) <= min(threads[:4]) and min(descriptors[-4:]) <= min(descriptors[:4])
    assert min(resident[-4:]) - max(resident[:4]) < 8e6
