"""The oracle of a dry run is the run that follows it."""

import os
import re
import shutil

import pytest
from s3_fixtures import keys_below

pytestmark = pytest.mark.slow

GENERATED = {"dataset__num_files_train": 50, "dataset__record_length_bytes": 40_000, "dataset__num_subfolders_train": 3}
GENERATED |= {"dataset__record_length_bytes_stdev": 0}
CHECKPOINTS = {"workflow__checkpoint": True, "model__model_size_bytes": 3_000_001, "checkpoint__keep_files": True}
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "PB": 1e15, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}


def value(cell):
    found = re.fullmatch(r"~?([\d,.]+)(?: (\w+)(?:/s)?)?", cell)
    return float(found[1].replace(",", "")) * UNITS.get(found[2], 1) if found else cell


class Plan:
    """What a dry run printed. Making it checks that no file or folder appeared or changed, in the cache either."""

    def __init__(self, job, *flags, **settings):
        def state():
            return {path: path.stat().st_mtime_ns for path in job.folder.rglob("*")}

        before, env = state(), {"XDG_CACHE_HOME": str(job.folder / "cache")}
        done = job.run(*flags, dry_run=True, env=env, **settings)
        assert state() == before
        head, *tables = (part.strip().splitlines() for part in done.stdout.split("\n\n"))
        self.text, self.error = " ".join(" ".join(head).split()), done.stderr
        cells = [[re.split(r"\s{2,}", line.strip()) for line in table] for table in tables]
        *runs, limits = ([dict(zip(each[0], map(value, row))) for row in each[1:]] for each in cells if each[1:])  # noqa: B905
        self.runs = runs[0] if runs else []
        self.limits = {row["in all"].split()[0]: row for row in limits}


def usage(*folders):
    """The bytes of all files, and the number of files and folders."""
    paths = [path for folder in folders if folder.exists() for path in folder.rglob("*")]
    return sum(path.stat().st_size for path in paths if path.is_file()), len(paths)


def assert_agrees(row, summary):
    epochs, evaluations, saves = summary["per_epoch"], summary.get("per_eval", []), summary["checkpoint"]
    assert row.get("epochs", 0) == len(epochs)
    assert row.get("steps", 0) == sum(each["steps"] for each in epochs)
    assert row.get("evaluation steps", 0) == sum(each["steps"] for each in evaluations)
    read = sum(each["bytes_read"] or 0 for each in epochs + evaluations)
    assert (0 if row.get("read", "-") == "-" else row["read"]) == pytest.approx(read, rel=0.1)
    if saves:
        planned = [row[key] for key in ("checkpoints written", "recovered", "files each")]
        assert planned == [saves["writes"], saves["reads"], saves["files"]]
        assert row["size each"] == pytest.approx(saves["bytes"], rel=0.005)


