"""How a microscope's metadata arranges a file's pages: OME, ImageJ, MetaMorph, and tifffile's own."""

import json
import math
from typing import Any

import numpy as np

_METAMORPH_PLANES = 33629  # a tag with one entry for each plane


def may_have_untagged_pages(page: Any) -> bool:
    """Only the first page has tags in ImageJ's files of over 4 GiB, in MetaMorph's, and in some of tifffile's."""
    return page.is_imagej or _METAMORPH_PLANES in page.tags or stands_for_a_series(page)


def stands_for_a_series(page: Any) -> bool:
    return '"truncated": true' in page.description


def declared_axes(page: Any) -> list[tuple[str, int]]:
    """The letter and the length of each axis of the stack, slowest first, by the first page's metadata."""
    try:
        if page.is_shaped and page.description.startswith("{"):
            return _tifffile_axes(page)
        if page.is_ome:
            sides = _ome_axes(page.description)
        elif page.is_imagej:
            sides = _imagej_axes(page.parent.imagej_metadata)
        else:
            sides = {"I": page.tags[_METAMORPH_PLANES].count} if _METAMORPH_PLANES in page.tags else {}
        return [(name, int(side)) for name, side in sides.items() if side != 1]
    except (ValueError, TypeError, LookupError, ArithmeticError, SyntaxError):
        if may_have_untagged_pages(page):  # nothing else counts the pages then
            raise
        return []


def _tifffile_axes(page: Any) -> list[tuple[str, int]]:
    stated = json.loads(page.description)
    shape = [int(side) for side in stated["shape"]]
    count = next((n for n in range(len(shape), -1, -1) if math.prod(shape[n:]) == page.size), 0)
    return list(zip(stated.get("axes", "Q" * count), shape[:count], strict=False))


def _imagej_axes(stated: dict[str, Any]) -> dict[str, int]:
    sides = {name: stated.get(key, 1) for name, key in {"T": "frames", "Z": "slices", "C": "channels"}.items()}
    is_usual = math.prod(sides.values()) == stated.get("images", 1) and stated.get("order", "czt").lower() == "czt"
    return sides if is_usual else {"I": stated.get("images", 1)}


def _ome_axes(xml: str) -> dict[str, int]:
    """Nothing unless the file holds one image, with its planes in the stated order."""
    from xml.etree import ElementTree

    images = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    if len(images) != 1:
        return {}
    pixels = images[0]
    sides = {name: int(pixels.attrib[f"Size{name}"]) for name in pixels.attrib["DimensionOrder"][:1:-1]}
    if (channel := pixels.find("{*}Channel")) is not None:
        sides["C"] //= int(channel.get("SamplesPerPixel", 1))
    for planes in pixels.iterfind("{*}TiffData"):
        place = [int(planes.get(f"First{name}", 0)) for name in sides]
        if np.ravel_multi_index(place, list(sides.values())) != int(planes.get("IFD", 0)):
            return {}
    return sides
