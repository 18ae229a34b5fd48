"""Whatever goes wrong, all ranks end soon, one message says why, and summary.json stays true."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from benchmark.conftest import Bench
from launch import finish, wait_until

from dlio_imagepipe.loaders.common.counting import Counter
from dlio_imagepipe.mpi.watchdog import Watchdog

ENDLESS = {"train__epochs": 100_000, "reader__batch_size": 8, "train__computation_time": 0.01}


def processes_in(folder):
    """The command's processes, by the working folder that only this test uses, with their MPI ranks."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder.resolve():
                pairs = (line.partition(b"=")[::2] for line in (process / "environ").read_bytes().split(b"\0"))
                variables = dict(pairs)
                found[int(process.name)] = variables.get(b"PMI_RANK") or variables.get(b"OMPI_COMM_WORLD_RANK")
    return found


def pid_of_rank(bench, rank):
    return next(pid for pid, its_rank in processes_in(bench.folder).items() if its_rank == str(rank).encode())


@pytest.fixture(autouse=True)
def no_process_is_left(bench):
    yield
    try:
        wait_until(lambda: not processes_in(bench.folder), 5)
    finally:
        for pid in processes_in(bench.folder):
            os.kill(pid, signal.SIGKILL)


def after_an_epoch(bench, data, *overrides, **settings):
    process = bench.start(f"data={data}", *overrides, **ENDLESS, **settings)
    wait_until(lambda: (bench.output / "summary.json").exists() and bench.summary()["per_epoch"], 90)
    return process


def the_message(done):
    assert done.stderr.count("Error: ") == 1, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_killed_rank(bench, photos):
    process = after_an_epoch(bench, photos, ranks=2)
    os.kill(pid_of_rank(bench, 1), signal.SIGKILL)
    assert finish(process, timeout=10).returncode != 0
    assert (bench.summary()["status"], bench.summary()["per_epoch"][0]["samples"]) == ("failed", 144)


@pytest.mark.parametrize(
    ("ranks", "target", "number"),
    [(1, None, signal.SIGINT), (2, None, signal.SIGTERM), (2, 1, signal.SIGTERM)],
    ids=["alone", "launcher", "one rank"],
)
def test_a_signal(bench, photos, ranks, target, number):
    process = after_an_epoch(bench, photos, ranks=ranks)
    os.kill(process.pid if target is None else pid_of_rank(bench, target), number)
    done = finish(process, timeout=10)
    assert done.returncode == 1
    assert number.name in the_message(done)
    summary = bench.summary()
    assert (summary["status"], summary["result"]["percent_of_synthetic"]) == ("interrupted", None)
    assert summary["result"]["samples_per_second"] > 0
    assert "result.percent_of_synthetic" in summary["unavailable"]


def test_a_signal_ends_a_job_whose_workers_are_pytorchs(bench, photos):
    """PyTorch raises an error in the main thread when they are killed, which is while the job ends."""
    process = after_an_epoch(bench, photos, "loader=pytorch", reader__read_threads=1)
    process.terminate()
    done = finish(process, timeout=10)
    assert (done.returncode, bench.summary()["status"]) == (1, "interrupted")
    assert "SIGTERM" in the_message(done)


def test_a_signal_during_a_hung_read(bench, photos, slow_io):
    process = after_an_epoch(bench, photos, env=slow_io(photos / "train" / "class1", stall_at=70))
    time.sleep(0.5)
    process.terminate()
    assert finish(process, timeout=10).returncode == 1
    assert bench.summary()["status"] == "interrupted"


def test_a_hung_read_is_named(bench, photos, slow_io):
    hang = slow_io(photos / "train" / "class1", stall_at=70, rank=1)
    done = finish(after_an_epoch(bench, photos, ranks=2, env=hang, reader__timeout=2), timeout=20)
    message = the_message(done)
    assert done.returncode == 1
    assert "Rank 1" in message
    assert f"read of {photos}/train/class1/" in message
    assert bench.summary()["status"] == "failed"
    assert bench.summary()["error"] in message


def test_a_slow_loader_is_not_hung_between_two_calls_or_in_emulated_preprocessing(tmp_path, monkeypatch):
    counter, watchdog, clock, verdicts = Counter(), Watchdog(None, ""), [0], []
    job = SimpleNamespace(index=SimpleNamespace(root=tmp_path))
    loader = SimpleNamespace(name="slow", job=job, oldest_activity=counter.oldest_activity, worker_pids=list)

    def look_after(seconds):
        clock[0] += seconds
        verdicts.append(watchdog._hung_step(timeout=10))

    with monkeypatch.context() as patch, watchdog.loading(loader):
        patch.setattr(time, "monotonic", lambda: clock[0])
        patch.setattr(time, "monotonic_ns", lambda: int(clock[0] * 1e9))
        patch.setattr(time, "sleep", look_after)
        watchdog.waiting = ("batch", 0)
        counter.preprocess(30.0)
        with counter.timed("read", "a.jpg"):
            look_after(9)
        look_after(2)
        look_after(9)
    assert verdicts[:3] == [None] * 3
    assert "50 s waiting for a batch" in verdicts[3]


