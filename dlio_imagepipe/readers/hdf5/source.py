"""Finds the samples and labels of an open HDF5 file, and reads them with h5py."""

import bisect
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import h5py
import numpy as np
from numpy.typing import NDArray

from ...storage.failures import BadFile
from .. import choice
from ..arrays import SampledArray, as_labels, entry_of, has_dlio_name, non_numeric
from ..base import IMAGE_SPEC, Findings, ReadOptions, Samples, dlio_records_key
from . import links
from .images import holds_byte_strings

_NEXUS_FRAMES = "entry/data/data"  # preferred to the masks and angles that a detector stores beside it
_KEY_RANGE = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}")  # as in records_{0..3}
_MAX_LABELS_KEPT = 8192  # this many are read at once, since HDF5 fetches 64 KiB even for one
_OBJECTS = non_numeric(np.dtype(object))
_MATLAB_GROUPS = ("#refs#/", "#subsystem#/")  # where MATLAB keeps the contents of cells and objects
_MATLAB_CONTENTS = {b"cell": "a MATLAB cell array", b"char": "strings", b"string": "strings"}


class Source:
    """The samples under one key, which names one of three things:

    - a dataset;
    - a series of links, such as data_000001 and data_000002, whose datasets continue each other's first axis;
    - a stack, such as records_{0..3}. A sample is one row of each dataset, stacked on a new first axis.
    """

    def __init__(self, file: h5py.File, options: ReadOptions, find_labels: bool) -> None:
        self.findings = Findings()
        path, key = file.filename, options.key
        if not key:
            key, self.findings.guesses = _choose_key(file, options.label_key, options.target_key)
        stack = _find_stack(file, key)
        self.is_stack = bool(stack)
        self.datasets = stack or _find_datasets(file, key)
        self.linked_files = links.other_files(self.datasets, path)
        shape = _stacked_shape(stack) if stack else _joined_shape(self.datasets)
        self.holds_images = not stack and holds_byte_strings(self.datasets[0])
        element = np.dtype(np.uint8) if self.holds_images else self.datasets[0].dtype.base
        self.array = SampledArray.checked(element, shape, options.sample_axis)
        self.spec = IMAGE_SPEC if self.holds_images else self.array.spec
        if (stack or self.holds_images) and self.array.axis != 0:
            raise BadFile(f"counts its samples on the first axis of {key!r}. Leave sample_axis unset.")
        if self.array.axis is not None and self.array.axis >= self.datasets[0].ndim:
            raise BadFile(f"has arrays as elements, and sample_axis={options.sample_axis} lies in them. Choose 0.")
        label_key = options.label_key or None
        if find_labels and options.label_key is None:
            label_key = _choose_label(file, key, self.array, self.findings, options.target_key)
        self._labels = None if label_key is None else _find_labels(file, label_key, self.array)
        self._all_labels: NDArray[np.int64] | None = None
        self.label_files = () if self._labels is None else links.other_files([self._labels], path)
        if options.sample_axis == "auto" and not self.holds_images:
            self._note_guessed_axis(file, key)
        axis = self.array.resolved_axis(options.sample_axis)
        self.options = replace(options, key=key, label_key=label_key, sample_axis=axis)
        self.starts = [0, *itertools.accumulate(len(dataset) for dataset in self.datasets[:-1])]

    def _note_guessed_axis(self, file: h5py.File, key: str) -> None:
        shape = self.array.shape
        if "MATLAB_class" in self.datasets[0].attrs and len(shape) > 1:
            self.findings.guesses.append(
                f"is from MATLAB, which stores axes reversed: its array of size {shape[::-1]} has the shape {shape} "
                f"here, and is read as {shape[0]:,} samples of shape {shape[1:]}, each transposed. Set "
                f"{choice.option('sample_axis', 0)} if MATLAB's last dimension counts the samples, -1 if its first "
                "does, or None if the array is one sample."
            )
            return
        from_dlio = key.startswith("records") and has_dlio_name(file.filename)
        from_detector = len(shape) == 3 and (key.strip("/") == _NEXUS_FRAMES or bool(self.linked_files))
        if not (from_dlio or from_detector):
            labels = _label_like(file, key).values() if self._labels is None else [self._labels]
            self.findings.guessed_shape = self.array.shape_if_guessed(one.shape or () for one in labels)

    def labels(self, first: int, count: int) -> NDArray[np.int64] | None:
        if self._labels is None:
            return None
        if self.array.count > _MAX_LABELS_KEPT:
            return self._read_labels(self._labels, first, count)
        if self._all_labels is None:
            self._all_labels = self._read_labels(self._labels, 0, self.array.count)
        return self._all_labels[first : first + count]

    def _read_labels(self, labels: h5py.Dataset, first: int, count: int) -> NDArray[np.int64]:
        selection = tuple(slice(first, first + count) if side > 1 else slice(None) for side in labels.shape)
        return as_labels(str(self.options.label_key), np.asarray(labels[selection]))

    def read(self, first: int, count: int) -> Samples:
        selection = self.array.selection(first, count)
        if self.is_stack:
            selected = np.stack([dataset[selection] for dataset in self.datasets], axis=1)
        elif len(self.datasets) == 1:
            selected = self.datasets[0][selection]
        elif self.array.axis == 0:
            selected = np.concatenate(list(self._frames(first, first + count)))
        else:
            selected = np.concatenate([dataset[selection] for dataset in self.datasets])
        data = [image.tobytes() for image in selected] if self.holds_images else self.array.samples_first(selected)
        return Samples(data, self.labels(first, count))

    def _frames(self, first: int, end: int) -> Iterator[NDArray]:
        for number in range(bisect.bisect_right(self.starts, first) - 1, bisect.bisect_left(self.starts, end)):
            start = self.starts[number]
            yield self.datasets[number][max(first - start, 0) : end - start]


