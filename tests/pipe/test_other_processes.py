"""In a forked child or a worker, a pipe works or says why not. An alarm turns a hang into a failure."""

from pathlib import Path

import pytest

PRELUDE = """
import multiprocessing, os, signal, sys, warnings
warnings.simplefilter("ignore")

def pipe(**settings):
    from dlio_imagepipe import ImagePipe
    return ImagePipe(sys.argv[1], 16, threads=1, **settings)

def batches(**settings):
    with pipe(**settings) as made:
        return len(list(made.epoch(0)))

def report(name, use):
    signal.alarm(120)
    try:
        print(name, use(), flush=True)
    except Exception as error:
        print(name, type(error).__name__, " ".join(str(error).split()), flush=True)

def in_child(name, use, daemon=False):
    child = multiprocessing.get_context("fork").Process(target=report, args=(name, use), daemon=daemon)
    child.start()
    child.join()
    assert child.exitcode == 0, name
"""


@pytest.fixture
def outcomes(python, frames):
    def run(script):
        output = python("-c", PRELUDE + script, frames[0], env={"PYTHONPATH": str(Path(__file__).parents[1])})
        return dict(line.split(" ", 1) for line in output.splitlines())

    return run


def test_after_the_parent_used_tensorflow(outcomes):
    found = outcomes("""
import numpy as np, tensorflow as tf

def ops():
    from dlio_imagepipe import tf_ops
    return tf_ops

def from_dataset():
    with pipe(on_error="skip") as made:
        return len(list(made.as_tf_dataset().prefetch(1)))

image = np.zeros((600, 600, 3), np.float32)
in_child("imported", lambda: (int(tf.constant(1) + 1), batches(loader="tensorflow")))
tf.constant(1) + 1
assert "dlio_imagepipe" not in sys.modules
in_child("tensorflow", lambda: batches(loader="tensorflow"))
in_child("tf_native", lambda: batches(loader="tf_native"))
in_child("dataset", from_dataset)
in_child("stock", lambda: ops().rotate(image, 0.1).shape)
in_child("graph", lambda: tf.function(lambda: ops().random_crop(image, (9, 9), (1, 2)))().shape)
in_child("ours", lambda: ops().rotate(image.astype("u1"), 0.1).shape)
batches(loader="tensorflow")
in_child("again", lambda: batches(loader="tensorflow"))
inherited = pipe().as_tf_dataset()
in_child("inherited", lambda: list(inherited))
""")
    for refused in ("tensorflow", "stock", "graph", "again"):
        assert "forked after TensorFlow had started" in found.pop(refused)
    assert "belongs to another process" in found.pop("inherited")
    assert found == {"imported": "(2, 4)", "tf_native": "4", "dataset": "4", "ours": "(600, 600, 3)"}


def test_the_other_loaders_work_in_a_daemonic_child_while_the_parent_reads(outcomes):
    pytest.importorskip("nvidia.dali")
    found = outcomes("""
for name in ("native", "python", "dali"):
    begun = pipe(loader=name).epoch(0)
    next(begun)
    in_child(name, lambda: batches(loader=name), daemon=True)
    assert len(list(begun)) == 3
""")
    assert found == {"native": "4", "python": "4", "dali": "4"}


def test_a_child_leaves_the_parents_pytorch_workers_alone(outcomes):
    found = outcomes("""
parents = pipe(loader="pytorch")
in_child("daemonic", lambda: batches(loader="pytorch"), daemon=True)
if not os.fork():
    sys.exit()  # with all of Python's exit handlers
os.wait()
report("parent", lambda: len(list(parents.epoch(0))))
""")
    assert "daemonic process" in found["daemonic"] and found["parent"] == "4"


def test_cuda_after_the_parent_used_it_is_refused(outcomes):
    pytest.importorskip("cuda.bindings")
    found = outcomes("""
from fake_cuda import FakeCuda, real

class Inherited(FakeCuda):
    def cuInit(self, flags):
        return (real.CUresult.CUDA_ERROR_NOT_INITIALIZED,)

Inherited().install()
in_child("by_itself", lambda: batches(device="cuda"))
FakeCuda().install()
in_child("unused", lambda: batches(device="cuda"))
batches(device="cuda")
in_child("through_us", lambda: batches(device="cuda"))
""")
    assert found.pop("unused") == "4"
    assert ["forked after its parent used it" in message for message in found.values()] == [True, True]


def test_a_data_loaders_worker_makes_its_own_pipe(outcomes):
    found = outcomes("""
import torch

class Counts(torch.utils.data.IterableDataset):
    def __iter__(self):
        signal.alarm(120)
        yield from (batches(loader=name) for name in ("native", "python"))

batches()
loader = torch.utils.data.DataLoader(Counts(), None, num_workers=1, multiprocessing_context="fork")
report("forked", lambda: list(loader))
""")
    assert found == {"forked": "[4, 4]"}
