import pytest

from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.index import open_index


def labelled(index):
    return index.classes, {index.names[file]: index.folder_label(file) for file in range(index.file_count)}


def test_classes_fix_the_order_add_to_the_folders_or_choose_among_them(tree):
    root = tree("cat/a.jpg", "dog/b.jpg")
    assert labelled(open_index(root, classes=["dog", "ant", "cat"]))[1] == {"cat/a.jpg": 2, "dog/b.jpg": 0}
    assert labelled(open_index(root, classes=["dog"])) == (("dog",), {"dog/b.jpg": 0})
    with pytest.raises(DataError, match=r"names Cat.*leaves out the folder cat"):
        open_index(root, classes=["Cat", "dog"])
    for classes in ("cat", [], ["cat", "cat"]):
        with pytest.raises(ConfigError):
            open_index(root, classes=classes)


@pytest.mark.parametrize(
    "text",
    [
        "a.JPEG dog\nb c.JPEG cat\n",
        "a.JPEG\tdog\n\nb c.JPEG\tcat",
        '\ufeffname,label\r\n./a.JPEG, dog\r\n"b c.JPEG","cat"\r\n',
        "\ufeffa.JPEG;dog\r\nb c.JPEG;cat\r\n;\r\n",
        "ImageId,PredictionString\na,dog 85 1 499 272 dog 1 2 3 4 \nb c,cat 1 2 3 4 \n",
    ],
)
def test_label_files_as_people_save_them(tree, tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    index = open_index(tree("a.JPEG", "b c.JPEG"), label_file=tmp_path / "labels")
    assert labelled(index) == (("cat", "dog"), {"a.JPEG": 1, "b c.JPEG": 0})


def test_numbers_are_labels_and_an_edit_is_noticed(tree, tmp_path):
    root, labels = tree("a.jpg", "b.jpg"), tmp_path / "labels"
    labels.write_text("file label\na.jpg 10\nb.jpg 9\n")
    assert labelled(open_index(root, label_file=labels)) == ((), {"a.jpg": 10, "b.jpg": 9})
    labels.write_text("file label\na.jpg 11\nb.jpg 9\n")
    assert labelled(open_index(root, label_file=labels))[1]["a.jpg"] == 11
    assert labelled(open_index(root, label_file=labels, classes=["9", "11"]))[1] == {"a.jpg": 1, "b.jpg": 0}


def test_numbers_as_tables_save_them_and_a_stray_word_among_them(tree, tmp_path):
    root, labels = tree("a.jpg", "b.jpg", "c.jpg"), tmp_path / "labels"
    labels.write_text("a.jpg,1.0e+01\nb.jpg,2.0\nc.jpg,-1\n")
    assert labelled(open_index(root, label_file=labels)) == ((), {"a.jpg": 10, "b.jpg": 2, "c.jpg": -1})
    labels.write_text("a.jpg,10\nb.jpg,2\nc.jpg,NaN\n")
    with pytest.raises(DataError, match="NaN among whole numbers"):
        open_index(root, label_file=labels)
    assert labelled(open_index(root, label_file=labels, classes=["2", "10", "NaN"]))[1]["c.jpg"] == 2


def test_classes_of_absent_files_keep_their_labels(tree, tmp_path):
    (tmp_path / "labels").write_text("gone.jpg ant\na.jpg cat\n")
    assert labelled(open_index(tree("a.jpg"), label_file=tmp_path / "labels")) == (("ant", "cat"), {"a.jpg": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"b.jpg cat\n", "no line for a.jpg"),
        (b"a.jpg cat\nb.jpg\n", "Line 2"),
        (b"a.jpg cat\na.jpg dog\n", "both cat and dog"),
        (b"a.jpg cta\n", "Did you mean cat"),
        (b"a.jpg 2\n", "from 0 to 1"),
        ("a.jpg cat\n".encode("utf-16"), "UTF-8"),
        (None, "cannot be read"),
    ],
)
def test_bad_label_files(tree, tmp_path, content, message):
    if content:
        (tmp_path / "labels").write_bytes(content)
    with pytest.raises(DataError, match=message):
        open_index(tree("a.jpg"), label_file=tmp_path / "labels", classes=["cat", "dog"])
