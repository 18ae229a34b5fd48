"""Every kind of file through the engine's own parsers, and through the Python path beside it."""

import dataclasses
import os
import zlib
from contextlib import closing

import h5py
import numpy as np
import pytest
from files import BUILDERS, masked_crc32c, numbers
from hypothesis import given
from hypothesis import strategies as st
from library_helpers import batches, image_tree, joined, numbered_files
from reading import assert_same

from dlio_imagepipe import DataError, ImagePipe, _engine
from dlio_imagepipe import transforms as T
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job

both = pytest.mark.parametrize("loader", ["native", "python"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", BUILDERS)
def test_the_engine_gives_the_stored_values(tmp_path, kind):
    expected = BUILDERS[kind](tmp_path)
    alike = len({sample.shape for sample in expected.samples}) == 1
    for access in ("random", "sequential") if len(expected.samples) < 1000 else ("sequential",):
        steps = batches(expected.path, batch_size=7 if alike else 1, access=access, drop_last=False, **expected.options)
        order = np.argsort(joined(steps, "ids"))
        samples = [np.asarray(sample) for batch in steps for sample in batch.data]
        assert_same([samples[i] for i in order], expected.samples)
        if expected.labels is not None:
            assert joined(steps, "labels")[order].tolist() == expected.labels


@pytest.mark.slow
@both
@pytest.mark.parametrize("save", ["npy", "npz", "npz_compressed", "h5", "h5_szip"])
@pytest.mark.parametrize(("dtype", "order", "rows"), [("<u4", "C", 5), (">f8", "F", 5), ("<u4", "C", 400_000)])
def test_one_sample_files_are_parsed_when_due(tmp_path, loader, save, dtype, order, rows):
    samples = [np.asarray(numbers((rows, 3), dtype, seed), order=order) for seed in range(3)]
    for number, sample in enumerate(samples):
        path = tmp_path / f"{number}.{save.partition('_')[0]}"
        if save.startswith("h5"):
            with h5py.File(path, "w") as file:
                file.create_dataset("x", data=sample, compression="szip" if save == "h5_szip" else "gzip")
        else:
            {"npy": np.save, "npz": np.savez, "npz_compressed": np.savez_compressed}[save](path, sample)
    for checksum in (True, False):
        (batch,) = batches(tmp_path, batch_size=3, shuffle=False, sample_axis=None, loader=loader, checksum=checksum)
        assert batch.data.dtype.isnative
        assert np.array_equal(batch.data, samples)


@pytest.mark.slow
@both
@pytest.mark.parametrize("access", ["random", "sequential"])
def test_without_decoding_every_byte_is_fetched(tmp_path, loader, access):
    paths = image_tree(tmp_path / "images", 12)
    with ImagePipe(tmp_path / "images", 4, decode=False, loader=loader, access=access) as pipe:
        for batch in pipe.epoch(0):
            for head, sample_id in zip(batch.data, batch.ids, strict=True):
                assert head.tobytes() == paths[sample_id].read_bytes()[:4096].ljust(4096, b"\0")
        tally = pipe._loader.take_tally()
    assert (tally.bytes_read, tally.opens, tally.reads) == (sum(map(os.path.getsize, paths)), 12, 12)

    numbered_files(tmp_path / "arrays", [3, 3], (1500, 1500))
    with ImagePipe(tmp_path / "arrays", 2, decode=False, loader=loader, access=access) as pipe:
        assert [batch.data.shape for batch in pipe.epoch(0)] == [(2, 4096)] * 3
        assert pipe._loader.take_tally().bytes_read == 6 * 1500 * 1500 * 4


def test_a_chunk_is_read_once_in_sequence_and_once_a_sample_at_random(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", data=numbers((400, 10)), chunks=(50, 10), compression="gzip")
        stored = data.id.get_storage_size()
    for access, times in [("sequential", 1), ("random", 50)]:
        with ImagePipe(tmp_path, 8, access=access) as pipe:
            list(pipe.epoch(0))
            tally = pipe._loader.take_tally()
        assert (tally.bytes_read, tally.opens, tally.decoded_bytes) == (times * stored, 1, 400 * 40)


@both
def test_resuming_reads_nothing_earlier(tmp_path, loader):
    paths = image_tree(tmp_path, 20)
    with ImagePipe(tmp_path, 4, transforms=[T.Resize((8, 8))], loader=loader) as pipe:
        steps = list(pipe.epoch(1))
        for sample_id in joined(steps[:3], "ids"):
            paths[sample_id].write_bytes(b"")
        assert np.array_equal(joined(list(pipe.epoch(1, start_step=3)), "data"), joined(steps[3:], "data"))


@both
def test_samples_that_differ_are_named(tmp_path, loader):
    np.save(tmp_path / "a.npy", np.zeros((1, 3), "u2"))
    np.save(tmp_path / "b.npy", np.zeros((1, 4), "u2"))
    with pytest.raises(DataError, match="crop, a resize or batch size 1") as caught:
        batches(tmp_path, batch_size=2, loader=loader, on_error="skip")
    assert all(part in str(caught.value) for part in ("a.npy", "b.npy", "(3,)", "(4,)"))
    np.save(tmp_path / "b.npy", np.zeros((1, 3), "f4"))
    with pytest.raises(DataError, match=r"b\.npy.*float32"):
        batches(tmp_path, batch_size=1, loader=loader, sample_axis=None)


@given(st.integers(0, 20_000), st.integers(0, 7))
def test_checksums(size, offset):
    data = np.random.default_rng(size).bytes(size + offset)[offset:]
    assert _engine.crc32(data[size // 2 :], _engine.crc32(data[: size // 2])) == zlib.crc32(data)
    crc = _engine.crc32c(data)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert masked.to_bytes(4, "little") == masked_crc32c(data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for number, kind in enumerate(BUILDERS) if number % 3 == 0])
def test_direct_and_tiny_transfers_give_the_same_samples(tmp_path, kind):
    expected = BUILDERS[kind](tmp_path)
    with ImagePipe(expected.path, 1, access="sequential", shuffle=False, **expected.options) as pipe:
        job = dataclasses.replace(pipe._job, max_steps=20)
    variants = [dataclasses.replace(job, transfer_bytes=100)]
    if not expected.by_library:
        variants.append(dataclasses.replace(job, direct=True, transfer_bytes=5000))
    for variant in variants:
        with closing(make_loader("native", variant)) as loader:
            assert_same([np.asarray(batch.data[0]) for batch in loader.stream(0, 0)], expected.samples[:20])


def test_direct_reads_of_hdf5_files_that_are_located_when_due(tmp_path):
    samples = numbers((2, 70, 30))
    for name, sample, compression in zip("ab", samples, ("gzip", "szip"), strict=True):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=sample, compression=compression)
    with ImagePipe(tmp_path, 1, shuffle=False, sample_axis=None) as pipe:
        job = dataclasses.replace(pipe._job, direct=True)
    with closing(make_loader("native", job)) as loader:
        stream = loader.stream(0, 0)
        assert np.array_equal(next(stream).data, samples[:1])
        with pytest.raises(RuntimeError, match=r"b\.h5.*O_DIRECT"):
            next(stream)


@pytest.mark.parametrize("settings", [{}, {"transfer_bytes": 1000}, {"direct": True, "transfer_bytes": 4096}])
def test_the_heads_of_many_small_files(tmp_path, settings):
    """One read thread finds cached files quick, and then takes several to a task. Batch buffers are used again."""
    random = np.random.default_rng(0)
    contents = [random.bytes(size) for size in random.integers(1, 9000, 320)]
    for number, content in enumerate(contents):
        (tmp_path / f"{number:03}.jpg").write_bytes(content)
    job = Job(open_index(tmp_path, format="jpeg"), 16, decode=False, handed_bytes=5000, read_threads=1, **settings)
    with closing(make_loader("native", job)) as loader:
        for epoch in range(2):
            seen = []
            for batch in loader.stream(epoch, 0):
                seen += batch.ids.tolist()
                assert [row.tobytes() for row in batch.data] == [
                    contents[i][:4096].ljust(5000, b"\0") for i in batch.ids
                ]
            assert sorted(seen) == list(range(320))
            assert loader.take_tally().bytes_read == sum(map(len, contents))
