"""Every task of the command on a real S3 server."""

import json
import math
import signal
from collections import Counter

import pytest
import s3_proxy
from launch import finish, run_command, start_command, wait_until
from s3_fixtures import keys_below, uploads_below
from s3_server import ACCESS_KEY, SECRET_KEY

from dlio_imagepipe import run_benchmark, storage

pytestmark = pytest.mark.slow
PART = 5 << 20


@pytest.fixture
def small(s3, tmp_path, monkeypatch):
    """The words of a tiny run. A URL that is taken for a relative path would leave a folder "s3:"."""
    monkeypatch.chdir(tmp_path)
    dataset = f"data_folder={s3}/data num_files_train=36 num_files_eval=0 num_subfolders_train=2 record_dims=[16,16]"
    others = "reader.batch_size=1 reader.batch_size_eval=1 train.epochs=1 train.computation_time=0.001"
    yield [
        "workload=resnet50",
        *(f"workload.dataset.{each}" for each in dataset.split()),
        *(f"workload.{each}" for each in others.split()),
    ]
    assert not list(tmp_path.rglob("s3:*"))


def checkpoints(s3, size):
    folder = f"workload.checkpoint.checkpoint_folder={s3}/checkpoints"
    return [folder, "workload.workflow.checkpoint=true", f"workload.model.model_size_bytes={size}"]


def is_sample(request):
    return request.method == "GET" and "/train/" in request.target


