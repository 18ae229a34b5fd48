"""Drops a file from this host's page cache without root, and tells how much of it is there."""

import ctypes
import mmap
import os
from contextlib import suppress

_WINDOW_BYTES = 1 << 30
_MAP_FAILED = ctypes.c_void_p(-1).value

# The standard library does not offer mincore(2).
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def evict(path: str) -> tuple[int, int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        counts = _count_pages(path, descriptor)
        if counts and counts[1]:  # dirty pages are not dropped
            with suppress(OSError):  # a read-only file system may refuse; the second count tells the outcome
                os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            counts = _count_pages(path, descriptor)
        return counts or (0, 0)
    finally:
        os.close(descriptor)


def cached_pages(path: str) -> tuple[int, int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return _count_pages(path, descriptor) or (0, 0)
    finally:
        os.close(descriptor)


def _count_pages(path: str, descriptor: int) -> tuple[int, int] | None:
    """All pages of the file, and those in memory. None where the kernel does not tell."""
    status = os.fstat(descriptor)
    # mincore calls every page resident in a file that the caller neither owns nor can write.
    if status.st_uid != os.geteuid() and not os.access(path, os.W_OK):
        return None
    pages = resident = 0
    for offset in range(0, status.st_size, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, status.st_size - offset)
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
        if address == _MAP_FAILED:
            return None
        flags = ctypes.create_string_buffer(-(-length // mmap.PAGESIZE))
        failed = _libc.mincore(address, length, flags)
        _libc.munmap(address, length)
        if failed:
            return None
        pages += len(flags)
        resident += len(flags) - flags.raw.count(0)
    return pages, resident
