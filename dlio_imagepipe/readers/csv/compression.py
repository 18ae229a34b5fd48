"""The four ways in which pandas, and so DLIO, compresses a CSV file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO

from ...storage.failures import BadFile, damaged
from ..base import WriteOptions

MAX_TEXT_BYTES = 1 << 30  # held at once: one row, or all of a compressed file
SUFFIXES = {"none": ".csv", "gzip": ".csv.gz", "bz2": ".csv.bz2", "xz": ".csv.xz", "zip": ".csv.zip"}

_SIGNATURES = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9](1AY|\x17rE)", "xz": rb"\xfd7zXZ\0", "zip": b"PK(\3\4|\5\6)"}
_LIBRARY_ERRORS = (EOFError, OSError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_PIECE_BYTES = 1 << 20


def compression_of(file: BinaryIO) -> str:
    """By content, since a download is often renamed. The file is left at its start."""
    head = file.read(8)
    file.seek(0)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), "none")


def inflated(file: BinaryIO, compression: str) -> io.BytesIO:
    """The stored bytes are fetched first, so that an error of the storage is never taken for the library's."""
    stored = _gathered(file)
    if compression == "none":
        return stored
    try:
        with _reader(stored, compression) as stream:
            return _gathered(stream)
    except _LIBRARY_ERRORS as error:
        raise damaged(f"its {compression} data cannot be unpacked ({error})") from None


def _gathered(stream: IO[bytes]) -> io.BytesIO:
    whole = io.BytesIO()
    while piece := stream.read(_PIECE_BYTES):
        whole.write(piece)
        if whole.tell() > MAX_TEXT_BYTES:
            raise BadFile(
                f"is past the limit of {MAX_TEXT_BYTES:,} bytes for text that is held at once. Unpack it, or split it."
            )
    whole.seek(0)
    return whole


def _reader(stored: BinaryIO, compression: str) -> IO[bytes]:
    if compression != "zip":
        stream: IO[bytes] = {"gzip": gzip, "bz2": bz2, "xz": lzma}[compression].open(stored)
        return stream
    archive = zipfile.ZipFile(stored)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise BadFile(f"is a ZIP archive of {len(names):,} files, not of one CSV file. Unpack it.")
    return archive.open(names[0])


@contextmanager
def compressing(file: BinaryIO, options: WriteOptions) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    """No name or time is stored, so that a recipe always gives the same bytes."""
    level = options.compression_level
    if options.compression == "gzip":
        with gzip.GzipFile("", "wb", level, file, mtime=0) as stream:
            yield stream
    elif options.compression == "bz2":
        with bz2.BZ2File(file, "wb", compresslevel=max(level, 1)) as stream:
            yield stream
    elif options.compression == "xz":
        with lzma.LZMAFile(file, "wb", preset=level) as stream:
            yield stream
    elif options.compression == "zip":
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive,
            archive.open("samples.csv", "w") as member,
        ):
            yield member
    else:
        yield file
