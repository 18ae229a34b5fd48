"""The command across two hosts, over real MPI."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from launch import finish, run_command, wait_until
from mpi.hosts import NAMES


def on(vendor):
    """Each MPI takes some of the cases, since both for all would double the time."""
    return pytest.mark.parametrize("mpi", [vendor], indirect=True)


def summary_in(folder):
    return json.loads((folder / "out" / "summary.json").read_text())


def test_three_ranks_and_two_give_true_figures_for_each_host(hosts, mpi, job, equal_photos, tmp_path):
    done = finish(hosts.start(mpi, (3, 2), *job(), f"data={equal_photos}"))
    assert done.returncode == 0, done.stderr
    summary = summary_in(tmp_path)
    assert summary["versions"]["mpi"].startswith("Open MPI" if mpi.is_open_mpi else "MPICH")
    assert (summary["num_hosts"], summary["num_accelerators"], len(summary["host_memory_GB"])) == (2, 5, 2)
    assert [(host["name"], host["ranks"]) for host in summary["hosts"]] == [(NAMES[0], 3), (NAMES[1], 2)]
    assert [rank["host"] for rank in summary["ranks"]] == [0, 0, 0, 1, 1]

    (epoch,), size = summary["per_epoch"], (equal_photos / "00.jpg").stat().st_size
    assert (epoch["steps"], epoch["samples"], epoch["samples_dropped"], epoch["bytes_read"]) == (4, 40, 3, 40 * size)
    for key in ("samples_per_second", "read_bytes_per_second"):
        shares = [host[key] / summary["result"][key] for host in summary["hosts"]]
        assert shares == pytest.approx([3 / 5, 2 / 5], rel=1e-4)
    assert all(0 < host["cores"] <= len(os.sched_getaffinity(0)) for host in summary["hosts"])

    shutil.rmtree(tmp_path / "out")
    run_command(*job(reader__batch_size=10), f"data={equal_photos}", cwd=tmp_path).check_returncode()
    assert summary_in(tmp_path)["per_epoch"][0]["order_digest"] == epoch["order_digest"]


def small_dataset(hosts):
    return {"dataset__data_folder": hosts.local, "dataset__num_files_train": 12, "dataset__num_files_eval": 0}


@on("Open MPI")
def test_each_host_generates_and_reads_its_own_copy(hosts, mpi, job, tmp_path):
    done = finish(hosts.start(mpi, (2, 1), *job(**small_dataset(hosts), dataset__node_local="true")))
    assert done.returncode == 0, done.stderr
    first, second = (
        {path.relative_to(disk): path.read_bytes() for path in disk.rglob("*.jp*g")} for disk in hosts.disks
    )
    assert len(first) == 12 and first == second
    assert summary_in(tmp_path)["per_epoch"][0]["bytes_read"] == sum(map(len, first.values()))


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    assert [done.stderr.count(word) for word in words] == [1] * len(words), done.stderr


@on("MPICH")
def test_copies_that_differ_are_refused(hosts, mpi, job, equal_photos):
    for disk in hosts.disks:
        shutil.copytree(equal_photos, disk, dirs_exist_ok=True)
    (hosts.disks[1] / "07.jpg").unlink()
    done = finish(hosts.start(mpi, (1, 1), *job(dataset__node_local="true"), f"data={hosts.local}"))
    assert_refused(done, f"Rank 1 on {NAMES[1]}", "42 files", "43 files")


@pytest.mark.parametrize(("mpi", "node_local"), [("Open MPI", "false"), ("MPICH", "true")], indirect=["mpi"])
def test_a_rank_that_cannot_see_the_data_is_named(hosts, mpi, job, equal_photos, node_local):
    shutil.copytree(equal_photos, hosts.disks[0] / "photos")
    done = finish(hosts.start(mpi, (1, 1), *job(dataset__node_local=node_local), f"data={hosts.local}/photos"))
    assert_refused(done, f"Rank 1 on {NAMES[1]}", f"{hosts.local}/photos")


@on("MPICH")
def test_generating_into_a_folder_that_is_not_shared_is_refused(hosts, mpi, job):
    done = finish(hosts.start(mpi, (1, 1), *job(**small_dataset(hosts))))
    assert_refused(done, f"Rank 1 on {NAMES[1]}", "node_local")
    assert not any(hosts.disks[1].iterdir())


@on("MPICH")
def test_hosts_need_not_share_the_results_folder(hosts, mpi, job, equal_photos):
    overrides = [word for word in job() if not word.startswith("output=")]
    done = finish(hosts.start(mpi, (1, 1), *overrides, f"data={equal_photos}", f"output={hosts.local}/out"))
    assert done.returncode == 0, done.stderr
    assert summary_in(hosts.disks[0])["status"] == "complete"
    assert (hosts.disks[1] / "out" / "1_output.json").exists()


def test_a_rank_killed_on_another_host_ends_the_job(hosts, mpi, job, equal_photos, tmp_path):
    process = hosts.start(mpi, (1, 1), *job(train__epochs=10_000), f"data={equal_photos}")

    def has_finished_an_epoch():
        assert process.poll() is None, finish(process).stderr
        return (tmp_path / "out" / "summary.json").exists() and summary_in(tmp_path)["per_epoch"]

    wait_until(has_finished_an_epoch, 120)
    marks = {b"PMI_RANK=1", b"OMPI_COMM_WORLD_RANK=1"}
    (rank,) = (pid for pid in hosts.processes() if marks & set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")))
    os.kill(rank, signal.SIGKILL)
    wait_until(lambda: not hosts.processes(), 10)
    assert finish(process).returncode != 0
    assert summary_in(tmp_path)["status"] in ("failed", "interrupted") and summary_in(tmp_path)["per_epoch"]
