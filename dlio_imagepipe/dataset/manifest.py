"""The file that marks a generated dataset as complete, and tells all that is needed to read it without listing it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..core.errors import ConfigError, DataError
from ..readers.base import Column, ReadOptions, SampleSpec, WriteOptions
from ..storage import exists, is_file, open_file, storage_for
from ..storage.failures import raise_unless_forbidden
from .names import NumberedNames
from .recipe import SPLITS, Recipe

VERSION = 1
MANIFEST_NAME = "dlio_imagepipe.json"
UNFINISHED_NAME = "dlio_imagepipe.unfinished.json"  # holds the recipe while files are being written

T = TypeVar("T")


@dataclass(frozen=True)
class Manifest:
    recipe: Recipe
    generated_at: float  # seconds since 1970
    stored_bytes: dict[str, int]  # by split
    written_bytes: int  # by the run that finished the dataset; less than all of it if that run resumed another
    write_seconds: float  # that run's wall time, flushing included
    options: ReadOptions  # as they were inferred from the first file
    spec: SampleSpec | None

    def is_read_as_written(self, options: ReadOptions) -> bool:
        return (
            options.key in (None, self.options.key)
            and options.label_key in (None, self.options.label_key or "")
            and options.sample_axis in ("auto", self.options.sample_axis)
            and not (options.target_key and self.options.key == "*")  # all columns would include the targets
        )


def missing_end(root: str, names: NumberedNames) -> str | None:
    """The first or the last file, if it is gone. No others are checked, so that this takes constant time."""
    ends = (os.path.join(root, names[position]) for position in (0, len(names) - 1) if len(names))
    return next((path for path in ends if not is_file(path)), None)


def _recipe_from_json(stored: dict[str, Any]) -> Recipe:
    def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

    write = with_tuples(stored["write"])
    write["columns"] = tuple(Column(*column) for column in write.get("columns", ()))
    return Recipe(**{**with_tuples(stored), "write": WriteOptions(**write)})


def _manifest_from_json(stored: dict[str, Any]) -> Manifest:
    sample = stored["sample"]
    return Manifest(
        _recipe_from_json(stored["recipe"]),
        float(stored["generated_at"]),
        {split: int(stored["stored_bytes"][split]) for split in SPLITS},
        int(stored["written_bytes"]),
        float(stored["write_seconds"]),
        ReadOptions(stored["key"], stored["label_key"], stored["sample_axis"]),
        None if sample is None else SampleSpec(np.dtype(sample["dtype"]), tuple(sample["shape"]), sample["encoded"]),
    )


def read_manifest(folder: str) -> Manifest | None:
    return _read(os.path.join(folder, MANIFEST_NAME), _manifest_from_json)


def read_unfinished(folder: str) -> Recipe | None:
    """The recipe of a generation that is running or was interrupted."""
    return _read(os.path.join(folder, UNFINISHED_NAME), lambda stored: _recipe_from_json(stored["recipe"]))


def refuse_unfinished(folder: str) -> None:
    if exists(os.path.join(folder, UNFINISHED_NAME)) and read_manifest(folder) is None:
        raise DataError(
            f"The dataset in {folder} is unfinished: its generation is running or was interrupted. "
            "Wait for it, or run the command that generated it again, which resumes."
        )


def _read(path: str, parse: Callable[[dict[str, Any]], T]) -> T | None:
    try:
        with open_file(path) as file:
            stored = json.load(file)
        if stored["version"] > VERSION:
            raise DataError(
                f"{path} has version {stored['version']}, and this release knows up to {VERSION}. "
                "Upgrade dlio_imagepipe."
            )
        return parse(stored)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise_unless_forbidden(path, error)
        raise DataError(f"{path} cannot be read: {error.strerror}. Mend its permissions.") from error
    except ConfigError:  # it is a ValueError, but blames the store's settings
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is damaged ({error!r}). Remove it to have the folder read as any other.") from error


def write_unfinished(folder: str, recipe: Recipe) -> None:
    _write(folder, UNFINISHED_NAME, {"recipe": recipe.as_json()})


def write_manifest(folder: str, manifest: Manifest) -> None:
    spec = manifest.spec
    stored = {
        "recipe": manifest.recipe.as_json(),
        "generated_at": manifest.generated_at,
        "stored_bytes": manifest.stored_bytes,
        "written_bytes": manifest.written_bytes,
        "write_seconds": manifest.write_seconds,
        "key": manifest.options.key,
        "label_key": manifest.options.label_key,
        "sample_axis": manifest.options.sample_axis,
        "sample": spec and {"dtype": spec.dtype.name, "shape": list(spec.shape), "encoded": spec.encoded},
    }
    _write(folder, MANIFEST_NAME, stored)


def _write(folder: str, name: str, stored: dict[str, Any]) -> None:
    path = os.path.join(folder, name)
    with storage_for(path).publish(path) as file:
        file.write(json.dumps({"version": VERSION, **stored}, indent=2).encode() + b"\n")
