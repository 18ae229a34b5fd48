"""Ranks index together in small messages."""

import os
import threading

import numpy as np

from dlio_imagepipe.core import group as groups
from dlio_imagepipe.dataset.index import cache, open_index


def test_items_reach_rank_0_alone_in_bounded_messages(on_ranks, monkeypatch):
    monkeypatch.setattr(groups, "_MESSAGE_BYTES", 30)

    def work(group):
        lengths, gather = [], group.gather
        group.gather = lambda message: lengths.append(len(message)) or gather(message)
        mine = range(100 * group.rank, 110 * group.rank)
        return sorted(groups.collect_on_rank_0(group, mine, lambda item: 10)), max(lengths)

    assert on_ranks(3, work) == [([*range(100, 110), *range(200, 220)], 0), ([], 3), ([], 3)]


def test_a_table_arrives_whole_in_pieces(tree, tmp_path, on_ranks, monkeypatch):
    for number in range(9):
        np.savez(tree() / str(number), x=np.zeros((number + 2, 3)), y=np.arange(number + 2))
    host = threading.local()
    (tmp_path / "2").write_text("this host cannot write its cache")
    monkeypatch.setattr(cache, "cache_folder", lambda: str(tmp_path / host.name))
    monkeypatch.setattr(cache, "_PIECE_BYTES", 24)

    def work(group):
        host.name = "0112"[group.rank]
        index = open_index(tmp_path / "data", group=group)
        return index.names[8], index.sample_labels.tolist(), hasattr(index.sample_labels, "origin")

    labels = [label for number in range(9) for label in range(number + 2)]
    assert on_ranks(4, work) == [("8.npz", labels, mapped) for mapped in (True, True, True, False)]


def test_hosts_with_copies_of_their_own_get_no_stamps(tree, tmp_path, on_ranks, monkeypatch):
    for path in (tree() / "a.npy", tmp_path / "copy.npy"):
        np.save(path, np.zeros((2, 3)))
    os.utime(tmp_path / "copy.npy", (1, 1))
    host, stat = threading.local(), os.stat

    def work(group):
        host.rank = group.rank
        return open_index(tmp_path / "data", group=group).file_stamps

    def stat_on_host(path, **options):
        return stat(tmp_path / "copy.npy" if str(path).endswith("a.npy") and host.rank else path, **options)

    assert all(stamps is not None for stamps in on_ranks(2, work))
    monkeypatch.setattr(os, "stat", stat_on_host)
    assert on_ranks(2, work) == [None, None]
