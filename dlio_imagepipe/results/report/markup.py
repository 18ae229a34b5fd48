"""The parts of a page. Each takes plain text and escapes it; only what is already `Html` passes as markup."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from ...core.text import printable
from ..comparison_table import Column

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Html(str):
    """Text that is safe to put in a page."""


def join(parts: Iterable[str | None]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(printable(part)) for part in parts if part))


def tag(name: str, *parts: str | None, kind: str = "") -> Html:
    opening = f'{name} class="{html.escape(kind)}"' if kind else name
    return Html(f"<{opening}>{join(parts)}</{name}>")


def page(title: str, body: Html) -> str:
    style = files(__package__).joinpath("style.css").read_text()
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">{tag("title", title)}'
        f"<style>{style}</style></head>\n{tag('body', tag('main', body))}</html>\n"
    )


def header(title: str, facts: Iterable[str | None]) -> Html:
    return tag("header", tag("h1", title), tag("p", " · ".join(filter(None, facts))))


def when(timestamp: str | None) -> str | None:
    return timestamp and timestamp[:16].replace("T", " ")


def verdict(content: Mapping[str, Any], mood: str, advice: str = "Try") -> Html:
    """`mood` is good, bad, unsure or plain."""
    override = content.get("override") and tag("p", tag("b", advice), " ", tag("code", content["override"]))
    return tag(
        "section", tag("h2", content["headline"]), bullets(content["evidence"]), override, kind=f"verdict {mood}"
    )


def mood_of(bottleneck: str | None) -> str:
    return {"none": "good", "unknown": "unsure", None: "plain"}.get(bottleneck, "bad")


def unfinished(status: str, error: str | None, subject: str) -> Html:
    if status == "complete":
        return Html()
    what = "was interrupted" if status == "interrupted" else "failed" if error else "was killed, or is still running"
    headline = f"This {subject} {what}. The figures cover only what had finished."
    return verdict({"headline": headline, "evidence": [error] if error else []}, "bad")


def bullets(sentences: Sequence[str], kind: str = "") -> Html:
    return tag("ul", *(tag("li", sentence) for sentence in sentences), kind=kind) if sentences else Html()


def tiles(figures: Iterable[tuple[str, str, str]]) -> Html:
    """Each is a name, a value and a remark."""
    cells = [tag("div", tag("span", name), tag("b", value), tag("small", remark)) for name, value, remark in figures]
    return tag("div", *cells, kind="tiles") if cells else Html()


def section(heading: str, *parts: str | None) -> Html:
    return tag("section", tag("h2", heading), *parts) if any(parts) else Html()


def figure(caption: str, svg: Html, legend: Mapping[str, str] | None = None, remark: str = "") -> Html:
    """`legend` gives each name's colour. It is HTML, so that it wraps on a narrow page."""
    keys = [tag("span", Html(f'<i style="background:{colour}"></i>'), name) for name, colour in (legend or {}).items()]
    notes = [tag("p", *keys, kind="legend") if keys else None, tag("p", remark, kind="remark") if remark else None]
    return tag("figure", tag("figcaption", caption), svg, *notes)


def grid(figures: Iterable[Html]) -> Html:
    content = join(figures)
    return tag("div", content, kind="grid") if content else Html()


def columns_of(
    rows: Sequence[Mapping[str, Any]], shows: Mapping[str, tuple[str, Callable[[Any], str]]]
) -> list[Column]:
    """`shows` has a heading and a format for each key. A key that no row has a value for is left out."""
    return [
        Column(heading, ["-" if row.get(key) is None else show(row[key]) for row in rows], numeric=show is not str)
        for key, (heading, show) in shows.items()
        if any(row.get(key) is not None for row in rows)
    ]


def table(columns: Sequence[Column], marked: int | None = None) -> Html:
    def row(cell_tag: str, cells: Iterable[str], kind: str = "") -> Html:
        pairs = zip(cells, columns, strict=True)
        return tag(
            "tr", *(tag(cell_tag, cell, kind="number" if column.numeric else "") for cell, column in pairs), kind=kind
        )

    rows = zip(*(column.cells for column in columns), strict=True)
    body = [row("td", cells, "marked" if place == marked else "") for place, cells in enumerate(rows)]
    if not body:
        return Html()
    head = tag("thead", row("th", (column.heading for column in columns)))
    return tag("div", tag("table", head, tag("tbody", *body)), kind="scroll")


def facts(pairs: Mapping[str, str | None]) -> Html:
    return tag("dl", *(join([tag("dt", name), tag("dd", value)]) for name, value in pairs.items() if value))
