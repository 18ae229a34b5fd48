"""Processes that share a piece of work. The library knows only this protocol; the benchmark backs it with MPI."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from .communicator import Communicator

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

    def gather(self, value: T) -> list[T]:
        """On rank 0, every member's value. The others get an empty list."""

    def on_rank_0(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone and give every member its result, or its error."""


SOLO = Communicator()  # a group of one


def collect_on_rank_0(group: Group, items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
    """On rank 0, every member's items; on the others, none. They travel in rounds, so no other member holds many.

    Every member must exhaust the result.
    """
    items = iter(items)
    if group.size == 1:
        yield from items
        return
    message: list[T] = []

    def fill_message() -> bool:
        message.clear()
        size = 0
        for item in items:
            message.append(item)
            if (size := size + size_of(item)) >= _MESSAGE_BYTES:
                break
        return bool(message)

    while any(group.all_gather(fill_message)):
        for received in group.gather(message):
            yield from received
