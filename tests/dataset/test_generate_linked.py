"""Master files with linked data files, and the compressions of detectors, as the generator writes them."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import ConfigError
from dlio_imagepipe.dataset.generate.content import content_of
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset, estimated_bytes
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.manifest import MANIFEST_NAME, read_manifest, write_unfinished
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions

pytest.importorskip("hdf5plugin")

CODES = {"lzf": 32000, "lz4": 32004, "zstd": 32015, "blosc": 32001}
CODES |= dict.fromkeys(["bitshuffle", "bitshuffle_lz4", "bitshuffle_zstd"], 32008)


def recipe_of(compression="bitshuffle_lz4", samples=5, side=24):
    write = WriteOptions(compression, samples_per_data_file=2)
    return Recipe(
        "hdf5", "counts", 2, 0, samples, 2, record_dims=(side, side), record_element_type="uint32", write=write
    )


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.hdf5")}


@pytest.mark.slow
@pytest.mark.parametrize(("compression", "samples"), [*((name, 5) for name in CODES), ("zstd", 1)])
def test_h5py_and_the_engine_read_what_was_generated(compression, samples, tmp_path):
    recipe = recipe_of(compression, samples)
    folder = ensure_dataset(recipe, tmp_path)
    frames = [content_of(recipe).sample(key, 0) for key in range(2 * samples)]
    with h5py.File(tmp_path / "train/0/img_0_of_2.hdf5") as master:
        parts = list(master["entry/data"].values())
        assert np.array_equal(np.concatenate(parts), frames[:samples]) and len(parts) == -(-samples // 2)
        assert parts[0].id.get_create_plist().get_filter(0)[0] == CODES[compression]
    with ImagePipe(folder, 2 * samples, shuffle=False) as pipe:
        (batch,) = pipe.epoch(0)
        assert pipe._loader.route == "the engine reads and decodes"
    assert np.array_equal(batch.data, frames) and batch.labels.tolist() == [0] * samples + [1] * samples
    index, files = open_index(folder), contents(folder)
    assert index.touched_count == len(files) and not index.guesses
    assert index.stored_bytes == read_manifest(folder).stored_bytes["train"] == sum(map(len, files.values()))


def test_a_resumed_run_gives_the_same_bytes_and_sizes(tmp_path):
    recipe = recipe_of()
    folder = ensure_dataset(recipe, tmp_path)
    files, stored = contents(folder), read_manifest(folder).stored_bytes
    (tmp_path / MANIFEST_NAME).unlink()
    write_unfinished(folder, recipe)
    (tmp_path / "train/1/img_1_of_2.hdf5").unlink()
    (tmp_path / "train/1/img_1_of_2_data_000002.hdf5").write_bytes(b"cut")
    assert contents(ensure_dataset(recipe, tmp_path)) == files and read_manifest(folder).stored_bytes == stored


@pytest.mark.parametrize("compression", ["lz4", "bitshuffle_lz4"])
def test_the_estimate_is_near(compression, tmp_path):
    recipe = recipe_of(compression, 4, 400)
    stored = read_manifest(ensure_dataset(recipe, tmp_path)).stored_bytes["train"]
    assert estimated_bytes(recipe) == pytest.approx(stored, rel=0.05)


@pytest.mark.parametrize(("compression", "words"), [("zstd", "compression=zstd"), ("gzip", "cannot link")])
def test_other_formats_refuse(compression, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        ensure_dataset(replace(recipe_of(compression), format="npz"), tmp_path)
    assert not list(tmp_path.iterdir())
