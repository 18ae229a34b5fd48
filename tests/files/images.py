"""Every kind of PNG, written from its specification, and JPEGs as Pillow saves them."""

import io
import struct
import zlib
from functools import partial

import numpy as np
from PIL import Image

from .values import Expected, numbers

_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
PNG_KINDS = {"grey": (0, 1), "rgb": (2, 3), "palette": (3, 1), "grey_alpha": (4, 2), "rgba": (6, 4)}
PNG_DEPTHS = {"grey": (1, 2, 4, 8, 16), "palette": (1, 2, 4, 8), "rgb": (8, 16), "grey_alpha": (8, 16), "rgba": (8, 16)}


def png_chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_bytes(width, height, bits, colour, stream, interlaced=False, extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced))
    pixels = png_chunk(b"IDAT", stream[:5]) + png_chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND")


def _png_rows(values, bits):
    """With each of the five row filters in turn."""
    if not values.size:
        return b""
    height, _, channels = values.shape
    planes = (values[..., np.newaxis] >> np.arange(bits)[::-1]) & 1
    rows = np.packbits(planes.reshape(height, -1).astype(np.uint8), axis=1).astype(int)
    step = max(bits * channels // 8, 1)
    padded = np.pad(rows, ((1, 0), (step, 0)))
    left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.stack([left, above, corner])
    paeth = np.choose(abs(left + above - corner - near).argmin(axis=0), near)
    guesses = [0 * rows, left, above, (left + above) // 2, paeth]
    return b"".join(bytes([y % 5, *((rows[y] - guesses[y % 5][y]) % 256)]) for y in range(height))


def png_file(folder, kind, bits, interlaced=False, size=(11, 13), name="image.png"):
    colour, channels = PNG_KINDS[kind]
    rng = np.random.default_rng(bits)
    values = rng.integers(0, 1 << bits, (*size, channels))
    passes = _ADAM7 if interlaced else ((0, 0, 1, 1),)
    rows = b"".join(_png_rows(values[top::down, left::across], bits) for left, top, across, down in passes)
    if kind == "palette":
        palette = rng.integers(0, 256, (1 << bits, 3), np.uint8)
        extra, rgb = png_chunk(b"PLTE", palette.tobytes()) + png_chunk(b"tRNS", b"\0\x80"), palette[values[..., 0]]
    else:
        extra = png_chunk(b"tRNS", values[0, 0].astype(">u2").tobytes()) if channels % 2 else b""
        scaled = values >> 8 if bits == 16 else values * 255 // ((1 << bits) - 1)
        rgb = scaled[..., [0, 1, 2] if channels > 2 else [0, 0, 0]].astype(np.uint8)
    (folder / name).write_bytes(png_bytes(size[1], size[0], bits, colour, zlib.compress(rows), interlaced, extra))
    return Expected(folder / name, [rgb])


def encoded_image(format="JPEG", mode="RGB", size=(24, 40), seed=0, **save):
    """The file's bytes, and its pixels."""
    coarse = Image.fromarray(numbers((3, 4, 3), "u1", seed))
    file = io.BytesIO()
    coarse.resize(size[::-1], Image.Resampling.BICUBIC).convert(mode).save(file, format, **save)
    return file.getvalue(), np.asarray(Image.open(file).convert("RGB"))


def jpeg_file(folder, name="image.jpg", trailer=b"", **settings):
    data, pixels = encoded_image(**settings)
    (folder / name).write_bytes(data + trailer)
    return Expected(folder / name, [pixels], jpeg=True)


def jpeg_turned_by_exif(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    return jpeg_file(folder, exif=exif)


IMAGES = {
    **{
        f"png_{kind}_{bits}{'_interlaced' * interlaced}": partial(png_file, kind=kind, bits=bits, interlaced=interlaced)
        for kind, depths in PNG_DEPTHS.items()
        for bits in depths
        for interlaced in (False, True)
    },
    "png_one_pixel_interlaced": partial(png_file, kind="rgb", bits=8, interlaced=True, size=(1, 1)),
    "png_named_jpeg": partial(png_file, kind="rgb", bits=8, name="image.JPEG"),
    "jpeg_420": jpeg_file,
    "jpeg_444": partial(jpeg_file, subsampling=0),
    "jpeg_grey": partial(jpeg_file, mode="L"),
    "jpeg_cmyk": partial(jpeg_file, mode="CMYK"),
    "jpeg_progressive": partial(jpeg_file, progressive=True),
    "jpeg_restarts": partial(jpeg_file, restart_marker_rows=1),
    "jpeg_trailing_bytes": partial(jpeg_file, trailer=b"\0\xff\xd8 more"),
    "jpeg_named_png": partial(jpeg_file, name="image.png"),
    "jpeg_exif": jpeg_turned_by_exif,
}
