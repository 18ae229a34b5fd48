"""Deciding, from a dataset's first file, what the user left open: key, label key, sample axis and type."""

from ...core.errors import DataError
from ...readers.base import Reader
from ...storage.failures import message_of, raise_if_storage_failed
from .doubts import dataset_doubts
from .table import Index


def settle(index: Index, skip_damaged: bool) -> Reader:
    """The reader, settled by the first file that has something to tell."""
    errors = []
    for file in range(index.file_count):
        path = index.path(file)
        try:
            settled = index.reader.settled(path)
        except (DataError, OSError) as error:
            message = message_of(path, error)
            if _holds_no_samples(index.reader, path):
                continue
            errors.append(message)
            if not skip_damaged:
                break
        else:
            if settled.findings is not None:
                settled.guesses += tuple(dataset_doubts(index, file, settled))
            return settled
    raise DataError(errors[0]) if errors else no_samples(index)


def _holds_no_samples(reader: Reader, path: str) -> bool:
    try:
        return reader.describe(path).layout.count == 0
    except (DataError, OSError) as error:
        raise_if_storage_failed(path, error)
        return False


def no_samples(index: Index) -> DataError:
    return DataError(f"{index.path(0)} holds no samples, nor does any other file of the dataset. Give another dataset.")
