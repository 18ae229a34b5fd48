"""What the benchmark measures is what trains: its accelerators get the batches of the public `ImagePipe`."""

import shutil

import numpy as np
import pytest
from library_helpers import image_tree, numbered_files

from dlio_imagepipe import ImagePipe, run_benchmark
from dlio_imagepipe import transforms as T
from dlio_imagepipe.benchmark.compute.accelerator import Emulated

CROP = "[{name:RandomResizedCrop,size:24},{name:RandomFlip}]"


@pytest.fixture
def consumed(tmp_path, monkeypatch):
    """Runs the benchmark, and gives the batches of each step."""

    def run(data, *overrides, **settings):
        steps, start = [], Emulated.start
        monkeypatch.setattr(
            Emulated, "start", lambda self, batches: (steps.append(list(batches)), start(self, batches))
        )
        usual = {"reader__batch_size": 4, "train__epochs": 2, "train__seed": 7, "reader__transforms": CROP}
        keys = [f"workload.{key.replace('__', '.')}={value}" for key, value in (usual | settings).items()]
        chosen = dict(each.split("=") for each in ("workload=resnet50", "loader=native", *overrides))
        places = [f"data={data}", f"output={tmp_path / 'out'}", "accelerator=none", "feed=host"]
        run_benchmark([*map("=".join, chosen.items()), *places, *keys])
        return steps

    return run


def library_batches(source, epochs=2, batch_size=4, **options):
    usual = {"seed": 7, "transforms": [T.RandomResizedCrop(24), T.RandomFlip()]}
    with ImagePipe(source, batch_size, **usual | options) as pipe:
        return [batch for epoch in range(epochs) for batch in pipe.epoch(epoch)]


def assert_starts_with(steps, expected, accelerator=0):
    """The synthetic pass follows the epochs."""
    assert 0 < len(expected) <= len(steps)
    for batches, batch in zip(steps, expected, strict=False):
        for field in ("ids", "labels", "data"):
            np.testing.assert_array_equal(getattr(batches[accelerator], field), getattr(batch, field), strict=True)


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.slow
def test_each_accelerator_gets_the_batches_of_a_rank(tmp_path, consumed, loader):
    image_tree(tmp_path / "photos", 41)
    settings = {"reader__layout": "NCHW", "reader__dtype": "float32"}
    steps = consumed(tmp_path / "photos", f"loader={loader}", "accelerators_per_rank=2", **settings)
    for rank in range(2):
        options = {"loader": loader, "rank": rank, "world_size": 2, "layout": "NCHW", "dtype": "float32"}
        assert_starts_with(steps, library_batches(tmp_path / "photos", **options), rank)


@pytest.mark.slow
def test_files_of_many_samples(tmp_path, consumed):
    folder = numbered_files(tmp_path / "frames", [9, 14, 6], shape=(30, 30))
    steps = consumed(folder, "format=npy", reader__transforms="[]")
    assert_starts_with(steps, library_batches(folder, transforms=(), access="sequential"))


@pytest.mark.slow
def test_classes_number_the_labels_of_both_splits(tmp_path, consumed):
    image_tree(tmp_path / "photos" / "train", 12)
    image_tree(tmp_path / "photos" / "valid", 7)
    classes = ["class2", "class0", "class1"]
    settings = {"workflow__evaluation": True, "train__epochs": 1, "reader__batch_size_eval": 3}
    steps = consumed(
        tmp_path / "photos", dataset__classes=f"[{','.join(classes)}]", reader__transforms_eval=CROP, **settings
    )
    trained = library_batches(tmp_path / "photos", 1, classes=classes)
    valid = library_batches(tmp_path / "photos" / "valid", 1, 3, classes=classes, shuffle=False, drop_last=False)
    assert_starts_with(steps, trained + valid)
    assert steps[len(trained)][0].labels.tolist() == [1, 1, 1]


def test_a_label_file_labels_a_flat_folder(tmp_path, consumed):
    (tmp_path / "flat").mkdir()
    for path in image_tree(tmp_path / "tree", 12):
        shutil.copy(path, tmp_path / "flat")
    labels = tmp_path / "labels.csv"
    labels.write_text("".join(f"{number:04}.jpg,{number * 3}\n" for number in range(12)))
    steps = consumed(tmp_path / "flat", dataset__label_file=labels)
    assert_starts_with(steps, library_batches(tmp_path / "flat", label_file=labels))
    assert steps[0][0].labels.tolist() == (3 * steps[0][0].ids).tolist()
