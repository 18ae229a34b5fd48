"""The step loop on a simulated clock: late wake-ups are made up for, and nothing else is."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from dlio_imagepipe.benchmark.compute.accelerator import Emulated
from dlio_imagepipe.benchmark.steps import StepLoop
from dlio_imagepipe.config.schema import Metric, Seconds
from dlio_imagepipe.loaders.base import Batch, Loader, Stream
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.results import timeline
from dlio_imagepipe.storage.base import Witness

STEPS, STEP = 1000, 0.0035


class Simulation(Loader, Stream):
    """The clock, and a loader. `late` and `wait` give a step's overshoot and data wait, `peer` another rank's."""

    name = route = "simulated"

    def __init__(self, late=lambda step: 0.0, wait=lambda step: 0.0, peer=None):
        self.job = SimpleNamespace(steps=STEPS, shards=1, batch_size=1, index=SimpleNamespace(root="."))
        self.job.storage = SimpleNamespace(counts_requests=False)
        self.late, self.wait, self.peer = late, wait, peer
        self.now, self.step, self.carried = 0.0, -1, 0.0

    def stream(self, epoch, shard, start_step=0):
        return self

    def __next__(self):
        self.step += 1
        self.now += self.wait(self.step)
        return Batch(None, np.zeros(1, np.int64), np.array([self.step]))

    def sleep(self, seconds):
        self.carried = STEP - seconds
        self.now += seconds + self.late(self.step)

    def meet_peer(self, woke, due, elapsed):
        wait, late = self.peer(self.step)
        peer_due = wait + STEP - self.carried
        self.now += max(peer_due + late - woke, 0)
        return max(woke, peer_due + late), max(due, peer_due), elapsed

    def record(self, **metric):
        world = World()
        if self.peer:
            world.step_barrier = lambda: nullcontext(self.meet_peer)
        assembly = SimpleNamespace(loader=self, stream=self.stream, shards=[0], copier=None)
        loop = StepLoop(world, assembly, Emulated(Seconds(STEP), [0]), Witness(), Metric(**metric))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: self.now)
            patch.setattr(time, "sleep", self.sleep)
            return loop.run(0)


def test_overshoot_is_carried_but_a_wait_never_is():
    figures = Simulation(late=lambda step: 0.0005, wait=lambda step: 0.01 * (step == 500)).record()
    assert figures.running == pytest.approx(999 * STEP + 0.01 + 0.0005)
    assert (figures.running_compute, figures.wait, figures.peak_wait) == pytest.approx((999 * STEP, 0.01, 0.01))


@pytest.mark.parametrize(("start", "end"), [(0, 0), (1, 0), (3, 0), (0, 2), (4, 3)])
def test_utilisation_covers_the_steps_that_are_not_excluded(start, end):
    waits = [1.0 / (1 + min(step, STEPS - 0.5 - step)) for step in range(STEPS)]
    figures = Simulation(wait=waits.__getitem__).record(exclude_start_steps=start, exclude_end_steps=end)
    counted = waits[start : STEPS - end]
    assert figures.running_compute == pytest.approx(len(counted) * STEP)
    assert figures.running == pytest.approx(len(counted) * STEP + sum(counted))
    assert figures.wait - figures.uncounted_wait == pytest.approx(sum(counted))
    assert (figures.wall, figures.samples) == pytest.approx((STEPS * STEP + sum(waits), STEPS))
    assert figures.first_wait == waits[0]


def test_an_excluded_steps_overshoot_does_not_raise_utilisation():
    figures = Simulation(late=lambda step: 0.003 * (step == 9)).record(exclude_start_steps=10)
    assert figures.running == pytest.approx(figures.running_compute, abs=1e-9)


def test_repaid_overshoot_is_no_peak_in_the_timeline():
    record = Simulation(late=lambda step: 0.019 * (step % 37 == 5), wait=lambda step: 0.01 * (step == 500)).record()
    spans = timeline.describe(timeline.of_epoch(np.array(record.spans), 1), ranks=1)
    assert max(span.samples_per_second for span in spans) == pytest.approx(1 / STEP)
    assert spans[-1].seconds == pytest.approx(record.wall)
    assert sum(span.au_percent < 99 for span in spans) == 1


def test_a_frozen_host_is_not_made_up_for():
    figures = Simulation(late=lambda step: 1.0 * (step == 500)).record()
    assert figures.wall == pytest.approx(STEPS * STEP + 1.0 - 0.02)


def test_another_ranks_overshoot_is_carried_and_is_no_barrier_time():
    figures = Simulation(peer=lambda step: (0.0, 0.002 * (step % 10 == 5))).record()
    assert (figures.wall, figures.barrier) == pytest.approx((STEPS * STEP, 0), abs=1e-9)


@pytest.mark.parametrize("held", [9, 500])
def test_a_rank_that_left_the_barrier_late_makes_up_for_no_time_that_it_did_not_lose(held):
    """The peer starts the next step 3 ms earlier and wakes 3 ms late, so both reach the barrier together."""

    class Skewed(Simulation):
        def meet_peer(self, woke, due, elapsed):
            self.now += 0.003 * (self.step == held)
            return woke + 0.003 * (self.step == held + 1), due, elapsed

    figures = Skewed(peer=True).record(exclude_start_steps=10)
    assert figures.running == pytest.approx(figures.running_compute + figures.running_barrier, abs=1e-9)
    assert figures.wall == pytest.approx(figures.compute + figures.barrier, abs=1e-9)


def test_overshoot_during_another_ranks_wait_hides_none_of_it():
    figures = Simulation(late=lambda step: 0.001, peer=lambda step: (0.002, 0.0)).record()
    assert figures.wall == pytest.approx(STEPS * (STEP + 0.002))
