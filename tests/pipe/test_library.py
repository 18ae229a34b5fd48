"""Training with ImagePipe, as its users write it."""

import pickle
import runpy
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import dlio_imagepipe
from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T

EXAMPLES = Path(__file__).parents[2] / "examples"


class Recording(keras.Model):
    def __init__(self):
        super().__init__()
        self.seen = tf.Variable(tf.zeros(0, tf.int64), shape=[None])

    def train_step(self, batch):
        assert batch[0].shape[1:] == (2,)
        self.seen.assign(tf.concat([self.seen, batch[0][:, 0]], 0))
        return {}


@pytest.mark.parametrize("prefetched", [False, True])
@pytest.mark.slow
def test_fit_knows_the_length_and_sees_each_epoch_in_turn(tmp_path, monkeypatch, request, prefetched):
    if prefetched:
        request.getfixturevalue("cuda")
        monkeypatch.setattr("dlio_imagepipe.loaders.tf_native.gpu_names", lambda: ["/device:CPU:0"])
    np.save(tmp_path / "ids.npy", np.arange(22).repeat(2).reshape(22, 2))
    with ImagePipe(tmp_path, 4) as pipe:
        dataset, model = pipe.as_tf_dataset(start_epoch=5), Recording()
        assert dataset.element_spec == (tf.TensorSpec((4, 2), tf.int64), tf.TensorSpec((4,), tf.int64))
        model.compile(jit_compile=False)
        assert model.fit(dataset, epochs=3, shuffle=False, verbose=0).params["steps"] == 5
        orders = [[int(n) for batch in pipe.epoch(epoch) for n in batch.ids] for epoch in (5, 6, 7)]
    assert model.seen.numpy().reshape(3, 20).tolist() == orders
    assert len(set(map(tuple, orders))) == 3


def test_resuming_gives_the_same_batches_without_the_earlier_files(photos, tmp_path):
    for path in photos.glob("*/*.jpg"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    with ImagePipe(tmp_path, 8, transforms=[T.RandomResizedCrop(16)]) as pipe:
        batches = list(pipe.epoch(3))
        for sample_id in np.concatenate([batch.ids for batch in batches[:4]]):
            Path(pipe.locate(sample_id)[0]).unlink()
        for resumed, batch in zip(pipe.epoch(3, start_step=4), batches[4:], strict=True):
            np.testing.assert_array_equal(resumed.data, batch.data)


def test_a_flat_folder_takes_the_training_classes(photos, tmp_path):
    (tmp_path / "val").mkdir()
    for name in "ab":
        (tmp_path / "val" / f"{name}.jpg").write_bytes((photos / "class0" / "00.jpg").read_bytes())
    (tmp_path / "labels.csv").write_text("a.jpg,class2\nb.jpg,class1\n")
    with ImagePipe(photos, 1) as train:
        options = {"classes": train.classes, "label_file": tmp_path / "labels.csv", "shuffle": False}
    with ImagePipe(tmp_path / "val", 4, drop_last=False, **options) as pipe:
        assert [labels.numpy().tolist() for _, labels in pipe.as_tf_dataset()] == [[2, 1]]


@pytest.mark.parametrize("variable", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE"])
def test_one_shard_under_several_ranks_warns(photos, monkeypatch, recwarn, variable):
    monkeypatch.setenv(variable, "4")
    ImagePipe(photos, 2, rank=1, world_size=4).close()
    assert not recwarn
    with pytest.warns(UserWarning, match="one of 4 ranks"):
        ImagePipe(photos, 2).close()


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        ({"source": None}, "source is None"),
        ({"dtype": torch.float32}, "dtype is torch.float32"),
        ({"key": 3}, "key is 3"),
        ({"label_file": [0, 1]}, "label_file is"),
        ({"shuffle": "False"}, "shuffle cannot be 'False'"),
        ({"transforms": T.RandomFlip}, "is not a transform"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(photos, argument, named):
    with pytest.raises(ValueError, match=named):
        ImagePipe(**{"source": photos, "batch_size": 2, **argument})


def test_sources_that_are_not_built_say_so(python, tmp_path):
    shutil.copytree(
        Path(dlio_imagepipe.__file__).parent, tmp_path / "dlio_imagepipe", ignore=shutil.ignore_patterns("*.so")
    )
    script = """
for statement in ("from dlio_imagepipe import ImagePipe", "import dlio_imagepipe.plugins"):
    try:
        exec(statement)
    except ImportError as error:
        print(error)
"""
    without_the_installed_package = {"PYTHONPATH": str(Path(np.__file__).parents[1])}
    assert python("-S", "-c", script, env=without_the_installed_package).count("hold no compiled engine") == 2


def test_another_process_is_refused_and_does_not_hang(frames, python):
    script = """
import os, signal, sys
from dlio_imagepipe import ImagePipe
pipe = ImagePipe(sys.argv[1], 2, prefetch=2)
begun = pipe.epoch(0)
next(begun)
if not os.fork():
    signal.alarm(60)
    for use in (lambda: list(pipe.epoch(1)), lambda: list(begun)):
        try:
            use()
        except RuntimeError as error:
            print("num_workers=0" in str(error))
    sys.exit()
print(os.wait()[1], len(list(begun)))
"""
    assert python("-c", script, frames[0]).split() == ["True", "True", "0", "31"]
    with ImagePipe(frames[0], 2) as pipe, pytest.raises(TypeError, match="num_workers=0"):
        pickle.dumps(pipe)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["train_keras.py", "train_torch.py"])
def test_the_examples_learn_from_the_labels(photos, monkeypatch, capsys, script):
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setattr(sys, "argv", [script, str(photos), "6"])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_the_multi_worker_example_shares_out_the_samples_and_learns(photos, python):
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    output = python(*launcher, EXAMPLES / "train_multi_worker.py", photos, 10, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "epoch 9: 48 samples" in output and float(output.split()[-1]) > 0.9


@pytest.mark.parametrize("script", ["train_keras.py", "train_torch.py", "train_multi_worker.py"])
def test_an_example_without_a_folder_says_how_to_run_it(monkeypatch, script):
    monkeypatch.setattr(sys, "argv", [script])
    with pytest.raises(SystemExit, match=f"{script} FOLDER"):
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
