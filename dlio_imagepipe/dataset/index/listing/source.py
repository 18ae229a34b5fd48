"""From what the user gave as the dataset to a root folder, and to a list of files if they named those."""

import hashlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from ....core.braces import expand_braces, has_braces
from ....core.errors import DataError
from ....core.group import Group
from ....readers import FORMATS, reader_class
from ....storage import absolute, exists, status_of, storage_for
from ....storage.failures import raise_unless_forbidden
from ...manifest import refuse_unfinished
from .reuse import remembered
from .splits import train_folder


class Source(NamedTuple):
    root: str
    files: tuple[str, ...] = ()  # if the user named them
    above: str | None = None  # the folder that the user named, if the root is its train/

    @property
    def key(self) -> object:
        return self.root, hashlib.sha256(os.fsencode("\0".join(sorted(self.files)))).hexdigest()


def locate(source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], group: Group) -> Source:
    if isinstance(source, str | bytes | os.PathLike):
        path = os.fsdecode(source)
        return remembered(path, "source", group, lambda: group.on_rank_0(lambda: _locate_path(path)))
    return _locate_files(map(os.fsdecode, source))


def _is_range(path: str) -> bool:
    """A path that exists with braces in its name is no range."""
    return has_braces(path) and not exists(absolute(path))


def _locate_files(typed: Iterable[str]) -> Source:
    files = tuple(absolute(file) for path in typed for file in (expand_braces(path) if _is_range(path) else [path]))
    if not files:
        raise DataError("The list of files is empty. Give at least one file, or a folder.")
    return Source(os.path.dirname(os.path.commonprefix(files)), files)  # noqa: RUF071, as commonpath spoils a URL


def _locate_path(typed: str) -> Source:
    if not typed:
        raise DataError("'' does not exist. Give the folder of a dataset.")
    if _is_range(typed):
        return _locate_files([typed])
    path = absolute(typed)
    try:
        status = status_of(path)
    except DataError as error:
        raise_unless_forbidden(path, error)
        raise DataError(f"{path} cannot be reached: Permission denied. Check the path and its permissions.") from error
    if status is None:
        raise _not_found(path)
    if status.kind != "folder":
        return Source(os.path.dirname(path), (path,))
    refuse_unfinished(path)
    root = train_folder(path)
    return Source(root, above=None if root == path else path)


def _not_found(path: str) -> DataError:
    store = storage_for(path)
    target = store.link_target(path)
    problem = f"is a link to {target}, which does not exist" if target else "does not exist"
    advice = store.advice_if_missing(path) or "Give the folder of a dataset."
    # Some tools name a dataset by its files' path without the suffix.
    with_suffixes = (path + suffix for kind in map(reader_class, FORMATS) for suffix in kind.suffixes)
    if store.is_mounted and (meant := next(filter(exists, with_suffixes), None)):
        advice = f"Give {meant}, or its folder."
    return DataError(f"{path} {problem}. {advice}")
