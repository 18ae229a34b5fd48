"""A listing of an object store, saved in a folder that the user chose. Listing millions of keys takes minutes."""

import hashlib
import os
import re
import time
from dataclasses import dataclass

import numpy as np

from ...core.errors import DataError
from ...storage import absolute, open_file, status_of, storage_for
from ..names import ListedNames
from .table import FileList

SUFFIX = ".listing"


@dataclass(frozen=True)
class SavedListing:
    path: str

    @classmethod
    def of(cls, root: str) -> "SavedListing | None":
        """Two servers may each have a bucket of the same name, so the endpoints are a part of the file's name."""
        store = storage_for(root)
        if not store.saved_listings:
            return None
        digest = hashlib.sha256(os.fsencode(f"{root} {store.describe(root)['source']}")).hexdigest()[:12]
        name = re.sub(r"[^\w-]+", "_", root, flags=re.ASCII)[:100]
        return cls(os.path.join(absolute(str(store.saved_listings)), f"{name}-{digest}{SUFFIX}"))

    def load(self) -> tuple[FileList, list[str], str] | None:
        """The files, the folders, and a warning that tells the listing's age. None if nothing is saved yet."""
        if (status := status_of(self.path)) is None:
            return None
        import zipfile

        try:
            with open_file(self.path) as file, np.load(file) as saved:
                names, folders = (ListedNames(saved[name], saved[f"{name}_offsets"]) for name in ("names", "folders"))
                files = FileList(names, sizes=saved["sizes"], stamps=saved["stamps"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(f"The saved listing {self.path} cannot be read ({error}). Remove it.") from error
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.modified_ns / 1e9))
        warning = (
            f"The objects are those of a listing saved on {date}. If any were added, changed or removed since, "
            f"remove {self.path}."
        )
        return files, list(map(os.fsdecode, folders.encoded())), warning

    def save(self, files: FileList, folders: list[str]) -> None:
        store, names, listed = storage_for(self.path), files.names, ListedNames.of(map(os.fsencode, folders))
        assert files.sizes is not None and files.stamps is not None
        try:
            store.make_folders([os.path.dirname(self.path)])
            with store.publish(self.path) as file:
                np.savez(
                    file,
                    names=names.blob,
                    names_offsets=names.offsets,
                    folders=listed.blob,
                    folders_offsets=listed.offsets,
                    sizes=files.sizes,
                    stamps=files.stamps,
                )
        except OSError as error:
            if status_of(self.path) is None:  # else another process has saved it meanwhile
                raise DataError(f"{self.path} cannot be saved: {error.strerror}. Check storage.listings.") from error
