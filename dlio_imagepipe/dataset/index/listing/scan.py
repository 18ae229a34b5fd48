"""Walking a user's tree, on threads, without a `stat` for each file."""

import os
from array import array
from collections.abc import Hashable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ....core.errors import DataError
from ....core.threads import in_threads_if_waiting
from ....storage import is_folder, real_path, status_of, storage_for
from ....storage.failures import raise_unless_forbidden
from ...manifest import UNFINISHED_NAME, refuse_unfinished
from ...names import ListedNames
from ..cache import may_save
from ..cache.fingerprint import Fingerprint
from ..catalog import FileList
from .reuse import load_listing, save_listing, saved_listing_path

MAX_DEPTH = 64
_CLUTTER = frozenset(
    ("Thumbs.db", "__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__")
)


class _Folder(NamedTuple):
    path: str  # relative to the root: empty, or ending in "/"
    fingerprint: Fingerprint
    ancestors: frozenset[Hashable]  # their identities and its own: a link to one of them is a loop


class Tree:
    """All files below `root`, in the bytewise order of their relative paths, which sample ids follow."""

    def __init__(self, root: str) -> None:
        self.folders: list[str] = []  # as `_Folder.path`
        self.dangling: set[bytes] = set()  # links to nothing, which are among the files too
        self.fingerprint = Fingerprint()  # of the folders, if the store dates them
        self._base, self._store = os.path.join(root, ""), storage_for(root)
        # For each folder: its sorted entries joined by NUL, and each file's size and stamp if the store lists them.
        self._entries: dict[bytes, tuple[bytes, array[int]]] = {}
        self.warnings: list[str] = []
        saved = saved_listing_path(root)
        if saved and (found := load_listing(saved)):
            self.files, self.folders, self.warnings = found
            return
        self._walk()
        sizes_and_stamps = array("q")
        names = ListedNames.of(self._files_in(b"", sizes_and_stamps))
        sizes, stamps = np.frombuffer(sizes_and_stamps, np.int64).reshape(-1, 2).T
        self.files = FileList(names)
        if sizes_and_stamps:
            self.files = FileList(names, sizes=sizes.copy(), stamps=stamps.astype(np.uint32))
            if saved and may_save.get():
                save_listing(saved, self.files, self.folders)

    def _walk(self) -> None:
        parents = PurePath(real_path(self._base)).parents if self._store.is_mounted else ()
        ancestors = frozenset(status.identity for folder in parents if (status := status_of(str(folder))))
        level = list(self._unless_loop("", ancestors))
        for _ in range(MAX_DEPTH + 1):
            self.folders += (folder.path for folder in level)
            self.fingerprint += (fingerprint := sum((folder.fingerprint for folder in level), Fingerprint()))
            fingerprint.wait_for_next_tick()
            level = [child for children in in_threads_if_waiting(self._list, level) for child in children]
            if not level:
                return
        deep = self._base + level[0].path
        raise DataError(f"{deep} lies more than {MAX_DEPTH} folders deep. Give a folder nearer to it.")

    def _unless_loop(self, path: str, ancestors: frozenset[Hashable]) -> Iterator[_Folder]:
        status = self._store.status(self._base + path) if self._store.dates_folders else None
        if status is None:
            yield _Folder(path, Fingerprint(), ancestors)
        elif not path or status.identity not in ancestors:
            yield _Folder(path, Fingerprint.of(self._base + path, status), ancestors | {status.identity})

    def _list(self, folder: _Folder) -> list[_Folder]:
        """Record a folder's entries, and return its subfolders."""
        path, names, children = self._base + folder.path, [], []
        statuses: dict[bytes, int] = {}  # the size and the stamp in one number, since a folder may hold millions
        try:
            for entry in self._store.list(path):
                name, kind = entry.name, entry.kind
                if name[0] == "." or name in _CLUTTER:
                    continue
                if kind == "link":
                    target = self._store.status(path + name)
                    kind = target.kind if target else "file"
                    if target is None:
                        self.dangling.add(os.fsencode(folder.path + name))
                if kind == "file":
                    names.append(name)
                    if entry.status:
                        statuses[os.fsencode(name)] = entry.status.size << 32 | entry.status.stamp
                elif kind == "folder":
                    for child in self._unless_loop(f"{folder.path}{name}/", folder.ancestors):
                        children.append(child)
                        names.append(name + "/")
        except OSError as error:
            raise_unless_forbidden(error.filename or path, error)
            raise DataError(
                f"The folder {path} cannot be read: {error.strerror}. "
                "Every folder of a dataset must be readable: mend its permissions, or move it away."
            ) from error
        if UNFINISHED_NAME in names:
            refuse_unfinished(path)
        joined = b"\0".join(sorted(os.fsencode("\0".join(names)).split(b"\0")))
        pairs = array("q", (n for name in sorted(statuses) for n in divmod(statuses[name], 1 << 32)))
        self._entries[os.fsencode(folder.path)] = joined, pairs
        return children

    def _files_in(self, folder: bytes, sizes_and_stamps: "array[int]") -> Iterator[bytes]:
        """The paths below a folder, in order. Each file's size and stamp are appended, if they are known."""
        names, pairs = self._entries.pop(folder)
        numbers = iter(pairs)
        for name in names.split(b"\0") if names else ():
            if name[-1:] == b"/":
                yield from self._files_in(folder + name, sizes_and_stamps)
            else:
                yield folder + name
                if pairs:
                    sizes_and_stamps.extend(islice(numbers, 2))


def peek(folder: str, most: int = 256) -> tuple[list[str], list[str]]:
    """The names of some of a folder's files and subfolders: enough to tell its kind. Nothing if it cannot be read."""
    files, folders = list[str](), list[str]()
    try:
        for entry in islice(storage_for(folder).list(folder), most):
            if entry.name[0] != "." and entry.name not in _CLUTTER:
                is_link_to_folder = entry.kind == "link" and is_folder(os.path.join(folder, entry.name))
                (folders if entry.kind == "folder" or is_link_to_folder else files).append(entry.name)
    except OSError as error:
        raise_unless_forbidden(folder, error)
    return files, folders
