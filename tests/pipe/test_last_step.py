"""The user's own function, and targets, through each way of reading a pipe."""

import dataclasses
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path

import h5py
import numpy as np
import pytest
from fake_cuda import CONSUMER, OnHost
from library_helpers import batches, joined

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T

FRAMES = np.random.default_rng(0).integers(0, 1000, (22, 72, 64), np.uint32)
OPTIONS = {"batch_size": 4, "sample_axis": 0, "target_key": "masks"}


@pytest.fixture
def pairs(tmp_path):
    np.savez(tmp_path / "pairs", frames=FRAMES, masks=(FRAMES % 3).astype(np.uint8))
    return tmp_path / "pairs.npz"


def with_noise(batch, epoch):
    return batch.data + np.random.default_rng([epoch, *batch.ids]).random(batch.data.shape, np.float32) / 2


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "dlio-prefetch"]


@pytest.mark.parametrize("loader", ["native", "python", "synthetic"])
def test_it_gets_each_batch_once_in_order_on_one_other_thread(pairs, loader):
    calls = []

    def zero_a_row(batch, epoch):
        calls.append((threading.get_ident(), epoch, batch.ids.tolist()))
        batch.data[:, 5] = 0
        return dataclasses.replace(batch, targets=batch.targets[:, ::-1] == 1)

    parts = batches(pairs, 7, loader=loader, last_step=zero_a_row, **OPTIONS)
    plain = batches(pairs, 7, loader=loader, **OPTIONS)
    assert calls == [(calls[0][0], 7, batch.ids.tolist()) for batch in plain] and calls[0][0] != threading.get_ident()
    np.testing.assert_array_equal(joined(parts, "data"), joined(plain, "data") * (np.arange(72) != 5)[:, None])
    np.testing.assert_array_equal(joined(parts, "targets"), FRAMES[joined(plain, "ids"), ::-1] % 3 == 1)


def test_it_runs_ahead_of_the_consumer_but_not_far(pairs):
    called = threading.Semaphore(0)
    with ImagePipe(pairs, last_step=lambda batch, epoch: (called.release(), batch)[1], **OPTIONS) as pipe:
        begun = pipe.epoch(0)
        next(begun)
        assert all(called.acquire(timeout=60) for _ in range(3))
        assert not called.acquire(timeout=0.2)
    assert not our_threads()


def test_resuming_and_thread_counts_change_nothing(pairs):
    whole = batches(pairs, 1, last_step=with_noise, threads=1, **OPTIONS)
    resumed = batches(pairs, 1, 3, last_step=with_noise, threads=5, **OPTIONS)
    np.testing.assert_array_equal(joined(resumed, "data"), joined(whole[3:], "data"))


@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.parametrize("error", [KeyError("gain"), StopIteration(), SystemExit(3)], ids=repr)
def test_its_exception_comes_at_its_step_with_its_traceback(request, pairs, error, device):
    def fails_at_the_third(batch, epoch):
        if batch.ids[0] == 8:
            raise error
        return batch

    seen = []
    if device:
        request.getfixturevalue("cuda")
    options = {"shuffle": False, "on_error": "skip", "device": device, "last_step": fails_at_the_third}
    with ImagePipe(pairs, **options, **OPTIONS) as pipe, pytest.raises(BaseException) as raised:
        for batch in pipe.epoch(0):
            seen.append(batch.ids[0])
            time.sleep(0.01)  # so that the copier reads ahead
    assert seen == [0, 4] and error in (raised.value, raised.value.__cause__)
    assert "in fails_at_the_third" in "".join(traceback.format_exception(raised.value))
    assert not our_threads()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch, r"function of \(batch, epoch\)"),
        ("mask", r"function of \(batch, epoch\)"),
        (lambda batch, epoch: None, "gave NoneType as the batch's data"),
        (lambda batch, epoch: (batch.data, batch.targets), "gave tuple"),
        (lambda batch, epoch: batch.data.astype(object), "gave an array of object"),
        (lambda batch, epoch: batch.data[0], r"data of shape \(72, 64\) for 4 ids"),
        (lambda batch, epoch: dataclasses.replace(batch, targets=batch.targets[1:]), "targets of shape"),
    ],
)
def test_a_wrong_function_is_told_what_to_return(pairs, function, message):
    with pytest.raises(ValueError, match=message):
        batches(pairs, last_step=function, **OPTIONS)


