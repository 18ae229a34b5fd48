"""The formats. conf/format lists them, and each is imported when it is first asked for."""

import re

from ..core import registry
from ..storage import is_file, open_file
from ..storage.failures import reading
from .base import Reader, WriteOptions

FORMATS = registry.names("format")

_HEAD_BYTES = 4096


def reader_class(name: str) -> type[Reader]:
    return registry.target("format", name)


def has_sample_suffix(name: str) -> bool:
    """Whether the name alone tells one of our formats."""
    return _format_by_suffix(name) is not None


def _format_by_suffix(path: str) -> str | None:
    named = (name for name in FORMATS if path.lower().endswith(reader_class(name).suffixes))
    return next((name for name in named if not reader_class(name).has_common_suffix), None)


def format_of(path: str) -> str | None:
    """A file's format by its suffix or, where that names none, by its content."""
    if by_suffix := _format_by_suffix(path):
        return by_suffix
    if not is_file(path):  # opening a pipe would wait for ever
        return None
    with reading(path), open_file(path) as file:
        head = file.read(_HEAD_BYTES)
    found = next((name for name in FORMATS if reader_class(name).recognises(head)), None)
    return (found and reader_class(found).is_image_file and _format_by_side_files(path)) or found


def _format_by_side_files(path: str) -> str | None:
    """Images that lie back to back start like one image. Only their index files tell that there are more."""
    kinds = list(map(reader_class, FORMATS))
    if not any(path.lower().endswith(kind.suffixes) for kind in kinds):  # spares the look-ups for images with no suffix
        return None
    return next((kind.name for kind in kinds if any(map(is_file, kind.side_files(path, WriteOptions())))), None)


def is_sample_name(name: str, reader_class: type[Reader]) -> bool:
    """Whether a file of this name belongs to a dataset of the format. Hidden files never do."""
    name = name.rpartition("/")[2]
    if name.startswith("."):
        return False
    if name.lower().endswith(reader_class.suffixes):
        return True
    return reader_class.other_names is not None and re.fullmatch(reader_class.other_names, name) is not None
