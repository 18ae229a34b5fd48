"""Tables for the terminal and the report, and those of one run."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from ..core import units
from .summary import Host, Pass
from .wording import fetched_range, per_second, percent

_MAX_HOSTS = 32


class Column(NamedTuple):
    heading: str
    cells: list[str]
    numeric: bool


def column(heading: str, values: Iterable[Any], show: Callable[[Any], str] = str) -> list[Column]:
    """One column, or none if no row has a value."""
    cells = ["-" if value is None or value is UNSET else show(value) for value in values]
    return [Column(heading, cells, numeric=show is not str)] if set(cells) - {"-"} else []


def of_passes(passes: Sequence[Pass]) -> list[Column]:
    return [
        *column("epoch", (each.epoch for each in passes)),
        *column("steps", (each.steps for each in passes), units.number),
        *column("time", (each.seconds for each in passes), units.duration),
        *column("samples/s", (each.samples_per_second for each in passes), units.number),
        *column("utilisation", (each.au_percent for each in passes), percent),
        *column("read", (each.read_bytes_per_second for each in passes), per_second),
        *column("bytes read", (each.bytes_read for each in passes), units.size),
        *column("from storage", map(fetched_range, passes)),
        *column("kernel's read_bytes", (each.storage_bytes_read for each in passes), units.size),
        *column("evicted", (each.evicted_percent for each in passes), percent),
        *column("cache", (each.cache for each in passes)),
    ]


def of_hosts(hosts: Sequence[Host]) -> list[Column]:
    shown = sorted(hosts, key=lambda host: -(host.wait_seconds or 0))[:_MAX_HOSTS]
    heading = "host" if len(shown) == len(hosts) else f"the {len(shown)} hosts that waited most"
    return [
        *column(heading, (host.name for host in shown)),
        *column("ranks", (host.ranks for host in shown), units.number),
        *column("cores", (host.cores for host in shown), units.number),
        *column("memory", (host.memory_bytes for host in shown), units.size),
        *column("samples/s", (host.samples_per_second for host in shown), units.number),
        *column("read", (host.read_bytes_per_second for host in shown), per_second),
        *column("CPU use", (host.cpu_percent for host in shown), percent),
        *column("cores of others", (host.cores_of_others for host in shown), "{:.1f}".format),
        *column("wait for data, whole epochs", (host.wait_seconds for host in shown), units.duration),
        *column("cache", (host.cache for host in shown)),
    ]


def as_lines(table: Sequence[Column]) -> list[str]:
    padded = []
    for heading, cells, numeric in table:
        texts = [re.sub(r"\s", " ", cell) for cell in [heading, *cells]]  # a tag may hold tabs and line breaks
        width = max(map(len, texts))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
