"""A guess that may be wrong is never silent, and an ordinary dataset gets no warning."""

import os
import re
import shutil
import time

import numpy as np
import pytest
from PIL import Image

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions


def assert_warns_once(source, pattern, **options):
    for _ in ("scanned", "cached"):
        (guess,) = open_index(source, **options).guesses
        assert re.search(pattern, guess), guess


def assert_silent(source, **options):
    assert open_index(source, **options).guesses == ()


@pytest.mark.parametrize(
    ("files", "pattern", "settling"),
    [
        ("cat/a.jpg cat/b.webp dog/c.TIF dog/d.jpg", r"1 \.webp, 1 \.tif.*format=jpeg", {"format": "jpeg"}),
        ("a.png b.nii.gz", r"\.nii\.gz.*format=png", {"format": "png"}),
        ("Train/cat/a.jpg test/cat/b.jpg", "Train, test look like different splits", {"classes": ["Train"]}),
        ("training/a.jpg validation/b.jpg", "splits.*classes=", {"classes": ["training"]}),
        ("train/a.jpg test1/b.jpg", "splits", {"classes": ["train"]}),
        ("train2017/a.jpg val2017/b.jpg extra/c.jpg", "train2017, val2017", {"classes": ["val2017"]}),
        ("images/a.png masks/a.png", "samples and their labels", {"classes": ["images"]}),
        ("cat/a.jpg b.jpg", r"b\.jpg.*label -1", {"classes": ["cat"]}),
        ("0/a.jpg 1/a.jpg 10/a.jpg 2/a.jpg", "10 has the label 2", {"classes": list(map(str, range(11)))}),
        ("1/a.jpg 2/a.jpg", "1 has the label 0", {"classes": ["0", "1", "2"]}),
        ("c10/a.jpg c9/a.jpg", "c10 has the label 0", {"classes": ["c9", "c10"]}),
        ("cat/a.jpg docs/a.txt dog/a.jpg", r"without samples \(docs\)", {"classes": ["cat", "dog"]}),
        ("photos/cat/a.jpg photos/dog/a.jpg", "one class folder", {"classes": ["photos"]}),
        ("bus/a.png train/b.png", "train, bus look like different splits", {"classes": ["bus", "train"]}),
        ("training/a.png holdout/b.png", "training, holdout look like", {"classes": ["training"]}),
        ("set_train/a.png set_dev/b.png", "set_train, set_dev look like", {"classes": ["set_dev"]}),
    ],
)
@pytest.mark.slow
def test_a_doubtful_tree_warns_until_an_option_settles_it(tree, files, pattern, settling):
    root = tree(*files.split())
    assert_warns_once(root, pattern)
    assert_silent(root, **settling)


@pytest.mark.parametrize(
    "files",
    [
        "README train/README.txt train/n01/n01_1.JPEG train/n02/n02_1.JPEG val/n01/v.JPEG devkit/meta.mat",
        "logo.gif LICENSE cat/a.jpg cat/a.xml cat/Thumbs.db dog/b.png",
        "bullet_train/a.jpg test_tube/b.jpg valley/c.jpg",
        "train_station/a.jpg beach/b.jpg",
        " ".join(f"{name}/{name}_1.png" for name in ("train", *"abcdefghi")),
        "mask/a.jpg no_mask/b.jpg",
        "tile_x0_y0.png tile_x0_y1.png contest.png trainer.png",
        "00/a.jpg 01/b.jpg",
        "train/0/img_0_of_1.png train/1/.keep index/train/a.idx",
    ],
)
def test_ordinary_trees_are_silent(tree, files):
    assert_silent(tree(*files.split()))


@pytest.mark.parametrize(
    "names",
    [
        *("x_train x_test", "x_train y_train", "trainX valX", "train_0 validation_7", "c1_x c1_y"),
        *("a/train/1 a/test/1", "a/train/1 a/dev/1", "train holdout", "train-images t10k-images"),
        "train-0-of-2 train-1-of-2 dev-0-of-1",
    ],
)
@pytest.mark.slow
def test_merged_files_warn_unless_they_are_listed(tree, names):
    paths = [tree() / f"{name}.npy" for name in names.split()]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.zeros((2, 5, 6, 3)))
    assert sum("list of them as source=" in guess for guess in open_index(tree()).guesses) == 1
    assert_silent(paths)


def test_warnings_reach_the_pipe_and_the_inspection(tree):
    root = tree("cat/a.jpg")
    shutil.copy(root / "cat/a.jpg", root / "cat/a.jpg.bak")
    assert_silent(root)
    shutil.copy(root / "cat/a.jpg", root / "cat/download")
    with pytest.warns(UserWarning, match="cat/download that hold jpeg data"):
        ImagePipe(root, 1).close()
    assert re.match("Warning .*cat/download", inspect_dataset(open_index(root)).lines()[-1])


def test_samples_beside_train(tree):
    root = tree("train/cat/a.jpg", "extra/cat/b.jpg")
    assert_warns_once(root, "Only train/.*extra")
    assert_silent(root / "train")


def test_splits_with_different_classes(tree):
    root = tree("train/ant/a.jpg", "train/cat/a.jpg", "val/cat/a.jpg")
    assert_warns_once(root / "val", "ant is in only one")
    assert_silent(root / "val", classes=["ant", "cat"])


def test_classes_without_any_labels(tree):
    assert_warns_once(tree("a.jpg"), "every label is -1", classes=["cat"])


def test_the_shape_of_a_sample_on_the_last_axis(tree):
    np.save(tree() / "shard_0_of_1.npy", np.zeros((9, 6, 7, 2)))
    assert_warns_once(tree(), r"2 samples of shape \(9, 6, 7\), but")


