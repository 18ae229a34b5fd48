"""What a run may claim: no accelerators from shrunken samples, and no verdict from a dataset that was skipped."""

import json
import mmap
import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run_command

from dlio_imagepipe.benchmark.from_config import file_count
from dlio_imagepipe.benchmark.run import run
from dlio_imagepipe.benchmark.steps import StepLoop
from dlio_imagepipe.config import parse_command, to_yaml
from dlio_imagepipe.config.fitting import unshrunk_length
from dlio_imagepipe.mpi.world import World

CLAIM = re.compile(r"accelerators? fed|feeds|an accelerator and has")
# Real samples of 1 GB, which no quick run can hold.
SHRUNKEN = """
dataset: {format: npy, record_length: 1000000000, num_samples_per_file: 1}
reader: {batch_size: 1000, prefetch_size: 1}
train: {computation_time: 0.2}
metric: {au: 0.0001}
"""


def config_of(*overrides):
    return parse_command(overrides).points[0].config


def own_workload(folder, text, name="own"):
    (folder / "conf" / "workload").mkdir(parents=True, exist_ok=True)
    (folder / "conf" / "workload" / f"{name}.yaml").write_text(text)
    return "--config-dir", str(folder / "conf"), f"workload={name}"


@pytest.mark.slow
def test_shrinking_is_known_from_a_preset_a_users_file_and_a_saved_config(tmp_path):
    quick = config_of("workload=unet3d_h100", "size=quick")
    saved = own_workload(tmp_path, to_yaml(quick), "saved")
    for config in (
        quick,
        config_of(*own_workload(tmp_path, "defaults: [unet3d_h100]\nsize: quick\n")),
        config_of(*saved),
        config_of(*saved, "workload.reader.batch_size=2"),
        config_of(*saved, "size=full", "workload.dataset.data_folder=unused"),
    ):
        assert unshrunk_length(config) == 146_600_628


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "workload=unet3d_h100",
        "workload=cosmoflow_h100 size=quick",
        "workload=resnet50 workload.dataset.record_length_bytes=1000",
        "workload=unet3d_h100 size=quick data=elsewhere",
    ],
)
def test_real_samples_and_a_users_own_are_not_shrunken(line):
    assert unshrunk_length(config_of(*line.split())) is None


@pytest.mark.slow
@pytest.mark.parametrize("task", ["task=run", "task=scale", "task=diagnose", "repeats=2"])
def test_a_shrunken_run_claims_no_accelerators_and_states_the_real_need(tmp_path, task):
    workload = own_workload(tmp_path, SHRUNKEN)
    small = ("size=quick", "workload.dataset.record_length_bytes=100", "workload.dataset.num_files_train=4")
    small += ("workload.dataset.num_samples_per_file=1000", "max_accelerators_per_rank=1")
    done = run_command(*workload, *small, task, "strict=true", "output=out", cwd=tmp_path)
    assert done.returncode == (0 if "passed on shrunken samples" in done.stdout else 3), done.stderr
    report = (tmp_path / "out" / "report.html").read_text()
    for text in (done.stdout, report):
        assert not CLAIM.search(text)
        assert "5,000,000 MB/s" in text  # 1,000 samples of 1 GB in 0.2 s
    for path in (tmp_path / "out").rglob("summary.json"):
        summary = json.loads(path.read_text())
        assert summary["result"]["needed_bytes_per_second"] == pytest.approx(5e12)
        assert summary["setup"]["shrunk_by"] == 1e7
        assert not CLAIM.search(json.dumps(summary["verdict"]))
    if task == "task=scale":
        assert json.loads((tmp_path / "out" / "results.json").read_text())["conclusion"]["accelerators"] is None


