"""Pairs each file of an index with its targets: an array in the same file, a file in another folder, or a table row."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError, DataError
from ...core.group import Group
from ...core.limits import MAX_FILES_SEARCHED
from ...readers import format_of, has_sample_suffix, reader_class
from ...readers.base import Reader, ReadOptions
from ...storage import absolute, is_folder, status_of
from ...storage.failures import message_of
from ..names import ListedNames
from .cache import Cache
from .catalog import Index
from .describe import describe_files
from .labels.target_table import read_target_table
from .listing.scan import Tree

_TARGET_WORD = re.compile(r"[_.-](masks?|labels?|targets?|seg|segmentation|gt)$", re.IGNORECASE)


@dataclass(frozen=True)
class Targets:
    """At most one field is set. Either way, position `n` belongs to the dataset's file `n`."""

    rows: NDArray[np.float64] | None = None
    files: Index | None = None  # with the dataset's sample ids


def find_targets(
    samples: Index, given: str | os.PathLike[str] | None, keys: tuple[str, ...], group: Group, *, skip_damaged: bool
) -> Targets:
    """`given` is a folder, a table or a file of arrays. Without one, the samples' own files hold the targets."""
    place = None if given is None else absolute(os.fspath(given))
    if place and group.on_rank_0(lambda: _is_table(place)):
        return Targets(rows=group.on_rank_0(lambda: read_target_table(place, keys, samples.names)))
    root, names = group.on_rank_0(lambda: _paired_files(samples, place))
    files = Index(root, names, samples.reader)
    files = replace(files, reader=group.on_rank_0(lambda: _reader_of(files, samples, keys, skip_damaged)))
    if samples.sample_count == samples.file_count:  # Each file is opened, and checked, when it is due.
        return Targets(files=files)
    key = ("targets", samples.root, root)
    described = describe_files(files, Cache(group), key, skip_damaged=False, own_labels=False)
    _check_counts(samples, files, described)
    return Targets(files=described)


def _is_table(place: str) -> bool:
    if (status := status_of(place)) is None:
        raise DataError(f"{place} does not exist. Give as targets a folder, a table or a file of arrays.")
    return status.kind != "folder" and (not (name := format_of(place)) or reader_class(name).has_common_suffix)


def _paired_files(samples: Index, place: str | None) -> tuple[str, ListedNames]:
    if place is None:
        return samples.root, ListedNames.of(os.fsencode(samples.names[file]) for file in range(samples.file_count))
    if is_folder(place):
        return place, _files_named_alike(samples, place)
    if samples.file_count > 1:
        raise DataError(
            f"{place} is one file, but {samples.root} has {samples.file_count:,}, and no names tell which target is "
            "whose. Give a folder with a file of targets for each, or a CSV table of file names and numbers. Add "
            "targets that are in the order of the ids in last_step: see Targets in docs/training.md."
        )
    return os.path.dirname(place), ListedNames.of([os.fsencode(os.path.basename(place))])


def _files_named_alike(samples: Index, folder: str) -> ListedNames:
    """A target's path within `folder` is the end of its sample's path, but for the suffix and a word such as _mask."""
    paths = [samples.path(file) for file in range(samples.file_count)]
    own, exact, trimmed = set(paths), defaultdict(list), defaultdict(list)
    for name in map(os.fsdecode, Tree(folder).files.names.encoded()):
        if has_sample_suffix(name) and os.path.join(folder, name) not in own:
            stem = os.path.splitext(name)[0]
            exact[stem].append(name)
            trimmed[_TARGET_WORD.sub("", stem)].append(name)
    owners: dict[str, str] = {}
    for path in paths:
        names = os.path.splitext(path)[0].split("/")
        endings = ("/".join(names[start:]) for start in range(len(names)))
        found = next(filter(None, (exact.get(ending) or trimmed.get(ending) for ending in endings)), [])
        if not found:
            raise DataError(
                f"{folder} has no target for {path}, such as {names[-1]}.png. Add one, or give as "
                "source a folder or a list with only the samples that have one."
            )
        if len(found) > 1:
            raise DataError(f"{found[0]} and {found[1]} in {folder} could both be the target of {path}. Keep one.")
        if owners.setdefault(found[0], path) != path:
            raise DataError(
                f"{found[0]} in {folder} could be the target of both {owners[found[0]]} and {path}. Give the targets "
                "the samples' subfolders, and each sample a name of its own."
            )
    _check_one_format(folder, list(owners))
    return ListedNames.of(map(os.fsencode, owners))