def test_files_without_samples(tree):
    np.save(tree() / "a.npy", np.zeros((2, 5, 6, 3)))
    np.save(tree() / "b.npy", np.zeros((0, 5, 6, 3)))
    assert_warns_once(tree(), r"no samples.*b\.npy")


def test_folders_are_not_doubted_where_the_files_hold_the_labels(tree):
    for label, folder in enumerate(("1", "2")):
        (tree() / folder).mkdir()
        np.savez(tree() / folder / "a", x=np.zeros((2, 5, 6, 3)), y=[label] * 2)
    assert_silent(tree(), options=ReadOptions(label_key="y"))
    assert_warns_once(tree(), "are numbered", options=ReadOptions(label_key="", sample_axis=0))


def test_files_added_to_a_generated_dataset(tmp_path):
    root = ensure_dataset(Recipe("npy", "noise", 4, num_subfolders_train=2, record_length_bytes=4), tmp_path / "g")
    first, later = open_index(root).path(0), time.time() + 1
    os.utime(os.path.dirname(first), (later, later))
    assert_silent(root)
    shutil.copy(first, first.replace("img", "mine"))
    os.utime(os.path.dirname(first), (later, later))
    assert_warns_once(root, "holds 5 npy files, but only the 4")


@pytest.fixture
def with_labels(tree, tmp_path):
    def index(text, files=("a.jpg", "b.jpg"), **options):
        (tmp_path / "labels.csv").write_text(text.replace("|", "\n"))
        return open_index(tree(*files), label_file=tmp_path / "labels.csv", **options)

    return index


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("filename,width,height,class,xmin|a.jpg,640,480,7,1|b.jpg,320,240,3,1", None),
        ("filename width height label|a.jpg 640 480 7|b.jpg 320 240 3", None),
        (",file,Label|0,a.jpg,7|1,b.jpg,3", None),
        ("\tfile\tlabel|0\ta.jpg\t7|1\tb.jpg\t3", None),
        ("sep=,|Run 4,,|file,width,label|a.jpg,640,7|b.jpg,320,3", None),
        ("label;image_id|7;a|3;b", None),
        ("file,x,y,ClassId|a.jpg,1,2,7|b.jpg,1,2,3", None),
        ("file,label_name,label|a.jpg,cat,7|b.jpg,dog,3", None),
        ("file,digit|a.jpg,7,|b.jpg,3,", "digit is taken"),
        ("file,target_width,species|a.jpg,640,7|b.jpg,320,3", "species is taken"),
        ("file,label_count,breed|a.jpg,1,7|b.jpg,2,3", "breed is taken"),
        ("file,target_temperature|a.jpg,7|b.jpg,3", "target_temperature is taken"),
        ("file,target_width,class_id|a.jpg,640,7|b.jpg,320,3", None),
        ("ImageId,PredictionString|a,7 1 2 3 4|b,3 1 2 3 4", None),
        ("file,digit,writer|a.jpg,7,1|b.jpg,3,2", "digit is taken"),
        ("file,class_id,class_name|a.jpg,7,cat|b.jpg,3,dog", "class_id is taken"),
        ("a.jpg,7,480|b.jpg,3,240", "no header"),
    ],
)
@pytest.mark.slow
def test_the_header_tells_the_label_column(with_labels, text, warning):
    index = with_labels(text)
    assert index.file_labels.tolist() == [7, 3]
    assert [warning in guess for guess in index.guesses] == [True] * bool(warning)


@pytest.mark.parametrize(
    "text",
    [
        *(f"file,{titles}|a.jpg,6,4|b.jpg,6,4" for titles in ("width,height", "ImageWidth,ImageHeight", "x,y")),
        "file,width_px|a.jpg,6|b.jpg,6",
        "image,MEL,NV,BCC|a,0.0,1.0,0.0|b,1,0,0",
    ],
)
def test_a_table_without_labels_is_refused(with_labels, text):
    with pytest.raises(DataError, match="no column of labels"):
        with_labels(text)


def test_one_line_for_several_files(with_labels):
    files = ("cat/1.jpg", "dog/1.jpg")
    assert "cat/1.jpg and dog/1.jpg" in with_labels("1.jpg,0", files).guesses[0]
    assert with_labels("cat/1.jpg,0|dog/1.jpg,1", files).guesses == ()


def test_numbers_among_classes_that_are_named_by_numbers(with_labels):
    classes = ["1", "2", "3"]
    for text, labels in {"a,1.0|b,2.0": [0, 1], "a,-1|b,2": [-1, 1]}.items():
        index = with_labels(text, classes=classes)
        assert (index.file_labels.tolist(), index.guesses) == (labels, ())
    index = with_labels("a,0|b,2", classes=classes)
    assert index.file_labels.tolist() == [0, 2] and "2 means the class 3" in index.guesses[0]


@pytest.mark.parametrize("labels", [["cat", "Cat"], ["cat", "NaN"], ["0.25", "0.5"], ["1 2", "3 4"]])
def test_texts_that_hardly_name_a_class(with_labels, labels):
    text = "a,{}|b,{}".format(*labels)
    assert "a class of its own" in with_labels(text).guesses[0]
    assert with_labels(text, classes=labels).guesses == ()


def test_what_decoding_loses_is_told_unless_looking_would_warm_the_cache(tree):
    Image.new("I;16", (6, 4)).save(tree() / "a.png")
    assert_warns_once(tree(), "16 bits")
    assert_silent(tree(), keep_cold=True)