@pytest.mark.parametrize(
    "settings",
    [
        {"train__epochs": 4, "workflow__evaluation": True, "dataset__num_files_eval": 7, "reader__batch_size_eval": 2}
        | {"evaluation__eval_after_epoch": 0, "evaluation__epochs_between_evals": 2, "evaluation__eval_time": 0.001}
        | CHECKPOINTS
        | {"checkpoint__checkpoint_after_epoch": 2, "checkpoint__num_checkpoints_read": 1},
        {"format": "tfrecord", "dataset__num_samples_per_file": 3, "train__total_training_steps": 11}
        | CHECKPOINTS
        | {"train__epochs": 2, "checkpoint__steps_between_checkpoints": 5, "checkpoint__streams": 2},
        {"workload": "eiger", "dataset__num_files_train": 2, "dataset__record_dims": "[300,300]"},
        {"workload": "dlrm_b200", "size": "quick", "dataset__num_files_train": 2, "reader__batch_size": 512}
        | {"dataset__num_samples_per_file": 12_288, "dataset__record_length_bytes": None},
    ],
)
def test_one_process_foretells_what_two_ranks_generate_read_and_write(job, settings):
    settings = GENERATED | settings | {"accelerators_per_rank": 2}
    plan = Plan(job, "plan.ranks=2", **settings)
    job.run(ranks=2, **settings)
    summary, (row,) = job.summary(), plan.runs
    assert_agrees(row, summary)
    dataset = summary["dataset"]
    assert f"{dataset['files']} {dataset['format']} files with {dataset['samples']:,} samples, ~" in plan.text
    assert f"to generate in {os.path.dirname(dataset['path'])}" in plan.text
    size, inodes = usage(job.folder / "data", job.folder / "checkpoints")
    assert plan.limits["space"]["needed"] == pytest.approx(size, rel=0.1)
    assert plan.limits["inodes"]["needed"] == pytest.approx(inodes, abs=1)
    passes = summary["per_epoch"] + summary["per_eval"]
    assert row["least time"] == pytest.approx(sum(each["compute_seconds"] for each in passes), rel=0.01)
    assert row["rate needed"] == pytest.approx(4 * summary["result"]["needed_bytes_per_second"], rel=0.1)
    again = Plan(job, ranks=2, **settings)
    assert_agrees(again.runs[0], summary)
    assert "to generate" not in again.text


def test_a_users_own_data_is_counted_and_no_index_is_cached(job, photos):
    plan = Plan(job, data=photos, reader__batch_size=7)
    job.run(data=photos, reader__batch_size=7)
    assert_agrees(plan.runs[0], job.summary())
    assert "96 jpeg files with 96 samples" in plan.text
    assert plan.limits["memory"]["needed"] == pytest.approx(2 * 7 * 224 * 224 * 3, rel=0.005)  # two queued batches
    assert "space" not in plan.limits
    refused = job.run("plan.ranks=49", data=photos, dry_run=True, status=2)
    assert "fewer than one global batch of 98" in refused.stderr


def test_nothing_is_put_into_a_bucket_and_no_listing_is_saved(job, s3, s3_server):
    settings = GENERATED | CHECKPOINTS | {"checkpoint__checkpoint_folder": f"{s3}/saves", "storage": "s3"}
    plan = Plan(job, dataset__data_folder=f"{s3}/data", **settings)
    assert (keys_below(s3_server, s3), plan.limits["space"]["available"]) == ([], "not known")
    job.run(dataset__data_folder=f"{s3}/data", **settings)
    assert_agrees(plan.runs[0], job.summary())
    own = Plan(job, "storage=s3", "storage.listings=listings", data=f"{s3}/data/train/0")
    assert "17 jpeg files with 17 samples" in own.text


def test_a_sweep_counts_each_dataset_once_and_lists_refused_points(job):
    settings = GENERATED | {"format": "jpeg,npy", "reader__batch_size": "2,5,64", "repeats": 2}
    plan = Plan(job, "-m", **settings)
    job.run("-m", **settings)
    points = [point for point in job.results()["points"] if point["runs"]]
    assert plan.text.count("Refused") == 6 - len(points) == 2
    for row, point in zip(plan.runs, points, strict=True):
        assert row["runs"] == len(point["runs"])
        assert_agrees(row, job.summary(point["runs"][0]["folder"]))
    assert plan.limits["space"]["needed"] == pytest.approx(usage(job.folder / "data")[0], rel=0.1)


@pytest.mark.parametrize("task", ["diagnose", "scale"])
def test_the_runs_of_a_study_are_foretold(job, task):
    settings = GENERATED | {"task": task, "max_accelerators_per_rank": 2, "train__computation_time": 0.01}
    settings |= {"metric__au": 0.0001, "dataset__num_files_train": 200}
    plan = Plan(job, **settings)
    job.run(**settings)
    for row, point in zip(plan.runs, job.results()["points"], strict=True):
        assert_agrees(row, job.summary(point["runs"][0]["folder"]))


