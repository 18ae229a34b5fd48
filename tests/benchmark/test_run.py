"""What a run counts and writes, through the real command."""

import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from launch import run_command


def nulls(summary):
    sections = [(name, summary[name]) for name in ("result", "gpu", "histograms", "metric")]
    sections += [(name, entry) for name in ("per_epoch", "per_eval", "ranks", "hosts") for entry in summary[name]]
    return {f"{name}.{key}" for name, section in sections for key, value in section.items() if value is None}


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.jpg"))


def test_145_files_on_3_ranks_take_equal_steps_and_evaluation_drops_nothing(bench, photos):
    summary = bench.measure(
        f"data={photos}",
        ranks=3,
        reader__batch_size=16,
        reader__batch_size_eval=4,
        train__epochs=2,
        workflow__evaluation=True,
        evaluation__eval_time=0.001,
    )
    assert (summary["status"], summary["schema_version"], summary["num_accelerators"]) == ("complete", 1, 3)
    assert [(e["steps"], e["samples"], e["samples_dropped"]) for e in summary["per_epoch"]] == [(3, 144, 1)] * 2
    assert [(e["steps"], e["samples"], e["samples_dropped"]) for e in summary["per_eval"]] == [(2, 23, 0)] * 2
    assert [entry["bytes_read"] for entry in summary["per_eval"]] == [stored_bytes(photos / "valid")] * 2
    assert len({epoch["order_digest"] for epoch in summary["per_epoch"]}) == 2
    assert summary["result"]["bottleneck"] == "unknown"
    assert summary["verdict"]["too_short"]
    assert [(host["ranks"], len(summary["ranks"])) for host in summary["hosts"]] == [(3, 3)]
    assert summary["setup"]["cores"] <= len(os.sched_getaffinity(0)) + 0.01
    assert nulls(summary) == set(summary["unavailable"])
    assert bench.done.stdout.count("Verdict") == 1
    for rank in range(3):
        steps = json.loads((bench.output / f"{rank}_output.json").read_text())["2"]
        assert (len(steps["load"]["block1"]), len(steps["proc"]["eval"])) == (3, 2)
        assert {"start", "end", "duration", "block1", "eval"} == set(
            json.loads((bench.output / f"{rank}_per_epoch_stats.json").read_text())["1"]
        )


def test_the_order_depends_on_the_global_batch_and_not_on_how_it_is_split(bench, photos):
    digests = []
    for ranks, accelerators, batch, seed in [(1, 1, 12, 1), (2, 3, 2, 1), (1, 1, 12, 2)]:
        bench.output = bench.folder / f"{ranks}-{seed}"
        summary = bench.measure(
            f"data={photos}",
            f"accelerators_per_rank={accelerators}",
            ranks=ranks,
            reader__batch_size=batch,
            train__seed=seed,
        )
        assert (summary["num_accelerators"], summary["per_epoch"][0]["samples"]) == (ranks * accelerators, 144)
        digests.append(summary["per_epoch"][0]["order_digest"])
    assert digests[0] == digests[1] != digests[2]


def assert_no_thread_does_two_things_at_once(events):
    ends = {}
    for event in sorted(events, key=lambda event: (event["ts"], event["dur"])):
        assert event["ts"] >= ends.get(event["tid"], 0)
        ends[event["tid"]] = event["ts"] + event["dur"]


