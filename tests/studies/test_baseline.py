import csv
import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from launch import run_command

from dlio_imagepipe.results import tables
from dlio_imagepipe.results.changes import Tolerances, compare
from dlio_imagepipe.results.measured import EVALUATION, THROUGHPUT, Measured, Outcome, key_of, read_outcome

RELEASED = Path(__file__).parents[1] / "results" / "first_release"
USUAL = Tolerances(5, 100)
# Sleeps set these rates: at most 400 and 80 samples a second.
FAST = {"train__computation_time": 0.01, "reader__batch_size": 4, "train__total_training_steps": 12}
SLOW = FAST | {"train__computation_time": 0.05}
TAG = "=cmd|<script>alert(\"x\")</script>, 'é' ${HOME} [a]: #1"


def outcome(values, figure=THROUGHPUT, status="complete"):
    run = Measured()
    run.add(figure, "alike", None, values)
    return Outcome(Path("results"), "sweep", "2025-01-01T00:00", None, status, {key_of({}): run})


def verdict(before, after, figure=THROUGHPUT):
    return compare(outcome(before, figure), [outcome(after, figure)], USUAL).figures[0].verdict


@pytest.mark.parametrize(
    ("before", "after", "figure", "expected"),
    [
        ([380], [80], THROUGHPUT, "worse"),
        ([80], [380], THROUGHPUT, "better"),
        ([380], [370], THROUGHPUT, "same"),
        ([380, 381, 379], [350, 351, 349], THROUGHPUT, "worse"),
        ([300, 460, 380], [420, 280, 350], THROUGHPUT, "same"),
        ([60, 700], [150, 10], THROUGHPUT, "worse"),  # no noise excuses a fall to a fifth
        ([100, 400, 400], [90, 360, 360], THROUGHPUT, "worse"),  # both have a cold first epoch
        ([0.02], [0.06], "read p99", "worse"),
        ([0.06], [0.02], "read p99", "better"),
        ([0.02], [0.03], "read p99", "same"),
        ([0.001], [0.005], "read p99", "same"),  # within what a wait for a core adds
    ],
)
def test_what_counts_as_a_change(before, after, figure, expected):
    assert verdict(before, after, figure) == expected


def test_noise_seldom_fails_a_job_and_a_true_fall_nearly_always_does():
    random = np.random.default_rng(1)

    def share_that_fails(factor):
        pairs = (380 * random.lognormal(0, 0.05, (2, 5)) for _ in range(500))
        return np.mean([verdict(before, factor * after) == "worse" for before, after in pairs])

    assert share_that_fails(1) < 0.03
    assert share_that_fails(0.8) > 0.97


def test_an_unfinished_result_or_one_with_nothing_in_common_never_passes():
    assert not compare(outcome([380]), [outcome([380])], USUAL).regressed
    assert compare(outcome([380]), [outcome([380], status="interrupted")], USUAL).regressed
    assert compare(outcome([380]), [outcome([380], "checkpoint write")], USUAL).regressed


@pytest.mark.parametrize("name", ["run", "checkpoints", "sweep", "diagnose", "scale"])
def test_results_of_the_first_release_serve_as_baselines(name):
    released = read_outcome(RELEASED / name)
    changes = compare(released, [released], USUAL)
    assert ({each.verdict for each in changes.figures}, changes.regressed) == ({"same"}, False)
    assert any("settings are unknown" in note for note in changes.notes) == (name in ("run", "checkpoints"))


@pytest.mark.parametrize(("calls", "compared"), [(400, False), (1000, True)])
def test_a_99th_percentile_that_rests_on_a_few_calls_is_not_compared(tmp_path, calls, compared):
    summary = json.loads((RELEASED / "run" / "summary.json").read_text())
    summary["histograms"]["read"]["count"] = calls
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    figures = read_outcome(tmp_path).points[key_of({})].figures
    assert ("read p50" in figures, "read p99" in figures) == (True, compared)


def test_a_tag_of_several_lines_keeps_to_its_row():
    table = [*tables.column("tag", ["new\nOSS\tpool"]), *tables.column("hosts", [2])]
    assert tables.as_lines(table) == ["tag           hosts", "new OSS pool  2"]


def report(folder, *arguments):
    return run_command("task=report", *arguments, cwd=folder)


@pytest.mark.slow
def test_a_fall_to_a_fifth_is_printed_and_fails_the_job_in_a_run_and_between_stored_results(job, photos):
    old, new = job.folder / "old", job.output
    job.run(data=photos, output=old, tag=TAG, **FAST)
    done = job.run(
        ranks=2, data=photos, baseline=old, fail_on_regression=True, status=4, **SLOW | {"reader__batch_size": 2}
    )
    changes = json.loads((new / "comparison.json").read_text())
    rates = [json.loads((each / "summary.json").read_text())["result"]["samples_per_second"] for each in (old, new)]
    first = changes["figures"][0]
    assert [first[key] for key in ("figure", "baseline", "now", "verdict")] == ["samples/s", *rates, "worse"]
    assert "samples/s fell from" in changes["headline"]
    page = (new / "report.html").read_text()
    assert all(changes["headline"] in text for text in (done.stdout, done.stderr, page))
    assert "train.computation_time.mean was 0.01, and is 0.05" in done.stdout
    assert "ranks was 1, and is 2" in done.stdout
    assert f"tag {TAG}" in done.stdout
    for each in (page, (old / "report.html").read_text()):
        assert TAG in html.unescape(each)
        assert "<script" not in each

    stored = report(job.folder, f"results={new}", f"results={old}")
    assert (stored.returncode, changes["headline"] in stored.stdout) == (0, True)
    assert report(job.folder, f"results={new}", f"baseline={old}", "fail_on_regression=true").returncode == 4
    lenient = ("fail_on_regression=true", "tolerance_percent=99.9", "latency_tolerance_percent=null")
    assert report(job.folder, f"results={new}", f"baseline={old}", *lenient).returncode == 0


