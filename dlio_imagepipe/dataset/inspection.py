"""What a dataset holds, and which of its files cannot be read."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..core import units
from ..core.errors import DataError
from ..core.group import SOLO, Group, collect_on_rank_0
from ..core.text import listed
from ..core.threads import in_threads
from ..readers import FORMATS, reader_class
from ..readers.base import WriteOptions
from ..readers.image import decode_image, decode_own_kind
from ..readers.layout import ArrayLayout, unit_samples
from ..storage import open_file
from ..storage.failures import message_of
from .index.catalog import MAX_FILES_SIZED, Index, fixed_random_subset
from .names import NumberedNames

_MAX_FILES_OPENED = 256
_MAX_LISTED = 5
_MAX_FAILURES_SHARED = 100


@dataclass
class Inspection:
    index: Index
    file_sizes: list[int] = field(default_factory=list)  # of all files, or of some chosen at random
    opened: int = 0  # The counters below count this many files, each by its first sample.
    shapes: Counter[str] = field(default_factory=Counter)
    types: Counter[str] = field(default_factory=Counter)
    details: dict[str, Counter[str]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    shapes_may_differ: bool = False  # within a file

    def lines(self) -> list[str]:
        index, options = self.index, self.index.reader.options
        opened = self._of_some(self.opened, index.file_count)
        rows = [
            ("Path", index.path(0) if index.file_count == 1 else index.root),
            ("Format", index.reader.name + (", generated" if index.generated_at else "")),
            ("Files", f"{index.file_count:,}"),
            ("Linked files", _linked_in_words(index)),
            ("Samples", _samples_in_words(index)),
            ("Stored", self._stored()),
            ("File sizes", _spread(self.file_sizes) + self._of_some(len(self.file_sizes), _sample_files(index))),
            ("Classes", _classes_in_words(index)),
            ("Key", options.key),
            ("Label key", options.label_key),
            ("Shapes", _commonest(self.shapes, " [the first sample of each file]" * self.shapes_may_differ + opened)),
            ("Types", _commonest(self.types, opened)),
            *((name.capitalize(), _commonest(values, opened)) for name, values in self.details.items()),
            ("Via library", "; ".join(index.library_reasons)),
        ]
        if failures := [*index.damaged, *self.failures]:
            rows.append(("Failing", f"{len(failures):,} so far, such as: {failures[0]}"))
        rows += [("Warning", guess) for guess in index.guesses]
        width = max(len(name) for name, text in rows if text) + 2
        return [name.ljust(width) + text for name, text in rows if text]

    def _stored(self) -> str:
        index, indexed = self.index, units.size(self.index.stored_bytes)
        estimate = f"about {indexed}, estimated from some files" if index.stored_bytes_estimated else None
        if not isinstance(index.names, NumberedNames) or index.layouts is not None:
            return estimate or indexed
        # The index has the manifest's figure, which does not follow the files.
        if _sample_files(index) > MAX_FILES_SIZED:
            return estimate or f"{indexed} when generated"
        now = units.size(sum(self.file_sizes))
        return now if estimate or now == indexed else f"{now}, but {indexed} when generated"

    @staticmethod
    def _of_some(looked_at: int, files: int) -> str:
        return f" [sampled: {looked_at:,} of {files:,} files]" * (looked_at < files)


def inspect_dataset(index: Index) -> Inspection:
    """Of a large dataset only some files are looked at, so this takes about the same time for any size."""
    sized = fixed_random_subset(_sample_files(index), MAX_FILES_SIZED)
    found = Inspection(index, list(index.touched_sizes(sized).values()))
    for file in index.some_files(_MAX_FILES_OPENED):
        found.opened += 1
        try:
            _look_into(index, file, found)
        except (DataError, OSError) as error:
            found.failures.append(message_of(index.path(file), error))
    return found


def _sample_files(index: Index) -> int:
    """How many files hold samples. Linked files count too, unless they are the format's index files."""
    return index.file_count if index.reader.side_files(index.path(0), WriteOptions()) else index.touched_count