@pytest.mark.parametrize(
    ("text", "steps_read_ahead"),
    [
        ("dataset: {record_length: 2828486}\nreader: {read_threads: 4}\ntrain: {computation_time: 0.0035}", 78),
        (
            "dataset: {record_length: 114660, num_samples_per_file: 1251}\n"
            "reader: {read_threads: 8, batch_size: 64}\ntrain: {computation_time: 0.098}",
            27,
        ),
    ],
    ids=["cosmoflow on 16 cores", "resnet50_tf"],
)
def test_quick_epochs_outlast_what_tensorflow_reads_ahead(tmp_path, text, steps_read_ahead):
    config = config_of(*own_workload(tmp_path, f"framework: tensorflow\n{text}"), "size=quick")
    dataset = config.workload.dataset
    samples = file_count(config, 1, 0) * dataset.num_samples_per_file
    assert samples // config.workload.reader.batch_size >= 4 * steps_read_ahead
    assert samples * dataset.record_length_bytes < 1e9


def test_the_shares_of_time_cover_the_steps_of_the_utilisation(bench, photos, slow_io):
    slow = slow_io(photos, open_us=200_000)
    summary = bench.measure(f"data={photos}", env=slow, train__total_training_steps=8, reader__read_threads=16)
    result = summary["result"]
    parts = [result[f"running_{name}_seconds"] for name in ("compute", "wait", "barrier", "checkpoint", "other")]
    assert 100 * parts[0] / sum(parts) == pytest.approx(result["au_percent"], rel=1e-3)
    assert result["wait_seconds"] - parts[1] == pytest.approx(result["time_to_first_batch_seconds"])
    shown = [float(re.search(rf"{label} +([\d.]+)%", bench.done.stdout)[1]) for label in ("Utilisation", "compute")]
    assert shown[0] == pytest.approx(shown[1], abs=0.11)
    assert result["needed_bytes_per_second"] == pytest.approx(2 * summary["dataset"]["stored_bytes_per_sample"] / 0.002)


@pytest.mark.parametrize("task", ["task=run", "task=scale", "task=diagnose", "repeats=2"])
def test_much_skipping_gives_no_verdict_and_no_pass(bench, own_photos, task):
    for path in sorted(own_photos.glob("*/*"))[1::4]:
        path.write_bytes(path.read_bytes()[:900])
    settings = {"reader__on_error": "skip", "metric__au": 0.0001}
    done = bench.run(f"data={own_photos}", task, "strict=true", **settings)
    assert done.returncode == 3, done.stderr
    assert "No verdict" in done.stdout and not CLAIM.search(done.stdout)
    assert "skipped as damaged" in done.stderr
    if task == "task=run":
        summary = bench.summary()
        assert (summary["result"]["skipped_percent"], summary["result"]["bottleneck"]) == (25, "unknown")
        assert summary["metric"]["train_au_meet_expectation"] == "fail"


def test_an_evaluation_alone_that_skipped_much_does_not_pass(bench, photos):
    shutil.copytree(photos, own := bench.folder / "own")
    for path in sorted(own.glob("valid/*/*"))[1::4]:
        path.write_bytes(path.read_bytes()[:900])
    only_evaluation = {"workflow__train": False, "workflow__evaluation": True, "reader__batch_size_eval": 2}
    done = bench.run(f"data={own}", "strict=true", reader__on_error="skip", **only_evaluation)
    assert done.returncode == 3 and "skipped as damaged" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("task", ["task=run", "task=scale"])