def _shape(dataset: h5py.Dataset) -> tuple[int, ...]:
    if dataset.shape is None:
        raise BadFile(f"holds no numeric samples: {dataset.name!r} has no elements. Check key.")
    return dataset.shape + dataset.dtype.shape


def _joined_shape(datasets: list[h5py.Dataset]) -> tuple[int, ...]:
    shape = _shape(datasets[0])
    if len(datasets) == 1:
        return shape
    for dataset in datasets:
        if not dataset.shape or _shape(dataset)[1:] != shape[1:] or dataset.dtype != datasets[0].dtype:
            raise BadFile(
                f"links to frames that differ: {datasets[0].dtype} of shape {shape} in {datasets[0].file.filename}, "
                f"and {dataset.dtype} of shape {dataset.shape} in {dataset.file.filename}. Name one link with key."
            )
    return (sum(map(len, datasets)), *shape[1:])


def _stacked_shape(stack: list[h5py.Dataset]) -> tuple[int, ...]:
    first = stack[0]
    for dataset in stack:
        if not dataset.shape or (dataset.shape, dataset.dtype) != (first.shape, first.dtype):
            raise BadFile(
                f"has datasets that cannot be stacked: {first.name!r} is {first.dtype} of shape {first.shape}, and "
                f"{dataset.name!r} is {dataset.dtype} of shape {dataset.shape}. Name one with key."
            )
    return (len(first), len(stack), *_shape(first)[1:])


def _all_datasets(file: h5py.File) -> dict[str, h5py.Dataset | None]:
    """Each dataset under one of its names. Numbered links are listed under their stem, and a broken link is None."""
    hard, external = links.hard_and_external(file)
    series = links.numbered_series(external)
    in_series = set(itertools.chain(*series.values()))
    found = {stem: links.get(file, names[0]) for stem, names in series.items()}
    found |= {name: links.get(file, name) for name in hard + external if name not in in_series}
    for name in external:
        if isinstance(group := links.get(file, name), h5py.Group):
            found |= {f"{name}/{inner}": links.get(group, inner) for inner in links.hard_and_external(group)[0]}
    datasets: dict[str, h5py.Dataset | None] = {}
    seen = set()
    for name, item in sorted(found.items(), key=lambda pair: pair[0] != _NEXUS_FRAMES):
        if item is None or (isinstance(item, h5py.Dataset) and item not in seen):
            datasets[name] = item
            seen.add(item)
    return datasets


def _content(dataset: h5py.Dataset) -> str | None:
    """What a dataset holds, unless that is numbers."""
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        return "a type that NumPy lacks"
    if h5py.check_string_dtype(dtype):
        return "strings"
    if isinstance(kind := dataset.attrs.get("MATLAB_class"), bytes) and kind in _MATLAB_CONTENTS:
        return _MATLAB_CONTENTS[kind]
    if "MATLAB_empty" in dataset.attrs:  # MATLAB stores an empty array's size in place of its values
        return "no elements"
    if "MATLAB_object_decode" in dataset.attrs or "MATLAB_sparse" in dataset.parent.attrs:
        return "part of a MATLAB object or sparse matrix"
    if h5py.check_ref_dtype(dtype):
        return "references"
    return "no elements" if dataset.shape is None else non_numeric(dtype.base)


