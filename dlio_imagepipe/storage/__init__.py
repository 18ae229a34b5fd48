"""Where bytes are kept. No other layer opens, lists or renames a dataset's or a checkpoint's files.

`base.Storage` is the interface, and a path's URL scheme chooses the store.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..core.errors import ConfigError
from .base import Status, Storage
from .posix import PosixStorage
from .s3 import S3Storage

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
_stores: dict[str, Storage] = {"": PosixStorage(), "s3": S3Storage()}


def is_url(path: str) -> bool:
    return bool(_SCHEME.match(path))


def storage_for(path: str) -> Storage:
    url = None if path[:1] == "/" else _SCHEME.match(path)
    scheme = url[1].lower() if url else ""
    if scheme not in _stores:
        raise ConfigError(f"No store reads {scheme}:// URLs. Give a path on a mounted file system, or an s3:// URL.")
    return _stores[scheme]


def use_stores(*stores: Storage) -> None:
    """From now on these serve their schemes in this process, with their settings."""
    _stores.update((store.scheme, store) for store in stores)


def stores_in_use() -> tuple[Storage, ...]:
    """For a new worker process to pass to `use_stores`."""
    return tuple(_stores.values())


@contextmanager
def restoring_stores() -> Iterator[None]:
    before = _stores.copy()
    try:
        yield
    finally:
        _stores.clear()
        _stores.update(before)


def open_file(path: str) -> BinaryIO:
    return storage_for(path).open(path)


def status_of(path: str) -> Status | None:
    return storage_for(path).status(path)


def exists(path: str) -> bool:
    return status_of(path) is not None


def is_file(path: str) -> bool:
    return (status := status_of(path)) is not None and status.kind == "file"


def is_folder(path: str) -> bool:
    return (status := status_of(path)) is not None and status.kind == "folder"


def absolute(path: str) -> str:
    return storage_for(path).absolute(path)


def real_path(path: str) -> str:
    return storage_for(path).real_path(path)
