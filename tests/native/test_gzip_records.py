"""Gzipped TFRecord files in the engine."""

import gzip
from contextlib import closing

import numpy as np
import pytest
from files import example, frame

from dlio_imagepipe import DataError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.readers import layout

VALUES = np.random.default_rng(0).integers(128, 144, (24, 200_000), np.uint8)


def frames(numbers):
    return b"".join(frame(example({"x": VALUES[number].tobytes(), "label": number})) for number in numbers)


@pytest.fixture(scope="module")
def stored():
    """Members that end inside records, an empty one, and padding."""
    plain = frames(range(len(VALUES)))
    return b"".join(gzip.compress(part, 1) for part in (plain[:5], b"", plain[5:999_999], plain[999_999:])) + bytes(9)


def run(index, **settings):
    with closing(make_loader("native", Job(index, 1, **settings))) as loader:
        batches = list(loader.stream(0, 0))
        assert loader.route.startswith("the engine") and ";" not in loader.route
        tally = loader.take_tally()
    assert sorted(batch.ids[0] for batch in batches) == list(range(index.sample_count))
    for batch in batches if settings.get("decode", True) else ():
        assert np.array_equal(batch.data, VALUES[batch.ids]) and batch.labels == batch.ids
    return tally


@pytest.mark.parametrize("settings", [{}, {"direct": True}, {"decode": False}])
@pytest.mark.slow
def test_a_file_is_read_once_in_sequence(stored, settings, tmp_path):
    (tmp_path / "a.tfrecord.gz").write_bytes(stored)
    assert run(open_index(tmp_path, cache=False), access="sequential", **settings).bytes_read == len(stored)


@pytest.mark.slow
def test_random_access_goes_on_from_earlier_reads(stored, tmp_path):
    (tmp_path / "a.tfrecord.gz").write_bytes(stored)
    tally = run(open_index(tmp_path, cache=False), access="random", read_threads=1)
    assert tally.bytes_read < len(stored) + len(VALUES) * (1 << 20) * 1.1


def test_a_large_file_is_read_in_units(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_GZIP_UNIT_BYTES", 1 << 20)
    monkeypatch.setattr(layout, "_UNIT_BYTES", 1 << 20)
    (tmp_path / "a.tfrecord.gz").write_bytes(stored)
    index = open_index(tmp_path, cache=False)
    assert layout.unit_samples(index.layout(0)) == 5
    run(index, access="sequential")


@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize("damage", ["cut", "data", "checksum"])
@pytest.mark.slow
def test_damage_is_refused(stored, access, damage, tmp_path):
    (path := tmp_path / "a.tfrecord.gz").write_bytes(stored)
    index = open_index(tmp_path, cache=False)
    object.__setattr__(index, "file_stamps", None)
    at = {"cut": 0, "data": len(stored) // 2, "checksum": len(stored) - 16}[damage]
    path.write_bytes(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] if at else stored[:-5000])
    with pytest.raises(DataError, match=r"a\.tfrecord\.gz.*(gzip data is damaged|checksum)"):
        run(index, access=access)


def test_files_of_one_record(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.tfrecord").write_bytes((gzip.compress if number != 1 else bytes)(frames([number])))
    index = open_index(tmp_path, one_sample_a_file=True, cache=False)
    assert run(index).opens == 3
    (tmp_path / "2.tfrecord").write_bytes(gzip.compress(frames([2, 3])))
    with pytest.raises(DataError, match=r"2\.tfrecord.*more records"):
        run(index)
