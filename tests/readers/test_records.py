"""A format of plain byte ranges, defined in Python alone: tar archives whose members are named NUMBER_LABEL."""

import io
import tarfile
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from backend_helpers import by_id, read, tags
from files import encoded_image, numbers
from reading import assert_same

from dlio_imagepipe import _engine
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.readers.base import IMAGE_SPEC, Description, Reader, Samples, SampleSpec
from dlio_imagepipe.readers.layout import RecordLayout


class TarReader(Reader):
    name = "tar"
    suffixes = (".tar",)

    def __init__(self, options, dtype=None, shape=(None,)):
        self.dtype, self.shape = dtype, shape
        super().__init__(options, SampleSpec(np.dtype(dtype).newbyteorder("="), shape) if dtype else IMAGE_SPEC)

    def describe(self, path):
        with tarfile.open(path) as archive:
            members = samples_in(archive)
        offsets, sizes = [one.offset_data for one in members], [one.size for one in members]
        labels = np.array([int(one.name.partition("_")[2]) for one in members])
        return Description(RecordLayout(offsets, sizes, self.dtype, self.shape), self.spec, labels)

    @contextmanager
    def open(self, path, opener, layout):
        def read(first, count):
            stored = [archive.extractfile(one).read() for one in samples_in(archive)[first : first + count]]
            shape = [side or -1 for side in self.shape]
            return Samples([np.frombuffer(one, self.dtype).reshape(shape) if self.dtype else one for one in stored])

        with opener(path) as file, tarfile.open(fileobj=file) as archive:
            yield read


class EngineOnlyTarReader(TarReader):
    def open(self, path, opener, layout):
        raise AssertionError("Python was asked for a sample")


def samples_in(archive):
    return sorted((one for one in archive if not one.name.startswith("note")), key=lambda one: one.name)


def write_tars(folder, contents, seed=0):
    """Members lie in a shuffled order, among notes of up to 20 kB. Returns the labels."""
    random = np.random.default_rng(seed)
    for number, ids in enumerate(np.array_split(np.arange(len(contents)), 2)):
        with tarfile.open(folder / f"{number}.tar", "w") as archive:
            for id in random.permutation(ids) if number else ids:
                note = bytes(int(random.integers(20_000)))
                for name, data in {f"{id:03}_{id * 7 % 5}": contents[id], f"note{id}": note}.items():
                    info = tarfile.TarInfo(name)
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))
    return [id * 7 % 5 for id in range(len(contents))]


def labels_by_id(batches):
    return [
        label for _, label in sorted(pair for ids, labels in tags(batches) for pair in zip(ids, labels, strict=True))
    ]


@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize(("loader", "reader"), [("native", EngineOnlyTarReader), ("python", TarReader)])
def test_images(loader, reader, access, tmp_path):
    images = [encoded_image("PNG", seed=seed) for seed in range(14)]
    labels = write_tars(tmp_path, [data for data, _ in images])
    batches = read(loader, tmp_path, reader=reader, access=access)
    assert_same(by_id(batches), [pixels for _, pixels in images])
    assert labels_by_id(batches) == labels


@pytest.mark.slow
@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("u1", (None,)), ("<u2", (3, 4)), (">f4", (None, 3)), (">c8", (2, None)), (">i8", ())]
)
def test_arrays(dtype, shape, access, tmp_path):
    arrays = [numbers([side or 1 + seed for side in shape], dtype, seed) for seed in range(14)]
    labels = write_tars(tmp_path, [np.asarray(array, dtype).tobytes() for array in arrays], seed=1)
    reader = partial(EngineOnlyTarReader, dtype=dtype, shape=shape)
    batches = read("native", tmp_path, 1 if None in shape else 4, reader=reader, access=access)
    assert_same(by_id(batches), [np.asarray(array, np.dtype(dtype).newbyteorder("=")) for array in arrays])
    assert labels_by_id(batches) == labels


@pytest.mark.parametrize("loader", ["native", "python"])
def test_fetching_without_decoding_needs_no_library(loader, tmp_path):
    write_tars(tmp_path, [bytes([id]) * 600 for id in range(8)])
    batches = read(loader, tmp_path, reader=partial(EngineOnlyTarReader, dtype="u1"), decode=False, access="random")
    assert [sample[0] for sample in by_id(batches)] == list(range(8))


@pytest.mark.parametrize("size", [0, 7, 20])
def test_record_that_does_not_fill_its_shape(size, tmp_path):
    write_tars(tmp_path, [bytes(12)] * 3 + [bytes(size)])
    with pytest.raises(DataError, match=rf"1\.tar.*has {size} bytes, which do not fill the shape"):
        read("native", tmp_path, reader=partial(EngineOnlyTarReader, dtype="u2", shape=(None, 3)))


def test_record_past_the_end_of_its_file(tmp_path):
    class Overlong(EngineOnlyTarReader):
        def describe(self, path):
            return Description(RecordLayout([0, 1 << 30], [4, 4], "u1"), self.spec)

    (tmp_path / "a.tar").write_bytes(bytes(100))
    with pytest.raises(DataError, match=r"a\.tar"):
        read("native", tmp_path, reader=partial(Overlong, dtype="u1"))


def test_only_small_gaps_are_read_over():
    words = RecordLayout([0, 8202, 16405, 100], [10, 10, 10, 10]).words()
    assert _engine.byte_ranges(words, 0, 4) == [[0, 8212], [16405, 10], [100, 10]]


def test_layout_that_contradicts_itself():
    with pytest.raises(ConfigError, match="2 offsets, but 1 sizes"):
        RecordLayout([0, 5], [5])
    with pytest.raises(ConfigError, match="only one side"):
        RecordLayout([0], [4], "u1", (None, None))
