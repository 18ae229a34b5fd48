import math
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from dlio_imagepipe import run_benchmark
from dlio_imagepipe.loaders.common import thread_limits
from dlio_imagepipe.studies.scale import next_count


@given(st.integers(0, 80), st.integers(1, 64), st.integers(1, 64))
def test_the_search_finds_the_limit_in_few_runs(limit, start, most):
    met, unmet, count, tried = 0, None, min(start, most), []
    while count > met:
        tried.append(count)
        met, unmet = (count, unmet) if count <= limit else (met, count)
        count = next_count(met, unmet, most)
    assert met == min(limit, most)
    assert len(set(tried)) == len(tried) <= 2 * math.log2(most) + 2


def outcomes(job):
    return {int(point["settings"]["accelerators"]): point["outcome"] for point in job.results()["points"]}


ONE_READ_AT_A_TIME = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/types.h>
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
ssize_t pread(int file, void* to, size_t size, off_t at) {
  pthread_mutex_lock(&turn);
  ssize_t got = ((__typeof__(pread)*)dlsym(RTLD_NEXT, "pread"))(file, to, size, at);
  pthread_mutex_unlock(&turn);
  return got;
}
ssize_t pread64(int file, void* to, size_t size, off_t at) { return pread(file, to, size, at); }
"""


def test_it_finds_what_slow_storage_can_feed(job, photos, slow_io):
    """It serves one read in 20 ms, so a step of 25 ms feeds one accelerator fully, and two to about 60%."""
    serial, slow = job.folder / "serial.so", slow_io(photos, read_us=20_000)
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", serial, "-ldl"]
    subprocess.run(build, input=ONE_READ_AT_A_TIME, text=True, check=True)
    slow["LD_PRELOAD"] = f"{serial}:{slow['LD_PRELOAD']}"
    settings = {"reader__batch_size": 1, "reader__read_threads": 1, "train__total_training_steps": 40}
    settings |= {"train__computation_time": 0.025, "metric__au": 0.75, "reader__decode": False}
    job.run(env=slow, task="scale", data=photos, strict=True, **settings)
    conclusion = job.results()["conclusion"]
    assert outcomes(job) == {1: "met", 2: "missed"}
    assert (conclusion["accelerators"], conclusion["is_lower_bound"]) == (1, False)
    assert any("Storage-bound" in sentence for sentence in conclusion["evidence"])
    assert "feeds 1 accelerator at" in (job.output / "report.html").read_text()


def test_a_count_that_is_too_short_to_judge_is_no_pass(job, photos):
    job.run(ranks=2, task="scale", data=photos, metric__au=0.0001)
    assert outcomes(job) == {2: "met", 4: "met", 6: "met", 8: "too short"}
    assert "at least 6" in job.results()["conclusion"]["headline"]


def test_a_refused_total_of_threads_is_the_upper_end(job, photos, monkeypatch):
    monkeypatch.setattr(thread_limits, "_MAX_THREADS", 35)
    threads = {"reader__read_threads": 9, "reader__computation_threads": 1, "reader__batch_size": 1}
    conclusion = run_benchmark(job.arguments(task="scale", data=photos, metric__au=0.0001, **threads)).conclusion
    assert outcomes(job) == {1: "met", 2: "met", 3: "met", 4: "refused"}
    assert (conclusion.accelerators, conclusion.is_lower_bound) == (3, True)
    assert any("4 accelerators were refused" in sentence for sentence in conclusion.evidence)


def test_without_any_verdict_there_is_no_count_and_strict_fails(job, photos):
    job.run(status=3, task="scale", data=photos, metric__au=0.0001, train__total_training_steps=3, strict=True)
    assert job.results()["conclusion"]["accelerators"] is None


def test_one_dataset_serves_up_to_the_largest_count_and_a_resumed_search_runs_nothing(job):
    settings = {"task": "scale", "max_accelerators_per_rank": 3, "metric__au": 0.0001, "resume": True}
    settings |= {"format": "npy", "dataset__content": "noise", "reader__decode": False}
    done = job.run(**settings)
    assert done.stdout.count("Generating 192 npy") == len(list((job.folder / "data").iterdir())) == 1
    assert outcomes(job) == {1: "met", 2: "met", 3: "met"}
    assert job.summary("02-3")["per_epoch"][0]["steps"] == 32
    before = job.results()
    job.run(**settings)
    assert (job.results()["points"], job.results()["conclusion"]) == (before["points"], before["conclusion"])


def test_it_needs_a_step_time(job, photos):
    assert "step time" in job.run(status=2, task="scale", data=photos, train__computation_time=0).stderr
