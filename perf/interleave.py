"""Measures contenders in turns, so that the machine's moods fall on all of them alike."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

Figure = TypeVar("Figure")
Measure = Callable[[], float]
Contender = Callable[[], Measure]  # prepares in a process of its own, and must be picklable


def _serve(contender: Contender, connection: Connection) -> None:
    measure = contender()
    connection.send(None)
    while connection.recv():
        connection.send(measure())
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)  # some peers hang on the way out while they are prefetching


class _Process:
    def __init__(self, contender: Contender) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(contender, theirs))
        self._process.start()
        theirs.close()

    def answer(self) -> Any:
        return self._connection.recv()

    def measure(self) -> Any:
        self._connection.send(True)
        return self.answer()

    def close(self) -> None:
        if self._process.is_alive():
            self._connection.send(False)
        self._process.join()


def warm_up(folder: Path) -> None:
    """Some machines drop idle pages by themselves, so once is not enough."""
    buffer = bytearray(1 << 20)
    for path in {path.stat().st_ino: path for path in folder.iterdir()}.values():
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def interleave(
    contenders: Mapping[str, Callable[[], Callable[[], Figure]]], rounds: int, warm: Path | None = None
) -> dict[str, list[Figure]]:
    """Each contender's figure in each round. Every other round goes in reverse."""
    figures: dict[str, list[Figure]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(closing(_Process(make))) for name, make in contenders.items()}
        for process in processes.values():
            process.answer()
        for number in range(rounds):
            for name in reversed(processes) if number % 2 else processes:
                if warm:
                    warm_up(warm)
                figures[name].append(processes[name].measure())
    return figures


def ratio(figures: Mapping[str, list[float]], ours: str, peer: str) -> list[float]:
    return [mine / theirs for mine, theirs in zip(figures[ours], figures[peer], strict=True)]


def fastest(figures: Mapping[str, list[float]], names: list[str]) -> str:
    return max(names, key=lambda name: statistics.median(figures[name]))
