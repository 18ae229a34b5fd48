"""Turns what goes wrong in a file into an error that names it.

A `DataError` blames the file, and only it may be skipped. A `StorageError` blames the storage.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ..core.errors import ConfigError, DataError, StorageError
from ..core.limits import MAX_DEFLATE_RATIO, MAX_EXTENT_BYTES

# The file has vanished, or it holds an offset or a link that cannot be followed. Any other errno says nothing about
# the file. The engine has this rule in errnos.cc.
_ERRNOS_OF_THE_FILE = frozenset(
    (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EOVERFLOW)
)
_ADVICE = {
    errno.EMFILE: "Raise `ulimit -n`, or lower reader.read_threads",
    errno.EACCES: "The file may be sound, so it is never skipped. Check its permissions and your credentials",
}
# h5py, which plug-ins may use too, tells an errno only in the text of its KeyError and RuntimeError.
_QUOTED_ERRNO = re.compile(r"errno = (\d+), error message = ")


class BadFile(Exception):
    """What is wrong with a file, worded to follow its name. `reading` adds the name."""


def damaged(cause: object) -> BadFile:
    return BadFile(f"is damaged or truncated: {str(cause).rstrip('.')}. Replace or remove the file.")


def read_exactly(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    if len(data := file.read(size)) < size:
        raise damaged(f"it ends before byte {offset + size:,}")
    return data


@contextmanager
def reading(path: str, *library_errors: type[Exception]) -> Iterator[None]:
    """`library_errors` are the exceptions by which the format's library reports bad content."""
    try:
        yield
    except ConfigError:  # it is a ValueError, by which some libraries report damage
        raise
    except Exception as error:
        raise_if_storage_failed(path, error)
        if isinstance(error, BadFile):
            raise DataError(f"{path} {error}") from None
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{path} cannot be read: {os.strerror(error.errno)}.") from error
        if isinstance(error, (OSError, *library_errors)):
            raise DataError(f"{path} {damaged(error)}") from error
        raise


def message_of(path: str, error: DataError | OSError) -> str:
    """Why a file is skipped. Raises `StorageError` if the file is not to blame. A plug-in may raise `OSError`."""
    raise_if_storage_failed(path, error)
    return str(error) if isinstance(error, DataError) else f"{path} cannot be read: {error.strerror or error}."


def raise_if_from_system(path: str, error: Exception) -> None:
    """Raises our error if a system call has failed, and else returns. For plug-ins, which need not use `reading`."""
    raise_if_storage_failed(path, error)
    if isinstance(error, OSError) and error.errno:
        raise DataError(message_of(path, error)) from error


def raise_if_storage_failed(path: str, error: BaseException) -> None:
    """Raises `StorageError` if a failed system call is behind `error`, however a library has wrapped it."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, StorageError):
            raise cause
        number = _errno_of(cause)
        if number and number not in _ERRNOS_OF_THE_FILE:
            raise storage_error(path, number) from error
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__


def raise_unless_forbidden(path: str | bytes | os.PathLike[str], error: Exception) -> None:
    """Like `raise_if_storage_failed`, but a denied permission passes: the path may be outside the dataset."""
    if not isinstance(error, PermissionError) and not isinstance(error.__cause__, PermissionError):
        raise_if_storage_failed(os.fsdecode(path), error)


def storage_error(path: str, number: int) -> StorageError:
    name = errno.errorcode.get(number, f"errno {number}")
    advice = _ADVICE.get(number, "The file may be sound, so it is never skipped. Check the storage and this host")
    return StorageError(f"{path} cannot be read: {os.strerror(number)} ({name}). {advice}.")


def _errno_of(error: BaseException) -> int | None:
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return error.errno
    quoted = _QUOTED_ERRNO.search(str(error))
    return int(quoted[1]) if quoted else None


def check_extent(what: str, size: int) -> None:
    if size > MAX_EXTENT_BYTES:
        raise BadFile(
            f"declares {what} of {size:,} bytes, past the limit of {MAX_EXTENT_BYTES:,} for what is read at once. "
            "Store the data in smaller pieces."
        )


def check_inflation(what: str, stored: int, inflated: int) -> None:
    if inflated > stored * MAX_DEFLATE_RATIO:
        raise damaged(f"{what} of {stored:,} bytes cannot inflate to the declared {inflated:,}")


def check_one_sample(count: int) -> None:
    if count != 1:
        raise BadFile(
            f"holds {count:,} samples, but the dataset is read as one sample a file. "
            "Give the true num_samples_per_file, or sample_axis=None to take a whole array as one sample."
        )
