"""Where no witness can tell the cache state, every result says so."""

import math

import pytest
from launch import run_command
from simulated_run import summary_of

from dlio_imagepipe.results.caveats import notes
from dlio_imagepipe.results.comparison import conclude
from dlio_imagepipe.results.study_results import Point, StudyRun
from dlio_imagepipe.results.summary import HostWitness


def bounded(share):
    def change(table):
        table.least_fetched, table.most_fetched = 0, share * table.bytes_read

    return change


@pytest.mark.parametrize(
    ("witness", "share", "memory", "start", "end"),
    [
        ("none", math.inf, 10**12, "Not proved: no counter here can tell", "fits in the clients' memory."),
        ("ports", 1.1, 352e6, "Not proved: the witness (ports) cannot tell", "it is 10 times as large."),
        ("ports", 0.5, 352e6, "No storage result: the witness (ports) proves that", "it is 10 times as large."),
    ],
)
def test_summaries_and_comparisons_say_it_once(witness, share, memory, start, end):
    summary = summary_of(1, 2, bounded(share), host={"witness": HostWitness(witness), "usable_memory_bytes": memory})
    points = [Point.of({"run": name}, [StudyRun.of(summary, name)], "complete") for name in "ab"]
    for lines in (summary.notes, conclude(points).evidence):
        assert sum(line.startswith(start) and line.endswith(end) for line in lines) == 1
    assert ("Epoch 2 read 3.52 GB, for which the storage sent at most 1.76 GB." in summary.notes) == (share == 0.5)


def test_a_run_that_only_evaluates_says_it():
    summary = summary_of(1, 1, bounded(math.inf))
    summary.per_epoch, summary.per_eval = [], summary.per_epoch
    assert notes(summary)[0].startswith("Not proved")


def test_a_proved_state_raises_no_doubt():
    assert StudyRun.of(summary_of(1, 1), "run").doubt is None


@pytest.mark.slow
def test_a_scale_answer_says_it(tmp_path):
    (tmp_path / "blind.py").write_text(
        "from dlio_imagepipe.storage import base, posix\n"
        "class Blind(posix.PosixStorage):\n"
        "    witness = base.Storage.witness\n"
    )
    (tmp_path / "conf" / "storage").mkdir(parents=True)
    (tmp_path / "conf" / "storage" / "blind.yaml").write_text("_target_: blind.Blind\n")
    sizes = ("dataset.num_files_train=8", "reader.batch_size=2", "train.epochs=1", "train.computation_time=0.001")
    settings = ("task=scale", "storage=blind", "max_accelerators_per_rank=1", "repeats=1", "loader=native")
    done = run_command(
        "--config-dir=conf", "workload=resnet50", *settings, *(f"workload.{each}" for each in sizes), cwd=tmp_path
    )
    assert "Not proved: no counter here can tell" in " ".join(done.stdout.split()), done.stderr