def test_a_sweep_on_two_ranks_with_dlios_credentials_saves_no_secret(small, s3, s3_server, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    options = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY, "endpoint_url": s3_server.endpoint}
    words = [f"++workload.storage.storage_options.{name}={value}" for name, value in options.items()]
    words += ["++workload.storage.storage_type=s3", "workload.checkpoint.num_checkpoints_read=1"]
    done = run_command("-m", *small, *words, *checkpoints(s3, 99), "loader=python,native", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    files = [path for path in (tmp_path / "results").rglob("*") if path.is_file()]
    assert {"overrides.yaml", "config.yaml", "results.csv", "report.html"} <= {path.name for path in files}
    for text in (done.stdout, done.stderr, *(path.read_text() for path in files)):
        assert SECRET_KEY not in text and ACCESS_KEY not in text
    python, native = (json.loads(path.read_text()) for path in files if path.name == "summary.json")
    for summary in (python, native):
        [epoch], saved = summary["per_epoch"], summary["checkpoint"]
        assert epoch["bytes_read"] == epoch["storage_bytes_read"] == summary["dataset"]["stored_bytes"]
        assert (epoch["cache"], epoch["requests"]["count"], saved["cache"]) == ("cold", 36, "cold")
        assert saved["requests"]["count"] >= 4
    assert python["per_epoch"][0]["order_digest"] == native["per_epoch"][0]["order_digest"]
    assert not keys_below(s3_server, f"{s3}/checkpoints")


@pytest.mark.parametrize("loader", ["python", "native"])
def test_results_count_throttling_and_the_verdict_names_it(small, proxy, tmp_path, capfd, loader):
    words = [*small, "storage=s3", f"storage.endpoint_url={proxy.url}", f"loader={loader}", "output=out"]
    proxy.inject(s3_proxy.slow_down, 2, lambda request: request.method == "PUT")
    run_benchmark([*words, "task=generate"])
    assert "2 requests outside the timed work had to be retried, 2 for throttling" in capfd.readouterr().out
    proxy.requests.clear()
    for number in range(3, 36, 4):  # each costs at least 0.375 s of back-off
        proxy.inject(s3_proxy.slow_down, 4, lambda each, n=number: is_sample(each) and f"_{n:02}_" in each.target)
    summary = run_benchmark(words)
    requests = summary.result.requests
    assert (requests.count, requests.retries, requests.throttled) == (sum(map(is_sample, proxy.requests)), 36, 36)
    assert summary.histograms.first_byte.count == 36 and requests.first_byte_p50_seconds > 0
    assert "throttles" in summary.verdict.headline
    for text in (capfd.readouterr().out, (tmp_path / "out" / "report.html").read_text()):
        assert "36 retried, 36 throttled; first byte" in text


def test_bytes_that_h5py_reads_are_counted(small):
    words = [*small, "format=hdf5", "workload.dataset.num_files_train=4", "loader=python"]
    summary = run_benchmark([*words, "workload.reader.cache=evict"])
    assert summary.setup.bytes_counted == "responses" and summary.result.cache == "cold"
    assert summary.per_epoch[0].bytes_read >= summary.dataset.stored_bytes
    assert any("Nothing was evicted" in note for note in summary.notes)
    with pytest.raises(ValueError, match="Direct I/O does not apply"):
        run_benchmark([*words, "workload.reader.cache=direct"])


def test_inspect_diagnose_and_scale(small, s3, capfd):
    diagnosis = run_benchmark([*small, "loader=native", "task=diagnose"])
    assert [point.settings["pass"] for point in diagnosis.points] == ["synthetic", "bytes-only", "cold"]
    assert diagnosis.points[-1].cache == "cold"
    assert run_benchmark([*small, "loader=native", "task=scale", "max_accelerators_per_rank=1"]).points[0].runs
    run_benchmark(["task=inspect", f"data={s3}/data", "verify=true"])
    assert "All 36 files were read" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("task", "end"),
    [("checkpoint", signal.SIGTERM), ("checkpoint", "failure"), ("generate", signal.SIGINT), ("generate", "failure")],
)
def test_an_aborted_job_leaves_no_parts(small, s3, s3_server, proxy, tmp_path, task, end):
    words = [*small, "storage=s3", f"storage.endpoint_url={proxy.url}", f"storage.part_bytes={PART}"]
    if task == "checkpoint":
        words += [*checkpoints(s3, 4 * PART), "workload.workflow.train=false", "workload.workflow.generate_data=false"]
    else:
        dataset = ("num_files_train=2", "content=noise", "record_dims=[3000,3000]")
        words += ["task=generate", "format=npy", *(f"workload.dataset.{each}" for each in dataset)]

    def both_are_open():
        return len(uploads_below(s3_server, s3)) == 2

    def refuse(exchange):
        wait_until(both_are_open, 120)
        s3_proxy.error(403, "AccessDenied")(exchange)

    if end == "failure":
        proxy.inject(
            refuse, 1, lambda each: "partNumber=1" in each.target and ("rank1" in each.target or "_1_of" in each.target)
        )
    proxy.inject(s3_proxy.hang, math.inf, lambda request: "partNumber=2" in request.target)
    process = start_command(*words, ranks=2, cwd=tmp_path)
    if end != "failure":
        wait_until(both_are_open, 120)
        process.send_signal(end)
    done = finish(process)
    assert ("AccessDenied" if end == "failure" else "Interrupted") in done.stderr
    assert not uploads_below(s3_server, s3)
    assert task == "generate" or end != "failure" or done.returncode == 1


def test_a_study_on_two_ranks_lists_once_and_the_next_job_again(small, s3, proxy, tmp_path):
    run_benchmark([*small, "task=generate"])
    words = [word for word in small if "workload.dataset" not in word]
    words += [f"data={s3}/data", "storage=s3", f"storage.endpoint_url={proxy.url}", "loader=native"]
    storage.storage_for(s3).remove(f"{s3}/data/dlio_imagepipe.json")

    def listed():
        pages = (each.target for each in proxy.requests if "max-keys=1000" in each.target and "train" in each.target)
        return set(Counter(pages).values())

    done = run_command("-m", *words, "workload.reader.read_threads=2,4", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert listed() == {1}
    run_benchmark([*words, "task=diagnose"])
    assert listed() == {2}
