"""Walking a user's tree, on threads, without a `stat` for each file. Paths are bytes, since ids follow their order."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import DataError
from ...core.threads import in_threads_if_waiting
from ...storage.failures import reading
from ...storage.presence import exists, raise_unless_forbidden
from ..manifest import UNFINISHED_NAME, refuse_unfinished
from .stamps import Stamp

MAX_DEPTH = 64
_CLUTTER = frozenset(
    (b"Thumbs.db", b"__MACOSX", b"lost+found", b"@eaDir", b"$RECYCLE.BIN", b"System Volume Information", b"__pycache__")
)
_UNFINISHED = os.fsencode(UNFINISHED_NAME)


def is_clutter(name: bytes) -> bool:
    return name[:1] == b"." or name in _CLUTTER


@dataclass
class Tree:
    # By relative path ("" or ending in "/"): the sorted entries joined by NUL, those that are folders ending in "/".
    folders: dict[bytes, bytes] = field(default_factory=dict)
    dangling: set[bytes] = field(default_factory=set)  # links to nothing; they are among the files too
    stamp: Stamp = field(default_factory=Stamp)  # of the folders

    def files(self, folder: bytes = b"") -> Iterator[bytes]:
        """Relative paths in bytewise order."""
        for name in self._entries(folder):
            if name[-1:] == b"/":
                yield from self.files(folder + name)
            else:
                yield folder + name

    def top_folders(self) -> list[bytes]:
        return sorted(name[:-1] for name in self._entries(b"") if name[-1:] == b"/")

    def _entries(self, folder: bytes) -> list[bytes]:
        return self.folders[folder].split(b"\0") if self.folders[folder] else []


@dataclass(frozen=True)
class _Folder:
    relative: bytes
    stamp: Stamp
    lineage: frozenset[tuple[int, int]]  # its own identity and its ancestors': a link to one of them is a loop


def scan(root: str) -> Tree:
    base = os.path.join(os.fsencode(root), b"")
    real = Path(root).resolve()
    with reading(root):
        lineage = frozenset(_identity(os.stat(folder)) for folder in (real, *real.parents))
        level = [_Folder(b"", Stamp.of(base, os.stat(base)), lineage)]
    tree = Tree()
    for _ in range(MAX_DEPTH + 1):
        tree.stamp = sum((folder.stamp for folder in level), tree.stamp)
        max((folder.stamp for folder in level), key=lambda stamp: stamp.changed_ns).outwait_tick()
        level = [
            child for children in in_threads_if_waiting(lambda one: _list(base, one, tree), level) for child in children
        ]
        if not level:
            return tree
    raise DataError(
        f"{os.fsdecode(base + level[0].relative)} lies more than {MAX_DEPTH} folders deep. Give a folder nearer to it."
    )


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _list(base: bytes, folder: _Folder, tree: Tree) -> list[_Folder]:
    """Enter one folder into the tree, and return its subfolders."""
    path = base + folder.relative
    names, children = [], []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                name = entry.name
                if is_clutter(name):
                    continue
                if entry.is_symlink() and not exists(entry.path):
                    tree.dangling.add(folder.relative + name)
                    names.append(name)
                elif entry.is_file():
                    names.append(name)
                elif entry.is_dir() and (identity := _identity(entry.stat())) not in folder.lineage:
                    stamp = Stamp.of(entry.path + b"/", entry.stat())
                    children.append(_Folder(folder.relative + name + b"/", stamp, folder.lineage | {identity}))
                    names.append(name + b"/")
    except OSError as error:
        raise_unless_forbidden(error.filename or path, error)
        raise DataError(
            f"The folder {os.fsdecode(path)} cannot be read: {error.strerror}. "
            "Every folder of a dataset must be readable: mend its permissions, or move it away."
        ) from error
    if _UNFINISHED in names:
        refuse_unfinished(os.fsdecode(path))
    tree.folders[folder.relative] = b"\0".join(sorted(names))
    return children
