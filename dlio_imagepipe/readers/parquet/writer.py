"""Writes a generated file, one row group at a time."""

import itertools
import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..base import DLIO_GROUP_ROWS, Column, WriteOptions

_GROUP_ROWS, _GROUP_BYTES = 100, 64 << 20  # 100 is Hugging Face's choice for images
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_IMAGE_METADATA = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}


def write(file: BinaryIO, samples: Iterator[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
    """With `options.columns`, each of `samples` is the random bytes of a whole row group."""
    groups: Iterator[pa.Table]
    if options.columns:
        groups = (_noise_group(np.asarray(noise), options.columns) for noise in samples)
    else:
        groups = _sample_groups(samples, labels, options)
    group = next(groups)
    # Parquet widens 8 and 16 bits to 32, and a dictionary undoes that. It would only enlarge other columns.
    narrow = [path for field in group.schema if (path := _narrow_leaf(field.name, field.type))]
    with pq.ParquetWriter(
        file,
        group.schema,
        compression=options.compression,
        compression_level=max(options.compression_level, 1) if options.compression in ("gzip", "zstd") else None,
        use_dictionary=narrow,
        write_statistics=False,
    ) as writer:
        while group is not None:
            writer.write_table(group, row_group_size=len(group))
            del group  # before the next one is made
            group = next(groups, None)


def _narrow_leaf(path: str, kind: pa.DataType) -> str | None:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_fixed_size_list(kind):
        return _narrow_leaf(path + ".list.element", kind.value_type)
    return path if pa.types.is_integer(kind) and kind.bit_width < 32 else None


def _sample_groups(samples: Iterator[NDArray | bytes], labels: NDArray, options: WriteOptions) -> Iterator[pa.Table]:
    """Photos as Hugging Face stores them, and arrays as Arrow's tensors."""
    done = 0
    for first in samples:
        size = len(first) if isinstance(first, bytes) else first.nbytes
        usual = DLIO_GROUP_ROWS if options.dlio_layout else min(_GROUP_ROWS, _GROUP_BYTES // size + 1)
        rows = [first, *itertools.islice(samples, (options.chunk_samples or usual) - 1)]
        if isinstance(first, bytes):
            table = pa.table({"image": pa.array([{"bytes": row} for row in rows], _IMAGE)}, metadata=_IMAGE_METADATA)
        else:
            values = pa.FixedSizeListArray.from_arrays(np.concatenate(rows, axis=None), first.size)
            kind = pa.fixed_shape_tensor(values.type.value_type, first.shape)
            table = pa.table({"data": pa.ExtensionArray.from_storage(kind, values)})
        yield table if options.dlio_layout else table.append_column("label", [labels[done : done + len(rows)]])
        done += len(rows)


def _noise_group(noise: NDArray[np.uint8], columns: tuple[Column, ...]) -> pa.Table:
    rows, start, arrays = len(noise) // sum(column.row_bytes for column in columns), 0, {}
    for column in columns:
        own = noise[start : (start := start + rows * column.row_bytes)]
        if column.dtype in ("string", "binary"):
            own = own % 26 + ord("a") if column.dtype == "string" else own
            fixed = pa.Array.from_buffers(pa.binary(column.size), rows, [None, pa.py_buffer(own)])
            arrays[column.name] = fixed.cast(pa.large_binary()).cast("large_" + column.dtype)
            continue
        values = pa.array(own > 127 if column.dtype == "bool" else np.require(own.view(column.dtype), None, "A"))
        arrays[column.name] = pa.FixedSizeListArray.from_arrays(values, column.size) if column.size > 1 else values
    return pa.table(arrays)
