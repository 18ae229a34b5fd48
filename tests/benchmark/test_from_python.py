"""`run_benchmark` in a program of one rank raises, and leaves that program running and as it was."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from launch import _OPEN_MPI, MPIRUN, finish, wait_until

from dlio_imagepipe import ShortSummary, StudyResults, Summary, run_benchmark

PROGRAM = """
import signal, sys, threading
from dlio_imagepipe import run_benchmark

def state():
    watched = any(thread.name == "watchdog" for thread in threading.enumerate())
    return [signal.getsignal(number) for number in signal.Signals], watched

usual = ["workload=resnet50", "loader=native", "workload.reader.batch_size=8", "accelerator=none"]
before = state()
try:
    run_benchmark([*usual, f"data={sys.argv[1]}", "output=out", "workload.train.epochs=100000", *sys.argv[3:]])
except BaseException as error:
    print("RAISED", type(error).__name__, error)
run_benchmark([*usual, f"data={sys.argv[2]}", "output=next", "workload.train.epochs=1"])
assert state() == before
"""


@pytest.fixture
def start(tmp_path, photos, own_photos):
    def program(*overrides, env=None):
        command = [sys.executable, "-c", PROGRAM, own_photos, photos, *overrides]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=tmp_path, env={**os.environ, **(env or {})}, **pipes)

    return program


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_ctrl_c(start, tmp_path):
    process = start()
    wait_until(lambda: (tmp_path / "out" / "summary.json").exists() and summary(tmp_path / "out")["per_epoch"], 90)
    process.send_signal(signal.SIGINT)
    done = finish(process)
    assert (done.returncode, done.stderr, "RAISED KeyboardInterrupt" in done.stdout) == (0, "", True)
    assert [summary(tmp_path / name)["status"] for name in ("out", "next")] == ["interrupted", "complete"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["read", "flush_command"])
def test_a_hang(start, tmp_path, own_photos, slow_io, place):
    if place == "read":
        process = start("workload.reader.timeout=2", env=slow_io(own_photos, stall_at=200))
    else:
        process = start("workload.reader.timeout=2", "workload.reader.flush_command=sleep 600")
    done = finish(process, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"RAISED TimeoutError {summary(tmp_path / 'out')['error']}" in done.stdout and "has hung" in done.stdout
    assert [summary(tmp_path / name)["status"] for name in ("out", "next")] == ["failed", "complete"]


@pytest.mark.slow
def test_a_failure_ends_a_study_too(start, tmp_path, own_photos):
    os.truncate(own_photos / "class1" / "0031.jpg", 3000)
    done = finish(start("-m", "workload.reader.read_threads=1,2"))
    assert (done.returncode, "RAISED DataError" in done.stdout, "0031.jpg" in done.stdout) == (0, True, True)
    assert json.loads((tmp_path / "out" / "results.json").read_text())["status"] == "failed"
    assert len(list(tmp_path.glob("out/*/summary.json"))) == 1


@pytest.mark.slow
def test_each_kind_of_work_returns_its_public_record(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = ["workload=resnet50", "loader=native", "accelerator=none", f"data={photos}", "workload.train.epochs=1"]
    called = time.monotonic()
    run = run_benchmark(usual)
    assert 0 < run.result.startup_seconds < time.monotonic() - called
    assert (type(run), run.per_epoch[0].samples, run.setup.batch_size) == (Summary, 128, 64)
    study = run_benchmark([*usual, "repeats=2"])
    assert isinstance(study, StudyResults) and len(study.points[0].runs) == 2
    only_checkpoints = ["workflow.train=false", "workflow.checkpoint=true", "model.model_size_bytes=4096"]
    written = run_benchmark([*usual, *(f"workload.{key}" for key in only_checkpoints)])
    assert type(written) is ShortSummary and written.checkpoint is not None
    assert run_benchmark([*usual, "task=inspect"]) is None
    assert len(list(tmp_path.glob("results/*"))) == 3


GATES = """
import sys
from pathlib import Path
from mpi4py import MPI
from dlio_imagepipe import GateError, run_benchmark

def outcome(*arguments):
    usual = ["workload=resnet50", "loader=native", f"data={sys.argv[1]}", "workload.reader.batch_size=2"]
    try:
        run_benchmark([*usual, "workload.train.epochs=1", "workload.train.total_training_steps=4", *arguments])
    except GateError as error:
        return f"{type(error.record).__name__}: {error}"
    return "passed"

gate, slow = ["baseline=old", "fail_on_regression=true"], "workload.train.computation_time=0.5"
outcomes = [
    outcome("output=old", "workload.train.computation_time=0.001", "workload.reader.decode=false"),
    outcome(*gate, slow, "output=new", "strict=true", "workload.metric.au=1"),
    outcome(*gate, "task=report", "results=new"),
    outcome("baseline=old", "task=report", "results=new"),
    outcome("dry_run=true", "plan.minutes=0.001"),
    outcome("dry_run=true"),
]
Path(f"rank{MPI.COMM_WORLD.rank}").write_text("\\n".join(outcomes))
"""


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_failed_gate_is_raised_on_every_rank_and_the_program_goes_on(tmp_path, photos, ranks):
    launcher = [MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-c", GATES, str(photos)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | _OPEN_MPI, check=True, timeout=180)
    worse = "Worse than the baseline"
    starts = ["passed", f"Summary: {worse}", f"NoneType: {worse}", "passed", "NoneType: It does not fit", "passed"]
    for rank in range(ranks):
        outcomes = (tmp_path / f"rank{rank}").read_text().splitlines()
        assert [line[: len(start)] for line, start in zip(outcomes, starts, strict=True)] == starts
