"""Members that are NPY files."""

import io
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...storage.failures import BadFile
from .. import npy_stream
from ..arrays import SampledArray, native
from ..base import SampleSpec
from ..layout import RecordLayout
from .tar import Archive, Member


def array_header(archive: Archive, member: Member) -> npy_stream.Header:
    start = archive.read(member.offset, min(member.size, 10))
    try:
        # The header's length is at byte 8. It takes two bytes in version 1, and four in later ones.
        length = len(start) + int.from_bytes(start[8:], "little") + 2 * (start[6:7] != b"\1")
        header = _parsed_header(archive.read(member.offset, min(member.size, length)))
        header.check_fits(member.size)
    except BadFile as error:
        raise BadFile(f"has the member {member.name!r}, which {error}") from None
    return header


@lru_cache(64)
def _parsed_header(start: bytes) -> npy_stream.Header:
    header = npy_stream.read_header(io.BytesIO(start))
    SampledArray.checked(header.dtype, header.shape, None)
    return header


def array_layout(
    members: RecordLayout, headers: list[npy_stream.Header], first: SampleSpec
) -> tuple[RecordLayout, SampleSpec]:
    """The ranges of the elements, if one type and shape fit all arrays. Else the whole members, for Python to read."""
    for header in (kinds := set(headers)):
        if (native(header.dtype), len(header.shape)) != (first.dtype, len(first.shape)):
            raise BadFile(
                f"has an array of {native(header.dtype)} and shape {header.shape}, but the dataset's first has "
                f"{first.dtype} and {len(first.shape)} axes. Nothing is cast silently: store all with one type."
            )
    sides = zip(*(header.shape for header in kinds), strict=True)
    shape = tuple(side[0] if len(set(side)) == 1 else None for side in sides)
    spec, dtype = SampleSpec(first.dtype, shape), headers[0].dtype
    if shape.count(None) > 1 or any(header.fortran_order or header.dtype != dtype for header in kinds):
        return replace(members, by_library=True), spec
    offsets = np.add(members.offsets, [header.size for header in headers])
    return RecordLayout(offsets, [header.data_bytes for header in headers], dtype, shape), spec
