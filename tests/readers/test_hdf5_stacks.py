"""DLIO's num_dset_per_record: a sample has a part in each of several HDF5 datasets."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, epoch_of, loader_of, read
from files import numbers
from launch import run_command
from reading import assert_same

from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions, WriteOptions

STORAGES = [{}, {"chunks": (2, 3, 4)}, {"chunks": (2, 3, 4), "compression": "gzip"}]


def write(path, storages, count=5):
    samples = numbers((count, len(storages), 4, 6), "u2")
    with h5py.File(path, "w", libver="latest") as file:
        for number, storage in enumerate(storages):
            file.create_dataset(f"records_{number}", data=samples[:, number], **storage)
        file["labels"] = np.arange(count)
    return list(samples)


def recipe(parts, dims, per_file=3, **write):
    options = WriteOptions(dlio_layout=True, num_dset_per_record=parts, **write)
    return Recipe("hdf5", "noise", 2, num_samples_per_file=per_file, record_dims=dims, write=options)


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_gives_all_parts(loader, tmp_path):
    samples = write(tmp_path / "a.hdf5", [{}] * 12)
    assert_same(by_id(batches := read(loader, tmp_path)), samples)
    assert all((batch.ids == batch.labels).all() for batch in batches)


@pytest.mark.parametrize("first", STORAGES)
@pytest.mark.parametrize("second", STORAGES)
def test_the_engine_reads_parts_that_are_stored_alike(first, second, tmp_path):
    samples = write(tmp_path / "a.hdf5", [first, second, first])
    assert bool(open_index(tmp_path).library_reasons) == (first != second)
    assert_same(by_id(read("native", tmp_path)), samples)


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize(("key", "parts"), [("records_{0..2}", 3), ("records_{0..1}", 2), ("records_0", 1)])
def test_the_named_parts_are_read_once(key, parts, decode, tmp_path):
    write(tmp_path / "a.hdf5", [{}] * 3)
    index = open_index(tmp_path, options=ReadOptions(key))
    assert (index.sample_bytes, index.guesses) == (5 * parts * 48, ())
    with loader_of("native", tmp_path, options={"key": key}, decode=decode, access="sequential") as loader:
        epoch_of(loader)
        assert loader.take_tally().bytes_read == 5 * parts * 48


def test_parts_that_were_not_asked_for_get_a_warning(tmp_path):
    write(tmp_path / "a.hdf5", [{}] * 3)
    assert "num_dset_per_record=3" in open_index(tmp_path).guesses[0]


def test_missing_and_unlike_parts_are_named(tmp_path):
    write(tmp_path / "a.hdf5", [{}] * 2)
    with pytest.raises(DataError, match=r"a\.hdf5 has no 'records_2'"):
        open_index(tmp_path, options=ReadOptions("records_{0..999999999}"))
    with pytest.raises(DataError, match="sample_axis"):
        open_index(tmp_path, options=ReadOptions(sample_axis=1))
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        file["records_2"] = np.zeros((5, 4))
    with pytest.raises(DataError, match=r"cannot be stacked.*records_2"):
        open_index(tmp_path)


@pytest.mark.parametrize("per_file", [1, 3])
@pytest.mark.parametrize(("dims", "part"), [((6, 4, 5), (2, 4, 5)), ((3, 4, 5), (4, 5)), ((3,), ())])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.slow
def test_generated_parts_divide_the_first_side(per_file, dims, part, compression, tmp_path):
    whole = by_id(read("python", ensure_dataset(recipe(1, dims, per_file), tmp_path / "whole")))
    folder = ensure_dataset(recipe(3, dims, per_file, compression=compression), tmp_path / "parts")
    with h5py.File(Path(folder, "train/img_0_of_2.hdf5")) as file:
        shapes = {name: dataset.shape[1:] for name, dataset in file.items()}
    assert shapes == {"labels": (), "records_0": part, "records_1": part, "records_2": part}
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, folder)), [sample.reshape(3, *part) for sample in whole])


@pytest.mark.parametrize("dims", [(4, 6), (1,)])
def test_a_side_that_cannot_be_divided_is_refused(dims, tmp_path):
    with pytest.raises(ConfigError, match="multiple of 3"):
        ensure_dataset(recipe(3, dims), tmp_path)


def test_on_s3(s3, tmp_path):
    expected = by_id(read("python", ensure_dataset(recipe(2, (4, 8)), tmp_path)))
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, ensure_dataset(recipe(2, (4, 8)), s3))), expected)


@pytest.mark.slow
def test_dlios_key_through_the_command(tmp_path):
    (tmp_path / "workload").mkdir()
    (tmp_path / "workload/parts.yaml").write_text(
        "framework: pytorch\nworkflow: {generate_data: true}\nreader: {batch_size: 2, data_loader: native}\n"
        "dataset: {format: hdf5, data_folder: made, num_files_train: 2, num_samples_per_file: 4,\n"
        "  record_dims: [3, 8, 8], hdf5: {num_dset_per_record: 3, chunk_dims: [2, 4, 4]}}\n"
    )
    done = run_command("--config-dir", tmp_path, "workload=parts", "output=out", cwd=tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    with h5py.File(tmp_path / "made/train/img_0_of_2.hdf5") as file:
        assert (file["records_2"].shape, file["records_2"].chunks) == ((4, 8, 8), (2, 4, 4))
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["dataset"]["needed_bytes_per_sample"] == 3 * 64
