"""The product on a store with no folders, renames or locks, against the same work on a disk."""

import errno
import json
import os

import numpy as np
import pytest
from backend_helpers import require
from memory_storage import MemoryStorage

from dlio_imagepipe import ImagePipe, run_benchmark, storage
from dlio_imagepipe.checkpoint.checkpointer import checkpoint_only
from dlio_imagepipe.config.schema import Checkpoint, Model
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.manifest import MANIFEST_NAME
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.readers.base import WriteOptions

URL = "memory://bucket/data"


@pytest.fixture
def store(monkeypatch, tmp_path):
    """A URL that is taken for a relative path would leave a folder in the working directory."""
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setitem(storage._stores, "memory", MemoryStorage())
    yield storage.storage_for(URL)
    assert not os.listdir(empty)


def recipe_of(format, **write):
    samples = 1 if format in ("jpeg", "png") else 3
    return Recipe(format, "photo", 6, 2, samples, 2, record_dims=(16, 16), write=WriteOptions(**write))


def epoch(source, loader="python", **arguments):
    with ImagePipe(source, 2, loader=loader, **arguments) as pipe:
        batches = [[np.array(batch.data), np.array(batch.labels)] for batch in pipe.epoch(0)]
    assert batches
    return batches


RECIPES = {format: recipe_of(format) for format in ("jpeg", "png", "npy", "npz", "hdf5", "tfrecord")}
RECIPES["hdf5-gzip"] = recipe_of("hdf5", compression="gzip")
RECIPES["tfrecord-idx"] = recipe_of("tfrecord", dlio_layout=True)


@pytest.mark.filterwarnings("ignore:.*is read as 3 samples")
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.slow
def test_generating_indexing_and_reading_give_what_a_disk_gives(store, tmp_path, recipe):
    disk = tmp_path / "data"
    assert ensure_dataset(recipe, URL) == URL and ensure_dataset(recipe, disk) == str(disk)
    assert store.published[-1] == f"{URL}/{MANIFEST_NAME}"
    files = {f"{URL}/{path.relative_to(disk)}": path for path in disk.rglob("*") if path.is_file()}
    assert store.objects.keys() == files.keys()
    assert all(store.objects[url][0] == files[url].read_bytes() for url in store.published[1:-1])
    published = len(store.published)
    assert ensure_dataset(recipe, URL) == URL and len(store.published) == published

    np.testing.assert_equal(epoch(URL), epoch(disk))
    store.remove(f"{URL}/{MANIFEST_NAME}")  # now the files are listed, as a user's own are
    (disk / MANIFEST_NAME).unlink()
    np.testing.assert_equal(epoch(URL), epoch(disk))


def test_an_interrupted_generation_is_refused_and_then_resumes(store, monkeypatch):
    publish = store.publish

    def until_full(path):
        if len(store.published) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return publish(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="generation resumes"):
        patch.setattr(store, "publish", until_full)
        ensure_dataset(RECIPES["png"], URL, threads=1)
    with pytest.raises(DataError, match="unfinished"):
        epoch(URL)
    ensure_dataset(RECIPES["png"], URL)
    pictures = [path for path in store.published if path.endswith(".png")]
    assert len(pictures) == len(set(pictures)) == 8 and len(epoch(URL)) == 3


def test_an_object_that_is_added_later_is_found(store):
    for number in range(6):
        with store.publish(f"{URL}/{number}.npy") as file:
            np.save(file, np.full((2, 4), number))
        assert len(epoch(URL, sample_axis=0)) == number + 1


def test_a_list_of_urls_and_a_label_file(store):
    for number in range(2):
        with store.publish(f"{URL}/{number}.npy") as file:
            np.save(file, np.full((4, 4), number))
    with store.publish("memory://bucket/labels.csv") as file:
        file.write(b"0.npy,5\n1.npy,7\n")
    arguments = {"sample_axis": None, "shuffle": False, "label_file": "memory://bucket/labels.csv"}
    [(data, labels)] = epoch([f"{URL}/0.npy", f"{URL}/1.npy"], **arguments)
    assert (data[:, 0, 0].tolist(), labels.tolist()) == ([0, 1], [5, 7])


@pytest.mark.parametrize("loader", ["pytorch", "tensorflow"])
def test_other_loaders_read_through_the_store_too(store, loader):
    require(loader)
    ensure_dataset(RECIPES["png"], URL)
    np.testing.assert_equal(epoch(URL, loader, threads=1), epoch(URL))


def test_the_engine_refuses_a_store_that_it_cannot_read(store):
    ensure_dataset(RECIPES["png"], URL)
    with pytest.raises(ConfigError, match="python"), ImagePipe(URL, 2, loader="native") as pipe:
        next(iter(pipe.epoch(0)))


def test_checkpoints_are_kept_recovered_by_a_later_job_and_removed(store):
    def run(**settings):
        return checkpoint_only(
            Checkpoint(checkpoint_folder=URL, **settings), Model(model_size_bytes=5_000_000), World()
        )

    run(num_checkpoints_write=2, num_checkpoints_read=1)
    assert len(store.published) == 2 and not store.objects
    run(num_checkpoints_write=3, keep_files=True)
    names = sorted(map(os.path.basename, store.objects))
    assert names == [*(f"checkpoint-{number}-rank0.ckpt" for number in (1, 2, 3)), "checkpoints.json"]
    section = run(num_checkpoints_write=0, num_checkpoints_read=3)
    assert (section.reads, section.file_system, section.cache) == (3, "memory", "unknown")


@pytest.mark.slow
def test_the_benchmark_runs_and_does_not_guess_the_cache_state(store, tmp_path):
    settings = {
        "dataset.data_folder": URL,
        "dataset.num_files_train": 8,
        "dataset.num_files_eval": 0,
        "dataset.num_subfolders_train": 2,
        "reader.batch_size": 2,
        "reader.cache": "evict",
        "train.epochs": 1,
        "train.computation_time": 0.001,
        "workflow.checkpoint": True,
        "checkpoint.checkpoint_folder": "memory://bucket/checkpoints",
        "model.model_size_bytes": 1000,
    }
    arguments = [f"workload.{key}={value}" for key, value in settings.items()]
    run_benchmark(["workload=resnet50", "loader=python", f"output={tmp_path / 'out'}", *arguments])
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    [only] = summary["per_epoch"]
    assert only["bytes_read"] == sum(len(one[0]) for path, one in store.objects.items() if "/train/" in path)
    assert (only["cache"], summary["dataset"]["file_system"]["type"]) == ("unknown", "memory")
    assert summary["checkpoint"]["writes"] == 1
    again = ["workload=resnet50", "loader=python", f"output={tmp_path / 'again'}", f"data={URL}", *arguments[4:8]]
    assert run_benchmark(again).dataset.file_system["type"] == "memory"


def test_a_file_of_the_group_storage_puts_its_store_to_use(tmp_path, monkeypatch):
    store, callers = MemoryStorage(), storage.stores_in_use()
    monkeypatch.setattr("memory_storage.MemoryStorage", lambda: store)
    (tmp_path / "conf" / "storage").mkdir(parents=True)
    (tmp_path / "conf" / "storage" / "memory.yaml").write_text("_target_: memory_storage.MemoryStorage\n")
    dataset = [f"workload.dataset.{one}" for one in (f"data_folder={URL}", "num_files_train=8", "num_files_eval=0")]
    run_benchmark(
        ["--config-dir", str(tmp_path / "conf"), "storage=memory", "task=generate", "workload=resnet50", *dataset]
    )
    assert store.published[-1] == f"{URL}/{MANIFEST_NAME}"
    assert storage.stores_in_use() == callers
