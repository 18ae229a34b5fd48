"""One Parquet file's footer: its columns, the choice among them, and where their row groups lie."""

import bisect
import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ...core.text import listed
from ...storage.failures import BadFile, check_extent, damaged
from .. import choice
from ..base import Findings, ReadOptions
from ..image import is_image
from . import columns
from .source import MAGIC, Footer, arrow_reader, read_footer, read_joined

_MAX_GROUP_ROWS = 1 << 26  # Arrow writes no more. The plan takes memory for each row of a group.
_OFFSET, _SIZE, _CODEC = 0, 1, 4  # places in a column chunk's line
_CODECS = dict(enumerate(("none", "snappy", "gzip", "lzo", "brotli", "lz4", "zstd", "lz4")))
_PANDAS_INDEX = "__index_level_0__"


class Table:
    """It keeps no file, so threads can share it."""

    def __init__(self, file: BinaryIO) -> None:
        self._footer, self._data_end = read_footer(file)
        rows, groups = self._footer.rows, self._footer.groups
        reader = arrow_reader(self._footer._replace(rows=0, groups=[]))
        self._schema, self._leaf_paths = reader.schema_arrow, reader.column_paths
        self.types: dict[str, pa.DataType] = {field.name: field.type for field in self._schema}
        self.counts, self._chunks = [count for count, _ in groups], [chunks for _, chunks in groups]
        if any(len(one) != len(self._leaf_paths) for one in self._chunks):
            raise damaged("its row groups have other columns than its schema")
        self.starts = [0, *itertools.accumulate(self.counts)]
        if min(self.counts, default=0) < 0 or self.starts[-1] != rows:
            raise damaged(f"it declares {rows:,} rows, but its row groups have {self.starts[-1]:,}")
        if (most := max(self.counts, default=0)) > _MAX_GROUP_ROWS:
            raise BadFile(f"has a row group of {most:,} rows, past the limit of {_MAX_GROUP_ROWS:,}. Use smaller ones.")

    def groups_of(self, first: int, end: int) -> list[int]:
        """The row groups that hold these rows."""
        groups = range(bisect.bisect_right(self.starts, first) - 1, bisect.bisect_left(self.starts, end))
        return [group for group in groups if self.counts[group]]

    def feature(self, name: str) -> dict[str, Any]:
        """What Hugging Face's metadata says of a column."""
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            return dict(json.loads(self._schema.metadata[b"huggingface"])["info"]["features"][name])
        return {}

    def holds_images(self, file: BinaryIO, name: str) -> bool:
        """Plain binary values are judged by the first one."""
        if not columns.is_bytes(self.types[name]) or not self.starts[-1]:
            return columns.is_file_struct(self.types[name]) and self.feature(name).get("_type", "Image") == "Image"
        values = self.read(file, self.groups_of(0, 1), self.leaves([name]))[name].drop_null()
        return len(values) > 0 and is_image(values[0].as_py())

    def choose(self, file: BinaryIO, options: ReadOptions) -> tuple[str, str | None, Findings]:
        """The key and the label key, where they were left open."""
        key, label_key, taken, findings = options.key, options.label_key, _taken(options), Findings()
        if not key:
            key, findings.guesses = self._choose_key(file, taken)
        if label_key is None:
            names = choice.label_like(key, self.types.keys() - self.names(replace(options, key=key)) - taken)
            label_key, guesses = choice.choose_label(key, {name: self._label_problem(name) for name in names})
            findings.guesses += guesses
            findings.has_unused_labels = label_key is None and bool(guesses)
        return key, label_key or None, findings

    def _choose_key(self, file: BinaryIO, taken: set[str | None]) -> tuple[str, list[str]]:
        if images := [name for name in self.types if name not in taken and self.holds_images(file, name)]:
            return choice.choose_key({name: choice.Entry(()) for name in images}, None, images)
        others = {*taken, *choice.label_like("", self.types), _PANDAS_INDEX}
        numeric = [
            name
            for name, kind in self.types.items()
            if columns.spec_of(kind) and not (columns.is_bytes(kind) or columns.is_text(kind) or name in others)
        ]
        accounted = {*numeric, *others}
        left_out = [f"{name} ({kind})" for name, kind in self.types.items() if name not in accounted]
        if not numeric:
            found = listed([f"{name} ({kind})" for name, kind in self.types.items()])
            raise BadFile(f"has no column of images or numbers beside its labels: it has {found}. Name one with key.")
        guess = (
            f"gives its samples from {listed(numeric)}{' side by side' * (len(numeric) > 1)}"
            + f", and not from {listed(left_out)}" * bool(left_out)
            + f". Name the columns that you mean, with commas between them, such as {choice.option('key', numeric[0])}."
        )
        return ",".join(numeric), [guess] * (len(numeric) + len(left_out) > 1)

    def _label_problem(self, name: str) -> str | None:
        kind = self.types[name]
        return None if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else f"holds {kind}"

    def names(self, options: ReadOptions) -> list[str]:
        """The columns that the key stands for."""
        key, taken = options.key or "", _taken(options)
        if key == "*" and (rest := [name for name in self.types if name not in taken]):
            return rest
        names = (
            [key] if key in self.types else [name if name in self.types else name.strip() for name in key.split(",")]
        )
        for name in names:
            if name not in self.types:
                raise choice.missing("key", name, self.types)
        return names

    def leaves(self, names: Sequence[str]) -> list[int]:
        """The numbers of the stored columns behind these. An image's path is left unread."""
        for name in names:
            if self._schema.get_field_index(name) < 0:
                raise BadFile(f"has several columns named {name!r}. Give each a name of its own.")
        wanted = {name: columns.is_file_struct(self.types[name]) for name in names}
        paths = enumerate(self._leaf_paths)
        return [leaf for leaf, path in paths if path[0] in wanted and (not wanted[path[0]] or path[1] == "bytes")]

    def ranges(self, group: int, leaves: Sequence[int]) -> list[list[int]]:
        """The offset and the size of each run of adjacent column chunks."""
        chunks = []
        for line in self._chunks[group][leaves].tolist():
            start, size, decoded_bytes, values, _, in_other_file, is_encrypted, _ = line
            if in_other_file:
                raise BadFile("only summarises other Parquet files. Give those.")
            if is_encrypted:
                raise BadFile("has encrypted columns. Give a decrypted copy, or leave them out of key.")
            if start < len(MAGIC) or not 0 < size <= self._data_end - start or values < self.counts[group]:
                raise damaged(f"row group {group} does not fit the file")
            check_extent("a column of a row group", max(size, decoded_bytes, values))
            chunks.append([start, size])
        ranges: list[list[int]] = []
        end = 0
        for start, size in sorted(chunks):
            if start < end:
                raise damaged(f"the columns of row group {group} overlap")
            if start == end:
                ranges[-1][1] += size
            else:
                ranges.append([start, size])
            end = start + size
        return ranges

    def codecs(self, leaves: Sequence[int]) -> set[str]:
        numbers = {number for chunks in self._chunks for number in chunks[leaves, _CODEC].tolist()}
        return {_CODECS.get(number, "unknown") for number in numbers}

    def read(self, file: BinaryIO, groups: Sequence[int], leaves: Sequence[int], stored: Any = None) -> pa.Table:
        """`stored` is the bytes of the groups' ranges, end to end, if they have been read already."""
        ranges = [one for group in groups for one in self.ranges(group, leaves)]
        if stored is None:
            stored = read_joined(file, ranges)
        elif len(memoryview(stored)) != sum(size for _, size in ranges):
            raise damaged(f"row group {groups[0]} is not as it was when the file was indexed")
        footer = self._footer_of_joined(groups, leaves)
        found = arrow_reader(footer, stored).read_all(column_indices=leaves, use_threads=False)
        if found.num_rows != footer.rows:
            raise damaged(f"from row group {groups[0]} on it has {found.num_rows:,} rows in place of {footer.rows:,}")
        return found

    def _footer_of_joined(self, groups: Sequence[int], leaves: Sequence[int]) -> Footer:
        """As if the file held only the ranges of these groups, end to end."""
        moved, start = [], 0
        for group in groups:
            chunks = np.zeros_like(self._chunks[group])
            chunks[leaves] = self._chunks[group][leaves]
            for leaf in sorted(leaves, key=chunks[:, _OFFSET].item):
                chunks[leaf, _OFFSET] = start
                start += chunks.item(leaf, _SIZE)
            moved.append((self.counts[group], chunks))
        return self._footer._replace(rows=sum(count for count, _ in moved), groups=moved)


def _taken(options: ReadOptions) -> set[str | None]:
    """The columns of labels and targets, which must never slip into the samples."""
    return {options.label_key, options.target_key, *map(str.strip, (options.target_key or "").split(","))}
