"""Arrow's columns as NumPy arrays and encoded images."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...storage.failures import BadFile
from ..base import SampleSpec

_EXACT_IN_FLOAT64 = 2**53
_CACHE_LINE_BYTES = 64


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_file_struct(kind: pa.DataType) -> bool:
    """Hugging Face stores an image, a sound or a video as a struct of `bytes` and `path`."""
    return pa.types.is_struct(kind) and any(one.name == "bytes" and is_bytes(one.type) for one in kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def spec_of(kind: pa.DataType) -> SampleSpec | None:
    """One row of a column as an array, or None if it is none. Text and binary values are arrays of bytes."""
    if isinstance(kind, pa.BaseExtensionType):
        spec = spec_of(kind.storage_type)
        return spec and SampleSpec(spec.dtype, _tensor_shape(kind) or spec.shape)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        spec = None if is_text(kind.value_type) or is_bytes(kind.value_type) else spec_of(kind.value_type)
        return spec and SampleSpec(spec.dtype, (getattr(kind, "list_size", None), *spec.shape))
    if pa.types.is_fixed_size_binary(kind):
        return SampleSpec(np.dtype(np.uint8), (kind.byte_width,))
    if is_bytes(kind) or is_text(kind):
        return SampleSpec(np.dtype(np.uint8), (None,))
    if pa.types.is_boolean(kind):
        return SampleSpec(np.dtype(np.uint8), ())
    return SampleSpec(_number_type(kind), ()) if _is_number(kind) else None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _number_type(kind: pa.DataType) -> np.dtype:
    return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind))


def _tensor_shape(kind: pa.DataType) -> tuple[int, ...]:
    return tuple(kind.shape) if isinstance(kind, pa.FixedShapeTensorType) else ()


def joined_spec(specs: Sequence[SampleSpec]) -> SampleSpec:
    """Several columns make one vector, in the type that NumPy promotes theirs to."""
    if len(specs) == 1:
        return specs[0]
    sizes = [math.prod(side or 0 for side in spec.shape) for spec in specs]
    return SampleSpec(np.result_type(*(spec.dtype for spec in specs)), (sum(sizes) if all(sizes) else None,))


def arrays(columns: Sequence[pa.Array], names: Sequence[str], dtype: np.dtype) -> NDArray | list[NDArray]:
    """The rows as one array or, where their shapes differ, as a list."""
    blocks = [_block(column, name) for column, name in zip(columns, names, strict=True)]
    whole = [block for block in blocks if block is not None]
    if len(whole) < len(blocks):
        if len(columns[0]) == 1:
            raise BadFile(f"has a row in {', '.join(names)} whose inner lists differ in length, so it is no array.")
        return [
            arrays([column[row : row + 1] for column in columns], names, dtype)[0] for row in range(len(columns[0]))
        ]
    if len(whole) == 1:
        return whole[0]
    for block, name in zip(whole, names, strict=True):
        is_narrowed = dtype.kind == "f" and block.dtype.kind != "f" and block.itemsize == 8 and block.size
        if is_narrowed and max(int(block.max()), -int(block.min())) > _EXACT_IN_FLOAT64:
            raise BadFile(f"has integers in {name!r} that the other columns' float64 would round. Leave it out of key.")
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return _side_by_side([block.reshape(len(block), -1) for block in whole], dtype)


def _side_by_side(blocks: Sequence[NDArray], dtype: np.dtype) -> NDArray:
    rows, width = len(blocks[0]), sum(block.shape[1] for block in blocks)
    if width > len(blocks):
        return np.concatenate(blocks, axis=1, dtype=dtype)
    # Writing single numbers column by column would pass the whole result through the cache once for each. So they
    # are stacked and then transposed. An odd number of cache lines a column keeps the columns in different cache sets.
    line = _CACHE_LINE_BYTES // dtype.itemsize
    stacked = np.empty((width, (math.ceil(rows / line) | 1) * line), dtype)[:, :rows]
    return np.ascontiguousarray(np.concatenate([block.T for block in blocks], out=stacked).T)


def _block(column: pa.Array, name: str) -> NDArray | None:
    """None if the rows differ in shape."""
    kind, count = column.type, len(column)
    if column.null_count and not pa.types.is_floating(kind):  # pandas stores NaN as null, so floats get it back
        raise BadFile(f"has a null in the column {name!r}. Fill it, drop its row, or leave the column out of key.")
    if isinstance(kind, pa.BaseExtensionType):
        block = _block(column.storage, name)
        return block if block is None else block.reshape(count, *(_tensor_shape(kind) or block.shape[1:]))
    if _is_number(kind) and not column.null_count:
        dtype = _number_type(kind)  # `to_numpy` would hand the GIL over for each column
        return np.frombuffer(column.buffers()[1] or b"", dtype, count, column.offset * dtype.itemsize if count else 0)
    if pa.types.is_primitive(kind):
        numbers = column.to_numpy(zero_copy_only=False)
        return numbers.view(np.uint8) if numbers.dtype == bool else numbers
    if pa.types.is_fixed_size_binary(kind):
        width = kind.byte_width
        return np.frombuffer(column.buffers()[1], np.uint8, count * width, column.offset * width).reshape(count, width)
    if is_bytes(kind) or is_text(kind):
        column = column.cast(pa.large_binary())
        offsets = np.frombuffer(column.buffers()[1], np.int64, count + 1, 8 * column.offset)
        values = np.frombuffer(column.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    else:
        if pa.types.is_fixed_size_list(kind):
            offsets = (column.offset + np.arange(count + 1)) * kind.list_size
        else:
            offsets = column.offsets.to_numpy()
        if (inner := _block(column.values[offsets[0] : offsets[-1]], name)) is None:
            return None
        values = inner
    lengths = np.diff(offsets)
    return (
        None
        if (lengths != lengths[:1]).any()
        else values.reshape(count, *(lengths[:1] if count else [0]), *values.shape[1:])
    )


def images(column: pa.Array, name: str) -> list[bytes]:
    found = (column.flatten()[0] if pa.types.is_struct(column.type) else column).to_pylist()
    if None in found:
        raise BadFile(
            f"has a row without an image's bytes in {name!r}. A path alone is not followed: store the images in the "
            "files, as Hugging Face's push_to_hub does."
        )
    return found


def labels(column: pa.Array, name: str) -> NDArray[np.int64]:
    """A null is -1, which stands for no label."""
    try:
        return column.cast(pa.int64()).fill_null(-1).to_numpy()
    except pa.ArrowInvalid:
        raise BadFile(f"has a label in {name!r} that is no whole number. Name another column with label_key.") from None


def joined(parts: Sequence[NDArray | Sequence[NDArray | bytes]]) -> NDArray | Sequence[NDArray | bytes]:
    """The rows of consecutive row groups."""
    blocks = [part for part in parts if isinstance(part, np.ndarray)]
    if len(blocks) < len(parts) or len({block.shape[1:] for block in blocks}) > 1:
        return list(itertools.chain(*parts))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
