"""Opening files whose samples must be found before the run. The ranks share the work, and the result is cached."""

import copy
import dataclasses
import hashlib
import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import ConfigError, DataError
from ..readers.base import SampleSpec
from ..readers.failures import message_of
from ..readers.layout import Words
from .cache import Cache, Table
from .files import Arrays, listed_names, pack_names
from .index import Index, Layouts
from .manifest import spec_from_json, spec_to_json
from .parallel import in_threads_if_waiting
from .settling import no_samples
from .stamps import Stamp, file_stamp, stamp_paths

# A layout takes tens of bytes. Past this many files of one sample each, the engine parses them when they are due.
_MOST_LAYOUTS_OF_ONE_SAMPLE = 10_000


@dataclass(frozen=True)
class _Found:
    file: int
    error: str | None = None
    count: int = 0
    stamp: int = 0
    words: Words = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    spec: SampleSpec | None = None
    labels: NDArray[np.int64] | None = None
    library_reason: str | None = None
    linked_files: tuple[str, ...] = ()


def describe_files(index: Index, key: object, cache: Cache, *, skip_damaged: bool, own_labels: bool) -> Index:
    """`index` with its layouts. `own_labels`: labels inside the files count."""
    group = cache.group
    mine = range(group.rank, index.file_count, group.size)
    stamp = sum(group.each(lambda: stamp_paths([index.path(file) for file in mine])), Stamp())
    key = ("layouts", key, skip_damaged, own_labels, ascii(index.reader.options))
    state = [stamp.digest, group.first(lambda: _digest_of_inputs(index))]

    def is_fresh(table: Table) -> bool:
        return (
            table.facts["state"] == state and stamp_paths(table.facts["outside"]).digest == table.facts["outside_stamp"]
        )

    table = cache.find(key, is_fresh)
    if table is None:
        stamp.outwait_tick()
        shares = group.each(lambda: list(in_threads_if_waiting(lambda file: _describe(index, file), mine)))
        found = sorted((one for share in shares for one in share), key=lambda one: one.file)
        table = cache.publish(key, lambda: _assemble(index, found, state, skip_damaged, own_labels))
    return _from_table(index, table, stamp.size)


def _digest_of_inputs(index: Index) -> str:
    """Of all but the files that shapes the result, the reader's code included."""
    source = getattr(sys.modules.get(type(index.reader).__module__), "__file__", None) or ""
    try:
        settings = pickle.dumps(vars(index.reader))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise ConfigError(f"The reader {index.reader.name} must be picklable, but is not: {error}.") from error
    digest = hashlib.sha256(pickle.dumps((settings, stamp_paths([source]).digest)))
    if index.file_labels is not None:
        digest.update(index.file_labels.data)
    return digest.hexdigest()


def _describe(index: Index, file: int) -> _Found:
    path = index.path(file)
    try:
        stamp = file_stamp(os.stat(path))  # first, so that a change while the file is described shows later
        told = index.reader.describe(path)
    except (DataError, OSError) as error:
        return _Found(file, message_of(path, error))
    return _Found(
        file,
        count=told.layout.count,
        stamp=stamp,
        words=told.layout.words(),
        spec=told.spec,
        labels=told.labels,
        library_reason=told.library_reason,
        linked_files=tuple(other for other in told.linked_files if other != os.path.realpath(path)),
    )


def _without_linked(index: Index, found: list[_Found]) -> tuple[list[_Found], list[str]]:
    """The files whose samples no master file presents, and the linked files that lie outside the dataset."""
    linked = {path for one in found for path in one.linked_files}
    if not linked:
        return found, []
    real = [os.path.realpath(index.path(one.file)) for one in found]
    return [one for one, path in zip(found, real, strict=True) if path not in linked], sorted(linked - set(real))


def _assemble(index: Index, found: list[_Found], state: list, skip_damaged: bool, own_labels: bool) -> Table:
    found, outside = _without_linked(index, found)
    errors = [one.error for one in found if one.error]
    kept = [one for one in found if one.count]
    if errors and not (skip_damaged and kept):
        raise DataError(errors[0] + (f" {len(errors) - 1:,} more files fail too." if len(errors) > 1 else ""))
    if not kept:
        raise no_samples(index)
    arrays = _layout_arrays(index, kept)
    if own_labels and any(one.labels is not None for one in kept):
        arrays["sample_labels"] = np.concatenate([_labels(index, one) for one in kept]).astype(np.int64)
    if len(kept) < index.file_count:
        arrays = _only_files(index, [one.file for one in kept]) | arrays
    outside_stamp = stamp_paths(outside)
    facts = {
        "state": state,
        "outside": outside,
        "outside_stamp": outside_stamp.digest,
        "outside_bytes": outside_stamp.size,
        "spec": spec_to_json(_common_spec(index, kept)),
        "library_reasons": sorted({one.library_reason for one in kept if one.library_reason}),
        "damaged": errors,
    }
    return Table(facts, arrays)


def _only_files(index: Index, files: list[int]) -> Arrays:
    """The names and labels that the index had before its files were opened, for those that stay."""
    arrays = pack_names(os.fsencode(index.names[file]) for file in files)
    arrays["labels"] = np.array([index.folder_label(file) for file in files], np.int32)
    if index.sample_labels is not None:  # of a generated dataset, whose files hold equal numbers of samples
        arrays["sample_labels"] = index.sample_labels.reshape(index.file_count, -1)[files].ravel()
    return arrays


def _layout_arrays(index: Index, kept: Sequence[_Found]) -> Arrays:
    parsed_when_due = index.reader.engine_parser not in ("library", "described")
    plain = all(one.count == 1 and not one.library_reason for one in kept)
    if parsed_when_due and plain and len(kept) > _MOST_LAYOUTS_OF_ONE_SAMPLE:
        return {}
    layouts = Layouts.packed([one.count for one in kept], (one.words for one in kept))
    return {**layouts.arrays(), "file_stamps": np.array([one.stamp for one in kept], np.uint32)}


def _labels(index: Index, one: _Found) -> NDArray[np.int64]:
    if one.labels is None:
        return np.full(one.count, index.folder_label(one.file), np.int64)
    if one.labels.shape != (one.count,):
        raise DataError(f"{index.path(one.file)} has {one.count} samples, but labels of shape {one.labels.shape}.")
    return one.labels


def _common_spec(index: Index, kept: Sequence[_Found]) -> SampleSpec | None:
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


def _from_table(index: Index, table: Table, stored_bytes: int) -> Index:
    facts, arrays = table.facts, table.arrays
    if "blob" in arrays:
        index = dataclasses.replace(index, names=listed_names(arrays), file_labels=arrays["labels"])
    layout_arrays = {part.name: arrays[part.name] for part in dataclasses.fields(Layouts) if part.name in arrays}
    reader = copy.copy(index.reader)  # a plug-in's constructor may take anything
    reader.spec = spec_from_json(facts["spec"])
    return dataclasses.replace(
        index,
        reader=reader,
        layouts=Layouts(**layout_arrays) if layout_arrays else None,
        file_stamps=arrays.get("file_stamps"),
        sample_labels=arrays.get("sample_labels", index.sample_labels),
        stored_bytes=stored_bytes + facts["outside_bytes"],
        library_reasons=tuple(facts["library_reasons"]),
        damaged=(*index.damaged, *facts["damaged"]),
    )
