"""Turns h5py's errors into ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...storage.failures import raise_if_storage_failed, reading

_LIBRARY_ERRORS = (KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_QUOTED_FILE = re.compile(r"name = '(.*?)', (?:file descriptor|errno) = ")


def failed_file(error: Exception) -> str | None:
    """The file on which a system call failed, if HDF5's message names it."""
    quoted = _QUOTED_FILE.search(str(error))
    return quoted[1] if quoted else None


@contextmanager
def reading_hdf5(path: str) -> Iterator[None]:
    """Like `reading`, but a failing storage is reported for the file that it failed on, which may be a linked one."""
    try:
        yield
    except Exception as error:
        raise_if_storage_failed(failed_file(error) or path, error)
        with reading(path, *_LIBRARY_ERRORS):
            raise
