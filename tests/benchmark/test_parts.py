"""The arithmetic under the command: cores, sizes and histograms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlio_imagepipe.benchmark.from_config import file_count
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.core.cgroup import cpu_quota
from dlio_imagepipe.core.cores import CpuLimits, core_shares
from dlio_imagepipe.core.latency import LATENCY_BUCKETS, bucket_of
from dlio_imagepipe.core.text import printable
from dlio_imagepipe.results.histogram import percentile


def cores(*numbers, **limit):
    return CpuLimits(frozenset(numbers), **limit)


@pytest.mark.parametrize(
    ("ranks", "shares"),
    [
        ([cores(*range(9))] * 3, [3, 3, 3]),
        ([cores(0, 1, 2), cores(3)], [3, 1]),
        ([cores(0, 1), cores(1, 2, 3)], [1.5, 2.5]),
        ([cores(*range(64), cgroup="job", quota=4)] * 2, [2, 2]),
        ([cores(*range(8), cgroup="a", quota=1), cores(*range(8), cgroup="b", quota=6)], [1, 4]),
    ],
)
def test_ranks_share_their_hosts_cores(ranks, shares):
    assert core_shares(ranks) == shares


@given(st.lists(st.frozensets(st.integers(0, 15), min_size=1), min_size=1, max_size=12), st.floats(0.5, 20))
def test_cores_are_never_oversubscribed(masks, quota):
    shares = core_shares([CpuLimits(mask, "job", quota) for mask in masks])
    assert sum(shares) == pytest.approx(min(len(frozenset().union(*masks)), quota), abs=1e-4)
    assert all(share <= len(mask) for share, mask in zip(shares, masks, strict=True))


def test_the_tightest_quota_of_either_cgroup_version_counts(tmp_path, write_texts):
    texts = {
        "job/cpu.max": "250000 100000",
        "job/task/cpu.max": "max 100000",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }
    write_texts(texts)
    assert cpu_quota("0::/job/task\n", tmp_path) == (str(tmp_path / "job"), 2.5)
    assert cpu_quota("3:memory:/job\n1:cpu,cpuacct:/hidden/by/a/container\n", tmp_path)[1] == 0.5
    assert cpu_quota("0::/\n", tmp_path)[1] == math.inf


def config_of(*overrides):
    return parse_command(overrides).points[0].config


def test_quick_is_32_steps_within_2_gb_but_never_less_than_3():
    photos = config_of("workload=resnet50")
    assert [file_count(photos, accelerators, 0) for accelerators in (1, 2, 4, 1000)] == [4096, 4096, 8192, 192_000]
    assert 1.9e9 < file_count(photos, 16, 0) * photos.workload.dataset.record_length_bytes <= 2e9


@given(st.integers(1, 10_000), st.integers(2**30, 2**50))
def test_full_meets_both_rules_even_with_files_5_percent_small(accelerators, memory):
    dataset = FULL.workload.dataset
    samples = file_count(FULL, accelerators, memory) * dataset.num_samples_per_file
    assert samples >= 500 * 400 * accelerators
    assert samples * dataset.record_length_bytes * 0.95 >= 5 * memory


def test_full_counts_stored_bytes_not_decoded_ones():
    detector = config_of("workload=detector", "size=full", "workload.dataset.data_folder=unused")
    decoded = file_count(detector, 1, 2**40) * 32 * 512 * 512 * 4
    assert decoded > 4 * 5 * 2**40


FULL = config_of("workload=resnet50_h100", "size=full", "workload.dataset.data_folder=unused")


@given(st.lists(st.floats(1e-7, 1e3), min_size=1, max_size=300), st.sampled_from([50, 99]))
def test_percentiles_are_within_5_percent_of_numpys(times, percent):
    counts = np.bincount([bucket_of(seconds) for seconds in times], minlength=LATENCY_BUCKETS)
    assert percentile(counts, percent) == pytest.approx(np.percentile(times, percent, method="inverted_cdf"), rel=0.05)


def test_file_names_cannot_drive_the_terminal():
    assert printable("é [red]\x1b[2J\udcff") == "é [red]\\x1b[2J\\udcff"