def test_a_hang_in_an_outside_loader_that_cannot_tell_is_named_and_its_worker_is_ended(bench, photos):
    (bench.folder / "stuck.py").write_text("""
import subprocess, time
from dlio_imagepipe.loaders.base import Loader, Stream

class Stuck(Loader, Stream):
    name = route = "stuck"
    worker = None

    def stream(self, epoch, shard, start_step=0):
        self.worker = subprocess.Popen(["sleep", "600"], stdin=open(self.job.index.path(7)))
        return self

    def __next__(self):
        time.sleep(600)

    def worker_pids(self):
        return [self.worker.pid] if self.worker else []
""")
    (bench.folder / "conf" / "loader").mkdir(parents=True)
    (bench.folder / "conf" / "loader" / "stuck.yaml").write_text("_target_: stuck.Stuck\n")
    done = bench.run(f"data={photos}", "--config-dir=conf", "loader=stuck", reader__timeout=1)
    assert done.returncode == 1
    assert "waiting for a batch" in the_message(done)
    assert f"{photos}/train/class0/0021.jpg" in done.stderr


def test_a_hang_outside_the_epochs_ends_the_job_and_is_named(bench, photos, slow_io):
    """Each job hangs on a file that no earlier phase touches. They run side by side, since they mostly wait."""
    folder, data = bench.folder, f"data={photos}"
    assert generate(bench.run, folder / "made", "task=generate").returncode == 0  # indexed without opening a file
    photo = min(folder.glob("made/train/*/img_*"))
    np.save(folder / "a.npy", np.zeros((8, 4)))
    with h5py.File(folder / "a.h5", "w") as file:
        file["x"] = np.zeros((8, 4))
    processes = {}

    def hang(message, *overrides, **options):
        processes[message] = bench.start(*overrides, f"output=out{len(processes)}", reader__timeout=2, **options)

    checkpoints = {"workflow__checkpoint": True, "model__model_size_bytes": 4096}
    hang("while writing a checkpoint .*ckpt", data, env=slow_io(folder / "checkpoints", hang_at_write=1), **checkpoints)
    hang("on the results in .*summary.json", data, env=slow_io(folder / "out1" / ".summary.json", hang_at_write=1))
    generated = {"dataset__num_files_train": 8, "dataset__data_folder": folder / "data"}
    writes = slow_io(folder / "data" / "train", hang_at_write=1, rank=1)
    hang("Rank 1 .* while generating .*/train/", "task=generate", ranks=2, env=writes, **generated)
    hang("while indexing .*open: .*a.npy", "workload=detector", "data=a.npy", env=slow_io(folder / "a.npy", stall_at=1))
    stuck = slow_io(photo, open_us=-1)
    hang(f"while inspecting .*{photo}", "task=inspect", "verify=true", "data=made", env=stuck)
    hang(f"while evicting .*{photo}", "data=made", env=stuck, reader__cache="evict")
    hang("while running reader.flush_command", data, reader__flush_command="sleep 600")
    hang("(?s)^Timeout .*hdf5", "workload=detector", "data=a.h5", env=slow_io(folder / "a.h5", stall_at=1))
    for message, process in processes.items():
        done = finish(process, timeout=90)
        assert done.returncode == 1, message
        assert re.search(message, done.stderr if "Timeout" in message else the_message(done))
    assert json.loads((folder / "out0" / "summary.json").read_text())["per_epoch"][0]["samples"] == 144


def test_a_signal_ends_all_that_the_flush_command_started(bench, photos):
    process = bench.start(f"data={photos}", reader__flush_command="(sleep 600 & touch begun; wait); true")
    wait_until((bench.folder / "begun").exists, 90)
    process.terminate()
    assert finish(process, timeout=10).returncode == 1
    assert bench.summary()["status"] == "interrupted"


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 3000)], ids=["vanishes", "shrinks"])
def test_a_file_changes_during_the_run(bench, own_photos, damage):
    process = after_an_epoch(bench, own_photos, ranks=2)
    damage(own_photos / "class1" / "0031.jpg")
    done = finish(process, timeout=15)
    assert (done.returncode, bench.summary()["status"]) == (1, "failed")
    assert "0031.jpg" in the_message(done)
    assert bench.summary()["per_epoch"][0]["samples"] == 64


def test_a_damaged_file_can_be_skipped_and_is_listed(bench, own_photos):
    os.truncate(own_photos / "class1" / "0031.jpg", 3000)
    summary = bench.measure(f"data={own_photos}", ranks=2, reader__on_error="skip", train__epochs=2)
    assert [(epoch["samples"], epoch["samples_skipped"]) for epoch in summary["per_epoch"]] == [(64, 1)] * 2
    assert ["0031.jpg" in sample["reason"] for sample in summary["skipped"]] == [True]


