"""Which folders of a dataset hold its training and its evaluation files."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ...readers import has_sample_suffix
from ...storage.presence import is_folder, raise_unless_forbidden
from .scan import is_clutter

_EVAL_NAMES = ("valid", "val", "validation")
_SPLIT_WORD = re.compile(r"[xy]?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(eval)(?:uation)?)(?:set|data)?")
_MOST_CLASSES = 100_000


def words_of(name: str) -> list[str]:
    """In lower case, without digits: "X_train2" and "xTrain" both have x and train."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_of(word: str) -> str | None:
    found = _SPLIT_WORD.fullmatch(word)
    return found[found.lastindex or 0] if found else None


def train_folder(data: str | os.PathLike[str]) -> str:
    """`data`/train where `data` is divided into splits, else `data` itself."""
    data = os.fspath(data)
    train = os.path.join(data, "train")
    return train if is_folder(train) and not _train_is_a_class(data) else data


def eval_folder(data: str | os.PathLike[str]) -> str | None:
    folders = (os.path.join(data, name) for name in _EVAL_NAMES)
    return next(filter(is_folder, folders), None)


def passed_over_guesses(data: str) -> Iterator[str]:
    """Samples beside `data`/train are left out. That is certain to be meant only where another split lies there."""
    others = [entry for entry in _entries(data) if entry.name != "train"]
    folders = [entry for entry in others if is_folder(entry)]
    if any(split_of(word) not in (None, "train") for entry in folders for word in words_of(entry.name)):
        return
    for entry in others:
        inside = _entries(entry.path) if entry in folders else [entry]
        if entry in folders and not any(one.name == "train" for one in inside):  # else it is a dataset of its own
            inside += [deeper for one in inside[:4] if is_folder(one) for deeper in _entries(one.path)]
        if any(has_sample_suffix(one.name) for one in inside):
            yield (
                f"Only train/ of {data} is read, although there are samples beside it, such as in {entry.name}. "
                f"Give {os.path.join(data, 'train')} to confirm this, or a list of the files as source=."
            )
            return


def training_classes(folder: str) -> list[str]:
    """If `folder` is a split for evaluation, the class folders of the training split beside it."""
    data, name = os.path.split(folder)
    if split_of(name.lower()) in (None, "train"):
        return []
    beside = (entry for entry in _entries(data) if split_of(entry.name.lower()) == "train" and is_folder(entry))
    train = min((entry.path for entry in beside), default=None)
    entries = _entries(train, _MOST_CLASSES) if train else []
    return sorted((entry.name for entry in entries if entry.is_dir()), key=os.fsencode)


def other_class_guesses(folder: str, classes: Sequence[str]) -> Iterator[str]:
    trained = training_classes(folder) if classes else []
    if trained and list(classes) != trained[: len(classes)]:
        name = min(set(classes) ^ set(trained))
        yield (
            f"{folder} and the training split beside it have different class folders ({name} is in only one), so one "
            "label means different classes in the two. Give both the same list with classes=."
        )


def _train_is_a_class(data: str) -> bool:
    """CIFAR-100 and Pascal VOC have a class of that name: a folder of files, beside others that are no splits."""
    others = [entry for entry in _entries(data) if entry.name != "train" and is_folder(entry)]
    if not others or any(entry.name.lower() in (*_EVAL_NAMES, "test", "eval") for entry in others):
        return False
    if any(is_folder(entry) for entry in _entries(os.path.join(data, "train"))):
        return False
    return any(has_sample_suffix(entry.name) for other in others for entry in _entries(other.path))


def _entries(folder: str, most: int = 256) -> list[os.DirEntry[str]]:
    """Enough of a folder to tell its kind. The scan reports one that cannot be read."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in islice(entries, most) if not is_clutter(os.fsencode(entry.name))]
    except OSError as error:
        raise_unless_forbidden(folder, error)
        return []
