"""Results that the first release wrote still open, and today's have every key that they have.

That release wrote the files in first_release/ with the settings of `JOB`. Paths and facts of the host were replaced,
and the JSON was put on one line.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

from dlio_imagepipe.results import dlio
from dlio_imagepipe.results.folder import as_json, read_results, read_summary
from dlio_imagepipe.results.report import write_report
from dlio_imagepipe.results.summary import CheckpointWrite

RELEASED = Path(__file__).parent / "first_release"
JOB = {"format": "npy", "dataset__content": "noise", "dataset__num_files_train": 64, "reader__decode": False}
JOB |= {"dataset__record_length_bytes": 4000, "dataset__record_length_bytes_stdev": 0, "reader__prefetch_size": 1}
JOB |= {"train__computation_time": 0.002, "train__total_training_steps": 8}
CHECKPOINTS = {"workflow__checkpoint": True, "model__model_size_bytes": 1000, "checkpoint__num_checkpoints_read": 1}
COMMANDS = {
    "run": ((), CHECKPOINTS | {"workflow__evaluation": True, "dataset__num_files_eval": 4}),
    "checkpoints": ((), CHECKPOINTS | {"workflow__train": False}),
    "sweep": (("-m",), {"reader__read_threads": "1,2"}),
    "diagnose": ((), {"task": "diagnose"}),
    "scale": ((), {"task": "scale", "max_accelerators_per_rank": 1, "metric__au": 0.0001}),
}


def leaves(value, path=()):
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, item in items for place, leaf in leaves(item, (*path, key)).items()}


def keys(path):
    """Without positions in lists, and without the sections whose keys depend on the host or the timing."""
    places = leaves(json.loads(path.read_text()))
    named = {tuple(key for key in place if isinstance(key, str)) for place in places}
    varying = {"unavailable", "engine", "changes", "lost_seconds_per_step"}
    return {
        place[:depth] for place in named for depth in range(len(place) + 1) if not varying & set(place[: depth - 1])
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_every_value_is_read_and_the_report_is_written(tmp_path, name):
    for file, read in (("summary.json", read_summary), ("results.json", read_results)):
        for path in (RELEASED / name).rglob(file):
            stored = json.loads(path.read_text())
            assert leaves(stored).items() <= leaves(json.loads(as_json(read(path.parent)))).items()
    write_report([RELEASED / name], tmp_path / "report.html")
    headline = stored.get("conclusion") or stored.get("verdict") or {"headline": "Checkpoints of 1 kB were written"}
    assert headline["headline"] in (tmp_path / "report.html").read_text()


def test_they_are_compared(tmp_path):
    write_report([RELEASED], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Comparison of 5 results" in page and "Fastest" in page


@pytest.mark.parametrize("name", COMMANDS)
def test_no_released_key_has_gone(job, name):
    flags, settings = COMMANDS[name]
    job.run(*flags, **JOB | settings)
    for path in (RELEASED / name).rglob("*.json"):
        assert keys(path) - keys(job.output / path.relative_to(RELEASED / name)) == set(), path
    for path in (RELEASED / name).glob("results.csv"):
        before, now = (next(csv.reader(each.read_text().splitlines())) for each in (path, job.output / path.name))
        assert now[: len(before)] == before


@pytest.mark.parametrize("name", ["sweep", "diagnose", "scale"])
def test_a_study_resumes_with_their_runs(job, name):
    shutil.copytree(RELEASED / name, job.output)
    for path in job.output.rglob("summary.json"):
        path.write_text(path.read_text().replace("/scratch", str(job.folder)))
    flags, settings = COMMANDS[name]
    before = job.results()["points"]
    assert "will not be repeated" in job.run(*flags, resume=True, **JOB | settings).stdout
    assert leaves(before).items() <= leaves(job.results()["points"]).items()


def test_dlios_checkpoint_keys_are_means_in_its_units():
    summary = read_summary(RELEASED / "checkpoints")
    summary.checkpoint.bytes, summary.checkpoint.per_read = 3 * 2**30, []
    summary.checkpoint.per_write = [CheckpointWrite("", seconds, 3 * 2**30 / seconds, 0) for seconds in (1, 3)]
    assert dlio.metric(summary) == {
        "checkpoint_size_GB": 3,
        "save_checkpoint_io_mean_GB_per_second": 2,
        "save_checkpoint_io_stdev_GB_per_second": 1,
        "save_checkpoint_duration_mean_seconds": 2,
        "save_checkpoint_duration_stdev_seconds": 1,
    }
