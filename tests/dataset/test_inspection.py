import h5py
import numpy as np
from files import encoded_image

from dlio_imagepipe.dataset import inspection
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import failing_files, inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe


def rows(source):
    return dict(map(str.strip, line.split("  ", 1)) for line in inspect_dataset(open_index(source)).lines())


def test_images_and_sampling(tree, monkeypatch):
    root = tree("cat/a.jpg", "cat/b.jpg", "dog/c.png")
    found = rows(root)
    assert (found["Files"], found["Shapes"]) == ("3", "4 x 6 x 3")
    assert found["Classes"] == "2 (cat, dog), 1 to 2 files each"
    assert found["Types"] == "uint8 from JPEG (2 files), uint8 from PNG (1 file)"
    monkeypatch.setattr(inspection, "_MAX_FILES_OPENED", 2)
    assert rows(root)["Shapes"] == "4 x 6 x 3 [sampled: 2 of 3 files]"


def test_classes_count_only_the_files_in_use(tree, tmp_path):
    generated = ensure_dataset(Recipe("npy", "noise", 7, num_subfolders_train=2, record_length_bytes=4), tmp_path / "g")
    for source in (generated, tree("0/a.jpg", "0/b.jpg", "0/c.jpg", "0/d.jpg", "1/e.jpg", "1/f.jpg")):
        lines = inspect_dataset(open_index(source).first_files(5)).lines()
        assert "2 (0, 1), 1 to 4 files each" in "".join(lines)


def test_chunked_arrays_and_a_damaged_chunk(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        frames = file.create_dataset("frames", data=np.ones((6, 8, 9), np.uint32), chunks=(2, 8, 9), compression="gzip")
        last = frames.id.get_chunk_info(2).byte_offset
    found = rows(tmp_path)
    assert (found["Samples"], found["Key"]) == ("6 (6 a file)", "frames")
    assert (found["Shapes"], found["Types"]) == ("8 x 9", "uint32")
    assert (found["Chunking"], found["Filters"]) == ("2 x 8 x 9", "deflate")
    assert failing_files(open_index(tmp_path)) == []
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(last)
        file.write(b"junk")
    (message,) = failing_files(open_index(tmp_path))
    assert "a.h5" in message


def test_failing_files_are_listed_in_order_on_every_rank(tree, on_ranks):
    root = tree("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    index = open_index(root)
    (root / "b.jpg").write_bytes((root / "b.jpg").read_bytes()[:-30])
    (root / "c.jpg").unlink()
    for messages in on_ranks(2, lambda group: failing_files(index, group)):
        assert len(messages) == 2 and "b.jpg" in messages[0] and "c.jpg" in messages[1]
    assert inspect_dataset(index).lines()[-1].split()[:2] == ["Failing", "2"]


def test_the_stored_bytes_of_a_generated_dataset_follow_its_files(tmp_path, monkeypatch):
    folder = ensure_dataset(Recipe("npy", "noise", 3, record_length_bytes=4), tmp_path)
    files = sorted(tmp_path.rglob("*.npy"))
    before = sum(file.stat().st_size for file in files)
    assert rows(folder)["Stored"] == f"{before} B"
    files[1].write_bytes(files[1].read_bytes()[:-30])
    assert rows(folder)["Stored"] == f"{before - 30} B, but {before} B when generated"
    monkeypatch.setattr(inspection, "MAX_FILES_SIZED", 2)
    assert rows(folder)["Stored"] == f"{before} B when generated"


def test_many_images_in_a_file(tmp_path):
    images = [encoded_image("PNG", size=(side, side))[0] for side in (6, 7, 8)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("images", (3,), h5py.vlen_dtype(np.uint8))
        for number, image in enumerate([*images[:2], images[2][:-20]]):
            stored[number] = np.frombuffer(image, np.uint8)
    assert rows(tmp_path)["Shapes"] == "6 x 6 x 3 [the first sample of each file]"
    assert "a.h5, sample 2 is damaged" in failing_files(open_index(tmp_path))[0]
