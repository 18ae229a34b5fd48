"""A row a point: as cells for people, and as CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from ..core import units
from .comparison import CHECKPOINT_RATE, EFFICIENCY, FIGURES, TRAITS, Row, main_figure, median, of_runs, short_key
from .comparison import spread_percent as spread
from .demand import NEEDED
from .wording import per_second, percent

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    numeric: bool = False


def swept_keys(points: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for point in points for key in point["settings"]))


def columns(points: Sequence[Row]) -> list[Column]:
    """Without those that no point has a value for."""

    def column(heading: str, value: Callable[[Row], Any], show: Callable[[Any], str] = str) -> Column:
        cells = ["-" if (found := value(point)) is None else show(found) for point in points]
        return Column(heading, cells, numeric=show is not str)

    def setting(key: str, point: Row) -> str | None:
        return point["settings"].get(key)

    def figure(heading: str, key: str, show: Callable[[float], str]) -> list[Column]:
        medians = column(heading, partial(median, figure=key), show)
        return [medians, column("spread", partial(spread, figure=key), percent)] if key == main else [medians]

    main, all_complete = main_figure(points), all(point["status"] == "complete" for point in points)
    found = [
        *(column(short_key(key), partial(setting, key)) for key in swept_keys(points)),
        column("status", lambda point: None if all_complete else point["status"]),
        *figure("samples/s", "samples_per_second", units.number),
        *figure("utilisation", "au_percent", percent),
        *figure("read", "read_bytes_per_second", per_second),
        column("one accelerator needs", partial(of_runs, key=NEEDED), per_second),
        *figure("checkpoint write", CHECKPOINT_RATE, per_second),
        *figure("checkpoint read", "checkpoint_read_bytes_per_second", per_second),
        *(column(trait, itemgetter(trait)) for trait in ("cache", "access")),
        *figure("stored/sample", "stored_bytes_per_sample", units.size),
        *figure("samples/CPU-s", EFFICIENCY, units.number),
        column("bottleneck", itemgetter("bottleneck")),
        column("outcome", lambda point: point.get("outcome")),
    ]
    return [each for each in found if set(each.cells) != {"-"}]


def as_lines(table: Sequence[Column]) -> list[str]:
    padded = []
    for column in table:
        cells = [column.heading, *column.cells]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if column.numeric else cell.ljust(width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]


def as_csv(points: Sequence[Row]) -> str:
    keys, text = swept_keys(points), io.StringIO()
    rows = [_csv_row(point, keys) for point in points]
    lines = [*(list(row) for row in rows[:1]), *(list(row.values()) for row in rows)]
    csv.writer(text).writerows(map(_inert, cells) for cells in lines)
    return text.getvalue()


def _csv_row(point: Row, keys: list[str]) -> dict[str, Any]:
    row = {key: point["settings"].get(key) for key in keys} | {"status": point["status"], "runs": len(point["runs"])}
    for figure in FIGURES:
        found = point[figure] or {}
        row |= {figure: found.get("median"), f"{figure}_min": found.get("min"), f"{figure}_max": found.get("max")}
    row["spread_percent"] = spread(point, main_figure([point]))
    row |= {trait: point[trait] for trait in TRAITS if trait not in row}
    row |= {key: point[key] for key in ("outcome", "reason") if key in point}
    return row | {key: of_runs(point, key) for key in (NEEDED, "shrunk_by")}


def _inert(cell: Any) -> Any:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
