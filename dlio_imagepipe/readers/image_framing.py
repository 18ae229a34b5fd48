"""The segments of a JPEG file and the chunks of a PNG file."""

import re
import struct
import zlib
from collections.abc import Iterator

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")  # of those that start a segment or end the image
_METADATA = frozenset({*range(0xE1, 0xEE), 0xEF, 0xFE})  # APP0 and APP14 tell the colour space, so they stay
_FRAME_HEADERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA


def jpeg_segments(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """Each marker with its whole segment. The first scan comes last, with the rest of the file."""
    view, end = memoryview(data), 2
    while found := _MARKER.search(data, end):
        marker = found[1][0]
        if marker == _START_OF_SCAN:
            end = len(data)
        else:
            end = found.end() + int.from_bytes(data[found.end() : found.end() + 2], "big")
        yield marker, view[found.start() : end]


def is_cmyk(jpeg: bytes) -> bool:
    """Whether the frame header declares four components."""
    return next((segment[9:10] == b"\4" for marker, segment in jpeg_segments(jpeg) if marker in _FRAME_HEADERS), False)


def png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each type with its whole chunk, up to IEND."""
    view, start, kind = memoryview(data), len(PNG_SIGNATURE), b""
    while kind != b"IEND" and start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, view[start : start + length + 12]
        start += length + 12


def with_extra_png_row(data: bytes) -> bytes:
    """The same file with a height of one more in its header, which is the first chunk."""
    header = data[12:20] + (int.from_bytes(data[20:24], "big") + 1).to_bytes(4, "big") + data[24:29]
    return b"".join([data[:12], header, zlib.crc32(header).to_bytes(4, "big"), memoryview(data)[33:]])


def without_metadata(data: bytes) -> bytes:
    """Libraries reject some whole images for their metadata, which the engine never reads."""
    if data.startswith(PNG_SIGNATURE):
        kept = (chunk for kind, chunk in png_chunks(data) if kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND"))
        return b"".join([PNG_SIGNATURE, *kept])
    return b"".join([data[:2], *(segment for marker, segment in jpeg_segments(data) if marker not in _METADATA)])
