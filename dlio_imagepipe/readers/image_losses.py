"""Warns of what decoding to 8-bit RGB leaves out, judged by the headers of a few images."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ..storage import open_file
from ..storage.failures import raise_if_storage_failed
from .image_framing import JPEG_SIGNATURE, PNG_SIGNATURE, jpeg_segments, png_chunks

_HEAD_BYTES = 1 << 17  # EXIF may take 64 KiB
_STRAY_SHARE = 1 / 8  # photos from the web have the odd turned or transparent one, which is no reason to warn
KEEP_DEPTH = "keep_depth=True (workload.dataset.keep_depth=true)"
DEEP = f"16 bits a value, of which only the high byte is kept. Set {KEEP_DEPTH} to keep all"
_ALPHA = "transparency, which is dropped, so that hidden colours show. Flatten the images, or store them as NPY or HDF5"
_TURNED = "an EXIF orientation, which is ignored, so pixels arrive as stored. Turn the files if they must be upright"
_FRAMES = "several frames, of which one is read. Store each frame as a file to have them all"
_APP1, _APP2 = 0xE1, 0xE2
_ORIENTATION_TAG, _PICTURE_LIST_TAG = 0x0112, 0xB002
_MULTI_FRAME_CLASS = 2  # of a picture in an MPO file. Phones keep previews and gain maps there too


def file_losses(paths: Sequence[str]) -> tuple[str, ...]:
    return losses((path, _head(path)) for path in paths)


def losses(images: Iterable[tuple[str, bytes]]) -> tuple[str, ...]:
    """A warning for each kind of loss. `images` has the path and the first bytes of each."""
    found: dict[str, list[str]] = {}
    count = 0
    for path, head in images:
        count += 1
        for loss in _losses_of(head):
            found.setdefault(loss, []).append(path)
    return tuple(
        f"Images ({len(paths)} of {count} looked at, as in {paths[0]}) have {loss}."
        for loss, paths in found.items()
        if loss == DEEP or len(paths) > _STRAY_SHARE * count
    )


def _head(path: str) -> bytes:
    """Empty for a file that has vanished, which is reported when it is read."""
    try:
        with open_file(path) as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise_if_storage_failed(path, error)
        return b""


def _losses_of(head: bytes) -> list[str]:
    found: set[str] = set()
    with suppress(struct.error):  # damaged metadata harms no pixel
        if head.startswith(PNG_SIGNATURE):
            found.update(_png_losses(head))
        elif head.startswith(JPEG_SIGNATURE):
            found.update(_jpeg_losses(head))
    return sorted(found)


def _png_losses(head: bytes) -> Iterator[str]:
    for kind, chunk in png_chunks(head):
        if kind == b"IHDR":
            bits, colour = struct.unpack_from("BB", chunk, 16)
            if bits == 16:
                yield DEEP
            if colour & 4:
                yield _ALPHA
        elif kind == b"tRNS":
            yield _ALPHA
        elif kind == b"acTL" and struct.unpack_from(">I", chunk, 8)[0] > 1:
            yield _FRAMES
        elif kind == b"eXIf" and _is_turned(chunk[8:]):
            yield _TURNED


def _jpeg_losses(head: bytes) -> Iterator[str]:
    for marker, segment in jpeg_segments(head):
        if marker == _APP1 and segment[4:10] == b"Exif\0\0" and _is_turned(segment[10:]):
            yield _TURNED
        elif marker == _APP2 and segment[4:8] == b"MPF\0" and _has_frames(segment[8:]):
            yield _FRAMES


def _tiff_field(tiff: memoryview, tag: int, layout: str) -> tuple[int, ...]:
    """The count and the value of a tag in the first directory, or zeros."""
    order = _byte_order(tiff)
    (directory,) = struct.unpack_from(order + "I", tiff, 4)
    (fields,) = struct.unpack_from(order + "H", tiff, directory)
    for at in range(directory + 2, directory + 2 + 12 * fields, 12):
        if struct.unpack_from(order + "H", tiff, at) == (tag,):
            return struct.unpack_from(order + "I" + layout, tiff, at + 4)
    return 0, 0


def _byte_order(tiff: memoryview) -> str:
    return "<" if tiff[:2] == b"II" else ">"


def _is_turned(tiff: memoryview) -> bool:
    return 2 <= _tiff_field(tiff, _ORIENTATION_TAG, "H")[1] <= 8


def _has_frames(tiff: memoryview) -> bool:
    """Whether a further picture is a frame, or is of no stated type and at least half as large as the first."""
    size, start = _tiff_field(tiff, _PICTURE_LIST_TAG, "I")
    pictures = [struct.unpack_from(_byte_order(tiff) + "II", tiff, at) for at in range(start, start + size, 16)]
    return any(
        kind >> 16 & 0xFF == _MULTI_FRAME_CLASS or (not kind & 0xFFFFFF and 2 * length >= pictures[0][1])
        for kind, length in pictures[1:]
    )
