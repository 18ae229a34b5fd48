"""Processes that share a piece of work. The library knows only this protocol; the benchmark backs it with MPI."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

_MESSAGE_BYTES = 8 << 20


class Group(Protocol):
    """Every member must make the same calls in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every member and give all of them all results, which must be small.

        If it raises on one member, all raise that error.
        """

    def on_rank_0(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone and give every member its result, or its error."""


class Solo:
    """A group of one."""

    rank = 0
    size = 1

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        return [work()]

    def on_rank_0(self, work: Callable[[], T]) -> T:
        return work()


SOLO = Solo()


def collect_on_rank_0(group: Group, items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
    """On rank 0, every member's items; on the others, none. They travel in rounds, so no other member holds many.

    Every member must exhaust the result. A group that has a `gather` sends the items to rank 0 alone.
    """
    items = iter(items)
    if group.size == 1:
        yield from items
        return
    message: list[T] = []

    def fill() -> bool:
        message.clear()
        size = 0
        for item in items:
            message.append(item)
            if (size := size + size_of(item)) >= _MESSAGE_BYTES:
                break
        return bool(message)

    gather = getattr(group, "gather", lambda value: group.all_gather(lambda: value))
    while any(group.all_gather(fill)):
        messages = gather(message)
        if group.rank == 0:
            yield from (item for one in messages for item in one)
