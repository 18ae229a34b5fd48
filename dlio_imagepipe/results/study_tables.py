"""A study's points as tables for people, and as CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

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
from .tables import Column, column
from .wording import per_second, percent

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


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
