"""Whole runs on real mounts. The NFS tests need the server of scripts/nfs_check, which runs this file."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from dlio_imagepipe.benchmark.run import run
from dlio_imagepipe.benchmark.steps import StepLoop
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.storage import storage_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")]

EXPORT = os.environ.get("NFS_EXPORT")
FILES, FILE_BYTES = 32, 100_128
needs_nfs = pytest.mark.skipif(not EXPORT, reason="scripts/nfs_check runs it, in a virtual machine")


def write_dataset(folder, files=FILES, file_bytes=FILE_BYTES):
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for number in range(files):
        np.save(folder / f"{number}.npy", random.integers(0, 256, (1, file_bytes - 128), np.uint8))
    return folder


@pytest.fixture
def mount(tmp_path):
    """Runs a command with a new mount point as its last argument."""
    with ExitStack() as stack:

        def at(name, *command):
            point = tmp_path / name
            point.mkdir()
            if not shutil.which(command[0]):
                pytest.skip(f"{command[0]} is not installed")
            done = subprocess.run([*map(str, command), point], capture_output=True, text=True)
            if done.returncode and not EXPORT:
                pytest.skip(f"this host refuses the mount: {done.stderr}")
            assert done.returncode == 0, done.stderr
            stack.callback(subprocess.run, ["umount", "--lazy", point], check=True)
            return point

        yield at


@pytest.fixture
def nfs(mount, tmp_path):
    """The dataset is written on the server's side, so the client has cached nothing of it."""

    def dataset(options="vers=4.2", **sizes):
        write_dataset(Path(EXPORT, tmp_path.name), **sizes)
        export = EXPORT if "vers=3" in options else "/"
        point = mount("my nfs", "mount", "-t", "nfs", "-o", f"{options},nosharecache", f"127.0.0.1:{export}")
        return point / tmp_path.name

    return dataset


@pytest.fixture
def measure(tmp_path):
    def summary(data, cache, *more):
        settings = ["reader.batch_size=4", "train.epochs=2", f"reader.cache={cache}", "reader.decode=false", *more]
        command = ["workload=unet3d_h100", "loader=native", "accelerator=none", f"data={data}"]
        command += ["workload.workflow.checkpoint=false"]
        config = parse_command([*command, *(f"workload.{each}" for each in settings)]).points[0].config
        return run(config, World(), tmp_path / f"out-{time.monotonic_ns()}", quiet=True)

    return summary


def states(summary):
    return [epoch.cache for epoch in summary.per_epoch]


def drop(paths):
    for path in paths:
        with open(path) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@needs_nfs
@pytest.mark.parametrize("options", ["vers=3,nolock", "vers=4.2"])
def test_nfs_proves_every_state(nfs, measure, options):
    data = nfs(options)
    evicted = measure(data, "evict")
    assert (states(evicted), evicted.hosts[0].witness.name) == (["cold", "cold"], "mountstats")
    assert {(e.fetched_bytes_min, e.fetched_bytes_max) for e in evicted.per_epoch} == {(FILES * FILE_BYTES,) * 2}
    drop(sorted(data.iterdir())[::2])
    assert states(measure(data, "keep")) == ["mixed", "warm"]
    assert states(measure(data, "direct")) == ["bypassed"] * 2


@needs_nfs
def test_hits_in_nfs_s_disk_cache_are_not_cold(nfs, measure):
    data = nfs("vers=4.2,fsc")
    for path in data.iterdir():
        path.read_bytes()
    time.sleep(3)  # the kernel fills the disk cache in the background
    summary = measure(data, "evict")
    assert states(summary) == ["warm", "warm"]
    assert all(e.evicted_percent == 100 and e.storage_bytes_read >= e.bytes_read for e in summary.per_epoch)
    assert "Eviction could not drop FS-Cache on the local disk." in summary.notes


