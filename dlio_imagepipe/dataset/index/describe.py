"""Opening files whose samples must be found before the run. The ranks share the work, and the result is cached."""

import copy
import dataclasses
import hashlib
import os
import pickle
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.errors import ConfigError, DataError
from ...core.group import collect_on_first
from ...core.threads import in_threads_if_waiting
from ...readers.base import SampleSpec
from ...storage.failures import message_of
from ...storage.presence import status_of
from ..manifest import spec_from_json, spec_to_json
from .cache import Cache, Table
from .code_stamp import library_settings
from .files import Arrays, listed_names, pack_names
from .found import Found, empty_file_guesses, master_guesses, unlabelled_guesses
from .infer_options import no_samples
from .linked import are_links_fresh, link_table, linked_files
from .stamps import Stamp, file_stamp, stamp_paths
from .table import Index, Layouts

# A layout takes tens of bytes. Past this many files of one sample each, the engine parses them when they are due.
_MOST_LAYOUTS_OF_ONE_SAMPLE = 10_000
_FILES_COMPARED = 4


def describe_files(index: Index, key: object, cache: Cache, *, skip_damaged: bool, own_labels: bool) -> Index:
    """`index` with its layouts. `own_labels`: labels inside the files count."""
    group = cache.group
    mine = range(group.rank, index.file_count, group.size)
    stamp = sum(group.each(lambda: stamp_paths(map(index.path, mine))), Stamp())
    key = ("layouts", key, skip_damaged, own_labels, ascii(index.reader.options))
    state = [stamp.digest, group.first(lambda: _digest_of_inputs(index))]

    def is_fresh(table: Table) -> bool:
        if table.facts["state"] != state or not are_links_fresh(table):
            return False
        # A file may have failed for a cause outside it, such as a data file that had not been copied yet.
        again = in_threads_if_waiting(lambda file: _describe(index, file).error, table.facts["damaged_files"])
        return list(again) == table.facts["damaged"]

    table = cache.find(key, is_fresh)
    if table is None:
        stamp.outwait_tick()
        described = in_threads_if_waiting(lambda file: _describe(index, file), mine)
        found = sorted(collect_on_first(group, described, Found.bytes_to_send), key=lambda one: one.file)
        table = cache.publish(key, lambda: _assemble(index, found, state, skip_damaged, own_labels))
    index = _from_table(index, table)
    if group.size > 1 and any(group.each(lambda: _reads_another_copy(index))):
        return dataclasses.replace(index, file_stamps=None)
    return index


def _reads_another_copy(index: Index) -> bool:
    """Hosts may each hold a copy at the same path, with times of its own. One set of stamps cannot serve them all."""
    if index.file_stamps is None:
        return False
    statuses = {file: status_of(index.path(file)) for file in index.some_files(_FILES_COMPARED)}
    return any(status and file_stamp(status) != index.file_stamps[file] for file, status in statuses.items())


def _digest_of_inputs(index: Index) -> str:
    """Hash the reader's class and options, its library's settings and the labels."""
    try:
        settings = pickle.dumps(vars(index.reader))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise ConfigError(f"The reader {index.reader.name} must be picklable, but is not: {error}.") from error
    digest = hashlib.sha256(pickle.dumps((settings, type(index.reader).__qualname__, library_settings(index.reader))))
    if index.file_labels is not None:
        digest.update(index.file_labels.data)
    return digest.hexdigest()


def _describe(index: Index, file: int) -> Found:
    path = index.path(file)
    try:
        status = os.stat(path)  # first, so that a change while the file is described shows later
        told = index.reader.describe(path)
    except (DataError, OSError) as error:
        return Found(file, message_of(path, error))
    return Found(
        file,
        count=told.layout.count,
        stamp=file_stamp(status),
        size=status.st_size,
        words=told.layout.words(),
        spec=told.spec,
        labels=told.labels,
        library_reason=told.library_reason,
        linked_files=tuple(other for other in told.linked_files if other != os.path.realpath(path)),
        label_files=told.label_files,
    )


def _without_linked(index: Index, found: list[Found]) -> list[Found]:
    """Without the files whose samples a master file presents, and those that only hold the labels of others."""
    linked = {path for one in found for path in one.linked_files}
    labelling = {path for one in found for path in one.label_files}
    if not linked and not labelling:
        return found
    real = (os.path.realpath(index.path(one.file)) for one in found)
    return [
        one
        for one, path in zip(found, real, strict=True)
        if path not in linked and (one.count or path not in labelling)
    ]


