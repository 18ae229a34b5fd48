"""Warnings about splits and classes, which a listing takes from names alone and may get wrong."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from ....core.text import listed
from ....readers import FORMATS, has_sample_suffix
from ...names import ListedNames, Names
from ..catalog import FileList, Index, fixed_random_subset
from .scan import peek
from .splits import split_of, training_classes, words_of

_NAMES_COMPARED = 8192
_MAX_SPLITS = 9
_SAMPLE_WORDS = frozenset(("x", "image", "images", "img", "imgs", "data", "input", "inputs", "features"))
_TARGET_WORDS = frozenset(("y", "label", "labels", "target", "targets", "mask", "masks", "seg", "gt", "annotations"))
_NUMBER = re.compile(r"\d+")
_NUMBERED_FOLDER = re.compile(r"(\D*)(\d+)")
_DLIO_NAME = re.compile(r"(\d+/)?[^/]*_\d+_of_\d+\.[\w.]+")


def is_dlio_name(name: str) -> bool:
    return _DLIO_NAME.fullmatch(name) is not None


def has_dlio_names(names: Names) -> bool:
    """DLIO's generator and ours spread files over numbered folders, whatever labels the files hold."""
    return is_dlio_name(names[0]) and is_dlio_name(names[len(names) - 1])


def about_samples_beside_train(data: str) -> Iterator[str]:
    """Samples beside `data`/train are left out. There is no warning if another split lies there."""
    files, folders = peek(data)
    if any(split_of(word) not in (None, "train") for folder in folders for word in words_of(folder)):
        return

    def holds_samples(folder: str) -> bool:
        names, inside = peek(os.path.join(data, folder))
        for subfolder in () if "train" in inside else inside[:4]:  # With a train/, it is a dataset of its own.
            names += peek(os.path.join(data, folder, subfolder))[0]
        return any(map(has_sample_suffix, names))

    others = (folder for folder in folders if folder != "train")
    if example := next(filter(has_sample_suffix, files), None) or next(filter(holds_samples, others), None):
        yield (
            f"Only train/ of {data} is read, although there are samples beside it, such as in {example}. "
            f"Give {os.path.join(data, 'train')} to confirm this, or a list of the files as source=."
        )


def about_mixtures(root: str, names: ListedNames) -> tuple[list[str], list[str]]:
    """Warns if several splits, or samples and their labels, are read as one dataset.

    The first list is about the top folders, which `classes=` can confirm. The second is about all other names.
    """
    some = sorted({0, len(names) - 1, *fixed_random_subset(len(names), _NAMES_COMPARED)}) if len(names) else []
    # Numbers do not matter here, so of the paths that differ only in digits, the first stands for all.
    unlike = {_NUMBER.sub("0", path): path for path in map(names.__getitem__, reversed(some))}
    paths = [path.split("/") for path in unlike.values()]
    components = {(depth, depth < len(path) - 1, name) for path in paths for depth, name in enumerate(path)}
    levels: defaultdict[tuple[int, bool], list[str]] = defaultdict(list)
    for depth, is_folder, name in sorted(components):
        levels[depth, is_folder].append(name)
    as_classes, elsewhere = [], []
    for find, what in ((_splits_among, "different splits"), (_targets_among, "samples and their labels")):
        for (depth, is_folder), level in levels.items():
            if found := find(level, is_folder):
                start = f"In {root}, {listed(found)} look like {what}, but are"
                if is_folder and depth == 0:
                    as_classes.append(
                        f"{start} taken for classes. Give one of these folders, or name the classes with classes=."
                    )
                else:
                    elsewhere.append(
                        f"{start} all read as samples of one dataset. Give the files that you mean: a list of them "
                        "as source=, or one file, a brace range or a folder of links as data=."
                    )
                break
    return as_classes, elsewhere


def _splits_among(level: list[str], are_folders: bool) -> list[str]:
    """Find names that differ only in the split's word: x_train and x_test, but not bullet_train and test_tube."""
    alike: defaultdict[tuple, dict[str, str]] = defaultdict(dict)
    unnamed = False
    for name in level:
        words = words_of(name)
        place = next((place for place, word in enumerate(words) if split_of(word)), None)
        if place is None:
            unnamed = True
            continue
        split, before, after = str(split_of(words[place])), tuple(words[:place]), tuple(words[place + 1 :])
        alike[before, after if are_folders else ()].setdefault(split, name)
        alike[()].setdefault(split, name)
    if unnamed:  # If every name tells a split, the rest of the names need not agree.
        alike.pop((), None)
    known = next((list(found.values()) for found in alike.values() if len(found) > 1), [])
    return known or _beside_train(level, are_folders)