def test_a_models_checkpoints_are_foretold(job):
    settings = {"workload": "llama3_405b", "size": "quick", "checkpoint__num_checkpoints_write": 2}
    settings |= {"checkpoint__num_checkpoints_read": 3, "checkpoint__time_between_checkpoints": 0.01}
    plan = Plan(job, "plan.ranks=2", **settings)
    job.run(ranks=2, **settings)
    assert_agrees(plan.runs[0], job.summary())
    assert (plan.runs[0]["least time"], "shrunken" in plan.text) == (0.04, True)


def test_a_login_node_plans_for_a_large_job_by_mlperfs_rule(job):
    large = ("plan.ranks=4096", "plan.hosts=512", "plan.host_memory_GB=2048", "workload=resnet50_h100", "size=full")
    plain = dict.fromkeys(("workload", "reader__batch_size", "train__computation_time"))
    plan = Plan(job, *large, dataset__data_folder="big", status=5, **plain)
    assert 5 <= plan.limits["space"]["needed"] / (512 * 2048 * 2**30) <= 5.5
    assert plan.limits["space"]["available"] == pytest.approx(shutil.disk_usage(job.folder).free, rel=0.1)
    assert "It does not fit: space on" in plan.error
    assert plan.runs[0]["rate needed"] == pytest.approx(4096 * 400 * 114_660 / 0.224, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (
            {"dataset__num_files_train": 10**13, "dataset__record_length_bytes": 1, "dataset__content": "noise"}
            | {"format": "npy", "reader__decode": False},
            "space on",
        ),
        (CHECKPOINTS | {"checkpoint__asynchronous": True, "plan.host_memory_GB": 0.002}, "memory of a host"),
        ({"reader__read_type": "memory", "plan.host_memory_GB": 0.002}, "memory of a host"),
        ({"plan.storage_MB_per_second": 0.01, "plan.minutes": 5}, "about 7 min needed, and 5 min available"),
        ({"workflow__generate_data": False}, "task=generate first"),
        (CHECKPOINTS | {"checkpoint__checkpoint_folder": f"{__file__}/below"}, "is no folder"),
        ({"output": f"{__file__}/results"}, "results cannot be written"),
    ],
)
def test_what_does_not_fit_fails_the_dry_run(job, settings, fault):
    assert fault in Plan(job, status=5, **GENERATED | settings).error


def test_results_inside_the_users_data_are_refused_as_the_run_does(job, photos):
    assert "never written to" in job.run(dry_run=True, data=photos, output=photos / "results", status=2).stderr


def test_too_few_inodes_fail_it(job, monkeypatch, capsys):
    from dlio_imagepipe.__main__ import main
    from dlio_imagepipe.storage.base import FreeSpace
    from dlio_imagepipe.storage.posix import PosixStorage

    monkeypatch.chdir(job.folder)
    for inodes, status in ((55, 5), (56, 0)):  # 50 files, the manifest, and 5 folders
        monkeypatch.setattr(PosixStorage, "free_space", lambda *_, inodes=inodes: FreeSpace(1e12, inodes, 4096))
        assert main(job.arguments(dry_run=True, **GENERATED)) == status
    assert "about 56 needed, and 55 available" in capsys.readouterr().err


def test_an_interrupted_generation_needs_only_the_rest(job):
    job.run(task="generate", **GENERATED)
    (manifest,) = (job.folder / "data").glob("*/dlio_imagepipe.json")
    shutil.rmtree(lost := max((manifest.parent / "train").iterdir()))
    plan = Plan(job, task="generate", **GENERATED)
    job.run(task="generate", **GENERATED)
    assert plan.limits["space"]["needed"] == pytest.approx(usage(lost)[0], rel=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"plan.ranks": 2}, "Add dry_run=true"), ({"dry_run": True, "plan.hosts": 2}, "more than the job's 1 rank")],
)
def test_a_plan_that_makes_no_sense_is_refused(job, settings, message):
    assert message in job.run(status=2, **settings).stderr
    assert not any(job.folder.iterdir())
