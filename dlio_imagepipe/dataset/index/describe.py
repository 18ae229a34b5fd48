"""Opens the files whose samples must be found before the run, and collects their layouts. The ranks share the work."""

import copy
import errno
import hashlib
import math
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError, DataError
from ...core.group import collect_on_rank_0
from ...core.threads import in_threads_if_waiting
from ...readers.base import SampleSpec
from ...readers.layout import ArrayLayout, GroupLayout, Int64s, Layout, LinkedLayout, RecordLayout
from ...storage import real_path, status_of, storage_for
from ...storage.failures import message_of
from ..names import ListedNames
from .cache import Cache
from .cache.code import library_fingerprint
from .cache.fingerprint import fingerprint_files
from .catalog import Index, LinkedFiles
from .layouts import Layouts
from .links import are_links_fresh, find_linked_files

# A layout takes tens of bytes. Past this many files of one sample each, the engine parses them when they are due.
_MAX_LAYOUTS_OF_ONE_SAMPLE = 10_000
_FILES_COMPARED = 4
_FILES_FOR_ESTIMATE = 64
_FILLED_SHARE = 0.9  # A sample that takes this much of its file counts as the whole file.


@dataclass(frozen=True)
class DescribedFile:
    """A reader's `Description` of one file, in the small form in which it travels to rank 0."""

    file: int
    error: str | None = None
    count: int = 0
    size: int = 0
    stamp: int = 0
    sample_bytes: int = 0  # 0: unknown
    words: Int64s = field(default_factory=lambda: np.empty(0, np.int64))
    spec: SampleSpec | None = None
    labels: NDArray[np.int64] | None = None
    library_reason: str | None = None
    linked_files: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    warning: str | None = None
    opened_paths: tuple[str, ...] = ()  # by which the engine opens the linked files

    def bytes_to_send(self) -> int:
        arrays = self.words.nbytes + (0 if self.labels is None else self.labels.nbytes)
        return 1024 + arrays + sum(map(len, self.linked_files + self.opened_paths))


@dataclass(frozen=True)
class _Described:
    """What the cache keeps of all files."""

    columns: dict[str, Any]  # new values for fields of the `Index`
    linked: LinkedFiles | None
    spec: SampleSpec | None
    errors: dict[int, str]  # by the file's position before any were left out
    warnings: list[str]
    symlinks: dict[str, str]  # the real path of each linked file that the engine opens by another


def describe_files(index: Index, cache: Cache, key: object, *, skip_damaged: bool, own_labels: bool) -> Index:
    """`index` with its layouts. With `own_labels`, labels inside the files replace those that it has."""
    group, fingerprint = cache.group, fingerprint_files(index, cache.group)
    key = ("layouts", key, skip_damaged, own_labels, index.reader.options)
    inputs = (fingerprint.digest, group.on_rank_0(lambda: _hash_reader_and_labels(index)))

    def is_fresh(cached: _Described) -> bool:
        # A file may have failed for a cause outside it, such as a linked file that had not been copied yet.
        again = in_threads_if_waiting(lambda file: describe_file(index, file).error, cached.errors)
        is_redirected = any(real_path(path) != real for path, real in cached.symlinks.items())
        return not is_redirected and are_links_fresh(cached.linked) and list(again) == list(cached.errors.values())

    found = cache.load(key, inputs, is_fresh)
    if found is None:
        fingerprint.wait_for_next_tick()
        mine = in_threads_if_waiting(partial(describe_file, index), range(group.rank, index.file_count, group.size))
        opened = sorted(collect_on_rank_0(group, mine, DescribedFile.bytes_to_send), key=lambda one: one.file)
        found = cache.store(key, inputs, lambda: _combine(index, opened, skip_damaged, own_labels))
    reader = copy.copy(index.reader)  # A plug-in's constructor may take anything.
    reader.spec = found.spec
    damaged = (*index.damaged, *found.errors.values())
    described = replace(index, reader=reader, linked=found.linked, damaged=damaged, **found.columns)
    if group.size > 1 and any(group.all_gather(lambda: _sees_another_copy(described))):
        described = replace(described, file_stamps=None)
    return described.with_warnings(found.warnings)


def sample_bytes_by_first_file(index: Index) -> int | None:
    """For files of one sample that stay unopened: the bytes of the samples, if the first file holds much else.

    The bytes that a loader reads cannot tell this, since a small file or object is fetched whole.
    """
    share = _samples_share(index, [0])
    return round(share * index.stored_bytes) if 0 < share < _FILLED_SHARE else None


def sample_bytes_by_many_files(index: Index) -> int | None:
    """A closer estimate. It brings these files into the caches, so nothing may be measured after it."""
    return round(_samples_share(index, index.some_files(_FILES_FOR_ESTIMATE)) * index.stored_bytes) or None


