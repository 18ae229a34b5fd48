"""Cache control, and the state that each epoch reports."""

import os
import shutil
import tempfile

import pytest

from dlio_imagepipe.storage.mounts import describe_file_system, lustre_stripe, mount_of


@pytest.fixture
def on_disk(own_photos):
    if describe_file_system(str(own_photos))["type"] not in ("ext4", "xfs", "btrfs"):
        pytest.skip("the kernel's count of reads is exact only on a block device")
    return own_photos


def states(summary):
    return [epoch["cache"] for epoch in summary["per_epoch"]]


def test_eviction_makes_every_epoch_cold_even_with_dirty_pages(bench, on_disk):
    summary = bench.measure(
        f"data={on_disk}", ranks=2, reader__cache="evict", reader__flush_command="echo >> flushed", train__epochs=2
    )
    assert states(summary) == ["cold", "cold"]
    assert all(e["evicted_percent"] == 100 and e["storage_bytes_read"] >= e["bytes_read"] for e in summary["per_epoch"])
    assert (bench.folder / "flushed").read_text() == "\n\n"
    assert "clients alone" in bench.done.stdout
    assert "No storage result" not in bench.done.stdout


def test_a_half_cached_dataset_is_mixed_and_then_warm(bench, on_disk):
    for path in sorted(on_disk.rglob("*.jpg"))[::2]:
        with open(path) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert states(bench.measure(f"data={on_disk}", train__epochs=2)) == ["mixed", "warm"]


def test_direct_reads_bypass_a_warm_cache(bench, on_disk):
    summary = bench.measure(f"data={on_disk}", reader__cache="direct", reader__transfer_size=5000, train__epochs=2)
    assert states(summary) == ["bypassed"] * 2
    assert summary["setup"]["transfer_size"] == 8192


def test_eviction_from_memory_is_seen_to_fail(bench, own_photos):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        summary = bench.measure(f"data={shutil.copytree(own_photos, f'{folder}/photos')}", reader__cache="evict")
    assert (states(summary), summary["dataset"]["file_system"]["type"]) == (["warm"], "tmpfs")
    assert "Eviction did not work" in bench.done.stdout


def test_the_innermost_and_latest_mount_is_found():
    mounts = (
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "2 1 0:2 / /my\\040data rw - autofs systemd-1 rw\n"
        "3 2 0:3 / /my\\040data rw,noatime shared:7 - lustre mgs@tcp:/fs rw,flock\n"
    )
    assert mount_of("/my data2/x", mounts)["type"] == "ext4"
    assert mount_of("/my data/x", mounts) == {
        "type": "lustre",
        "mount_point": "/my data",
        "source": "mgs@tcp:/fs",
        "options": "rw,noatime,flock",
    }


def test_the_stripe_layout_is_recorded_only_where_lfs_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert lustre_stripe("good") is None
    (tmp_path / "lfs").write_text('#!/bin/sh\n[ "$1 $2" = "getstripe good" ] && echo "lmm_stripe_count: 4"\n')
    (tmp_path / "lfs").chmod(0o755)
    assert (lustre_stripe("good"), lustre_stripe("bad")) == ("lmm_stripe_count: 4", None)