@pytest.mark.slow
def test_a_sweep_is_compared_point_by_point_and_its_table_tells_where_each_ran(job, photos):
    old = job.folder / "old"
    job.run("-m", data=photos, output=old, reader__read_threads="1,2", **FAST)
    done = job.run("-m", data=photos, baseline=old, tag=TAG, reader__read_threads="4,2", **SLOW)
    changes = json.loads((job.output / "comparison.json").read_text())
    rates = [(each["point"], each["verdict"]) for each in changes["figures"] if each["figure"] == "samples/s"]
    assert rates == [("reader.read_threads=2", "worse")]
    assert done.stdout.count("A point is not compared") == 2
    with open(job.output / "results.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["folder"] for row in rows] == ["00-4", "01-2"]
    for row in rows:
        summary = job.summary(row["folder"])
        assert [row[key] for key in ("tag", "workload", "ranks", "hosts")] == [f"'{TAG}", "resnet50", "1", "1"]
        assert (summary["tag"], summary["start"][:19]) == (TAG, row["date"].replace(" ", "T"))
        assert float(row["read_p99_seconds"]) == summary["histograms"]["read"]["p99_seconds"]
        assert any(row["date"] in line and row["folder"] in line for line in done.stdout.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (None, "needs an earlier result"),
        ("missing", "cannot be read"),
        ("cut", "not valid JSON"),
        (RELEASED, "holds 5 results"),
        (RELEASED / "sweep", "has no point of this command"),
        (RELEASED / "scale", "is a result of task=scale"),
        (RELEASED / "checkpoints", "has no figure that this command measures"),
    ],
)
def test_a_baseline_that_cannot_serve_is_refused_before_any_work(job, baseline, message):
    cut = shutil.copytree(RELEASED / "run", job.folder / "cut") / "summary.json"
    cut.write_text(cut.read_text()[:500])
    assert message in job.run(baseline=baseline, fail_on_regression=True, status=2).stderr
    assert [path.name for path in job.folder.iterdir()] == ["cut"]


def write_dlios(folder, rates, log):
    """With the keys that DLIO writes."""
    (folder / ".hydra").mkdir(parents=True)
    settings = {"reader": {"batch_size": 7}, "storage": {"storage_options": {"secret_access_key": "hush"}}}
    (folder / ".hydra" / "config.yaml").write_text(json.dumps({"workload": settings}))
    metric = {"train_throughput_samples_per_second": rates, "train_au_percentage": [float("nan")] * len(rates)}
    summary = {"start": "2025-01-01T10:00:00.000000", "num_accelerators": 1, "num_hosts": 1, "metric": metric}
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "dlio.log").write_text(log)
    return folder


def test_dlios_evaluation_rates_are_added_up_over_its_ranks(tmp_path):
    metric = {"train_throughput_samples_per_second": [5, 5, 5], "eval_throughput_samples_per_second": [10, 20, 11, 22]}
    (tmp_path / "summary.json").write_text(json.dumps({"start": "2025", "num_accelerators": 2, "metric": metric}))
    assert EVALUATION not in read_outcome(tmp_path).points[key_of({})].figures
    (tmp_path / "per_epoch_stats.json").write_text(json.dumps({"1": {"eval": {}}, "2": {}, "3": {"eval": {}}}))
    (rates,) = read_outcome(tmp_path).points[key_of({})].figures[EVALUATION].values()
    assert rates.samples == [21, 42]


@pytest.mark.slow
def test_dlios_result_is_compared_by_the_formula_of_its_version(job, photos):
    old = write_dlios(job.folder / "2.0.0", [379, 381], "Ending epoch 1")
    done = job.run(data=photos, baseline=old, fail_on_regression=True, status=4, **SLOW)
    assert "samples/s fell from 380 to" in done.stderr
    assert "reader.batch_size was 7, and is 4" in done.stdout
    assert "hush" not in done.stdout + (job.output / "comparison.json").read_text()
    ours, epoch = read_outcome(job.output), job.summary()["per_epoch"][0]
    assert compare(read_outcome(old), [ours], USUAL).figures[0].now == pytest.approx(48 / epoch["seconds"])

    later = write_dlios(job.folder / "later", [379, 381], "Epoch 1 - Block 1 [Training] Computation time per step")
    steps = json.loads((job.output / "0_output.json").read_text())["1"]["proc"]["block1"]
    expected = (len(steps) - 2) * 4 / sum(steps[1:])
    assert compare(read_outcome(later), [ours], USUAL).figures[0].now == pytest.approx(expected, rel=1e-3)