@pytest.mark.parametrize("function", [lambda batch, epoch: batch, with_noise], ids=["in place", "new array"])
def test_the_cuda_feed_copies_its_result(cuda, pairs, function):
    expected = batches(pairs, last_step=function, **OPTIONS)
    with ImagePipe(pairs, last_step=function, device="cuda", **OPTIONS) as pipe:
        for batch, on_host in zip(pipe.epoch(0), expected, strict=True):
            view, seen = np.from_dlpack(OnHost(batch.data, stream=CONSUMER)), []
            cuda.launch(CONSUMER, lambda view=view, seen=seen: seen.append(view.copy()))
            cuda.finish(CONSUMER)
            np.testing.assert_array_equal(seen[0], on_host.data, strict=True)
            np.testing.assert_array_equal(batch.targets, on_host.targets, strict=True)
    assert [locked for _, _, locked in cuda.copies] == [function is not with_noise] * len(expected)


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["native", "tf_native"])
def test_a_tf_dataset_gives_the_epochs_with_known_shapes(pairs, loader):
    options = {"last_step": with_noise, "transforms": [T.RandomCrop(8)], "drop_last": False, **OPTIONS}
    with ImagePipe(pairs, loader=loader, **options) as pipe:
        dataset = pipe.as_tf_dataset(start_epoch=4)
        assert len(dataset) == 6 and [spec.shape.as_list() for spec in dataset.element_spec] == [[None, 8, 8]] * 2
        for epoch in (4, 5):
            for (data, targets), batch in zip(dataset, batches(pairs, epoch, **options), strict=True):
                np.testing.assert_array_equal(data.numpy(), batch.data, strict=True)
                np.testing.assert_array_equal(targets.numpy(), batch.targets, strict=True)


@pytest.mark.slow
def test_a_tf_dataset_of_photos_of_many_sizes_gives_labels_and_the_traceback(photos):
    import tensorflow as tf

    def fails_later(batch, epoch):
        return batch.data[:, ::2] if epoch == 0 else 1 / 0

    with ImagePipe(photos, 1, last_step=fails_later, shuffle=False) as pipe:
        dataset = pipe.as_tf_dataset()
        assert dataset.element_spec[0].shape.as_list() == [1, None, None, 3]
        assert [int(labels[0]) for _, labels in dataset] == [0] * 16 + [1] * 16 + [2] * 16
        with pytest.raises(tf.errors.OpError, match=r"(?s)in fails_later.*ZeroDivisionError"):
            list(dataset)


@pytest.mark.slow
def test_keras_learns_a_float(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    values = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
    np.savez(tmp_path / "pairs", x=values, y=2 * values[:, 1] + 0.5)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    with ImagePipe(tmp_path, 8, target_key="y") as pipe:
        assert model.fit(pipe.as_tf_dataset(), epochs=6, shuffle=False, verbose=0).history["loss"][-1] < 1e-3


@pytest.mark.parametrize("loader", ["native", "pytorch"])
def test_exit_and_a_fork_with_a_live_iterator_end_quietly(pairs, python, loader):
    script = """
import os, sys
from dlio_imagepipe import ImagePipe
pipe = ImagePipe(sys.argv[1], 2, loader=sys.argv[2], target_key="masks", last_step=lambda batch, epoch: batch)
begun = pipe.epoch(0)
next(begun)
if sys.argv[2] == "native":
    print(os.wait()[1] if os.fork() else sys.exit())
print(len(next(begun).targets))
"""
    assert python("-c", script, pairs, loader).split() == ["0", "2"][loader != "native" :]


@pytest.mark.slow
def test_the_example_finds_the_spots_despite_dead_pixels(tmp_path, monkeypatch, capsys):
    import torch

    random = np.random.default_rng(0)
    for run in range(2):
        masks = random.random((24, 32, 40)) < 0.1
        frames = random.poisson(np.where(masks, 300, 3)).astype(np.uint32)
        frames[~masks & (random.random((32, 40)) < 0.1)] = 2**32 - 1
        with h5py.File(tmp_path / f"run{run}.h5", "w") as file:
            file["frames"], file["masks"] = frames, masks.astype(np.uint8)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setattr(sys, "argv", ["train_segmentation.py", str(tmp_path), "6"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_segmentation.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95


def test_the_manuals_example_runs_as_it_is_printed(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    code = page.partition("## Your own last step")[2].partition("```python")[2].partition("```")[0]
    dead, energy = FRAMES[0] < 50, np.linspace(8, 12, len(FRAMES))
    monkeypatch.chdir(tmp_path)
    np.save("dead_pixels.npy", dead)
    Path("runs").mkdir()
    with h5py.File("runs/one.h5", "w") as file:
        file["frames"], file["energy"] = FRAMES, energy
    exec(code, names := {})
    batch = names["batch"]
    np.testing.assert_array_equal(batch.data, FRAMES[batch.ids] * ~dead)
    np.testing.assert_array_equal(batch.targets, energy[batch.ids].astype(np.float32), strict=True)
