"""The summary of a long run: what saving it costs, what survives an ending, and its timeline."""

import json
import signal

import numpy as np
import pytest
from launch import finish, wait_until

from dlio_imagepipe.benchmark import pacing
from dlio_imagepipe.results.summary import Span
from dlio_imagepipe.results.timeline import without_bursts


def test_five_times_the_epochs_cost_about_five_times_the_saving(monkeypatch):
    def seconds_of(epochs):
        clock = np.zeros(1)
        for name in ("monotonic", "thread_time"):
            monkeypatch.setattr(pacing.time, name, lambda: float(clock[0]))
        pacer = pacing.SaveThrottle()
        for epoch in range(epochs):
            clock[0] += 0.002
            pacer.run(lambda epoch=epoch: np.add(clock, 1e-4 * epoch, clock))
        return clock[0]

    assert seconds_of(5000) < 5.5 * seconds_of(1000)


def test_an_interrupted_summary_has_every_epoch_that_was_announced(bench, photos):
    job = bench.start(f"data={photos}", train__epochs=100_000, train__total_training_steps=1, reader__decode=False)
    log = bench.output / "dlio.log"
    wait_until(lambda: log.exists() and "Epoch 60/" in log.read_text(), 90)
    job.send_signal(signal.SIGTERM)
    finish(job)
    summary = json.loads((bench.output / "summary.json").read_text())
    assert summary["status"] == "interrupted"
    assert len(summary["per_epoch"]) >= 60
    assert len(summary["per_epoch"]) >= log.read_text().count(" Epoch ") - 1  # one may end while the job does


def timeline_of(seconds):
    return [Span(1, end, 10 / length, None) for length, end in zip(seconds, np.cumsum(seconds).tolist(), strict=True)]


@pytest.mark.parametrize(("waiting_batch_seconds", "queued"), [(1e-5, 0), (0.005, 30)])
def test_batches_that_were_waiting_make_no_spike(waiting_batch_seconds, queued):
    seconds = [0.1, *[waiting_batch_seconds] * 3] * 8
    calm = without_bursts(timeline_of(seconds), queued)
    assert [span.samples_per_second for span in calm] == pytest.approx([320 / sum(seconds)] * 8)
    assert calm[-1].seconds == pytest.approx(sum(seconds))


def test_a_real_change_of_speed_and_a_stall_stay():
    calm = without_bursts(timeline_of([0.1] * 20 + [0.01] * 20 + [3.0] + [0.01] * 20), 30)
    rates = [span.samples_per_second for span in calm]
    assert (rates[0], rates[-1], max(rates)) == pytest.approx((100, 1000, 1000))
    assert min(rates) < 20
