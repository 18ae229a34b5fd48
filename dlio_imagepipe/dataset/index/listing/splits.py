"""Which folders of a dataset hold its training and its evaluation files."""

import os
import re

from ....readers import has_sample_suffix
from ....storage import is_folder
from .scan import peek

_EVAL_NAMES = ("valid", "val", "validation")
_SPLIT_WORD = re.compile(r"[xy]?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(eval)(?:uation)?)(?:set|data)?")
_MAX_CLASSES = 100_000


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, without digits: "X_train2" and "xTrain" both have x and train."""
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
    return next(filter(is_folder, (os.path.join(data, name) for name in _EVAL_NAMES)), None)


def training_classes(folder: str) -> list[str]:
    """If `folder` is a split for evaluation, the class folders of the training split beside it."""
    data, name = os.path.split(folder)
    if split_of(name.lower()) in (None, "train"):
        return []
    train = min((other for other in peek(data)[1] if split_of(other.lower()) == "train"), default=None)
    return sorted(peek(os.path.join(data, train), _MAX_CLASSES)[1], key=os.fsencode) if train else []


def _train_is_a_class(data: str) -> bool:
    """CIFAR-100 and Pascal VOC have a class of that name: a folder of files, beside others that are no splits."""
    others = [name for name in peek(data)[1] if name != "train"]
    if not others or any(name.lower() in (*_EVAL_NAMES, "test", "eval") for name in others):
        return False
    if peek(os.path.join(data, "train"))[1]:
        return False
    return any(has_sample_suffix(name) for other in others for name in peek(os.path.join(data, other))[0])
