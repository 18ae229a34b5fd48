"""The files that a dataset's own files lead to: HDF5's external links, virtual sources and raw external storage."""

import dataclasses
import os
from collections.abc import Iterable, Sequence

import numpy as np

from ...core.errors import DataError
from ...core.group import Group, collect_on_first
from ...core.threads import in_threads_if_waiting
from ...storage.failures import raise_if_storage_failed
from ...storage.presence import status_of
from ..names import ListedNames
from .cache import Cache, Table
from .code_stamp import library_settings
from .files import name_bytes, pack_names
from .stamps import Stamp, stamp_paths
from .table import MOST_FILES_SIZED, Index, LinkedFiles

_FILES_PROBED = 16


def link_table(files: Iterable[tuple[str, Sequence[str]]]) -> Table:
    """From the path of each file of the dataset, in order, with the real paths of the files that it leads to."""
    own, first_users = [], dict[str, int]()
    for file, (path, targets) in enumerate(files):
        own.append(path)
        for target in targets:
            first_users.setdefault(target, file)
    if not first_users:
        return Table({}, {})
    counted = set(map(os.path.realpath, own))
    stamps = list(in_threads_if_waiting(lambda path: stamp_paths([path]), first_users))
    sizes = [0 if path in counted else stamp.size for path, stamp in zip(first_users, stamps, strict=True)]
    paths = pack_names(map(os.fsencode, first_users))
    arrays = {
        "linked_blob": paths["blob"],
        "linked_offsets": paths["offsets"],
        "linked_users": np.array(list(first_users.values()), np.int64),
        "linked_sizes": np.array(sizes, np.int64),
    }
    return Table({"linked_state": _state(sum(stamps, Stamp()))}, arrays)


def linked_files(table: Table) -> LinkedFiles | None:
    arrays = table.arrays
    if "linked_blob" not in arrays:
        return None
    paths = ListedNames(arrays["linked_blob"], arrays["linked_offsets"])
    return LinkedFiles(paths, arrays["linked_users"], arrays["linked_sizes"])


def are_links_fresh(table: Table) -> bool:
    linked = linked_files(table)
    return linked is None or table.facts["linked_state"] == _state(stamp_paths(name_bytes(linked.paths)))


def _state(stamp: Stamp) -> list[object]:
    return [stamp.digest, os.path.realpath(".")]  # HDF5 also looks for a relative name in the working directory


def shows_links(index: Index) -> bool:
    """Whether the first file or one of the smallest leads to others. A file whose data lies elsewhere is small."""
    some = index.some_files(MOST_FILES_SIZED)
    statuses = in_threads_if_waiting(status_of, map(index.path, some))
    by_size = sorted((status.st_size, file) for file, status in zip(some, statuses, strict=True) if status)
    return any(_targets(index, file) for file in {0, *(file for _, file in by_size[:_FILES_PROBED])})


def with_hidden_links(index: Index, group: Group) -> Index:
    """`index` with all its linked files, for which every file that indexing left unopened is opened once."""
    if not index.may_hide_links:
        return index
    cache, mine = Cache(group, reader_kind=type(index.reader)), range(group.rank, index.file_count, group.size)
    stamp = sum(group.each(lambda: stamp_paths(map(index.path, mine))), Stamp())
    key = ("links", index.root, index.file_count, ascii(index.reader.options))
    state = [stamp.digest, group.first(lambda: ascii(library_settings(index.reader)))]
    table = cache.find(key, lambda table: table.facts["state"] == state and are_links_fresh(table))
    if table is None:
        stamp.outwait_tick()
        found = (one for one in in_threads_if_waiting(lambda file: (file, _targets(index, file)), mine) if one[1])
        targets = dict(collect_on_first(group, found, lambda one: sum(map(len, one[1]))))

        def build() -> Table:
            links = link_table((index.path(file), targets.get(file, ())) for file in range(index.file_count))
            return Table({**links.facts, "state": state}, links.arrays)

        table = cache.publish(key, build)
    linked = linked_files(table)
    stored_bytes = stamp.size + (linked.stored_bytes if linked else 0)
    return dataclasses.replace(
        index, linked=linked, may_hide_links=False, stored_bytes=stored_bytes, stored_bytes_estimated=False
    )


def _targets(index: Index, file: int) -> tuple[str, ...]:
    try:
        told = index.reader.describe(index.path(file))
    except (DataError, OSError) as error:
        raise_if_storage_failed(index.path(file), error)
        return ()  # the run names a damaged file when it is due
    return told.linked_files + told.label_files
