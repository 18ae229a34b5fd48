"""Which files eviction opens. An open caches the metadata that the epoch is about to ask for."""

import os
from pathlib import Path

import pytest

from dlio_imagepipe.benchmark import eviction
from dlio_imagepipe.benchmark.run import run
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.storage import page_cache, posix, storage_for
from dlio_imagepipe.storage.witnesses import witness_of

READ, SAMPLED = 20, 40


@pytest.fixture
def evicting(photos, tmp_path, monkeypatch):
    """Runs short epochs on 145 files, and gives the summary and the number of files dropped."""
    data = tmp_path / "data"
    data.mkdir()
    for path in (photos / "train").rglob("*.jpg"):
        (data / path.name).write_bytes(path.read_bytes())
    if len(storage_for(str(data)).witness(str(data)).proves) < 3:
        pytest.skip("the kernel's count of reads is exact only on a block device")
    monkeypatch.setattr(eviction, "_SAMPLED_FILES", SAMPLED)
    monkeypatch.setattr(eviction, "_read", {})
    # The files that are opened for these warnings would be a large share of so few.
    monkeypatch.setattr("dlio_imagepipe.readers.image.ImageReader.content_warnings", lambda self, paths: ())
    dropped, evict = [], page_cache.evict
    monkeypatch.setattr(page_cache, "evict", lambda path: dropped.append(path) or evict(path))

    def measure(epochs):
        dropped.clear()
        settings = ("reader.cache=evict", "reader.batch_size=2", "train.total_training_steps=10")
        command = ["workload=resnet50", "loader=native", "accelerator=none", f"data={data}"]
        command += [f"workload.{each}" for each in (*settings, f"train.epochs={epochs}")]
        folder = Path(tmp_path, f"out{len(os.listdir(tmp_path))}")
        return run(parse_command(command).points[0].config, World(), folder, quiet=True), len(dropped)

    return measure


@pytest.mark.slow
def test_once_the_cache_is_empty_only_what_was_read_is_dropped(evicting):
    summary, dropped = evicting(3)
    assert [(e.cache, e.evicted_percent, e.eviction_opens) for e in summary.per_epoch] == [
        ("cold", 100, opens) for opens in (145, 0, 0)
    ]
    assert dropped == 145 + 2 * READ
    summary, dropped = evicting(1)  # as a study's next run
    assert (summary.result.cache, dropped) == ("cold", READ)


def test_files_that_cannot_be_checked_are_all_dropped_once_a_run(evicting, monkeypatch):
    monkeypatch.setattr(page_cache, "cached_pages", lambda path: (0, 0))
    for _ in range(2):
        summary, _ = evicting(2)
        assert [(e.cache, e.eviction_opens) for e in summary.per_epoch] == [("cold", 145), ("cold", 0)]


@pytest.mark.parametrize(("kind", "cache"), [("zfs", "ZFS's ARC"), ("gpfs", "GPFS's page pool")])
def test_a_cache_that_cannot_be_dropped_is_named_and_no_file_is_opened(evicting, monkeypatch, kind, cache):
    monkeypatch.setattr(posix, "witness_of", lambda mount: witness_of(mount | {"type": kind}))
    summary, dropped = evicting(1)
    assert (dropped, summary.per_epoch[0].evicted_percent) == (0, None)
    assert [note for note in summary.notes if "Eviction" in note] == [f"Eviction could not drop {cache}."]
    assert summary.result.cache in ("warm", "unknown")
