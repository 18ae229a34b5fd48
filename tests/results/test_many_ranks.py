"""Rank 0's summary of a simulated job of many ranks and hosts."""

import mmap

import pytest
from simulated_run import summary_of


def test_lists_stay_bounded_and_keep_the_one_slow_rank_of_10000():
    def slow_down_one(table):
        table.wait[7777], table.io[7777] = 50, 3 * table.io[0]
        table.wait[:7777] = table.wait[7778:] = 0.1

    summary = summary_of(10_000, 12, slow_down_one)
    assert (len(summary.ranks), len(summary.timeline)) == (256, 512)
    assert 7777 in [rank.rank for rank in summary.ranks]
    assert summary.timeline[-1].seconds == pytest.approx(12 * 150)
    assert summary.result.bottleneck == "sync"
    assert "rank 7777 on host972" in summary.verdict.headline


def test_hosts_with_different_numbers_of_ranks_have_their_own_figures():
    def warm_the_last_host(table):
        table.least_fetched[8:] = 0

    summary = summary_of(11, 1, warm_the_last_host)
    rate = summary.result.samples_per_second / 11
    assert [host.samples_per_second for host in summary.hosts] == pytest.approx([8 * rate, 3 * rate])
    assert [host.cache for host in summary.hosts] == ["cold", "unknown"]


@pytest.mark.parametrize(
    ("column", "seconds", "bottleneck", "words"),
    [
        ("transfer", 35, "transfer", "copies"),
        ("cpu", 8 * 150, "cpu", "needs 12 cores an accelerator and has 8"),
        ("running_checkpoint", 40, "storage", "checkpoints"),
        ("io", 0, "cpu", "did not fill its cores"),
        ("io", 1200, "storage", "reads deliver"),
    ],
)
def test_the_verdict_follows_the_measurement(column, seconds, bottleneck, words):
    verdict = summary_of(16, 1, lambda table: table[column].fill(seconds)).verdict
    assert verdict.bottleneck == bottleneck
    assert words in verdict.headline


def test_whole_pages_of_a_few_tiny_files_do_not_make_an_epoch_cold():
    def tiny_files(table):
        table.bytes_read, table.samples = 1e5, 1000
        table.least_fetched = table.most_fetched = 200 * mmap.PAGESIZE

    assert summary_of(1, 1, tiny_files).result.cache == "mixed"