def _check_one_format(folder: str, names: list[str]) -> None:
    by_suffix = {os.path.splitext(name)[1]: name for name in names}
    by_format = {format_of(name): name for name in by_suffix.values()}
    if len(by_format) > 1:
        first, second, *_ = by_format.values()
        raise DataError(f"{folder} has targets of several formats, such as {first} and {second}. Store all alike.")


def _reader_of(files: Index, samples: Index, keys: tuple[str, ...], skip_damaged: bool) -> Reader:
    """From the first file that can be read."""
    errors = []
    for file in range(min(files.file_count, MAX_FILES_SEARCHED if skip_damaged else 1)):
        try:
            return _fitting_reader(files.path(file), samples, file, keys)
        except (DataError, OSError) as error:
            errors.append(message_of(files.path(file), error))
    raise DataError(errors[0])


def _fitting_reader(path: str, samples: Index, file: int, keys: tuple[str, ...]) -> Reader:
    """The targets lie along the samples' axis, or along the first, or else the whole array is one target."""
    is_own = path == samples.path(file)
    if is_own and keys and (reader := samples.reader.target_reader(path, keys)):
        return reader
    kind = type(samples.reader) if is_own else reader_class(format_of(path) or samples.reader.name)
    options = ReadOptions(",".join(keys) or None, "", checksum=samples.reader.options.checksum)
    if len(keys) > 1 and not kind.has_columns:
        raise ConfigError(f"target_key is {list(keys)}, but only a table's columns can be joined. Name one array.")
    if (is_own and samples.reader.options.key is None and not kind.has_columns) or (options.key and kind.is_image_file):
        raise ConfigError(f"{path} has no named arrays. Give the targets' folder as targets, and no target_key.")
    if kind.orders_by_key:
        raise ConfigError(
            f"{path} cannot give targets: its members need not lie in the samples' order. Pack each target into "
            "its sample's shard, and name its field with target_key."
        )
    if is_own and not options.key:
        raise ConfigError(f"{path} holds the samples too. Name the array of targets with target_key.")
    wanted, own_axis = samples.samples_in(file), samples.reader.options.sample_axis
    failures: list[int | DataError] = []
    for axis in dict.fromkeys((None if own_axis == "auto" else own_axis, 0, None)):
        try:
            reader = kind(replace(options, sample_axis=axis)).infer_options(path)
            if (count := reader.describe(path).layout.count) == wanted:
                return reader
            failures.append(count)
        except DataError as error:
            message_of(path, error)
            failures.append(error)
    if counts := [failure for failure in failures if isinstance(failure, int)]:
        raise _wrong_count(path, counts[0], samples, file)
    raise DataError(f"The targets cannot be read: {re.sub(r'(?<=with )key', 'target_key', str(failures[0]))}")


def _check_counts(samples: Index, files: Index, described: Index) -> None:
    """Describing leaves out the files that hold nothing."""
    for file in range(samples.file_count):
        is_kept = file < described.file_count and described.names[file] == files.names[file]
        if (count := described.samples_in(file) if is_kept else 0) != samples.samples_in(file):
            raise _wrong_count(files.path(file), count, samples, file)


def _wrong_count(path: str, count: int, samples: Index, file: int) -> DataError:
    return DataError(
        f"{path} holds {count:,} targets, but {samples.path(file)} holds {samples.samples_in(file):,} samples. "
        "Store one target for each sample, or check sample_axis."
    )