def _assemble(index: Index, found: list[Found], state: list, skip_damaged: bool, own_labels: bool) -> Table:
    every, found = found, _without_linked(index, found)
    errors = [one.error for one in found if one.error]
    kept = [one for one in found if one.count]
    if errors and not (skip_damaged and kept):
        raise DataError(errors[0] + (f" {len(errors) - 1:,} more files fail too." if len(errors) > 1 else ""))
    if not kept:
        raise no_samples(index)
    arrays = _layout_arrays(index, kept)
    if own_labels and any(one.labels is not None for one in kept):
        arrays["sample_labels"] = np.concatenate([_labels(index, one) for one in kept]).astype(np.int64)
    elif index.sample_labels is not None:  # of a generated dataset, whose files hold equal numbers of samples
        by_file = index.sample_labels.reshape(index.file_count, -1)
        arrays["sample_labels"] = by_file[[one.file for one in kept]].ravel()
    if len(kept) < index.file_count:
        arrays = _only_files(index, [one.file for one in kept]) | arrays
    links = link_table((index.path(one.file), one.linked_files + one.label_files) for one in kept)
    facts = {
        **links.facts,
        "state": state,
        "own_bytes": sum(one.size for one in kept),
        "spec": spec_to_json(_common_spec(index, kept)),
        "library_reasons": sorted({one.library_reason for one in kept if one.library_reason}),
        "guesses": [
            *master_guesses(index, every, kept),
            *empty_file_guesses(index, found),
            *(unlabelled_guesses(index, kept) if own_labels else ()),
        ],
        "damaged": errors,
        "damaged_files": [one.file for one in found if one.error],
    }
    return Table(facts, arrays | links.arrays)


def _only_files(index: Index, files: list[int]) -> Arrays:
    """The names and labels that the index had before its files were opened, for those that stay."""
    arrays = pack_names(os.fsencode(index.names[file]) for file in files)
    arrays["labels"] = np.array([index.folder_label(file) for file in files], np.int32)
    return arrays


def _layout_arrays(index: Index, kept: Sequence[Found]) -> Arrays:
    parsed_when_due = index.reader.engine_parser not in ("library", "described")
    plain = all(one.count == 1 and not one.library_reason for one in kept)
    if parsed_when_due and plain and len(kept) > _MOST_LAYOUTS_OF_ONE_SAMPLE:
        return {}
    layouts = Layouts.packed([one.count for one in kept], (one.words for one in kept))
    return {**layouts.arrays(), "file_stamps": np.array([one.stamp for one in kept], np.uint32)}


def _labels(index: Index, one: Found) -> NDArray[np.int64]:
    if one.labels is None:
        return np.full(one.count, index.folder_label(one.file), np.int64)
    if one.labels.shape != (one.count,):
        raise DataError(f"{index.path(one.file)} has {one.count} samples, but labels of shape {one.labels.shape}.")
    return one.labels


def _common_spec(index: Index, kept: Sequence[Found]) -> SampleSpec | None:
    """Exact sides where all files agree."""
    specs = {one.spec: one.file for one in reversed(kept) if one.spec is not None}
    if not specs:
        return index.reader.spec
    first = min(specs, key=specs.__getitem__)
    for spec, file in specs.items():
        if (spec.dtype, len(spec.shape), spec.encoded) != (first.dtype, len(first.shape), first.encoded):
            raise DataError(
                f"{index.path(specs[first])} holds {_in_words(first)}, but {index.path(file)} holds {_in_words(spec)}. "
                "The samples of a dataset must have one type and one number of axes: keep these files apart."
            )
    sides = zip(*(spec.shape for spec in specs), strict=True)
    return dataclasses.replace(first, shape=tuple(side[0] if len(set(side)) == 1 else None for side in sides))


def _in_words(spec: SampleSpec) -> str:
    return "encoded images" if spec.encoded else f"{spec.dtype} samples of shape {spec.shape}"


def _from_table(index: Index, table: Table) -> Index:
    facts, arrays = table.facts, table.arrays
    if "blob" in arrays:
        index = dataclasses.replace(index, names=listed_names(arrays), file_labels=arrays["labels"])
    layout_arrays = {part.name: arrays[part.name] for part in dataclasses.fields(Layouts) if part.name in arrays}
    reader = copy.copy(index.reader)  # a plug-in's constructor may take anything
    reader.spec = spec_from_json(facts["spec"])
    linked = linked_files(table)
    return dataclasses.replace(
        index,
        reader=reader,
        layouts=Layouts(**layout_arrays) if layout_arrays else None,
        file_stamps=arrays.get("file_stamps"),
        sample_labels=arrays.get("sample_labels"),
        linked=linked,
        stored_bytes=facts["own_bytes"] + (linked.stored_bytes if linked else 0),
        library_reasons=tuple(facts["library_reasons"]),
        guesses=(*index.guesses, *facts["guesses"]),
        damaged=(*index.damaged, *facts["damaged"]),
    )
