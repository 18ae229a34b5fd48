import contextlib
import gc
import time
from pathlib import Path

import numpy as np
import pytest
from library_helpers import image_tree, numbered_files

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def engine_threads():
    count = 0
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has just ended
            count += name.read_text().startswith("dlio-")
    return count


@pytest.mark.parametrize("loader", ["native", "tf_native", "python"])
@pytest.mark.slow
def test_kept_batches_stay_whole_and_outlive_the_pipe(tmp_path, loader):
    pipe = ImagePipe(numbered_files(tmp_path, [200], (64, 64)), 4, loader=loader, prefetch=1)
    kept = list(pipe.epoch(0))
    for batch in pipe.epoch(1):
        batch.data[...] = 0
    del pipe, batch
    gc.collect()
    assert len({batch.data.ctypes.data for batch in kept}) == 50
    assert all((batch.ids == batch.data.T).all() for batch in kept)


def test_dropped_batches_are_recycled(tmp_path):
    with ImagePipe(numbered_files(tmp_path, [200], (64, 64)), 4, prefetch=2) as pipe:
        assert len({batch.data.ctypes.data for batch in pipe.epoch(0)}) <= 4


def test_the_op_outputs_the_engine_buffer_itself(tmp_path):
    """The pool lends its last idle buffer first, so the next batch lies where the one before lay."""
    with ImagePipe(numbered_files(tmp_path, [8], (64, 64)), 8, loader="tf_native") as pipe:
        memory = pipe._loader._pipeline.open(0, 0, 0).take()[0]
        address = np.frombuffer(memory, np.uint8).ctypes.data
        del memory
        tensor = pipe._loader.stream(1, 0).next_tensors().data
        assert type(tensor).__name__ == "EagerTensor"
        assert np.asarray(memoryview(tensor)).ctypes.data == address


def test_the_queue_and_reading_ahead_are_bounded(tmp_path):
    image_tree(tmp_path, 400, size=(8, 8))
    with ImagePipe(tmp_path, 4, prefetch=3, threads=1) as pipe:
        loader = pipe._loader
        stream = loader.stream(0, 0)
        eventually(lambda: stream.ready() == 3)
        time.sleep(0.2)
        assert stream.ready() == 3
        assert 12 <= loader.take_tally().opens <= loader.concurrency.lookahead_samples < 400
        stream.close()
        assert next(stream, None) is None


def test_cached_samples_are_read_ahead_for_a_consumer_that_does_not_wait(tmp_path):
    """They are held back only from a hungry one, so that a slow read later on still finds a reserve."""
    with ImagePipe(numbered_files(tmp_path, [1000], (8, 8)), 4, prefetch=3) as pipe:
        loader = pipe._loader
        stream, reads = loader.stream(0, 0), []
        for step in range(150):
            if step >= 100:
                eventually(lambda: stream.ready() == 3)
            batch = next(stream)
            assert (batch.ids == batch.data.T).all()
        eventually(lambda: reads.append(loader.take_tally().reads) or sum(reads) > 4 * (150 + 3) + 16)


def test_threads_end_with_the_pipe(tmp_path):
    image_tree(tmp_path, 40)
    gc.collect()
    before = engine_threads()
    pipe = ImagePipe(tmp_path, 4, transforms=[T.Resize((8, 8))])
    steps = pipe.epoch(0)
    next(steps)
    assert engine_threads() > before
    del pipe, steps
    eventually(lambda: engine_threads() <= before)


def test_a_closed_pipe_says_so(tmp_path):
    pipe = ImagePipe(numbered_files(tmp_path, [40]), 4)
    steps = pipe.epoch(0)
    next(steps)
    pipe.close()
    for use in (lambda: next(steps), lambda: pipe.epoch(1)):
        with pytest.raises(ValueError, match="closed"):
            use()
