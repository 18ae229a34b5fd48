"""The thread keys count for each accelerator, and `concurrency` reports the threads that the kernel sees."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of, read, tags

from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders.job import Job


@pytest.fixture
def frames(tmp_path):
    np.save(tmp_path / "frames.npy", np.arange(600 * 4, dtype=np.uint16).reshape(600, 2, 2))
    return tmp_path


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def running(name, frames, read_threads):
    """The threads that three accelerators' open streams add to the process, and what the loader reports."""
    before = thread_ids()
    settings = {"shards": 3, "accelerators": 3, "read_threads": read_threads, "decode_threads": 3}
    with loader_of(name, frames, 2, **settings) as loader, ExitStack() as stack:
        for shard in range(3):
            next(stack.enter_context(closing(loader.stream(0, shard))))
        return len(thread_ids() - before), loader.concurrency


@pytest.mark.parametrize("name", ["native", "tf_native", "python", "tensorflow", "dali"])
def test_the_reported_threads_run(name, frames):
    running(name, frames, 3)  # a framework starts its own pools once
    (few, said_few), (many, said_many) = running(name, frames, 6), running(name, frames, 36)
    assert (said_few.read_threads, said_many.read_threads) == (6, 36)
    assert many - few == pytest.approx(30, abs=3)  # a thread that was joined may still be listed
    assert said_few.prefetch * 2 <= said_few.lookahead_samples


@pytest.mark.parametrize("name", ["python", "tensorflow"])
def test_each_accelerator_queues_what_a_rank_of_its_own_would(name, frames):
    with loader_of(name, frames, 2, read_threads=2, decode_threads=2) as loader:
        alone = loader.concurrency
    with loader_of(name, frames, 2, shards=4, accelerators=4, read_threads=8, decode_threads=8) as loader:
        shared = loader.concurrency
    assert (shared.prefetch, shared.lookahead_samples) == (alone.prefetch, alone.lookahead_samples)


@pytest.mark.slow
def test_pytorch_has_workers_for_each_accelerator(frames):
    with loader_of("pytorch", frames, 50, shards=2, accelerators=2) as loader:
        assert (loader.concurrency.read_threads, loader.concurrency.prefetch) == (2, 2)
        assert [Path(f"/proc/{pid}").exists() for pid in loader.worker_pids()] == [True, True]
        assert tags(epoch_of(loader)) == tags(read("native", frames, 50, shards=2))


def test_the_defaults_are_those_of_as_many_ranks(frames):
    index = open_index(frames)
    alone, shared = Job(index, 1, cores=4), Job(index, 1, shards=4, accelerators=4, cores=16)
    assert (shared.read_thread_count, shared.decode_thread_count) == (4 * alone.read_thread_count, 16)
    assert shared.queue_batches == alone.queue_batches


@pytest.mark.parametrize("name", ["native", "python", "tensorflow"])
def test_a_total_past_the_ceiling_is_refused(name, frames):
    with pytest.raises(ConfigError, match=r"cannot start .* each of its 8 accelerators"):
        read(name, frames, shards=8, accelerators=8, read_threads=8 * 4096)


def test_a_total_past_the_systems_limit_is_refused(frames):
    script = """
import resource, sys
from dlio_imagepipe import ImagePipe
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)  # too little for the threads' stacks
try:
    ImagePipe(sys.argv[1], 2, threads=1024)
except ValueError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, frames], capture_output=True, text=True, timeout=120)
    assert "the system allowed" in done.stdout, done.stderr


def test_decode_threads_keep_the_normal_weight_and_never_preempt(frames):
    before = thread_ids()
    with loader_of("native", frames, decode_threads=2, read_threads=1):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:  # each thread sets its own policy as it starts
            policies = {int(thread): os.sched_getscheduler(int(thread)) for thread in named("dlio-decode", before)}
            if list(policies.values()) == [os.SCHED_BATCH] * 2:
                break
            time.sleep(0.01)
        assert list(policies.values()) == [os.SCHED_BATCH] * 2
        assert {os.getpriority(os.PRIO_PROCESS, thread) for thread in policies} == {os.nice(0)}


def named(name, earlier):
    for thread in thread_ids() - earlier:
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/self/task/{thread}/comm").read_text().strip() == name:
                yield thread