def test_figures_follow_their_formulas_and_earlier_results_are_kept(bench, photos):
    summary = bench.measure(f"data={photos}", "trace=true", reader__batch_size=5, train__epochs=2)
    result, epochs, metric = summary["result"], summary["per_epoch"], summary["metric"]
    wall, size = sum(epoch["seconds"] for epoch in epochs), stored_bytes(photos / "train")
    assert [(epoch["bytes_read"], epoch["opens"]) for epoch in epochs] == [(size, 145)] * 2
    assert result["samples_per_second"] == pytest.approx(290 / wall)
    assert result["read_bytes_per_second"] == pytest.approx(2 * size / wall)
    assert result["compute_seconds"] == pytest.approx(58 * 0.002)
    parts = ("wait", "compute", "barrier", "checkpoint", "other")
    assert sum(result[f"{part}_seconds"] for part in parts) == pytest.approx(wall, rel=0.1)
    assert 0 < result["synthetic_samples_per_second"] <= 5 / 0.002
    assert 0 < result["au_percent"] <= 100
    assert metric["train_io_mean_MB_per_second"] == pytest.approx(
        np.mean([size / e["seconds"] for e in epochs]) / 2**20
    )
    assert metric["train_au_percentage"] == [epoch["au_percent"] for epoch in epochs]
    assert (summary["histograms"]["wait"]["count"], summary["histograms"]["open"]["count"]) == (58, 290)
    assert summary["timeline"][-1]["seconds"] == pytest.approx(wall)
    assert summary["setup"]["changes"]["workload.reader.batch_size"] == [64, 5]
    assert summary["rules"]["fits_in_memory"]
    assert "No storage result" in bench.done.stdout
    assert "\x1b" not in bench.done.stdout
    assert "Verdict" in (bench.output / "dlio.log").read_text()
    assert (bench.output / "report.html").exists()

    events = json.loads((bench.output / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events]
    assert_no_thread_does_two_things_at_once([event for event in events if event["ph"] == "X"])
    assert (names.count("wait"), names.count("step"), names.count("decode")) == (58, 58, 290)

    assert bench.measure(f"data={photos}", train__total_training_steps=4) == summary
    (second,) = bench.output.glob("*/summary.json")
    assert json.loads(second.read_text())["per_epoch"][0]["steps"] == 4
    assert str(second.parent) in bench.done.stdout


def test_a_stall_shows_in_full_and_fails_a_strict_run(bench, photos, slow_io):
    stall = slow_io(photos / "train" / "class1", stall_at=30, stall_us=1_500_000)
    done = bench.run(f"data={photos}", "strict=true", env=stall, reader__prefetch_size=2, reader__read_threads=1)
    summary = bench.summary()
    assert (done.returncode, summary["status"], done.stderr.count("strict=true")) == (3, "complete", 1)
    result = summary["result"]
    assert result["wait_max_seconds"] > 1.2  # all but what the queue covers
    assert result["au_percent"] < 100 * 71 * 0.002 / 1.5
    assert summary["metric"]["train_au_meet_expectation"] == "fail"


def test_a_duration_ends_all_ranks_at_one_step(bench, photos):
    summary = bench.measure(
        f"data={photos}", ranks=2, train__epochs=50, train__computation_time=0.05, train__duration=0.4
    )
    (epoch,) = summary["per_epoch"]
    assert epoch["seconds"] >= 0.4
    assert epoch["steps"] <= 8
    assert epoch["samples"] == 4 * epoch["steps"]


def test_files_of_many_samples_are_read_in_sequence_and_stored_bytes_differ_from_decoded(bench, tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(2):
        with h5py.File(tmp_path / "frames" / f"{number}.h5", "w") as file:
            file.create_dataset("x", data=np.ones((16, 64, 64), np.uint32), chunks=(4, 64, 64), compression="gzip")
    summary = bench.measure("workload=detector", f"data={tmp_path / 'frames'}", train__computation_time=0)
    (epoch,) = summary["per_epoch"]
    assert summary["setup"]["access"] == "sequential"
    assert epoch["decoded_bytes"] == 32 * 64 * 64 * 4 > 10 * epoch["bytes_read"] > 0
    assert summary["result"]["au_percent"] is None
    assert "no step time" in summary["unavailable"]["result.au_percent"]


def test_evaluation_can_run_alone_on_node_local_data(bench, photos):
    summary = bench.measure(
        f"data={photos}", ranks=2, workflow__train=False, workflow__evaluation=True, dataset__node_local=True
    )
    assert (summary["per_epoch"], [entry["samples"] for entry in summary["per_eval"]]) == ([], [23])
    assert (summary["num_files_train"], summary["num_files_eval"]) == (0, 23)
    assert nulls(summary) == set(summary["unavailable"])


def test_a_checkpoint_between_steps_is_lost_time_but_no_data_wait(bench, photos, slow_io):
    summary = bench.measure(
        f"data={photos}",
        env=slow_io(bench.folder / "checkpoints", open_us=700_000),
        workflow__checkpoint=True,
        model__model_size_bytes=4096,
        checkpoint__steps_between_checkpoints=50,
    )
    result = summary["result"]
    assert result["wait_max_seconds"] < 0.7 < result["checkpoint_seconds"] < summary["per_epoch"][0]["seconds"]
    assert "of training lost" in bench.done.stdout


def test_one_rank_needs_no_mpi_library(bench, photos):
    summary = bench.measure(f"data={photos}", env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"}, reader__batch_size=64)
    assert summary["versions"]["mpi"] == "none"


def test_a_dataset_is_generated_inspected_and_then_used_as_it_is(bench, tmp_path):
    settings = {"dataset__data_folder": tmp_path / "made", "dataset__num_files_train": 12}
    missing = bench.run(workflow__generate_data=False, **settings)
    assert (missing.returncode, missing.stderr.count("task=generate")) == (2, 1)
    assert bench.run("task=generate", ranks=2, **settings).returncode == 0
    assert not (bench.output / "summary.json").exists()
    assert "All 12 files" in bench.run("task=inspect", "verify=true", f"data={tmp_path / 'made'}").stdout
    summary = bench.measure(workflow__generate_data=False, **settings)
    assert (summary["num_files_train"], summary["dataset"]["freshly_generated"]) == (12, True)


def test_real_photos_run_without_a_verdict(bench, shared_data):
    summary = bench.measure(f"data={shared_data / 'photos'}", ranks=2, reader__batch_size=64)
    assert (summary["per_epoch"][0]["steps"], summary["result"]["bottleneck"]) == (2, "unknown")


@pytest.mark.slow
def test_runs_in_one_process_leave_no_thread_or_open_file(tmp_path, photos):
    script = f"""
import os, pathlib, time
from dlio_imagepipe.benchmark.run import run
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.config import parse_command
config = parse_command(["workload=resnet50", "loader=native", "accelerator=none", "data={photos}"]).points[0].config
world = World()
for number in range(3):
    run(config, world, pathlib.Path(str(number)), quiet=True)
    time.sleep(0.3)  # a thread is joined a moment before the kernel removes it
    print(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    first, *later = done.stdout.splitlines()
    assert later == [first, first]


@pytest.mark.slow
@pytest.mark.parametrize(("format", "per_file"), [("jpeg", 1), ("tfrecord", 3)])
@pytest.mark.parametrize("listed", [False, True])
def test_fewer_files_than_the_folder_holds_can_be_asked_for(tmp_path, format, per_file, listed):
    settings = f"format={format} data_folder=d num_samples_per_file={per_file} num_subfolders_train=5"
    overrides = [f"workload.dataset.{setting}" for setting in settings.split()]
    overrides += [
        "workload=retinanet_b200",
        "workload.dataset.record_length_bytes=5000",
        "workload.reader.batch_size=1",
    ]
    assert run_command(*overrides, "task=generate", "workload.dataset.num_files_train=12", cwd=tmp_path).returncode == 0
    for manifest in (tmp_path / "d").glob("*.json") if listed else ():
        manifest.unlink()
    done = run_command(
        *overrides, "workload.dataset.num_files_train=7", "workload.train.epochs=1", "output=o", cwd=tmp_path
    )
    summary = json.loads((tmp_path / "o" / "summary.json").read_text())
    first_seven = sorted(path for path in (tmp_path / "d" / "train").rglob("*") if path.is_file())[:7]
    assert (summary["num_files_train"], summary["per_epoch"][0]["samples"]) == (7, 7 * per_file), done.stderr
    assert summary["per_epoch"][0]["bytes_read"] == sum(path.stat().st_size for path in first_seven)