def test_the_disk_fills_while_results_are_written(bench, photos, slow_io):
    done = bench.run(f"data={photos}", ranks=2, env=slow_io(bench.output / ".summary.json", writes_left=4), **ENDLESS)
    assert done.returncode == 1
    assert "No space left" in the_message(done)
    assert (bench.summary()["status"], bench.summary()["per_epoch"][0]["samples"]) == ("failed", 144)
    assert [path.name for path in bench.output.glob(".*")] == [".hydra"]


def test_the_disk_of_the_log_is_full(bench, photos):
    done = bench.run(f"data={photos}", prefix=("sh", "-c", 'exec "$@" > /dev/full', "sh"))
    assert (done.returncode, bench.summary()["status"]) == (1, "failed")
    assert "standard output: No space left" in the_message(done)


def stored(folder):
    """All but the manifest, which holds times."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "dlio_imagepipe.json"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def generate(start, folder, *overrides, **options):
    small = {"dataset__num_files_train": 48, "dataset__record_length_bytes": 8000}
    return start(*overrides, dataset__data_folder=folder, dataset__record_length_bytes_stdev=1000, **small, **options)


def while_generating(bench, folder, slow_io, *overrides, ranks=1):
    process = generate(bench.start, folder, *overrides, ranks=ranks, env=slow_io(folder / "train", open_us=100_000))
    wait_until(lambda: any(folder.glob("train/*/img_*")), 90)
    return process


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The files of a generation that nothing interrupted."""
    folder = tmp_path_factory.mktemp("whole")
    assert generate(Bench(folder).run, folder / "data", "task=generate").returncode == 0
    assert len(stored(folder / "data")) == 48
    return stored(folder / "data")


def assert_resumes_to(whole, bench, folder):
    assert len(list(folder.glob("train/*/img_*"))) < 48
    assert "Resuming" in generate(bench.run, folder, "task=generate").stdout
    assert stored(folder) == whole


def test_the_disk_fills_during_generation(bench, whole, slow_io):
    folder = bench.folder / "cut"
    done = generate(bench.run, folder, ranks=2, env=slow_io(folder / "train", writes_left=5, rank=1))
    assert done.returncode == 1
    assert f"No space left on device) at {folder}/train/" in the_message(done)
    assert_resumes_to(whole, bench, folder)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "failed")])
def test_a_signal_during_generation(bench, whole, slow_io, number, status):
    folder = bench.folder / "cut"
    process = while_generating(bench, folder, slow_io, ranks=2)
    os.kill(pid_of_rank(bench, 1), number)
    assert finish(process, timeout=10).returncode != 0
    assert bench.summary()["status"] == status
    assert_resumes_to(whole, bench, folder)


def test_two_jobs_generate_into_one_folder(bench, whole, slow_io):
    folder = bench.folder / "shared"
    first = while_generating(bench, folder, slow_io, "task=generate")
    first.send_signal(signal.SIGSTOP)
    second = generate(bench.run, folder, ranks=2)
    first.send_signal(signal.SIGCONT)
    assert second.returncode == 2
    assert f"Another job (process {first.pid} " in the_message(second)
    assert finish(first).returncode == 0
    assert stored(folder) == whole


def test_a_read_only_dataset_can_be_indexed_and_evicted(bench, own_photos):
    mount = ("unshare", "-rm", "sh", "-c", f'mount -o bind,ro {own_photos} {own_photos} && exec "$@"', "sh")
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("mounts are not permitted")
    summary = bench.measure(f"data={own_photos}", prefix=mount, reader__cache="evict")
    assert summary["status"] == "complete"
    assert summary["dataset"]["file_system"]["options"].startswith("ro")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("workload.reader.batchsize=3", "batch_size"),
        ("data=no such [folder]", "no such [folder]"),
        ("workload.reader.batch_size=100", "145"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_results(bench, photos, override, words):
    done = bench.run(f"data={photos}", override, ranks=2)
    assert done.returncode == 2
    assert words in the_message(done)
    assert not list(bench.output.glob("*"))


def test_results_are_never_written_into_the_data(bench, own_photos):
    done = bench.run(f"data={own_photos}", f"output={own_photos / 'results'}")
    assert (done.returncode, (own_photos / "results").exists()) == (2, False)


def test_a_launcher_of_another_mpi(bench, photos):
    processes = [
        bench.start(f"data={photos}", env={"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": str(rank)}) for rank in range(2)
    ]
    first, second = map(finish, processes)
    assert (first.returncode, second.returncode, second.stderr) == (2, 2, "")
    assert "started 2 ranks" in the_message(first)
    assert not bench.output.exists()