@needs_nfs
def test_another_program_s_reads_do_not_make_nfs_cold(nfs, measure, monkeypatch):
    data, steps = nfs(), StepLoop._steps
    measure(data, "keep")
    other = data.parent / "other"
    other.write_bytes(bytes(2 * FILES * FILE_BYTES))

    def beside_another_job(*arguments):
        drop([other])
        subprocess.run(["cat", other], stdout=subprocess.DEVNULL, check=True)
        steps(*arguments)

    monkeypatch.setattr(StepLoop, "_steps", beside_another_job)
    monkeypatch.setattr("dlio_imagepipe.benchmark.epochs.is_resident", lambda *_: False)  # as for a large dataset
    summary = measure(data, "keep")
    assert states(summary) == ["unknown"] * 2
    assert summary.per_epoch[0].fetched_bytes_max == 2 * FILES * FILE_BYTES


@needs_nfs
def test_dropping_only_what_was_read_makes_the_next_epoch_cold_on_nfs(nfs, measure, monkeypatch):
    monkeypatch.setattr("dlio_imagepipe.benchmark.eviction._SAMPLED_FILES", 10)
    summary = measure(nfs(files=200, file_bytes=1128), "evict", "train.total_training_steps=4")
    assert states(summary) == ["cold", "cold"]
    assert summary.per_epoch[1].eviction_opens == 0


def test_fuse_is_never_called_cold_nor_warm_when_its_disk_was_read(mount, measure, tmp_path, monkeypatch):
    behind = write_dataset(tmp_path / "behind")
    data = mount("fuse", "bindfs", behind)
    if "cold" not in storage_for(str(behind)).witness(str(behind)).proves or not storage_for("/").witness(data).proves:
        pytest.skip("this host's disks or ports are not counted")
    run_pass = StepLoop.run
    with monkeypatch.context() as patch:
        patch.setattr(StepLoop, "run", lambda *args, **named: drop(behind.iterdir()) or run_pass(*args, **named))
        from_disk = measure(data, "evict")
    assert (states(from_disk), from_disk.hosts[0].witness.name) == (["unknown"] * 2, "ports and disks")
    assert from_disk.per_epoch[1].fetched_bytes_max >= 0.9 * FILES * FILE_BYTES
    assert any(note.startswith("Not proved") and "fits in the clients' memory" in note for note in from_disk.notes)

    from_memory = measure(data, "evict")
    assert all(epoch.fetched_bytes_min == 0 for epoch in from_memory.per_epoch)
    assert states(from_memory)[1] in (("warm",) if EXPORT else ("warm", "unknown"))  # only that machine is quiet
    assert "Eviction could not drop any cache of the FUSE program." in from_memory.notes


def test_an_overlay_is_cold_when_the_disk_confirms_it(mount, measure, tmp_path):
    lower = write_dataset(tmp_path / "lower")
    if "cold" not in storage_for(str(lower)).witness(str(lower)).proves:
        pytest.skip("the layers are not on a block device")
    drop(lower.iterdir())
    (tmp_path / "empty").mkdir()
    data = mount("overlay", "mount", "-t", "overlay", "-o", f"lowerdir={lower}:{tmp_path}/empty", "overlay")
    summary = measure(data, "evict")
    assert (states(summary), summary.hosts[0].witness.name) == (["cold", "cold"], "read_bytes and disks")


def test_an_image_in_memory_is_not_cold(mount, measure, tmp_path):
    image, content = tmp_path / "image", write_dataset(tmp_path / "content" / "data").parent
    if not (mkfs := shutil.which("mkfs.ext4", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("mkfs.ext4 is not installed")
    subprocess.run([mkfs, "-q", "-d", content, image, "16M"], check=True, capture_output=True)
    summary = measure(mount("loop", "mount", "-o", "loop,ro", image) / "data", "evict")
    assert all(epoch.storage_bytes_read >= epoch.bytes_read for epoch in summary.per_epoch)
    assert states(summary) == ["unknown"] * 2
