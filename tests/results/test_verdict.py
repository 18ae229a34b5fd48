"""Each kind of bottleneck is forced, and must be named."""

import os

import numpy as np
from PIL import Image


def test_slow_storage(bench, photos, slow_io):
    slow = slow_io(photos, open_us=20_000, read_us=20_000)
    summary = bench.measure(f"data={photos}", env=slow, reader__read_threads=2, train__total_training_steps=24)
    assert summary["result"]["bottleneck"] == "storage"
    assert summary["verdict"]["override"] == "workload.reader.read_threads=4"
    assert summary["histograms"]["open"]["p50_seconds"] > 0.019


def test_heavy_decoding(bench, tmp_path):
    (tmp_path / "large").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "large" / "0.jpg", quality=80, progressive=True)
    for number in range(1, 48):
        os.link(tmp_path / "large" / "0.jpg", tmp_path / "large" / f"{number}.jpg")
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    summary = bench.measure(f"data={tmp_path / 'large'}", prefix=one_core, train__computation_time=0.001)
    assert (summary["result"]["bottleneck"], summary["setup"]["cores"]) == ("cpu", 1)
    assert summary["verdict"]["override"] == "workload.reader.decode=false"


def test_one_slow_rank(bench, photos, slow_io):
    slow = slow_io(photos, read_us=50_000, rank=1)
    summary = bench.measure(f"data={photos}", ranks=2, env=slow, reader__read_threads=1, train__total_training_steps=20)
    assert summary["result"]["bottleneck"] == "sync"
    assert "rank 1" in summary["verdict"]["headline"]
    fast, late = summary["ranks"]
    assert fast["barrier_seconds"] > 1 < late["wait_seconds"]
    assert fast["cpu_seconds"] < 0.5 * fast["barrier_seconds"]  # the barrier does not spin


def test_uneven_step_times(bench, photos):
    summary = bench.measure(
        f"data={photos}",
        "accelerators_per_rank=8",
        "workload.train.computation_time={mean:0.03,stdev:0.03}",
        reader__batch_size=1,
        reader__decode=False,
        reader__prefetch_size=4,
    )
    assert summary["result"]["bottleneck"] == "sync"
    assert summary["result"]["au_percent"] < 70


def test_no_bottleneck_and_a_strict_run_passes(bench, photos):
    summary = bench.measure(
        f"data={photos}",
        "strict=true",
        train__computation_time=0.05,
        train__total_training_steps=20,
        reader__prefetch_size=4,
        metric__au=0.6,
    )
    assert summary["result"]["bottleneck"] == "none"
    assert summary["metric"]["train_au_meet_expectation"] == "success"
