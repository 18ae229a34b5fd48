"""Processes that share a piece of work. The library knows only this protocol; the benchmark backs it with MPI."""

from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Group(Protocol):
    """Every member must make the same calls in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every member and give all of them all results. If one raises, all raise its error."""

    def first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0 alone and give every member its result, or its error."""


class Solo:
    """A group of one."""

    rank = 0
    size = 1

    def each(self, work: Callable[[], T]) -> list[T]:
        return [work()]

    def first(self, work: Callable[[], T]) -> T:
        return work()


SOLO = Solo()