def _samples_share(index: Index, files: list[int]) -> float:
    headers_only = replace(index, reader=index.reader_with(checksum=False))
    opened = in_threads_if_waiting(partial(describe_file, headers_only), files)
    known = [one for one in opened if one.sample_bytes and one.count == 1]
    return sum(one.sample_bytes for one in known) / sum(one.size for one in known) if known else 0


def _hash_reader_and_labels(index: Index) -> str:
    reader = index.reader
    try:
        settings = pickle.dumps((vars(reader), type(reader).__qualname__, library_fingerprint(type(reader))))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise ConfigError(f"The reader {reader.name} must be picklable, but is not: {error}.") from error
    digest = hashlib.sha256(settings)
    if index.file_labels is not None:
        digest.update(index.file_labels.data)
    return digest.hexdigest()


def _sees_another_copy(index: Index) -> bool:
    """Whether this host has its own copy of the dataset at the same path, whose times differ from the stamps."""
    if index.file_stamps is None or not storage_for(index.root).is_mounted:
        return False
    statuses = {file: status_of(index.path(file)) for file in index.some_files(_FILES_COMPARED)}
    return any(status and status.stamp != index.file_stamps[file] for file, status in statuses.items())


def describe_file(index: Index, file: int) -> DescribedFile:
    path, size = index.path(file), 0
    try:
        # The stamp is taken first, so that a change while the file is being described shows later.
        if index.file_sizes is not None and index.file_stamps is not None:
            size, stamp = int(index.file_sizes[file]), int(index.file_stamps[file])
        elif status := status_of(path):
            size, stamp = status.size, status.stamp
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        description = index.reader.describe(path)
    except (DataError, OSError) as error:
        return DescribedFile(file, message_of(path, error), size=size)
    layout = description.layout
    return DescribedFile(
        file,
        count=layout.count,
        size=size,
        stamp=stamp,
        sample_bytes=_stored_sample_bytes(layout),
        words=layout.words(),
        spec=description.spec,
        labels=description.labels,
        library_reason=description.library_reason,
        linked_files=tuple(other for other in description.linked_files if other != real_path(path)),
        side_files=description.side_files,
        warning=description.warning,
        opened_paths=tuple(one.path for one in layout.arrays) if isinstance(layout, LinkedLayout) else (),
    )


def _stored_sample_bytes(layout: Layout) -> int:
    if isinstance(layout, ArrayLayout):
        return int(layout.chunks.reshape(-1, 3)[:, 1].sum())
    if isinstance(layout, LinkedLayout):
        is_all_used = sum(len(part.samples) for part in layout.parts) == sum(one.layout.count for one in layout.arrays)
        return sum(_stored_sample_bytes(one.layout) for one in layout.arrays) if is_all_used else 0
    if isinstance(layout, RecordLayout):
        return int(np.sum(np.diff(layout.offsets) if layout.sizes is None else layout.sizes))
    return layout.stored_bytes if isinstance(layout, GroupLayout) else 0


def _combine(index: Index, opened: list[DescribedFile], skip_damaged: bool, own_labels: bool) -> _Described:
    own = _without_linked(index, opened)
    errors, usable = {one.file: one.error for one in own if one.error}, [one for one in own if one.count]
    if errors and not (skip_damaged and usable):
        raise DataError(errors[min(errors)] + f" {len(errors) - 1:,} more files fail too." * (len(errors) > 1))
    if not usable:
        raise no_samples(index)
    files = [one.file for one in usable]
    linked = find_linked_files(map(index.path, files), (one.linked_files + one.side_files for one in usable))
    reasons = tuple(sorted({one.library_reason for one in usable if one.library_reason}))
    stored_bytes = sum(one.size for one in usable) + (linked.stored_bytes if linked else 0)
    columns: dict[str, Any] = {"stored_bytes": stored_bytes, "library_reasons": reasons, "file_stamps": None}
    columns["damaged_bytes"] = sum(one.size for one in own if one.error)
    if all(one.sample_bytes for one in usable):
        columns["sample_bytes"] = sum(one.sample_bytes for one in usable)
    if len(usable) < index.file_count:
        columns["names"] = ListedNames.of(os.fsencode(index.names[file]) for file in files)
        columns["file_labels"] = np.array([index.folder_label(file) for file in files], np.int32)
    if not storage_for(index.root).is_mounted:
        columns["file_sizes"] = np.array([one.size for one in usable], np.int64)
    needs_no_layouts = index.reader.engine_parses and not reasons and all(one.count == 1 for one in usable)
    if not needs_no_layouts or len(usable) <= _MAX_LAYOUTS_OF_ONE_SAMPLE:
        columns["layouts"] = Layouts.packed([one.count for one in usable], [one.words for one in usable])
        columns["file_stamps"] = np.array([one.stamp for one in usable], np.uint32)
    if own_labels and any(one.labels is not None for one in usable):
        columns["sample_labels"] = np.concatenate([_labels(index, one) for one in usable]).astype(np.int64)
    elif index.sample_labels is not None:  # They are a generated dataset's, whose files hold equally many samples.
        columns["sample_labels"] = index.sample_labels.reshape(index.file_count, -1)[files].ravel()
    warnings = [*_master_warnings(index, opened, usable), *_empty_or_unlabelled_warnings(index, own, own_labels)]
    warnings += islice((f"{index.path(one.file)} {one.warning}" for one in usable if one.warning), 1)
    symlinks = {path: real for one in usable for path in one.opened_paths if (real := real_path(path)) != path}
    return _Described(columns, linked, _common_spec(index, usable), errors, warnings, symlinks)


