"""Plots by matplotlib, as inline SVG. Margins are fixed, since automatic layout draws each plot twice."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ...core import units
from ...core.text import printable

BLUE, ORANGE, GREEN, PURPLE, GREY, RED = "#2a6fb0", "#e07b28", "#1e8a5a", "#8559b5", "#a7afbc", "#c8452d"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, RED, "#2aa6b8", "#b09a2a", GREY)

Format = Callable[[float], str]

_WIDTH, _HEIGHT, _ROW, _LETTER = 5.0, 2.3, 0.27, 0.083  # inches
_LONGEST_LABEL, _SHORT_TICK = 28, 6
_INK = "#566173"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


class Chart(NamedTuple):
    caption: str
    svg: str  # markup, in which matplotlib has escaped all text
    legend: Mapping[str, str] | None = None  # the colour of each name
    remark: str = ""


class Bar(NamedTuple):
    label: str
    value: float
    least: float
    most: float
    colour: str

    @classmethod
    def of(cls, label: str, value: float, colour: str) -> "Bar":
        return cls(label, value, value, value, colour)


@contextmanager
def _axes(height: float = _HEIGHT, left: float = 0.85, right: float = 0.25, bottom: float = 0.48) -> Iterator[Axes]:
    defaults: dict[Any, Any] = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():  # whatever the user's matplotlibrc says
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser draws text, with its own fonts
        box = (left / _WIDTH, bottom / height, 1 - (left + right) / _WIDTH, 1 - (bottom + 0.12) / height)
        yield Figure((_WIDTH, height)).add_axes(box)


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    axes.figure.canvas.print_figure(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawing = text.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", drawing[drawing.index("<svg") :])  # each plot would repeat these ids


def _ticks(axis: Any, show: Format, count: int = 4) -> None:
    axis.set_major_locator(MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))


def _short(label: str) -> str:
    label, half = printable(label).replace("\n", " "), _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


@contextmanager
def _rows(labels: Sequence[str], right: float) -> Iterator[Axes]:
    labels = [_short(label) for label in labels]
    height = 0.5 + _ROW * max(len(labels), 3)
    with _axes(height, 0.2 + _LETTER * max(map(len, labels)), right, bottom=0.3) as axes:
        axes.set_yticks(range(len(labels)), labels)
        spare = max(3 - len(labels), 0) / 2
        axes.set_ylim(len(labels) - 0.4 + spare, -0.6 - spare)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        yield axes


def over_time(
    ends: Sequence[float], values: Sequence[float], show: Format, line: float | None, breaks: Sequence[float]
) -> str:
    """A value for each span of time. `line` is a level to compare with, and `breaks` divide the epochs."""
    with _axes() as axes:
        axes.stairs(values, [0, *ends], fill=True, color=BLUE, alpha=0.13, linewidth=0)
        axes.stairs(values, [0, *ends], baseline=None, color=BLUE, linewidth=1.5)
        axes.vlines(breaks, 0, 1, transform=axes.get_xaxis_transform(), color=GREY, linewidth=0.8, linestyle=":")
        if line:
            axes.axhline(line, color=RED, linewidth=1, linestyle="--")
        axes.set(xlim=(0, ends[-1]), ylim=(0, 1.08 * max(*values, line or 0) or 1), xlabel="Seconds in epochs")
        _ticks(axes.xaxis, units.number, 6)
        _ticks(axes.yaxis, show, 5)
        axes.grid(axis="y")
        return _svg(axes)


def shares(labels: Sequence[str], segments: Mapping[str, Sequence[float]]) -> str:
    """A row a label, divided among `segments`, which are keyed by colour."""
    table = np.array(list(segments.values()))
    table = 100 * table / np.maximum(table.sum(axis=0), 1e-12)
    with _rows(labels, right=0.25) as axes:
        for colour, widths, ends in zip(segments, table, table.cumsum(axis=0), strict=True):
            axes.barh(range(len(labels)), widths, 0.7, ends - widths, color=colour)
            for row in np.flatnonzero(widths >= 12).tolist():
                middle = ends[row] - widths[row] / 2
                axes.text(middle, row, f"{widths[row]:.0f}%", ha="center", va="center", color="white", size=9)
        axes.set_xlim(0, 100)
        _ticks(axes.xaxis, "{:.0f}%".format)
        return _svg(axes)


def bars(rows: Sequence[Bar], show: Format) -> str:
    values, places = np.array([(row.value, row.least, row.most) for row in rows]), range(len(rows))
    with _rows([row.label for row in rows], right=0.85) as axes:
        axes.barh(places, values[:, 0], 0.7, color=[row.colour for row in rows])
        axes.hlines(places, values[:, 1], values[:, 2], color="#1c2430", linewidth=1.4)
        for place, row in enumerate(rows):
            axes.annotate(show(row.value), (row.most, place), (4, 0), textcoords="offset points", va="center", size=9)
        if not all(row.label for row in rows):  # a bar without a label belongs to the one above
            starts = [place - 0.5 for place, row in enumerate(rows) if place and row.label]
            axes.hlines(starts, 0, 1, transform=axes.get_yaxis_transform(), color=GREY, linewidth=0.8)
        axes.set_xlim(0, 1.02 * values.max() or 1)
        _ticks(axes.xaxis, show, 4 if len(show(values.max())) <= _SHORT_TICK else 3)
        return _svg(axes)


def latencies(histograms: Mapping[str, Sequence[Sequence[float]]]) -> str:
    """Cumulative distributions, keyed by colour. A bucket is (from, to, count)."""
    with _axes() as axes:
        for colour, buckets in histograms.items():
            table = np.array(buckets, np.float64)
            reached = 100 * table[:, 2].cumsum() / table[:, 2].sum()
            heights = np.column_stack([[0, *reached[:-1]], reached])
            axes.plot(table[:, :2].ravel(), heights.ravel(), color=colour, linewidth=1.8)
        axes.set(xscale="log", ylim=(0, 104), xlabel="Latency", ylabel="At most this long")
        least, most = np.log10(axes.get_xlim())
        axes.set_xlim(10 ** np.floor(least), 10 ** np.ceil(most))
        axes.xaxis.set_major_locator(LogLocator(numticks=7))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: units.duration(value)))
        _ticks(axes.yaxis, "{:.0f}%".format, 5)
        axes.grid()
        return _svg(axes)


def curves(
    lines: Mapping[str, Sequence[tuple[float, Bar]]], name: str, show: Format, level: float | None = None
) -> str:
    """Lines keyed by colour, each of (x, value with its range and its marker's colour)."""
    places = sorted({place for line in lines.values() for place, _ in line})
    with _axes() as axes:
        for colour, line in lines.items():
            xs, rows = zip(*sorted(line), strict=True)
            axes.plot(xs, [row.value for row in rows], color=colour, linewidth=1.5)
            axes.vlines(xs, [row.least for row in rows], [row.most for row in rows], color=colour, linewidth=1.2)
            axes.scatter(xs, [row.value for row in rows], 30, [row.colour for row in rows], zorder=3, clip_on=False)
        if level:
            axes.axhline(level, color=RED, linewidth=1, linestyle="--")
        if places[0] > 0 and places[-1] >= 8 * places[0]:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(*zip(*((place, f"{place:,.10g}") for place in _spaced_ticks(axes, places)), strict=True))
        axes.set_xlabel(_short(name))
        axes.set_ylim(0, 1.1 * max(level or 0, *(row.most for line in lines.values() for _, row in line)) or 1)
        _ticks(axes.yaxis, show, 5)
        axes.grid(axis="y")
        return _svg(axes)


def _spaced_ticks(axes: Axes, places: Sequence[float]) -> list[float]:
    """The places whose tick labels do not touch each other."""
    positions = axes.xaxis.get_transform().transform(np.array(places))
    inches = (_WIDTH - 1.5) * (positions - positions[0]) / (positions[-1] - positions[0] or 1)
    kept, free_from = [], -np.inf
    for place, at in zip(places, inches, strict=True):
        if at - (half := _LETTER * (len(f"{place:,.10g}") + 1) / 2) >= free_from:
            kept.append(place)
            free_from = at + half
    return kept
