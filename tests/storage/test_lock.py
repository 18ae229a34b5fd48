import os
import platform
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dlio_imagepipe.storage import lock as locking
from dlio_imagepipe.storage.lock import Held, Lock

HOLD = """
import sys
from dlio_imagepipe.storage.lock import Lock
Lock(sys.argv[1]).acquire(None)
print(flush=True)
sys.stdin.read()
"""
ELSEWHERE = "process 7 on node17, Slurm job 42\nboot/1 5 token\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lock"


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(locking, "_BEAT_SECONDS", 0.02)
    monkeypatch.setattr(locking, "_SILENCE_SECONDS", 0.1)


def test_a_holder_on_this_host_is_named_and_its_death_is_seen_at_once(path):
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        lock = Lock(path)
        with pytest.raises(Held, match=f"process {job.pid} on {socket.gethostname()}"):
            lock.acquire(pytest.fail)
        lock.release()
        assert path.exists()
        job.send_signal(signal.SIGKILL)
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)  # dead, and not yet reaped
        lock = Lock(path)
        lock.acquire(pytest.fail)
    lock.release()
    assert not os.listdir(path.parent)


def test_a_reused_process_id_is_not_the_holder(path):
    path.write_text(f"process {os.getpid()} on {socket.gethostname()}\n{locking._pid_space()} 1 token\n")
    lock = Lock(path)
    lock.acquire(pytest.fail)
    lock.check()
    lock.release()


def test_a_heartbeat_from_another_host_is_seen_whatever_the_clocks_say(path, hurried, monkeypatch):
    monkeypatch.setattr(locking, "_FEWEST_MISSED_BEATS", 3000)
    with monkeypatch.context() as patch:
        patch.setattr(platform, "node", lambda: "node17")
        patch.setenv("SLURM_JOB_ID", "42")
        holder = Lock(path)
    holder.acquire(None)
    os.utime(path, (0, 0))
    with pytest.raises(Held, match="on node17, Slurm job 42"):
        Lock(path).acquire(lambda line: None)
    holder.release()


@pytest.mark.parametrize("content", [ELSEWHERE, "", "process 7 on node17", "\xff junk"])
def test_a_silent_holder_is_taken_over_only_after_a_wait(path, hurried, content):
    path.write_text(content)
    path.with_name("lock.next").write_text(ELSEWHERE)  # of a job that was killed as it took over
    with pytest.raises(Held):
        Lock(path).acquire(None)
    lock, said = Lock(path), []
    lock.acquire(said.append)
    lock.release()
    assert "node17" in said[-1] and not os.listdir(path.parent)


@pytest.mark.parametrize("abandoned", [False, True])
def test_one_of_many_wins(tmp_path, abandoned):
    start = threading.Barrier(8)

    def contend(lock):
        start.wait()
        try:
            lock.acquire(lambda line: None)
        except Held:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        for number in range(10):
            path = tmp_path / str(number)
            if abandoned:
                path.write_text(f"process 99999999 on {socket.gethostname()}")
            locks = [Lock(path) for _ in range(8)]
            assert sum(pool.map(contend, locks)) == 1
            for lock in locks:
                lock.release()
    assert not os.listdir(tmp_path)


def test_a_holder_that_was_taken_for_dead_stops_and_leaves_the_new_lock(path):
    lock = Lock(path)
    lock.acquire(None)
    path.write_text(ELSEWHERE)
    with pytest.raises(OSError, match=r"lost the lock.*node17"):
        lock.check()
    lock.release()
    assert path.read_text() == ELSEWHERE
