"""`keep_depth`: the first image decides the type and the channels of all, whatever format holds them."""

from dataclasses import replace

from ...core.errors import DataError
from ...core.group import Group
from ...core.limits import MAX_FILES_SEARCHED
from ...readers.base import SampleSpec
from ...readers.image import check_image, own_kind
from ...readers.image_losses import DEEP
from ...storage import open_file
from ...storage.failures import message_of
from .table import Index


def with_kept_depth(index: Index, group: Group, *, skip_damaged: bool) -> Index:
    if index.reader.spec and not index.reader.spec.encoded:  # Arrays always keep theirs.
        return index
    kind = group.on_rank_0(lambda: _first_kind(index, MAX_FILES_SEARCHED if skip_damaged else 1))
    return replace(index, kept_image=kind, guesses=tuple(guess for guess in index.guesses if DEEP not in guess))


def _first_kind(index: Index, tries: int) -> SampleSpec | None:
    errors = []
    for sample_id in range(min(tries, index.sample_count)):
        file, position = index.locate(sample_id)
        path = index.path(file)
        try:
            with index.reader.open(path, open_file, index.layout(file)) as read:
                sample = read(position, 1).data[0]
            if not isinstance(sample, bytes):
                return None
            check_image(sample, path)
            return own_kind(sample)
        except (DataError, OSError) as error:
            errors.append(message_of(path, error))
    raise DataError(errors[0])
