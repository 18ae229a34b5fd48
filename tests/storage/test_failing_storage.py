"""An errno that says nothing about a file's content stops the run, whatever `on_error` is."""

import errno
import os
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from backend_helpers import epoch_of, loader_of, read, require
from storage_helpers import KINDS, outcomes, pixels, write

from dlio_imagepipe.core.errors import DataError, StorageError
from dlio_imagepipe.readers.base import Reader, Samples

FAULTS = [
    ("open", "EMFILE", 0),
    ("open", "ESTALE", 0),
    ("stat", "ETIMEDOUT", 0),
    ("read", "EIO", 0),
    ("read", "ENOTCONN", 7000),
]


@pytest.fixture(scope="module")
def failing(strict_process, tmp_path_factory):
    switch = tmp_path_factory.mktemp("switch") / "switch"
    with strict_process(switch=switch) as call:
        yield lambda *arguments: call(outcomes, switch, *arguments)


def two_files(folder, kind, count=3):
    return [write(folder / place, kind, "a", pixels(count, 64)) for place in ("sound", "strict")]


def assert_stopped(found, faults, path):
    for error, (_, symbol, _) in zip(found, faults, strict=True):
        assert isinstance(error, StorageError), (symbol, error)
        assert str(path) in str(error) and f"{os.strerror(getattr(errno, symbol))} ({symbol})" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["native", "python"])
def test_every_route_stops_and_names_the_errno(failing, name, kind, decode, tmp_path):
    paths = two_files(tmp_path, kind)
    assert_stopped(failing(name, paths, FAULTS, {"decode": decode}), FAULTS, paths[1])


@pytest.mark.parametrize("kind", ["npy", "deflated npz", "gzip hdf5", "szip hdf5"])
@pytest.mark.parametrize("name", ["native", "python"])
@pytest.mark.slow
def test_files_that_were_not_indexed(failing, name, kind, tmp_path):
    paths = two_files(tmp_path, kind)
    assert_stopped(failing(name, paths, FAULTS, {"sample_axis": None}), FAULTS, paths[1])


@pytest.mark.parametrize(
    ("name", "on_error"), [("tf_native", "skip"), ("pytorch", "skip"), ("tensorflow", "stop"), ("dali", "stop")]
)
def test_the_other_loaders(failing, name, on_error, tmp_path):
    require(name)
    paths, faults = two_files(tmp_path, "hdf5"), [("read", "EIO", 0)]
    assert_stopped(failing(name, paths, faults, {"on_error": on_error}), faults, paths[1])


@pytest.mark.parametrize("kind", ["png", "npy", "szip hdf5"])
@pytest.mark.parametrize("name", ["native", "python"])
def test_a_file_that_has_vanished_is_still_skipped(failing, name, kind, tmp_path):
    assert failing(name, two_files(tmp_path, kind), [("open", "ENOENT", 0)], {}) == [1 if kind == "png" else 3]


class CarelessReader(Reader):
    """Lets through what its second file raises."""

    name, suffixes, one_sample_a_file = "careless", (".raw",), True

    def __init__(self, number, wrapper, options):
        super().__init__(options)
        self.number, self.wrapper = number, wrapper

    @contextmanager
    def open(self, path, opener, layout):
        def read(first, count):
            if not path.endswith("b.raw"):
                return Samples(np.zeros((1, 4), np.uint8))
            error = OSError(self.number, os.strerror(self.number))
            if self.wrapper:
                raise self.wrapper("cannot decode") from error
            raise error

        yield read


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "python"])
def test_what_a_plug_in_lets_through(name, tmp_path):
    for file in ("a.raw", "b.raw"):
        (tmp_path / file).write_bytes(b"1234")
    for wrapper in (None, DataError, ValueError):
        with pytest.raises(StorageError, match=r"b\.raw.*\(ENOMEM\)"):
            read(name, tmp_path, reader=partial(CarelessReader, errno.ENOMEM, wrapper), on_error="skip")
    with loader_of(name, tmp_path, reader=partial(CarelessReader, errno.ENOENT, None), on_error="skip") as loader:
        assert epoch_of(loader)[0].ids.tolist() == [0, 0]
