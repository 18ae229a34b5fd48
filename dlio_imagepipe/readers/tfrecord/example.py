"""The protocol buffer `tf.train.Example`, without TensorFlow. The engine parses it, and this module writes it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import DataError
from ...storage.failures import BadFile

Pieces = list[bytes | memoryview]
Value = bytes | memoryview | int | tuple[int, ...]

_DELIMITED = 2  # the wire type of a field that states its length
_BYTES_LIST, _INT64_LIST = 1, 3  # field numbers of `tf.train.Feature`


def features(record: memoryview) -> dict[str, NDArray]:
    """Flat float32 or int64 values, or byte strings joined as uint8. Of a `SequenceExample`, these are its context."""
    return {name: np.frombuffer(data, dtype) for name, dtype, data in _parsed(_engine.example_features, record)}


def list_names(record: memoryview) -> list[str]:
    """The names of a `SequenceExample`'s feature lists."""
    return _parsed(_engine.example_list_names, record)


def sample(
    record: memoryview, key: str, label_key: str | None = None, array_dtype: np.dtype | None = None
) -> tuple[NDArray, int]:
    """A record's sample and its label or -1. With `array_dtype`, KEY/dtype and KEY/shape must describe the bytes."""
    shape, dtype, data, label = _parsed(_engine.example_sample, record, key, label_key, array_dtype)
    return np.ndarray(shape, dtype, data), -1 if label is None else label


def _parsed(parser: Callable[..., Any], *arguments: object) -> Any:
    try:
        return parser(*arguments)
    except DataError as error:
        raise BadFile(f"cannot be read: {error}.") from None


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    codes = bytearray()
    while value >= 0x80:
        codes.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*codes, value])


def _delimited(number: int, pieces: Pieces) -> Pieces:
    return [bytes([number << 3 | _DELIMITED]) + _varint(sum(map(len, pieces))), *pieces]


def example_pieces(values: Mapping[str, Value]) -> Pieces:
    """An Example of byte strings and integers, in pieces, so that large values are not copied."""
    entries = []
    for name, value in values.items():
        value = (value,) if isinstance(value, int) else value
        kind = _INT64_LIST if isinstance(value, tuple) else _BYTES_LIST
        payload = b"".join(map(_varint, value)) if isinstance(value, tuple) else value
        feature = _delimited(kind, _delimited(1, [payload]))
        entries += _delimited(1, _delimited(1, [name.encode()]) + _delimited(2, feature))
    return _delimited(1, entries)
