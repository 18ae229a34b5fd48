"""A failing storage is neither damage nor absence."""

import builtins
import errno
import os

import numpy as np
import pytest

from dlio_imagepipe.benchmark.eviction import Evictor, warm
from dlio_imagepipe.core.errors import StorageError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import failing_files, inspect_dataset
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.storage import posix


@pytest.fixture
def root(tree):
    root = tree("train/cat/notes")
    for name in "ab":
        np.save(root / f"train/cat/{name}.npy", np.zeros((2, 3)))
    (root / "train/cat/link.npy").symlink_to("a.npy")
    return root


@pytest.fixture
def fail(monkeypatch):
    def on(owner, function, name):
        real = getattr(owner, function, None) or getattr(builtins, function)

        def call(path, *arguments, **options):
            if not isinstance(path, int) and os.fsdecode(path).rstrip("/").endswith(name):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), path)
            return real(path, *arguments, **options)

        monkeypatch.setattr(owner, function, call)
        return pytest.raises(StorageError, match=f"{name}/? cannot be read.*ESTALE")

    return on


@pytest.mark.parametrize(
    ("owner", "function", "name"),
    [
        *((os, "stat", name) for name in ("/data", "/train", "/b.npy", "/link.npy", "/notes")),
        *((os, "scandir", name) for name in ("/data", "/cat")),
        *((builtins, "open", name) for name in ("/a.npy", "/b.npy", "/notes", "/dlio_imagepipe.json")),
    ],
)
def test_indexing_stops(root, fail, owner, function, name):
    with fail(owner, function, name):
        open_index(root, skip_damaged=True)


@pytest.mark.parametrize(
    ("owner", "function", "use"),
    [
        (os, "open", lambda index: Evictor(World(), skip_damaged=True).evict(index)),
        (posix, "_PosixFile", lambda index: warm(index, World())),
        (os, "stat", inspect_dataset),
        (builtins, "open", inspect_dataset),
        (builtins, "open", failing_files),
    ],
)
def test_what_follows_indexing_stops(root, fail, owner, function, use):
    index = open_index(root, skip_damaged=True)
    with fail(owner, function, "/b.npy"):
        use(index)
