"""Every way to end an epoch tells of the samples that were replaced."""

import os
import warnings

import keras
import pytest
from PIL import Image

from dlio_imagepipe import ImagePipe


@pytest.fixture
def folder(tmp_path):
    """Three batches of four, each with one cut file."""
    for number in range(12):
        Image.new("RGB", (32, 32), (number,) * 3).save(tmp_path / f"{number:02}.jpg")
        if number % 4 == 1:
            os.truncate(tmp_path / f"{number:02}.jpg", 200)
    return tmp_path


@pytest.fixture
def told():
    """The warnings that Python's default filter lets through, up to their examples."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        yield lambda: [str(each.message).partition(",")[0] for each in caught if "replaced" in str(each.message)]


def skipping(folder, **settings):
    return ImagePipe(folder, 4, on_error="skip", shuffle=False, threads=1, **settings)


@pytest.mark.parametrize("loader", ["native", "tf_native", "python", "pytorch"])
def test_each_way_to_leave_an_epoch_warns(folder, told, loader):
    with skipping(folder, loader=loader) as pipe:
        for _ in range(2):
            batches = pipe.epoch(0)
            assert len([next(batches) for _ in range(len(pipe))]) == 3
        assert told() == ["Epoch 0 replaced 3 damaged samples"] * 2
        for _ in pipe.epoch(1):
            break
        assert told()[-1].startswith("Epoch 1 replaced")
        unfinished = pipe.epoch(2)
        next(unfinished)
    assert told()[-1].startswith("Epoch 2 replaced")


@pytest.mark.slow
def test_each_pass_over_a_tf_dataset_warns_once(folder, told):
    with skipping(folder) as pipe:
        dataset = pipe.as_tf_dataset(start_epoch=3)
        assert dataset.element_spec[1].shape == (4,)
        keras.backend.clear_session()  # which drops the graph that holds Python functions
        for passes in (1, 2):
            assert [labels.shape for _, labels in dataset] == [(4,)] * 3
            assert told() == [f"Epoch {3 + number} replaced 3 damaged samples" for number in range(passes)]
        next(iter(dataset))
    assert told()[-1].startswith("Epoch 5 replaced")


@pytest.mark.slow
def test_fit_warns_of_each_epoch(folder, told):
    model = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])
    model.compile(loss="mse", jit_compile=False)
    with skipping(folder, dtype="float32") as pipe:
        model.fit(pipe.as_tf_dataset(), epochs=2, shuffle=False, verbose=0)
        assert told() == [f"Epoch {epoch} replaced 3 damaged samples" for epoch in (0, 1)]
