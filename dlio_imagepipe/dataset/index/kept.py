"""An object store cannot tell whether a listing still holds, so a job of many runs keeps its first one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ...core.group import Group
from ...storage import storage_for

T = TypeVar("T")

_kept: ContextVar[dict[object, Any] | None] = ContextVar("kept", default=None)
may_save: ContextVar[bool] = ContextVar("may_save", default=True)


@contextmanager
def saving_nothing() -> Iterator[None]:
    """Cached indexes and saved listings are used, but none is written."""
    token = may_save.set(False)
    try:
        yield
    finally:
        may_save.reset(token)


@contextmanager
def listing_once() -> Iterator[None]:
    """Every rank must enter it, since a rank that has kept a result leaves out the collective calls that made it."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def kept(path: str, key: object, group: Group, find: Callable[[], T]) -> T:
    """What `find` learns of `path`. The runs of a sweep may name different servers, so the server is in the key."""
    store, found = storage_for(path), _kept.get()
    if found is None or store.is_mounted:
        return find()
    key = path, key, group.size, group.on_rank_0(lambda: store.describe(path)["source"])
    if key not in found:
        found[key] = find()
    result: T = found[key]
    return result