def test_a_shrunken_dataset_claims_nothing_when_it_is_read_again(tmp_path, task):
    workload = (
        *own_workload(tmp_path, SHRUNKEN),
        "workload.reader.batch_size=1",
        "workload.train.computation_time=0.01",
    )
    small = ("workload.dataset.record_length_bytes=100", "workload.dataset.num_files_train=40")
    run_command(*workload, *small, "task=generate", "workload.dataset.data_folder=made", cwd=tmp_path)
    done = run_command(*workload, "data=made", task, "max_accelerators_per_rank=1", "strict=true", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not CLAIM.search(done.stdout)
    assert "real workload needs 100,000 MB/s" in done.stdout and "no acceptance test" in done.stdout


def test_a_users_smaller_data_is_judged_as_such_beside_the_workloads_need(bench):
    np.save(bench.folder / "own.npy", np.zeros((80, 10, 100), np.uint8))
    summary = bench.measure("workload=unet3d_h100", "data=own.npy")
    assert summary["result"]["needed_bytes_per_second"] == pytest.approx(1e6, rel=0.01)
    assert "of this data" in bench.done.stdout and "one accelerator needs 146,601 MB/s" in bench.done.stdout


@pytest.mark.parametrize("files", [1, 40], ids=["many samples a file", "one sample a file"])
def test_arrays_that_are_never_read_are_not_needed(bench, files):
    (bench.folder / "own").mkdir()
    shape, axis = ((40, 200, 100), 0) if files == 1 else ((200, 100), "null")
    for number in range(files):
        with h5py.File(bench.folder / "own" / f"{number}.h5", "w") as file:
            file["wanted"], file["other"] = np.zeros(shape, np.uint8), np.zeros((30, *shape), np.uint8)
    result = bench.measure("workload=detector", "data=own", dataset__key="wanted", dataset__sample_axis=axis)["result"]
    assert result["needed_bytes_per_second"] == pytest.approx(2 * 20_000 / 0.002, rel=0.01)
    assert 1 <= result["read_amplification"] < (1.1 if files == 1 else 1.5)  # each file's metadata is read too


def test_the_other_members_of_small_npz_files_are_not_needed(bench):
    (bench.folder / "own").mkdir()
    for number in range(40):
        np.savez(bench.folder / "own" / f"{number}.npz", wanted=np.zeros((200, 100), np.uint8), other=np.zeros(30_000))
    summary = bench.measure("workload=detector", "data=own", dataset__key="wanted", dataset__sample_axis="null")
    assert 1 <= summary["result"]["needed_bytes_per_second"] / (2 * 20_000 / 0.002) < 1.3  # with the ZIP directory


def test_one_large_file_left_out_counts_by_its_bytes(bench):
    (bench.folder / "own").mkdir()
    for number in range(31):
        np.save(bench.folder / "own" / f"{number:02}.npy", np.zeros((8 if number < 30 else 2000, 16, 17), np.uint8))
    os.truncate(bench.folder / "own" / "30.npy", 500_000)
    assert bench.run("workload=detector", "data=own", "strict=true", reader__on_error="skip").returncode == 3
    assert bench.summary()["result"]["skipped_percent"] == pytest.approx(88, abs=1)


def test_files_left_out_of_the_index_count_as_skipped(bench, tmp_path):
    (tmp_path / "arrays").mkdir()
    for number in range(8):
        np.save(tmp_path / "arrays" / f"{number}.npy", np.zeros((32, 8, 8), np.uint8))
    for number in (3, 5):
        os.truncate(tmp_path / "arrays" / f"{number}.npy", 20)
    summary = bench.measure("workload=detector", f"data={tmp_path / 'arrays'}", reader__on_error="skip")
    assert (summary["result"]["skipped_percent"], summary["verdict"]["skipped_much"]) == (25, True)


def test_paging_in_other_files_leaves_a_cached_dataset_warm(tmp_path, own_photos, monkeypatch):
    take = StepLoop._take
    with open(tmp_path / "library", "w+b") as library:
        library.write(os.urandom(2 << 20))
        os.fsync(library.fileno())
        os.posix_fadvise(library.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        code = mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ)
        monkeypatch.setattr(StepLoop, "_take", lambda *arguments: code[:: mmap.PAGESIZE] and take(*arguments))
        settings = ("loader=native", "accelerator=none", "workload.train.epochs=1", "workload.reader.batch_size=8")
        summary = run(config_of("workload=resnet50", f"data={own_photos}", *settings), World(), tmp_path / "out")
    (epoch,) = summary.per_epoch
    if not (epoch.storage_bytes_read or 0) > epoch.bytes_read:
        pytest.skip("the kernel does not count reads from this file system")
    assert epoch.cache in ("warm", "unknown")
    assert summary.hosts[0].cache == epoch.cache


def test_a_study_that_began_with_short_quick_epochs_resumes_on_its_dataset(tmp_path):
    config = config_of("workload=cosmoflow_h100", "size=quick", "repeats=2", "resume=true", f"output={tmp_path}")
    assert file_count(config, 1, 0) == 320
    shutil.copy(Path(__file__).parent / "first_release" / "sweep" / "results.json", tmp_path)
    assert file_count(config, 1, 0) == 32
