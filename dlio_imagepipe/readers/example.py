"""The protocol buffer `tf.train.Example`, read and written without TensorFlow."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..storage.failures import BadFile

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_VARINT_BYTES = 10


class Kind(enum.IntEnum):
    """The field numbers of `tf.train.Feature`."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3


def _malformed() -> BadFile:
    return BadFile("has a record that is damaged, or is not a tf.train.Example. Replace or remove the file.")


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in message[position : position + _MAX_VARINT_BYTES]:
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
        shift += 7
    raise _malformed()


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the bytes of each field."""
    end = 0
    while end < len(message):
        tag, start = _varint(message, end)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            length, start = _varint(message, start)
            end = start + length
        elif wire_type == _VARINT:
            _, end = _varint(message, start)
        elif wire_type in (_FIXED32, _FIXED64):
            end = start + (4 if wire_type == _FIXED32 else 8)
        else:
            raise _malformed()
        if end > len(message):
            raise _malformed()
        yield tag >> 3, message[start:end]


def _unpack_varints(packed: bytes) -> NDArray[np.int64]:
    codes = np.frombuffer(packed, np.uint8)
    if packed.isascii():  # every value is one byte
        return codes.astype(np.int64)
    ends = np.flatnonzero(codes < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if codes[-1] >= 0x80 or lengths.max() > _MAX_VARINT_BYTES:
        raise _malformed()
    starts = ends - lengths
    shifts = (7 * (np.arange(len(codes)) - np.repeat(starts, lengths))).astype(np.uint64)
    return np.bitwise_or.reduceat((codes & 0x7F).astype(np.uint64) << shifts, starts).view(np.int64)


@dataclass(frozen=True)
class Feature:
    kind: Kind
    parts: list[memoryview]  # a byte string each, or numbers, whether packed or not

    @classmethod
    def parse(cls, message: memoryview) -> "Feature":
        kind, parts = Kind.NONE, []
        for number, values in _fields(message):
            if Kind.BYTES <= number <= Kind.INT64:
                kind, parts = Kind(number), [part for field, part in _fields(values) if field == 1]
        return cls(kind, parts)

    def values(self) -> NDArray:
        """A flat array: uint8, float32 or int64."""
        if self.kind == Kind.INT64:
            return _unpack_varints(b"".join(self.parts))
        packed = self.parts[0] if len(self.parts) == 1 else b"".join(self.parts)
        if self.kind == Kind.FLOAT and len(packed) % 4:
            raise _malformed()
        return np.frombuffer(packed, np.float32 if self.kind == Kind.FLOAT else np.uint8)


def _map(record: memoryview, part: int) -> dict[str, memoryview]:
    found = {}
    for number, entries in _fields(record):
        for field, entry in _fields(entries) if number == part else ():
            if field == 1:
                pair = dict(_fields(entry))
                found[str(pair.get(1, b""), "utf-8", "surrogateescape")] = pair.get(2, entry[:0])
    return found


def features(record: memoryview) -> dict[str, memoryview]:
    """Each feature, for `Feature.parse`. Of a `SequenceExample`, which starts alike, these are its context."""
    return _map(record, 1)


def list_names(record: memoryview) -> list[str]:
    """The names of a `SequenceExample`'s feature lists."""
    return list(_map(record, 2))


Pieces = list[bytes | memoryview]
Value = bytes | memoryview | int | tuple[int, ...]


def varint_bytes(value: int) -> bytes:
    value &= (1 << 64) - 1
    codes = bytearray()
    while value >= 0x80:
        codes.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*codes, value])


def _delimited(number: int, pieces: Pieces) -> Pieces:
    return [bytes([number << 3 | _DELIMITED]) + varint_bytes(sum(map(len, pieces))), *pieces]


def example_pieces(values: Mapping[str, Value]) -> Pieces:
    """An Example of byte strings and integers, in pieces, so that large values are not copied."""
    entries = []
    for name, value in values.items():
        value = (value,) if isinstance(value, int) else value
        kind = Kind.INT64 if isinstance(value, tuple) else Kind.BYTES
        payload = b"".join(map(varint_bytes, value)) if isinstance(value, tuple) else value
        feature = _delimited(kind, _delimited(1, [payload]))
        entries += _delimited(1, _delimited(1, [name.encode()]) + _delimited(2, feature))
    return _delimited(1, entries)
