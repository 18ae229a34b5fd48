import errno
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset, estimated_bytes, find_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.manifest import MANIFEST_NAME, read_manifest, write_manifest
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers import FORMATS, reader_class
from dlio_imagepipe.readers.base import WriteOptions
from dlio_imagepipe.readers.npy import NpyReader

SMALL = Recipe("npy", "counts", 7, 2, 3, 3, record_length_bytes=1024, record_element_type="uint32")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_the_same_bytes_for_any_ranks_and_threads(tmp_path, on_ranks, format):
    recipe = Recipe(format, "noise", 5, 2, 1, 2, 0, 4000, 500, write=WriteOptions(dlio_layout=True))
    alone = contents(ensure_dataset(recipe, tmp_path / "alone", threads=1))
    on_ranks(3, lambda group: ensure_dataset(recipe, tmp_path / "ranks", group=group, threads=2))
    assert contents(tmp_path / "ranks") == alone
    assert len(alone) == 7 * (1 + len(recipe.side_files("train")))
    samples = {data for name, data in alone.items() if not name.endswith(".idx")}
    reseeded = contents(ensure_dataset(replace(recipe, seed=1), tmp_path / "reseeded"))
    assert len(samples) == 7 and not samples & set(reseeded.values())


def test_it_says_first_what_it_writes_and_writes_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said, steps = [], []
    assert find_dataset(SMALL, None) is None
    folder = ensure_dataset(
        SMALL, None, say=lambda line: said.append((line, os.listdir())), progress=lambda *step: steps.append(step)
    )
    assert Path(folder).parent == tmp_path / "data" and steps[-1] == (9, 9)
    assert folder in said[0][0] and "27.6 kB" in said[0][0] and said[0][1] == []
    assert sorted(os.listdir(folder)) == [MANIFEST_NAME, "train", "valid"]
    assert find_dataset(replace(SMALL, record_length_bytes=1024.0), None) == folder
    assert ensure_dataset(SMALL, None, say=pytest.fail) == folder


def test_the_manifest_agrees_with_a_scan(tmp_path):
    ensure_dataset(SMALL, tmp_path)
    told = open_index(tmp_path)
    assert told.generated_at == pytest.approx(time.time(), abs=600)
    assert open_index(told.path(0)).reader.spec.shape == told.reader.spec.shape == (16, 16)
    assert open_index(tmp_path / "valid").sample_count == 6
    (tmp_path / MANIFEST_NAME).unlink()
    found = open_index(tmp_path)
    assert [told.names[file] for file in range(7)] == [found.names[file] for file in range(7)]
    assert (told.classes, told.stored_bytes) == (found.classes, found.stored_bytes)


def test_labels_stay_with_their_samples_when_a_damaged_file_is_left_out(tmp_path):
    whole = open_index(ensure_dataset(SMALL, tmp_path))
    Path(whole.path(1)).write_bytes(b"junk")
    labels = whole.sample_labels.tolist()
    assert open_index(tmp_path, skip_damaged=True).sample_labels.tolist() == labels[:3] + labels[6:]


def test_fifty_million_files_are_neither_listed_nor_opened(tmp_path, monkeypatch):
    recipe = replace(SMALL, num_samples_per_file=1)
    ensure_dataset(recipe, tmp_path)
    recipe = replace(recipe, num_files_train=50_000_000)
    write_manifest(tmp_path, replace(read_manifest(tmp_path), recipe=recipe))
    with pytest.raises(DataError, match="is gone"):
        open_index(tmp_path)
    for position in (0, 49_999_999):
        (tmp_path / "train" / recipe.names("train")[position]).touch()
    index = open_index(tmp_path)
    assert (index.sample_count, index.layouts, index.reader.spec.shape) == (50_000_000, None, (16, 16))


def test_another_recipe_goes_beside_the_first(tmp_path):
    before, said = contents(ensure_dataset(SMALL, tmp_path)), []
    other = replace(SMALL, format="npz")
    folder = ensure_dataset(other, tmp_path, say=said.append)
    assert Path(folder).parent == tmp_path and "other settings" in said[0] and find_dataset(other, tmp_path) == folder
    assert before.items() <= contents(tmp_path).items() and open_index(tmp_path).reader.name == "npy"


def test_a_users_files_are_left_alone(tree):
    root = tree("train/cat/a.jpg")
    before = contents(root)
    with pytest.raises(DataError, match="give data="):
        ensure_dataset(SMALL, root)
    assert contents(root) == before


@pytest.mark.parametrize(("short", "message"), [("f_bavail", "needs 46.1 kB.*has 4.1 kB"), ("f_favail", "9 inodes")])
def test_room_is_checked_first(tmp_path, monkeypatch, short, message):
    status = {"f_frsize": 4096, "f_blocks": 999, "f_bavail": 999, "f_files": 999, "f_favail": 999, short: 1}
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=0, **status))
    with pytest.raises(DataError, match=message):
        ensure_dataset(SMALL, tmp_path / "new")
    assert not os.listdir(tmp_path)


def test_a_full_disk_ends_all_ranks_and_the_next_run_resumes(tmp_path, monkeypatch, on_ranks):
    write = NpyReader.write

    def fill_up(self, file, *rest):
        write(self, file, *rest)
        if "img_4_" in file.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    def fails(group):
        with pytest.raises(OSError, match=r"is full.*img_4_"):
            ensure_dataset(SMALL, tmp_path / "cut", group=group)

    with monkeypatch.context() as patch:
        patch.setattr(NpyReader, "write", fill_up)
        on_ranks(2, fails)
    assert find_dataset(SMALL, tmp_path / "cut") is None
    for source in (tmp_path, tmp_path / "cut", tmp_path / "cut/train", tmp_path / "cut/train/0"):
        with pytest.raises(DataError, match="unfinished"):
            open_index(source)
    assert contents(ensure_dataset(SMALL, tmp_path / "cut")) == contents(ensure_dataset(SMALL, tmp_path / "whole"))


