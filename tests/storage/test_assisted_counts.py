"""What Python reads for the engine is counted and timed with the engine's own reads."""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of
from storage_helpers import pixels, write

from dlio_imagepipe.loaders.base import LATENCY_BUCKETS_PER_OCTAVE
from dlio_imagepipe.readers.base import Reader, Samples
from dlio_imagepipe.readers.hdf5.source import Source


def tally_of(name, source, **settings):
    with loader_of(name, source, **settings) as loader:
        epoch_of(loader)
        return loader.take_tally(), loader.bytes_counted


class RawReader(Reader):
    name, suffixes, one_sample_a_file = "raw", (".raw",), True

    def __init__(self, counted, options):
        super().__init__(options)
        self.counted = counted

    @contextmanager
    def open(self, path, opener, layout):
        with opener(path) if self.counted else open(path, "rb") as file:
            yield lambda first, count: Samples(np.frombuffer(file.read(), np.uint8)[np.newaxis])


def test_gzip_records_are_counted_at_the_reads(tmp_path):
    path = write(tmp_path, "gzip tfrecord", "a", pixels(8, 64))
    tally, counted = tally_of("native", path, access="sequential")
    assert (counted, tally.opens, tally.open_latency.sum()) == ("reads", 1, 1)
    assert tally.bytes_read == tally_of("python", path, access="sequential")[0].bytes_read >= path.stat().st_size
    assert tally.reads == tally.read_latency.sum() > 0 and tally.io_seconds > 0


@pytest.mark.parametrize("counted", [True, False])
def test_a_plug_in_is_counted_only_if_it_uses_the_opener(counted, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.raw").write_bytes(bytes(100))
    tally, how = tally_of("native", tmp_path, reader=partial(RawReader, counted))
    assert (how, tally.bytes_read, tally.opens) == (("reads", 300, 3) if counted else ("rchar", None, None))
    assert (tally.io_seconds is not None) == counted


def test_the_engine_counts_its_reads_of_files_that_h5py_locates(tmp_path):
    for name in "abc":
        write(tmp_path, "hdf5", name, pixels(1) > 9)  # the engine does not parse enumerations
    tally, counted = tally_of("native", tmp_path, options={"sample_axis": None})
    assert (counted, tally.bytes_read, tally.opens, tally.reads) == ("rchar", None, 9, 6)


@pytest.mark.parametrize("name", ["native", "python"])
def test_slow_reads_by_h5py_show_and_never_overlap(name, tmp_path, monkeypatch):
    read = Source.read
    monkeypatch.setattr(Source, "read", lambda *arguments: time.sleep(0.02) or read(*arguments))
    write(tmp_path, "szip hdf5", "a", pixels(8))
    began = time.monotonic()
    tally, counted = tally_of(name, tmp_path, batch_size=1, cores=4)
    assert counted == "rchar" and 8 * 0.02 <= tally.io_seconds <= time.monotonic() - began
    assert tally.read_latency[int(LATENCY_BUCKETS_PER_OCTAVE * np.log2(0.02e9)) :].sum() == 8


def test_a_mixed_dataset_has_the_reads_of_both(tmp_path):
    write(tmp_path, "hdf5", "a", pixels(3))
    write(tmp_path, "szip hdf5", "b", pixels(2))
    tally, counted = tally_of("native", tmp_path, batch_size=1)
    assert (counted, tally.reads, tally.read_latency.sum()) == ("rchar", 5, 5)
