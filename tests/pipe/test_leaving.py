"""Leaving a loop early, Ctrl-C and exit with live iterators, each of which could hang or crash the interpreter."""

from pathlib import Path

import numpy as np
import pytest

SCRIPT = """
import itertools, os, signal, sys, threading
from dlio_imagepipe import ImagePipe, transforms as T

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may have left it ignored
folder, kind = sys.argv[1:]
options = {"loader": kind} if kind in ("native", "tf_native", "python") else {}
if kind == "cuda":
    from fake_cuda import FakeCuda
    FakeCuda().install()
    options["device"] = "cuda"
pipe = ImagePipe(folder, 4, transforms=[T.Resize((300, 300))], **options)
dataset = pipe.as_tf_dataset().prefetch(2) if kind == "as_tf_dataset" else None
begin = pipe.epoch if dataset is None else lambda epoch: iter(dataset)
for epoch in range(4):
    for batch in begin(epoch):
        break
try:
    for epoch in itertools.count():
        for step, batch in enumerate(begin(epoch)):
            if (epoch, step) == (0, 0):
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
except KeyboardInterrupt:
    print(kind, sum(1 for _ in begin(0)))
iterator = begin(1)
batch = next(iterator)

def background():
    try:
        for epoch in itertools.count():
            for batch in pipe.epoch(epoch):
                pass
    except Exception:  # the pipe closes at exit
        pass

if kind != "cuda":
    threading.Thread(target=background, daemon=True).start()
"""


@pytest.mark.parametrize("kind", ["native", "python", "cuda", "tf_native", "as_tf_dataset"])
def test_the_pipe_works_on_and_the_process_ends_cleanly(photos, python, kind):
    if kind == "cuda":
        pytest.importorskip("cuda.bindings")
    output = python("-c", SCRIPT, photos, kind, env={"PYTHONPATH": str(Path(__file__).parents[1])})
    assert output == f"{kind} 12\n"


# The thread runs only while the main one sleeps, so it is often inside TensorFlow when Python begins to exit.
BUSY_DAEMON = """
import itertools, os, sys, threading, time
from dlio_imagepipe import ImagePipe

def background():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    try:
        for epoch in itertools.count():
            for batch in pipe.epoch(epoch):
                started.set()
    except Exception:  # the pipe closes at exit
        pass

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
pipe, started = ImagePipe(sys.argv[1], 1, loader="tf_native", access="random"), threading.Event()
threading.Thread(target=background, daemon=True).start()
print(started.wait(), time.sleep(0.1))
"""


def test_a_daemon_thread_inside_the_op_does_not_abort_the_exit(tmp_path, python):
    np.save(tmp_path / "samples.npy", np.zeros((4000, 8, 8), np.uint8))
    for _ in range(3):
        assert python("-c", BUSY_DAEMON, tmp_path) == "True None\n"


ENGINE_DAEMON = """
import sys, threading, time
from dlio_imagepipe._engine import crc32c

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

def background(data=bytes(1 << 24)):
    while True:
        crc32c(data)

sys.modules["slow_exit"] = SlowExit()
threading.Thread(target=background, daemon=True).start()
time.sleep(0.05)
print("done")
"""


def test_a_daemon_thread_inside_the_engine_does_not_abort_the_exit(python):
    assert python("-c", ENGINE_DAEMON) == "done\n"
