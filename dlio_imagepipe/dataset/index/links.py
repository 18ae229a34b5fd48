"""The files that a dataset's own files lead to, such as HDF5's external links, virtual sources and raw storage."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...core.errors import DataError
from ...core.group import Group, collect_on_rank_0
from ...core.threads import in_threads_if_waiting
from ...storage import real_path
from ...storage.failures import raise_if_storage_failed
from ..names import ListedNames
from .cache import Cache
from .cache.code import library_fingerprint
from .cache.fingerprint import Fingerprint, fingerprint_files, fingerprint_paths
from .catalog import MAX_FILES_SIZED, Index, LinkedFiles

_FILES_PROBED = 16


def find_linked_files(paths: Iterable[str], targets: Iterable[Sequence[str]]) -> LinkedFiles | None:
    """`targets` has, for each of the dataset's `paths`, the real paths of the files that it leads to."""
    first_linkers: dict[str, int] = {}
    for file, some in enumerate(targets):
        for target in some:
            first_linkers.setdefault(target, file)
    if not first_linkers:
        return None
    own = set(map(real_path, paths))
    fingerprints = list(in_threads_if_waiting(lambda path: fingerprint_paths([path]), first_linkers))
    sizes = [0 if path in own else one.size for path, one in zip(first_linkers, fingerprints, strict=True)]
    return LinkedFiles(
        ListedNames.of(map(os.fsencode, first_linkers)),
        np.array(list(first_linkers.values()), np.int64),
        np.array(sizes, np.int64),
        _state(sum(fingerprints, Fingerprint())),
    )


def are_links_fresh(linked: LinkedFiles | None) -> bool:
    return linked is None or linked.state == _state(fingerprint_paths(map(os.fsdecode, linked.paths.encoded())))


def _state(fingerprint: Fingerprint) -> object:
    return fingerprint.digest, real_path(".")  # HDF5 also looks for a relative name in the working directory.


def shows_links(index: Index) -> bool:
    """Whether the first file or one of the smallest leads to others. A file whose data lies elsewhere is small."""
    sizes = index.touched_sizes(index.some_files(MAX_FILES_SIZED))
    return any(_linked_from(index, file) for file in {0, *sorted(sizes, key=sizes.__getitem__)[:_FILES_PROBED]})


def with_hidden_links(index: Index, group: Group) -> Index:
    """`index` with all its linked files. To find them, every file that indexing left unopened is opened once."""
    if not index.may_hide_links:
        return index
    cache, fingerprint = Cache(group, plug_in=type(index.reader)), fingerprint_files(index, group)
    key = ("links", index.root, index.file_count, index.reader.options)
    inputs = (fingerprint.digest, group.on_rank_0(lambda: library_fingerprint(type(index.reader))))
    # The result is wrapped in a list, so that a cached "no links" differs from a miss.
    result: list[LinkedFiles | None] | None = cache.load(key, inputs, lambda cached: are_links_fresh(cached[0]))
    if result is None:
        fingerprint.wait_for_next_tick()
        files = range(index.file_count)
        mine = in_threads_if_waiting(lambda file: (file, _linked_from(index, file)), files[group.rank :: group.size])
        found = dict(collect_on_rank_0(group, (one for one in mine if one[1]), lambda one: sum(map(len, one[1]))))
        targets = (found.get(file, ()) for file in files)
        result = cache.store(key, inputs, lambda: [find_linked_files(map(index.path, files), targets)])
    (linked,) = result
    stored_bytes = fingerprint.size + (linked.stored_bytes if linked else 0)
    return replace(index, linked=linked, may_hide_links=False, stored_bytes=stored_bytes, stored_bytes_estimated=False)


def _linked_from(index: Index, file: int) -> tuple[str, ...]:
    try:
        description = index.reader.describe(index.path(file))
    except (DataError, OSError) as error:
        raise_if_storage_failed(index.path(file), error)
        return ()  # The run reports a damaged file when it is due.
    return description.linked_files + description.side_files
