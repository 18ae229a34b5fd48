"""Tables for people, and a study's table as CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from ..core import units
from .comparison import short_key
from .study_results import (
    CHECKPOINT_READ,
    CHECKPOINT_WRITE,
    EFFICIENCY,
    FIGURES,
    LABELS,
    LATENCIES,
    RATE,
    TRAITS,
    Point,
    main_figure,
)
from .summary import Host, Pass
from .wording import fetched_range, per_second, percent

_MAX_HOSTS = 32
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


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


def swept_keys(points: Sequence[Point]) -> list[str]:
    return list(dict.fromkeys(key for point in points for key in point.settings))


def _settings(points: Sequence[Point]) -> list[Column]:
    swept = (column(short_key(key), [point.settings.get(key) for point in points]) for key in swept_keys(points))
    return [each for columns in swept for each in columns]


def of_origins(points: Sequence[Point]) -> list[Column]:
    """When and where each point ran. As a part of `of_points` it would not fit a terminal."""
    keys = swept_keys(points)
    labels = (column(name, [point.label(name) for point in points]) for name in LABELS if name not in keys)
    return [
        *_settings(points),
        *column("date", (point.date for point in points)),
        *(each for columns in labels for each in columns),
        *column("folder", (point.folder for point in points)),
    ]


def of_points(points: Sequence[Point]) -> list[Column]:
    def figure(heading: str, name: str, show: Callable[[float], str]) -> list[Column]:
        spreads = [point.spread_percent(name) for point in points if name == main]
        return column(heading, (point.median(name) for point in points), show) + column("spread", spreads, percent)

    main, statuses = main_figure(points), [point.status for point in points]
    return [
        *_settings(points),
        *column("status", [] if set(statuses) == {"complete"} else statuses),
        *figure("samples/s", RATE, units.number),
        *figure("utilisation", "au_percent", percent),
        *figure("read", "read_bytes_per_second", per_second),
        *column("one accelerator needs", (point.needed_bytes_per_second for point in points), per_second),
        *figure("wait p99", "wait_p99_seconds", units.duration),
        *figure("read p50", "read_p50_seconds", units.duration),
        *figure("read p99", "read_p99_seconds", units.duration),
        *figure("checkpoint write", CHECKPOINT_WRITE, per_second),
        *figure("checkpoint read", CHECKPOINT_READ, per_second),
        *column("retried", (point.retries for point in points), "{:,}".format),
        *column("throttled", (point.throttled for point in points), "{:,}".format),
        *column("cache", (point.cache for point in points)),
        *column("access", (point.access for point in points)),
        *figure("stored/sample", "stored_bytes_per_sample", units.size),
        *figure("samples/CPU-s", EFFICIENCY, units.number),
        *column("bottleneck", (point.bottleneck for point in points)),
        *column("outcome", (point.outcome for point in points)),
    ]


def as_lines(table: Sequence[Column]) -> list[str]:
    padded = []
    for heading, cells, numeric in table:
        texts = [re.sub(r"\s", " ", cell) for cell in [heading, *cells]]  # a tag may hold tabs and line breaks
        width = max(map(len, texts))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def as_csv(points: Sequence[Point]) -> str:
    keys, text = swept_keys(points), io.StringIO()
    rows = [_csv_row(point, keys) for point in points]
    lines = [*(list(row) for row in rows[:1]), *(list(row.values()) for row in rows)]
    csv.writer(text).writerows(map(_inert, cells) for cells in lines)
    return text.getvalue()


def _csv_row(point: Point, keys: list[str]) -> dict[str, Any]:
    row: dict[str, Any] = {key: point.settings.get(key) for key in keys}
    row |= {"status": point.status, "runs": len(point.runs)}
    for name in FIGURES:
        found = point.figure(name)
        row |= {name: found and found.median, f"{name}_min": found and found.min, f"{name}_max": found and found.max}
    row["spread_percent"] = point.spread_percent(main_figure([point]))
    for name in (*TRAITS, "outcome", "reason", "needed_bytes_per_second", "shrunk_by", "retries", "throttled"):
        if (value := getattr(point, name)) is not UNSET:
            row.setdefault(name, value)  # a swept key of the same name keeps its column
    later = {name: point.median(name) for name in LATENCIES} | {name: point.label(name) for name in LABELS}
    later |= {"date": point.date, "folder": point.folder}
    return row | {name: value for name, value in later.items() if name not in row}


def _inert(cell: Any) -> Any:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
