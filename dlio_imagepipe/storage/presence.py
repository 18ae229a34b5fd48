"""Whether a path exists. `os.path.exists` and its relatives answer no when the storage fails; these raise instead."""

import os
import stat

from .failures import raise_if_storage_failed

AnyPath = str | bytes | os.PathLike[str]


def status_of(path: AnyPath) -> os.stat_result | None:
    """None if nothing is there, or a link leads nowhere."""
    try:
        return os.stat(path)
    except OSError as error:
        raise_if_storage_failed(os.fsdecode(path), error)
        return None


def exists(path: AnyPath) -> bool:
    return status_of(path) is not None


def is_file(path: AnyPath) -> bool:
    return (status := status_of(path)) is not None and stat.S_ISREG(status.st_mode)


def is_folder(path: AnyPath) -> bool:
    return (status := status_of(path)) is not None and stat.S_ISDIR(status.st_mode)


def raise_unless_forbidden(path: AnyPath, error: Exception) -> None:
    """For a path that may be no part of the dataset: it may be private, but the storage must not fail on it."""
    if not isinstance(error, PermissionError) and not isinstance(error.__cause__, PermissionError):
        raise_if_storage_failed(os.fsdecode(path), error)