def _entry(dataset: h5py.Dataset | None) -> choice.Entry:
    if dataset is None:  # a broken link stays a candidate, so that choosing it reports the missing file
        return choice.Entry((0, 0))
    if content := _content(dataset):
        return entry_of(dataset.shape or (), content)
    return entry_of(_shape(dataset), None, dataset.is_scale or dataset.shape == (1, 1))


def _choose_key(file: h5py.File, label_key: str | None, target_key: str | None) -> tuple[str, list[str]]:
    datasets = {name: item for name, item in _all_datasets(file).items() if not name.startswith(_MATLAB_GROUPS)}
    datasets.pop((target_key or "").strip("/"), None)
    entries, label_key = {name: _entry(item) for name, item in datasets.items()}, label_key and label_key.strip("/")
    count = len(records := entries.keys() - {"labels"})
    if (key := dlio_records_key(count)) and records == {f"records_{number}" for number in range(count)}:
        return key, [
            f"gives each sample from all {count} of its datasets {key}, as DLIO does with num_dset_per_record={count}. "
            f"Set workload.dataset.num_dset_per_record={count} or key={key!r} if that is right, or another key."
        ]
    try:
        return choice.choose_key(entries, label_key, entries.keys() & {_NEXUS_FRAMES})
    except BadFile:  # Encoded images count only where no array is clearly the samples.
        ragged = (name for name, item in datasets.items() if item is not None and entries[name].content == _OBJECTS)
        images = {name: replace(entries[name], content=None) for name in ragged if holds_byte_strings(datasets[name])}
        if not images:
            raise
    return choice.choose_key(entries | images, label_key, images.keys())


def _datasets_at(file: h5py.File, key: str) -> list[h5py.Dataset]:
    """Empty if the key names neither a dataset nor a numbered series of them."""
    if isinstance(found := links.follow(file, key), h5py.Dataset):
        return [found]
    names = links.numbered_series(links.hard_and_external(file)[1]).get(key.strip("/"), [])
    return [dataset for name in names if isinstance(dataset := links.follow(file, name), h5py.Dataset)]


def _find_stack(file: h5py.File, key: str) -> list[h5py.Dataset]:
    """Empty unless the key ends with a range."""
    stack: list[h5py.Dataset] = []
    if found := _KEY_RANGE.fullmatch(key):
        for name in (f"{found[1]}{number}" for number in range(int(found[2]), int(found[3]) + 1)):
            if not isinstance(dataset := links.follow(file, name), h5py.Dataset):
                if not stack and key in file:  # the braces belong to a dataset's name
                    break
                raise choice.missing("key", name, _all_datasets(file))
            stack.append(dataset)
    return stack


def _find_datasets(file: h5py.File, key: str) -> list[h5py.Dataset]:
    if datasets := _datasets_at(file, key) or _datasets_linked_to(file, key):
        return datasets
    raise choice.missing("key", key, _all_datasets(file))


def _datasets_linked_to(file: h5py.File, key: str) -> list[h5py.Dataset]:
    """A master file may have its own name for the frames that its data files keep under `key`."""
    wanted = "/" + key.strip("/")
    for name, dataset in _all_datasets(file).items():
        if dataset is None:
            continue
        sources = [source.dset_name for source in dataset.virtual_sources()] if dataset.is_virtual else [dataset.name]
        if sources and all("/" + source.strip("/") == wanted for source in sources):
            return _datasets_at(file, name)
    return []


def _label_like(file: h5py.File, key: str) -> dict[str, h5py.Dataset]:
    names = choice.label_like(key.strip("/"), itertools.chain(*links.hard_and_external(file)))
    found = {name: links.get(file, name) for name in names}
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset) and not item.is_scale}


def _choose_label(
    file: h5py.File, key: str, array: SampledArray, findings: Findings, target_key: str | None
) -> str | None:
    named = _label_like(file, key)
    named.pop((target_key or "").strip("/"), None)
    contents = {name: _content(item) or item for name, item in named.items()}

    def read(name: str) -> NDArray:
        links.check_readable(named[name])
        return np.asarray(named[name][()])

    return array.choose_label(key.strip("/"), contents, read, findings)


def _find_labels(file: h5py.File, label_key: str, array: SampledArray) -> h5py.Dataset:
    labels = links.follow(file, label_key)
    if not isinstance(labels, h5py.Dataset):
        raise choice.missing("label_key", label_key, _all_datasets(file))
    array.check_labels(label_key, labels.dtype, _shape(labels))
    return labels
