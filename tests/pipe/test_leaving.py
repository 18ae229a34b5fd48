"""Leaving a loop early, Ctrl-C and exit with live iterators, each of which could hang or crash the interpreter."""

from pathlib import Path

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
