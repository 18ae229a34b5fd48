"""dataset.parquet.columns, as MLCommons' DLIO has it: the columns that are generated, and those that are read."""

from collections.abc import Collection, Iterable
from typing import Any, get_args

from ..core.errors import ConfigError
from ..readers.base import DLIO_GROUP_ROWS, Column
from .dlio_storage import OPTIONS
from .keys import DATASET, FORMAT, Values
from .schema import Dataset, ElementType
from .values import shown

COLUMNS = DATASET + "parquet.columns"

_LENGTH, _GROUP_ROWS = DATASET + "record_length_bytes", DATASET + "chunk_samples"
_KEY, _LABEL_KEY = DATASET + "key", DATASET + "label_key"
_TYPES = (*get_args(ElementType), "bool", "string", "binary", "list")
_QUICK_GROUP_BYTES = 8 << 20  # a quick epoch must be far longer than the row groups that are read ahead
_DEFAULT_RESIZE_BYTES = 4096  # what a record_length_bytes_resize of 0 stands for


def columns_of(entries: Iterable[dict[str, Any]]) -> tuple[Column, ...]:
    columns: dict[str, Column] = {}
    for entry in entries:
        name, dtype, size = str(entry.get("name", "")), entry.get("dtype", "float32"), entry.get("size", 1)
        is_valid = dtype in _TYPES and type(size) is int and size > 0 and isinstance(entry.get("read", True), bool)
        if not is_valid or not name or "," in name or name in columns or entry.keys() - {*Column._fields, "read"}:
            raise ConfigError(
                f"{COLUMNS} has the entry {shown(entry)}. Each needs a name of its own, without a comma. It may have "
                f"a dtype ({', '.join(_TYPES)}), a size of 1 or more, and read: false."
            )
        columns[name] = Column(name, "float32" if dtype == "list" else dtype, size)
    return tuple(columns.values())


def size_settings(values: Values) -> Values:
    """The columns decide a row's bytes, whatever record_length_bytes says."""
    if values[FORMAT] != "parquet" or not (columns := columns_of(values[COLUMNS])):
        return {}
    return {
        _LENGTH: sum(column.row_bytes for column in columns),
        _LENGTH + "_stdev": 0,
        DATASET + "record_dims": (),
        DATASET + "content": "noise",
    }


def length_warnings(values: Values, stated: Collection[str]) -> list[str]:
    return [
        f"{key}={shown(values[key])} is ignored: {COLUMNS} decides what a row holds."
        for key, value in size_settings(values).items()
        if key in stated and values[key] != value
    ]


def shrink(values: Values, kept: Collection[str]) -> None:
    """Scales the columns to the record_length_bytes that size=quick has left, and makes large row groups smaller."""
    if not (full := size_settings(values)):
        return
    values[COLUMNS] = tuple(
        entry | {"size": max(entry["size"] * values[_LENGTH] // full[_LENGTH], 1)} if "size" in entry else entry
        for entry in values[COLUMNS]
    )
    values |= size_settings(values)
    most_rows = _QUICK_GROUP_BYTES // values[_LENGTH] + 1
    if _GROUP_ROWS not in kept and (values[_GROUP_ROWS] or DLIO_GROUP_ROWS) > most_rows:
        values[_GROUP_ROWS] = most_rows


def read_settings(values: Values) -> Values:
    """The `key` that storage_options.columns or the `read` flags stand for, and the bytes handed over for a row."""
    options = dict(values[OPTIONS]) if isinstance(values.get(OPTIONS), dict) else {}
    names = options.pop("columns", None)
    ours: Values = {} if names is None else {OPTIONS: options}
    if not isinstance(names, list | None):
        raise ConfigError(f"{OPTIONS}.columns={shown(names)} is not valid. It must be a list of names in brackets.")
    columns = columns_of(values[COLUMNS])
    if columns and not values[_LENGTH + "_resize"]:  # 4 KiB for each of dlrm's rows would cost more than reading them
        ours[_LENGTH + "_resize"] = min(_read_bytes(values[COLUMNS]), _DEFAULT_RESIZE_BYTES)
    flagged = [entry["name"] for entry in values[COLUMNS] if entry.get("read", True)]
    # The files of `data` need the workload's columns only if it chooses among them.
    if values[_KEY] or not (names or len(flagged) < len(columns) or (columns and values["data"] is None)):
        return ours
    if not (names := names or flagged):
        raise ConfigError(f"Each of {COLUMNS} has read: false, so there is nothing to read.")
    return ours | {_KEY: ",".join(map(str, names)), _LABEL_KEY: values[_LABEL_KEY] or ""}


def share_read(dataset: Dataset) -> float:
    """The part of a generated row's bytes that `key` and `label_key` choose."""
    sizes = {column.name: column.row_bytes for column in columns_of(dataset.parquet.columns)}
    names = {*map(str.strip, (dataset.key or "").split(",")), dataset.label_key}
    chosen = sum(size for name, size in sizes.items() if name in names)
    return chosen / sum(sizes.values()) if chosen and dataset.key != "*" else 1.0


def _read_bytes(entries: Iterable[dict[str, Any]]) -> int:
    return sum(column.row_bytes for column in columns_of(entry for entry in entries if entry.get("read", True)))
