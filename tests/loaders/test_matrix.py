"""Formats x loaders x access orders: one plan, and the values that the files were written with."""

import numpy as np
import pytest
from backend_helpers import (
    FRAMEWORKS,
    LOADERS,
    PLAN,
    SAMPLES,
    WRITERS,
    assert_close,
    assert_follows_the_plan,
    epoch_of,
    loader_of,
    read,
    tags,
    write_arrays,
    write_tfrecords,
)

ACCESSES = ("random", "sequential")


@pytest.mark.slow
@pytest.mark.parametrize("access", ACCESSES)
@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("format", WRITERS)
def test_every_format_on_every_loader(format, name, access, tmp_path):
    samples, labels = WRITERS[format](tmp_path)
    assert_follows_the_plan(name, tmp_path, samples, labels, most=int(format == "jpeg"), access=access)


@pytest.mark.parametrize("options", [{}, {"sample_axis": None}])
def test_dali_reads_npy_files_of_one_sample_itself(options, tmp_path):
    samples, labels = write_arrays(tmp_path, "npy", counts=[1] * SAMPLES)
    samples = [sample[np.newaxis] for sample in samples] if options else samples
    assert assert_follows_the_plan("dali", tmp_path, samples, labels, options=options).route == "DALI: readers.numpy"


def test_dali_reads_tfrecords_itself_only_without_checksums(tmp_path):
    samples, labels = write_tfrecords(tmp_path)
    own = assert_follows_the_plan("dali", tmp_path, samples, labels, access="sequential", options={"checksum": False})
    assert "DALI: readers.tfrecord" in own.route and own.bytes_counted == "rchar"
    with loader_of("dali", tmp_path, access="sequential") as checking:
        assert "external_source" in checking.route and "skips checksums" in checking.route
        assert checking.bytes_counted == "reads"


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("checksum", [False, True])
@pytest.mark.parametrize("format", WRITERS)
def test_bytes_only(format, checksum, name, tmp_path):
    WRITERS[format](tmp_path)
    settings = {**PLAN, "access": "sequential", "decode": False, "handed_bytes": 50, "options": {"checksum": checksum}}
    with loader_of(name, tmp_path, **settings) as loader:
        found = epoch_of(loader)
    expected = read("native", tmp_path, **settings)
    assert tags(found) == tags(expected)
    for batch, other in zip(found, expected, strict=True):
        assert (batch.data.shape, batch.data.dtype) == ((len(batch.ids), 50), np.uint8)
        if format in ("jpeg", "png"):
            assert_close(batch.data, other.data)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_samples_of_one_number(name, tmp_path):
    samples, labels = write_arrays(tmp_path, "hdf5", shape=())
    assert_follows_the_plan(name, tmp_path, [np.asarray(each) for each in samples], labels, access="sequential")