def failing_files(index: Index, group: Group = SOLO) -> list[str]:
    """Read and decode every sample, shared among the ranks. One message for each file that fails.

    Ranks other than 0 get only the first few.
    """

    def check(file: int) -> tuple[int, str] | None:
        try:
            path, is_alone = index.path(file), index.samples_in(file) == 1
            for number, sample in enumerate(_samples(index, file)):
                if isinstance(sample, bytes):
                    decode_image(sample, path if is_alone else f"{path}, sample {number}")
        except (DataError, OSError) as error:
            return file, message_of(index.path(file), error)
        return None

    mine = range(group.rank, index.file_count, group.size)
    threads = min(len(os.sched_getaffinity(0)), 8)
    failed = collect_on_rank_0(group, filter(None, in_threads(check, mine, threads)), lambda one: len(one[1]))
    messages = [*index.damaged, *(message for _, message in sorted(failed))]
    some = group.on_rank_0(lambda: messages[:_MAX_FAILURES_SHARED])
    return some if group.rank else messages


def _samples(index: Index, file: int) -> Iterator[NDArray | bytes]:
    layout = index.layout(file)
    count = index.samples_in(file)
    together = 1 if layout is None else unit_samples(layout)
    with index.reader.open(index.path(file), open_file, layout) as read:
        for first in range(0, count, together):
            data = read(first, min(together, count - first)).data
            if not isinstance(data, np.ndarray):  # An array is decoded already, and may hold many tiny samples.
                yield from data


def _look_into(index: Index, file: int, found: Inspection) -> None:
    path = index.path(file)
    description = index.reader.describe_start(path)
    spec = description.spec
    if spec and None not in spec.shape:
        shape, kind = spec.shape, spec.dtype.name
    elif isinstance(description.layout, ArrayLayout):
        shape, kind = description.layout.sample_shape, description.layout.dtype.name
    else:
        with index.reader.open(path, open_file, index.layout(file)) as read:
            sample = read(0, 1).data[0]
        found.shapes_may_differ |= index.samples_in(file) > 1
        if isinstance(sample, bytes):
            pixels = decode_own_kind(sample, path) if index.kept_image else np.asarray(decode_image(sample, path))
            images = (one for one in map(reader_class, FORMATS) if one.is_image_file and one.recognises(sample))
            shape, kind = pixels.shape, f"{pixels.dtype} from {next(images).photo_encoding}"
        else:
            shape, kind = sample.shape, sample.dtype.name
    found.shapes[" x ".join(map(str, shape)) or "one number"] += 1
    found.types[kind] += 1
    for name, value in description.details.items():
        found.details.setdefault(name, Counter())[value] += 1


def _commonest(counts: Counter[str], remark: str) -> str:
    if len(counts) <= 1:
        return "".join(value + remark for value in counts)
    counted = [f"{value} ({units.count(count, 'file')})" for value, count in counts.most_common()]
    return listed(counted, _MAX_LISTED) + remark


def _spread(sizes: list[int]) -> str:
    if not sizes:
        return "unknown"
    figures = (*np.percentile(sizes, (0, 50, 100)), np.mean(sizes), np.std(sizes))
    least, median, most, mean, deviation = (units.size(float(figure)) for figure in figures)
    return f"{least} to {most}, median {median}, mean {mean} +/- {deviation}"


def _linked_in_words(index: Index) -> str | None:
    if index.linked is None or not len(index.linked.paths):
        return None
    return f"{len(index.linked.paths):,} with {units.size(index.linked.stored_bytes)}, such as {index.linked.paths[0]}"


def _range_in_words(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _samples_in_words(index: Index) -> str:
    counts = np.ones(1, np.int64) if index.layouts is None else np.diff(index.layouts.first_ids)
    return f"{index.sample_count:,} ({_range_in_words(int(counts.min()), int(counts.max()))} a file)"


def _classes_in_words(index: Index) -> str:
    if not index.classes:
        return _labels_in_words(index)
    text = f"{len(index.classes):,} ({listed(index.classes, _MAX_LISTED)})"
    if index.file_labels is not None and not index.reader.classes:
        labels = index.file_labels[: index.file_count]
        sizes = np.bincount(labels[labels >= 0], minlength=len(index.classes))
    elif isinstance(index.names, NumberedNames):
        sizes = index.names.folder_sizes()
    else:
        return text
    text += f", {_range_in_words(int(sizes.min()), int(sizes.max()))} files each"
    unlabelled = index.file_count - int(sizes.sum())
    return f"{text}; {unlabelled:,} files are in no class" if unlabelled else text


def _labels_in_words(index: Index) -> str:
    if index.sample_labels is not None:
        labels = np.unique(index.sample_labels[: index.sample_count])
    else:
        labels = np.unique([] if index.file_labels is None else index.file_labels[: index.file_count])
    labels = labels[labels >= 0]
    return f"{len(labels):,} labels from {labels[0]} to {labels[-1]}" if len(labels) else "no class folders"
