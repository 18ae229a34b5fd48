"""The options that a reader infers from the first file, and warnings where the rest of the dataset casts doubt."""

from collections.abc import Iterator

import numpy as np

from ...core.errors import DataError
from ...readers.base import Findings, Reader
from ...readers.choice import NO_LABELS, option
from ...storage.failures import message_of, raise_if_storage_failed
from .catalog import Index
from .describe import describe_file, no_samples
from .listing.name_warnings import is_dlio_name

_FILES_PROBED = 8
_MAX_CHANNELS = 4


def infer_options(index: Index, skip_damaged: bool) -> tuple[Reader, list[str]]:
    """The reader with the key, label key, sample axis and type of the first file that has samples; and warnings."""
    errors = []
    for file in range(index.file_count):
        try:
            inferred = index.reader.infer_options(index.path(file))
        except (DataError, OSError) as error:
            message, opened = message_of(index.path(file), error), describe_file(index, file)
            if opened.count or opened.error:  # Otherwise the file is merely empty.
                errors.append(message)
                if not skip_damaged:
                    break
        else:
            return inferred, list(_about_options(index, file, inferred))
    raise DataError(errors[0]) if errors else no_samples(index)


def _about_options(index: Index, file: int, inferred: Reader) -> Iterator[str]:
    """`inferred` is the index's reader with the options that it took from `file`."""
    yield from inferred.guesses
    findings, axis = inferred.findings, inferred.options.sample_axis
    if findings is None:
        return
    shape, spec = findings.guessed_shape, inferred.spec
    if shape and spec and isinstance(axis, int) and (other := _other_reading(index, shape, spec.dtype, axis)):
        yield (
            f"{index.path(file)} is read as {shape[axis]:,} samples of shape {shape[:axis] + shape[axis:][1:]}, but "
            f"its array of shape {shape} could be {other[0]}. Set {option('sample_axis', other[1])} if it is, or "
            f"{option('sample_axis', axis)} to keep this reading."
        )
    has_warned = inferred.options.label_key is None and findings.has_unused_labels  # in `inferred.guesses`
    if inferred.options.key is not None and index.reader.options.label_key is None and not has_warned:
        yield from _about_labels(index, file, inferred)


def _other_reading(index: Index, shape: tuple[int, ...], dtype: np.dtype, axis: int) -> tuple[str, int | None] | None:
    """What the first array may be other than a stack of samples on `axis`, and the sample axis that it then has."""
    first, last, axes = shape[0], shape[-1], len(shape)
    if axis != 0:
        return "a stack on its first axis, although it is named like DLIO's files", 0
    if first < 2:
        return None
    if axes == 1:
        return "one sample, or labels", None
    if axes == 3 and last in (1, 3, 4) and min(shape[:2]) > _MAX_CHANNELS:
        return "one image with its channels last", None
    in_classes = len(index.classes) > 1
    is_counts = dtype.kind in "iu" and dtype.itemsize == 4  # Detectors write these, often a folder for each run.
    if axes == 3 and min(shape[1:]) > _MAX_CHANNELS and not is_counts:
        is_colour = first == 3 and (dtype == np.uint8 or dtype.kind == "f" or index.file_count > 1)
        if is_colour or (in_classes and first <= _MAX_CHANNELS):
            return "one image with its channels first", None
    if axes == 2 and index.file_count > 1:
        return "one grey image", None
    if axes <= 3 and len(set(shape)) == 1:
        return "one sample, or a stack on any axis", None
    if axes == 3 and in_classes and not is_counts:
        return "one volume, since it lies in a class folder", None
    has_image_axes = axes == 3 or (axes == 4 and shape[2] in (1, 3))
    if has_image_axes and min(first, last) > _MAX_CHANNELS and first in (shape[1], last):
        return "a stack on its last axis", -1
    return None


def _about_labels(index: Index, file: int, inferred: Reader) -> list[str]:
    label_key = inferred.options.label_key
    for other, reader in [(file, inferred), *_inferred_elsewhere(index, file, inferred)]:
        path, found, findings = index.path(other), reader.options.label_key, reader.findings or Findings()
        if label_key is None and (found or findings.has_unused_labels):
            return [
                f"{path} has labels{f' in {found!r}' if found else ''}, but the first file, {index.path(file)}, has "
                f"none, so a sample gets its folder's label or -1. Give every file labels, or set {NO_LABELS}."
            ]
        if found != label_key or findings.label_range is None:
            continue
        keep, (least, most) = option("label_key", label_key), findings.label_range
        folder = index.folder_label(other)
        is_dlios_filler = (least, most) == (0, 0) and is_dlio_name(path.rpartition("/")[2])
        if len(index.classes) > 1 and folder >= 0 and (least, most) != (folder, folder) and not is_dlios_filler:
            return [
                f"{path} lies in the class folder {index.classes[folder]!r}, number {folder}, but other labels in "
                f"{label_key!r} override that. Set {keep} to keep them, or {NO_LABELS} for the folders' numbers."
            ]
        if least < 0 and (least, most) != (-1, -1):
            return [
                f"{path} has the label {least} in {label_key!r}. Labels are passed on as stored, and -1 also stands "
                f"for no label. Set {keep} if they are right, or {NO_LABELS} to go without."
            ]
    return []


def _inferred_elsewhere(index: Index, file: int, inferred: Reader) -> Iterator[tuple[int, Reader]]:
    """Which labels some later files, spread over the dataset, would have given."""
    probe = index.reader_with(**vars(inferred.options) | {"label_key": None})
    for other in sorted(set(np.linspace(file, index.file_count - 1, _FILES_PROBED, dtype=int).tolist()) - {file}):
        try:
            yield other, probe.infer_options(index.path(other))
        except (DataError, OSError) as error:  # Damage is reported when the file is described or read.
            raise_if_storage_failed(index.path(other), error)
