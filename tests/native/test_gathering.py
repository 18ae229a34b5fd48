"""Cached arrays in random order, which the engine reads straight into their batches once many reads were quick."""

import os

import h5py
import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of, tags
from library_helpers import numbered_files

from dlio_imagepipe import DataError

SHAPE = (4, 6)


def _hdf5(path, samples, labels, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=samples, **storage)
        file["y"] = labels


# Each is a rare file among contiguous ones, so that gathering is under way when its samples come.
STORAGES = {
    "contiguous": lambda samples: (samples, {}),
    "chunks of several samples": lambda samples: (samples, {"chunks": (3, *SHAPE)}),
    "chunks within a sample": lambda samples: (samples, {"chunks": (1, 2, 3)}),
    "compressed": lambda samples: (samples, {"compression": "gzip"}),
    "big-endian": lambda samples: (samples.astype(">i4"), {}),
    "read by h5py": lambda samples: (samples, {"scaleoffset": 0}),
}


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("batch_size", "shards", "start_step"), [(1, 1, 0), (37, 2, 3)])
@pytest.mark.slow
def test_samples_and_labels_follow_the_plan(storage, batch_size, shards, start_step, tmp_path):
    random = np.random.default_rng(0)
    samples, labels = random.integers(1 << 20, size=(1500, *SHAPE), dtype=np.int32), random.integers(99, size=1500)
    _hdf5(tmp_path / "a.h5", samples[:900], labels[:900])
    stored, settings = STORAGES[storage](samples[900:907])
    _hdf5(tmp_path / "b.h5", stored, labels[900:907], **settings)
    _hdf5(tmp_path / "c.h5", samples[907:], labels[907:])
    options = {"key": "x", "label_key": "y"}
    with loader_of("native", tmp_path, batch_size, options=options, shards=shards, cores=4) as loader:
        batches = epoch_of(loader, 1, start_step)
    with loader_of("synthetic", tmp_path, batch_size, options=options, shards=shards) as loader:
        assert [ids for ids, _ in tags(batches)] == [ids for ids, _ in tags(epoch_of(loader, 1, start_step))]
    ids = np.concatenate([batch.ids for batch in batches])
    np.testing.assert_array_equal(np.concatenate([batch.data for batch in batches]), samples[ids])
    np.testing.assert_array_equal(np.concatenate([batch.labels for batch in batches]), labels[ids])


def test_each_sample_is_one_counted_read(tmp_path):
    with loader_of("native", numbered_files(tmp_path, [3000, 2000], SHAPE), 64, cores=2, trace=True) as loader:
        epoch_of(loader)
        tally = loader.take_tally()
    assert (tally.opens, tally.reads) == (2, 5000)
    assert tally.bytes_read == tally.decoded_bytes == 5000 * 4 * np.prod(SHAPE)
    assert sum(phase == "read" for phase, *_ in tally.trace) == 5000


def test_a_file_that_has_changed_is_named_or_skipped(tmp_path):
    numbered_files(tmp_path, [2000, 3, 2000], SHAPE)
    with loader_of("native", tmp_path, 16) as stopping, loader_of("native", tmp_path, 16, on_error="skip") as skipping:
        os.truncate(tmp_path / "part001.npy", 130)
        with pytest.raises(DataError, match=r"part001\.npy.*has changed"):
            epoch_of(stopping)
        batches = epoch_of(skipping)
        assert skipping.take_tally().skipped_count == 3
    ids = np.concatenate([batch.ids for batch in batches])
    assert sorted(ids) == [*range(2000), *[2003] * 3, *range(2003, 4003)]
    assert (ids == np.concatenate([batch.data for batch in batches]).T).all()
