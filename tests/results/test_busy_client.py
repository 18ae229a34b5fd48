"""A client that lacks CPU or memory for reasons outside the job, and a verdict that sees it."""

import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from simulated_run import summary_of

from dlio_imagepipe.core.cgroup import memory_limit, throttled_seconds
from dlio_imagepipe.mpi import machine
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.results.rank import RankRecord, as_table
from dlio_imagepipe.studies.diagnose import _conclude
from dlio_imagepipe.studies.starting_state import cache_room

# Ten seconds, of which eight were spent waiting, with 32 threads that were inside reads for 20 s in all.
WAITING = RankRecord(
    wall=10, running=10, compute=2, running_compute=2, wait=8, samples=1000, bytes_read=1e8,
    io=20, io_cpu=0.1, decode_cpu=0.9, cpu=1, queued=0, cores_busy=0.5,
)  # fmt: skip


def verdict_on(record, allowed=2, **setup):
    def measured(table):
        table[:] = as_table(replace(record, cores=allowed).row())

    setup |= {"read_threads": 32, "computation_threads": allowed, "cores": allowed}
    return summary_of(1, 1, measured, host={"allowed_cores": allowed, "cpu_count": 2}, **setup).verdict


@pytest.mark.parametrize(
    ("changes", "allowed", "bottleneck", "words"),
    [
        ({}, 2, "storage", "Storage-bound"),
        ({"cores_busy": 10, "queued": 12}, 2, "cpu", "Other programs took 1.9 of the job's 2 cores"),
        ({"cores_busy": 10, "queued": 1, "io": 300}, 2, "storage", "Other programs took 1.9"),
        ({"cores_busy": 16, "queued": 12}, 2, "cpu", "Other programs took 1.9 of"),
        ({"throttled": 7}, 2, "cpu", "throttled for 7 s"),
        ({"cores_busy": 8.2, "cpu": 7.5, "queued": 3}, 1, "cpu", "--bind-to none"),
    ],
    ids=["idle", "busy", "busy, and truly slow storage", "more ticks than time", "throttled", "bound"],
)
def test_the_storage_is_blamed_only_where_the_cpu_was_not_lacking(changes, allowed, bottleneck, words):
    verdict = verdict_on(replace(WAITING, **changes), allowed)
    assert verdict.bottleneck == bottleneck
    assert words in " ".join([verdict.headline, *verdict.evidence])


def test_suggested_threads_count_for_each_accelerator():
    assert verdict_on(WAITING, accelerators_per_rank=4).override == "workload.reader.read_threads=16"


def test_the_advice_names_the_threads_that_do_the_reading():
    assert verdict_on(WAITING, read_setting="computation_threads").override == "workload.reader.computation_threads=4"
    locked = verdict_on(WAITING, read_setting=None)
    assert (locked.bottleneck, locked.override) == ("storage", None)
    assert "More ranks can" in locked.evidence[-1]


def diagnosis_of(bytes_only_percent, contended):
    """Of an object store, whose cold pass is busy for 20% of the time. Other programs took the CPU in one pass."""
    passes = {}
    for name, busy in {"synthetic": 100, "bytes-only": bytes_only_percent, "cold": 20}.items():
        passes[name] = [summary := summary_of(1, 1)]
        summary.result.au_percent = busy
        summary.verdict = verdict_on(replace(WAITING, cores_busy=10, queued=12) if name == contended else WAITING)
    return _conclude(passes)


@pytest.mark.parametrize(("contended", "bottleneck"), [("cold", "cpu"), ("bytes-only", "unknown")])
def test_diagnose_gives_no_shares_where_slow_reads_lacked_cpu(contended, bottleneck):
    found = diagnosis_of(20, contended)
    assert (found.bottleneck, found.lost_seconds_per_step) == (bottleneck, None)
    assert "not measured" in found.headline and "other programs" in found.headline
    assert "ecoding" not in found.headline + found.evidence[0]


def test_diagnose_charges_decoding_only_what_it_adds():
    assert diagnosis_of(20, None).headline == "Storage causes 100% of the lost time."
    found = diagnosis_of(50, "bytes-only")  # it loses one step time, and the cold pass four
    assert found.headline == "Decoding causes 75% of the lost time." and "storage at most" in found.evidence[0]


def test_a_real_neighbour_is_seen(bench, photos):
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    neighbour = subprocess.Popen([*one_core, sys.executable, "-c", "while True: pass"])
    try:
        summary = bench.measure(f"data={photos}", prefix=one_core, train__computation_time=0, train__epochs=4)
    finally:
        neighbour.kill()
        neighbour.wait()
    assert summary["hosts"][0]["cores_of_others"] > 0.1
    assert summary["result"]["bottleneck"] == "cpu"
    assert "Other programs took" in " ".join(summary["verdict"]["evidence"])


@pytest.fixture
def groups(write_texts):
    texts = {
        "job/memory.max": "4000000",
        "job/task/memory.max": "max",
        "job/cpu.stat": "usage_usec 9\nnr_throttled 3\nthrottled_usec 1500000",
        "memory/memory.limit_in_bytes": "9223372036854771712",
        "memory/old/memory.limit_in_bytes": "3000000",
        "cpu,cpuacct/old/cpu.stat": "nr_periods 9\nnr_throttled 3\nthrottled_time 2500000000",
    }
    return write_texts(texts)


@pytest.mark.parametrize(
    ("memberships", "memory", "throttled"),
    [("0::/job/task", 4e6, 1.5), ("3:memory:/old\n1:cpu,cpuacct:/old", 3e6, 2.5), ("0::/", math.inf, 0)],
)
def test_both_cgroup_versions_are_read(groups, memberships, memory, throttled):
    assert (memory_limit(memberships, groups)[1], throttled_seconds(memberships, groups)) == (memory, throttled)


def test_a_memory_limit_sizes_the_dataset_and_the_cache_but_not_dlios_key(groups, monkeypatch):
    monkeypatch.setattr(machine, "MOUNTS", groups)
    monkeypatch.setattr(machine, "own_groups", lambda: "0::/job/task")
    facts = machine.host_facts(World())
    assert (machine.memory_of_all_hosts(World()), cache_room(World())) == (4e6, 2e6)
    assert facts["usable_memory_bytes"] == 4e6 < facts["memory_bytes"]
