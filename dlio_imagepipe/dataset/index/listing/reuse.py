"""Reusing an object store's listing, which takes minutes for millions of keys and cannot be checked for changes.

A job of many runs remembers its first listing in memory. A user may also have listings saved in a folder.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from ....core.errors import DataError
from ....core.group import Group
from ....storage import absolute, open_file, status_of, storage_for
from ...names import ListedNames
from ..catalog import FileList

T = TypeVar("T")

SAVED_SUFFIX = ".listing"

_remembered: ContextVar[dict[object, Any] | None] = ContextVar("remembered", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Every rank must enter it, since a rank that remembers a result skips the collective calls that made it."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def remembered(path: str, key: object, group: Group, find: Callable[[], T]) -> T:
    """The result of `find`. For a path in an object store, it is called only once within `listing_once`."""
    store, results = storage_for(path), _remembered.get()
    if results is None or store.is_mounted:
        return find()
    server = group.on_rank_0(lambda: store.describe(path)["source"])  # The runs of a sweep may name different ones.
    if (key := (path, key, group.size, server)) not in results:
        results[key] = find()
    return results[key]


def saved_listing_path(root: str) -> str | None:
    """None unless listings are saved. The name depends on the endpoints, since two servers may have one bucket name."""
    store = storage_for(root)
    if not store.saved_listings:
        return None
    digest = hashlib.sha256(os.fsencode(f"{root} {store.describe(root)['source']}")).hexdigest()[:12]
    name = re.sub(r"[^\w-]+", "_", root, flags=re.ASCII)[:100]
    return os.path.join(absolute(str(store.saved_listings)), f"{name}-{digest}{SAVED_SUFFIX}")


def load_listing(path: str) -> tuple[FileList, list[str], list[str]] | None:
    """The files, the folders, and a warning that tells the listing's age. None if nothing is saved yet."""
    if (status := status_of(path)) is None:
        return None
    import zipfile

    try:
        with open_file(path) as file, np.load(file) as saved:
            names, folders = (ListedNames(saved[name], saved[f"{name}_offsets"]) for name in ("names", "folders"))
            files = FileList(names, sizes=saved["sizes"], stamps=saved["stamps"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"The saved listing {path} cannot be read ({error}). Remove it.") from error
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.modified_ns / 1e9))
    warning = (
        f"The objects are those of a listing saved on {date}. If any were added, changed or removed since, "
        f"remove {path}."
    )
    return files, list(map(os.fsdecode, folders.encoded())), [warning]


def save_listing(path: str, files: FileList, folders: list[str]) -> None:
    arrays: dict[str, Any] = {"sizes": files.sizes, "stamps": files.stamps}
    for name, paths in (("names", files.names), ("folders", ListedNames.of(map(os.fsencode, folders)))):
        arrays |= {name: paths.blob, f"{name}_offsets": paths.offsets}
    try:
        storage_for(path).make_folders([os.path.dirname(path)])
        with storage_for(path).publish(path) as file:
            np.savez(file, **arrays)
    except OSError as error:
        if status_of(path) is None:  # Otherwise another process has saved it meanwhile.
            raise DataError(f"{path} cannot be saved: {error.strerror}. Check storage.listings.") from error
