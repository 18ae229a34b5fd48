"""The calls that make files and their names outlast a power cut, on a local or a cluster file system."""

import ctypes
import errno
import os
from typing import IO, Any

_ENOTSUPP = 524  # internal to the kernel, but Cray DVS returns it
# statfs's f_type of ext2 to ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs.
_LOCAL_TYPES = (0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x01021994, 0x794C7630)
_libc = ctypes.CDLL(None, use_errno=True)


def syncfs_commits(folder: str) -> bool:
    """True only where that is known. On Lustre and BeeGFS, `syncfs` succeeds and commits nothing to the servers."""
    status = (ctypes.c_ulong * 32)()  # room for a struct statfs, which starts with f_type
    return _libc.statfs(os.fsencode(folder), status) == 0 and status[0] in _LOCAL_TYPES


def sync_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if _libc.syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def sync_file(file: IO[Any]) -> None:
    """It uses the descriptor that wrote the file, to which a network file system ties the writes and their errors."""
    file.flush()
    os.fsync(file.fileno())


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Commit the names in it. Some network file systems have no such call, and leave that to their server."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, _ENOTSUPP):
            raise
    finally:
        os.close(descriptor)
