"""What a study or a checkpoint's figures must not leave out, and advice that can work."""

import csv
import io

import pytest
from msgspec.structs import replace
from simulated_run import summary_of

from dlio_imagepipe.results import study_tables
from dlio_imagepipe.results.comparison import conclude, dataset_notes
from dlio_imagepipe.results.overview import checkpoint_figures
from dlio_imagepipe.results.study_results import Point, StudyRun
from dlio_imagepipe.results.summary import CheckpointRead, Checkpoints, HostWitness, Requests, ShortSummary
from dlio_imagepipe.results.terminal import closing

RETRIED = Requests(100, 7, 5, 0.1, 0.01, 0.02)


def checkpoints(cache="cold", witness="read_bytes", **fields):
    read = CheckpointRead("step1", 1, 1000, None, cache, witness)
    return Checkpoints("saved", "gpfs", 1000, 1, 1, 1000, None, 1, 1, 1000, cache, False, [], [read], **fields)


def point_of(summary, repeats=1):
    return Point.of({"run": "a"}, [StudyRun.of(summary, "a")] * repeats, "complete")


def test_a_study_counts_the_retries_of_all_timed_work():
    summary = summary_of(1, 1)
    on_a_disk = point_of(summary)
    summary.per_epoch[0].requests, summary.checkpoint = RETRIED, checkpoints(requests=RETRIED)
    summary.per_eval = [replace(summary.per_epoch[0])]
    points = [point_of(summary, repeats=2), on_a_disk]
    assert "The figures include 42 retried requests, 30 of them throttled." in dataset_notes(points)
    assert {each.heading: each.cells for each in study_tables.of_points(points)}["retried"] == ["42", "-"]
    rows = csv.DictReader(io.StringIO(study_tables.as_csv(points)))
    assert [(row["retries"], row["throttled"]) for row in rows] == [("42", "30"), ("", "")]


@pytest.mark.parametrize("in_memory", [True, False])
def test_on_tmpfs_the_advice_is_to_move_the_dataset(in_memory):
    def warm(table):
        table.least_fetched = table.most_fetched = 0

    summary = summary_of(1, 1, warm, host={"witness": HostWitness(in_memory=in_memory), "usable_memory_bytes": 10**12})
    for text in map(" ".join, (summary.notes, conclude([point_of(summary)]).evidence)):
        assert ("put the dataset on the storage" in text) == in_memory
        assert ("cache=evict" in text or "size=full" in text) != in_memory


@pytest.mark.parametrize("requests", [None, RETRIED])
def test_only_files_are_said_to_be_synced(requests):
    remarks = {figure.name: figure.remark for figure in checkpoint_figures(checkpoints(requests=requests))}
    assert ("fsync" in remarks["Written"]) == (requests is None)


@pytest.mark.parametrize("cache", ["unknown", "cold"])
def test_a_recovery_of_unknown_cache_state_is_explained(cache):
    summary = ShortSummary(start="", checkpoint=checkpoints(cache, "ports"))
    for lines in ([line.strip() for line, _ in closing(summary, (), None)], dataset_notes([point_of(summary)])):
        assert ("Not proved: the witness (ports) cannot tell whether gpfs" in " ".join(lines)) == (cache == "unknown")