def _beside_train(level: list[str], are_folders: bool) -> list[str]:
    """The other split may have any name, such as dev or t10k. But among many names, train is a class like the rest."""
    name_of = {tuple(words_of(name)): name for name in reversed(level)}
    if len(name_of) > _MAX_SPLITS:
        return []
    places = {words: [place for place, word in enumerate(words) if split_of(word) == "train"] for words in name_of}
    for words, other in permutations(sorted(name_of), 2):
        for place in () if places[other] else places[words]:
            before, after = words[:place], words[place + 1 :] if are_folders else ()
            if other[:place] == before and other[len(other) - len(after) :] == after:
                return [name_of[words], name_of[other]]
    return []


def _targets_among(level: list[str], are_folders: bool) -> list[str]:
    """Find names that differ only in words such as x and y, or images and masks."""
    alike: defaultdict[tuple, dict[bool, str]] = defaultdict(dict)
    for name in level:
        words = words_of(name)
        is_target = not _TARGET_WORDS.isdisjoint(words) and "x" not in words  # The y of tile_x1_y2 is a coordinate.
        if is_target or not are_folders or not _SAMPLE_WORDS.isdisjoint(words):
            rest = tuple(word for word in words if word not in _SAMPLE_WORDS and word not in _TARGET_WORDS)
            alike[rest].setdefault(is_target, name)
    return next(([found[False], found[True]] for found in alike.values() if len(found) > 1), [])


def about_folder_labels(index: Index, classes: Sequence[str] | None, from_listing: Sequence[str]) -> list[str]:
    """For a dataset whose labels come from its folders. `from_listing` is what `about_class_folders` found."""
    if classes and index.file_labels is None and index.reader.name in FORMATS:
        return [f"{index.root} has no class folders, so every label is -1 despite classes. Give them with label_file=."]
    if classes:
        return []
    trained = training_classes(index.root) if index.classes and not has_dlio_names(index.names) else []
    if not trained or list(index.classes) == trained[: len(index.classes)]:
        return list(from_listing)
    return [
        *from_listing,
        f"{index.root} and the training split beside it have different class folders "
        f"({min(set(index.classes) ^ set(trained))} is in only one), so one label means different classes in the two. "
        "Give both the same list with classes=.",
    ]


def about_class_folders(root: str, files: FileList) -> Iterator[str]:
    """The sorted top-level folders may not be the classes that the user means."""
    names, classes, labels = files.names, list(files.classes), files.labels
    if labels is None or has_dlio_names(names):
        return
    if outside := int(np.count_nonzero(labels < 0)):
        yield (
            f"{root} has files outside its class folders ({outside:,}, such as {names[int(labels.argmin())]}), which "
            "get the label -1. Label them with label_file=, or leave them out by naming the folders in classes=."
        )
    sizes = np.bincount(labels[labels >= 0], minlength=len(classes))
    if empty := [name for name, size in zip(classes, sizes, strict=True) if not size]:
        yield (
            f"{root} has folders without samples ({listed(empty)}), which count as classes and shift the labels of "
            "the folders after them. Remove them, or name the classes with classes=."
        )
    elif misplaced := _misplaced_number(classes):
        yield (
            f"The class folders of {root} are numbered, but labels follow their order as text: {misplaced} has the "
            f"label {classes.index(misplaced)}. Give their order with classes=."
        )
    ends = [names[file].split("/") for file in (0, len(names) - 1)]
    if len(classes) == 1 and min(map(len, ends)) > 2 and ends[0][1] != ends[1][1]:
        yield (
            f"{root} has one class folder, {classes[0]}, so every sample has the label 0. If the folders inside it are "
            "the classes, give that folder; else confirm it with classes=."
        )


def _misplaced_number(classes: list[str]) -> str | None:
    """A folder whose label is not its number; for names such as class10, one that is out of numerical order."""
    found = [match for name in classes if (match := _NUMBERED_FOLDER.fullmatch(name))]
    if len(found) < max(len(classes), 2) or len({match[1] for match in found}) > 1:
        return None
    numbers = [int(match[2]) for match in found]
    expected = sorted(numbers) if found[0][1] else range(len(numbers))
    return next((name for name, *pair in zip(classes, numbers, expected, strict=True) if pair[0] != pair[1]), None)