def _without_linked(index: Index, opened: list[DescribedFile]) -> list[DescribedFile]:
    """Drop the files whose samples a master file presents, and those that only hold the labels of others."""
    linked = {path for one in opened for path in one.linked_files}
    beside = {path for one in opened for path in one.side_files}
    if not linked and not beside:
        return opened
    real = ((one, real_path(index.path(one.file))) for one in opened)
    return [one for one, path in real if path not in linked and (one.count or path not in beside)]


def _labels(index: Index, one: DescribedFile) -> NDArray[np.int64]:
    if one.labels is None:
        return np.full(one.count, index.folder_label(one.file), np.int64)
    if one.labels.shape != (one.count,):
        raise DataError(f"{index.path(one.file)} has {one.count} samples, but labels of shape {one.labels.shape}.")
    return one.labels


def _common_spec(index: Index, usable: list[DescribedFile]) -> SampleSpec | None:
    """A side of the shape is None unless all files agree on it."""
    first_file_of = {one.spec: one.file for one in reversed(usable) if one.spec is not None}
    if not first_file_of:
        return index.reader.spec
    first = min(first_file_of, key=first_file_of.__getitem__)
    for spec, file in first_file_of.items():
        if (spec.dtype, len(spec.shape), spec.encoded) != (first.dtype, len(first.shape), first.encoded):
            raise DataError(
                f"{index.path(first_file_of[first])} holds {_in_words(first)}, but {index.path(file)} holds "
                f"{_in_words(spec)}. The samples of a dataset must have one type and one number of axes: keep these "
                "files apart."
            )
    sides = zip(*(spec.shape for spec in first_file_of), strict=True)
    shape = tuple(side[0] if len(set(side)) == 1 else None for side in sides)
    return SampleSpec(np.dtype(np.dtype(first.dtype).name), shape, first.encoded)


def _in_words(spec: SampleSpec) -> str:
    return "encoded images" if spec.encoded else f"{spec.dtype} samples of shape {spec.shape}"


def no_samples(index: Index) -> DataError:
    return DataError(f"{index.path(0)} holds no samples, nor does any other file of the dataset. Give another dataset.")


def _master_warnings(index: Index, opened: list[DescribedFile], usable: list[DescribedFile]) -> Iterator[str]:
    """Master files stand in for the data files beside them, which is right if they present each value once."""

    def values(files: list[DescribedFile]) -> int:
        return sum(one.count * math.prod(side or 1 for side in one.spec.shape) for one in files if one.spec)

    if not (masters := [one for one in usable if one.linked_files]):
        return
    linked = {path for one in masters for path in one.linked_files}
    inside = [one for one in opened if one.count and real_path(index.path(one.file)) in linked]
    stored, presented = values([one for one in inside if not one.linked_files]), values(masters)
    are_repeated = len(masters) > 1 and len(inside) == len(linked) and 0 < 2 * stored <= presented
    if presented < stored or (are_repeated and sum(len(one.linked_files) for one in masters) > len(linked)):
        yield (
            f"Master files such as {index.path(masters[0].file)} are read in place of the data files beside them, but "
            f"present {presented / stored:.0%} as much data as those hold. Give the file or the list that you mean."
        )


def _empty_or_unlabelled_warnings(index: Index, opened: list[DescribedFile], own_labels: bool) -> Iterator[str]:
    if empty := [one.file for one in opened if not one.count and not one.error]:
        yield (
            f"Files that hold no samples are left out ({len(empty):,}, such as {index.path(empty[0])}). Their writing "
            "may have failed. Remove them, or give a list of the other files as source=."
        )
    unlabelled = [one.file for one in opened if one.count and one.labels is None]
    if own_labels and unlabelled and any(one.count and one.labels is not None for one in opened):
        yield (
            f"Only some files hold labels. The others ({len(unlabelled):,}, such as {index.path(unlabelled[0])}) get "
            "their class folder's, or -1. Give all labels with label_file=."
        )
