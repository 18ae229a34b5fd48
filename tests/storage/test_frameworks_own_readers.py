"""A failing storage keeps its file and errno on the way through TensorFlow and DALI, even if it has recovered."""

import errno
from unittest import mock

import pytest
from backend_helpers import require
from storage_helpers import outcomes, pixels, write

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import StorageError
from dlio_imagepipe.loaders.common import graph_loader


@pytest.fixture(scope="module")
def failing(strict_process, tmp_path_factory):
    switch = tmp_path_factory.mktemp("switch") / "switch"
    with strict_process(switch=switch) as call:
        yield lambda function, *arguments: call(function, switch, *arguments)


def two_files(folder, kind):
    return [write(folder / place, kind, "a", pixels(3, 64)) for place in ("sound", "strict")]


def with_a_sound_second_read(switch, name, paths, fault):
    with mock.patch.object(graph_loader, "_read_again", return_value=[0]):
        return outcomes(switch, name, paths, [fault], {"on_error": "stop"})[0]


def through_the_op(switch, paths):
    with ImagePipe(paths, 2, on_error="skip") as pipe:
        switch.write_text(f"read {errno.EIO} 0")
        try:
            return list(pipe.as_tf_dataset())
        except Exception as error:
            return type(error).__name__, str(error)
        finally:
            switch.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["png", "tfrecord"])
@pytest.mark.parametrize("fault", [("read", "EIO", 0), ("open", "ESTALE", 0)])
def test_tensorflows_readers(failing, tmp_path, kind, fault):
    paths = two_files(tmp_path, kind)
    error = failing(with_a_sound_second_read, "tensorflow", paths, fault)
    assert isinstance(error, StorageError), error
    assert str(error).startswith(f"{paths[1]} cannot be read") and f"({fault[1]})" in str(error)


@pytest.mark.slow
def test_the_op_in_a_graph(failing, tmp_path):
    paths = two_files(tmp_path, "png")
    kind, message = failing(through_the_op, paths)
    assert kind == "FailedPreconditionError" and str(paths[1]) in message and "(EIO)" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Could not open file /data/a b.png: Stale file handle", r"^/data/a b\.png cannot be read.*\(ESTALE\)"),
        ("Failed to read file: /data/a.png", r"gives no errno.*/data/a\.png"),
    ],
)
def test_dalis_readers(tmp_path, message, expected):
    """They read through stdio, whose calls a preloaded library cannot fail, so these are DALI's messages."""
    require("dali")
    with (
        mock.patch("nvidia.dali.Pipeline.run", side_effect=RuntimeError(message)),
        ImagePipe(two_files(tmp_path, "png"), 2, loader="dali") as pipe,
        pytest.raises(StorageError, match=expected),
    ):
        list(pipe.epoch(0))