STUCK_JOB = f"""
import sys, time
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.recipe import Recipe, WriteOptions
from dlio_imagepipe.readers.npy import NpyReader
write = NpyReader.write
def stick(self, file, *rest):
    if "img_4_" in file.name:
        file.write(b"half")
        file.flush()
        time.sleep(600)
    write(self, file, *rest)
NpyReader.write = stick
ensure_dataset({SMALL!r}, sys.argv[1], threads=1)
"""


def test_a_second_job_is_refused_until_the_first_is_killed(tmp_path):
    folder = tmp_path / "shared"
    with subprocess.Popen([sys.executable, "-c", STUCK_JOB, folder]) as job:
        try:
            while not (list(folder.glob("train/*/.img_4_*")) and list(folder.glob("train/0/img_0_*"))):
                assert job.poll() is None
                time.sleep(0.02)
            assert (folder / ".dlio_imagepipe.lock").exists()  # a job of the first release looks for this name
            with pytest.raises(DataError, match=f"Another job .process {job.pid} "):
                ensure_dataset(SMALL, folder)
        finally:
            job.kill()
    assert contents(ensure_dataset(SMALL, folder)) == contents(ensure_dataset(SMALL, tmp_path / "whole"))
    resumed, whole = read_manifest(folder), read_manifest(tmp_path / "whole")
    assert resumed.stored_bytes == whole.stored_bytes and resumed.written_bytes < whole.written_bytes


def test_lost_files_are_made_again(tmp_path):
    before = contents(ensure_dataset(SMALL, tmp_path))
    os.unlink(open_index(tmp_path).path(0))
    assert contents(ensure_dataset(SMALL, tmp_path)) == before


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "Upgrade"), ({"recipe": 3}, "is damaged")])
def test_newer_and_damaged_manifests(tmp_path, change, message):
    path = Path(ensure_dataset(SMALL, tmp_path), MANIFEST_NAME)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(DataError, match=message):
        open_index(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"format": "jpeg"},
        {"format": "png", "content": "noise"},
        {"content": "photo"},
        {"num_files_train": 0},
        {"record_length_bytes": 0},
        {"record_length_bytes": 1e12},
        {"file_prefix": "a/b"},
        {"format": "hdf5", "write": WriteOptions(chunk_shape=(4,))},
    ],
)
def test_impossible_recipes_write_nothing(tmp_path, change):
    with pytest.raises(ConfigError):
        ensure_dataset(replace(SMALL, **change), tmp_path)
    assert not os.listdir(tmp_path)


def test_dlio_layout(tmp_path):
    recipe = Recipe("npz", "noise", 4, 2, 3, 2, 2, 900, write=WriteOptions(dlio_layout=True))
    with np.load(Path(ensure_dataset(recipe, tmp_path / "npz"), "train/1/img_3_of_4.npz")) as arrays:
        assert (arrays["x"].shape, arrays["y"].shape) == ((30, 30, 3), (3,))
    folder = Path(ensure_dataset(replace(recipe, format="tfrecord"), tmp_path / "tfrecord"))
    records = (folder / "valid/1/img_1_of_2.tfrecord").read_bytes()
    lines = np.loadtxt(folder / "index/valid/img_1_of_2.tfrecord.idx", int)
    assert len(lines) == 3 and lines[-1].sum() == len(records)
    assert all(int.from_bytes(records[start : start + 8], "little") + 16 == length for start, length in lines)


@pytest.mark.parametrize("dlio_layout", [False, True])
def test_only_dlios_layout_has_a_folder_for_an_empty_split(tmp_path, dlio_layout):
    recipe = Recipe("npy", "noise", 2, record_length_bytes=99, write=WriteOptions(dlio_layout=dlio_layout))
    assert Path(ensure_dataset(recipe, tmp_path), "valid").is_dir() == dlio_layout


def test_a_gzip_tfrecord_dataset_gets_the_reader_that_settling_chooses(tmp_path):
    ensure_dataset(Recipe("tfrecord", "noise", 2, record_length_bytes=99, write=WriteOptions("gzip")), tmp_path)
    index = open_index(tmp_path)
    assert type(index.reader) is type(reader_class("tfrecord")().infer_options(index.path(0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        *(Recipe(format, "photo", 20, record_length_bytes=20_000) for format in ("jpeg", "png", "npy")),
        Recipe("npz", "photo", 20, record_length_bytes=20_000, write=WriteOptions("gzip")),
        Recipe("hdf5", "counts", 1, 0, 4, 0, 0, 1 << 20, 0, (), "uint32", write=WriteOptions("gzip", 4, True)),
    ],
)
def test_the_estimate_is_near(tmp_path, recipe):
    assert open_index(ensure_dataset(recipe, tmp_path)).stored_bytes == pytest.approx(estimated_bytes(recipe), rel=0.15)


def test_class_folders_are_not_hidden_by_a_generated_train(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats" / "one.JPG").write_bytes(b"mine")
    with pytest.raises(DataError, match=r"one\.JPG.*data="):
        ensure_dataset(SMALL, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["cats"]
