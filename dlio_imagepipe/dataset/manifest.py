"""The file that marks a generated dataset as complete, and tells all that is needed to read it without listing it."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import DataError
from ..readers import reader_class
from ..readers.base import ReadOptions, SampleSpec, WriteOptions
from ..storage.presence import exists, is_file, raise_unless_forbidden
from .names import NumberedNames
from .recipe import Recipe

VERSION = 1
MANIFEST_NAME = "dlio_imagepipe.json"
UNFINISHED_NAME = "dlio_imagepipe.unfinished.json"  # holds the recipe while files are being written
SPLITS = ("train", "valid")

T = TypeVar("T")


@dataclass(frozen=True)
class Manifest:
    recipe: Recipe
    generated_at: float  # seconds since 1970
    stored_bytes: dict[str, int]  # by split
    written_bytes: int  # by the run that finished the dataset; less than all of it if that run resumed another
    write_seconds: float  # that run's wall time, flushing included
    options: ReadOptions  # settled
    spec: SampleSpec | None


def split_names(recipe: Recipe, split: str) -> NumberedNames:
    train = split == "train"
    count = recipe.num_files_train if train else recipe.num_files_eval
    folders = recipe.num_subfolders_train if train else recipe.num_subfolders_eval
    return NumberedNames(recipe.file_prefix, count, folders, reader_class(recipe.format).suffixes[0])


def sample_labels(recipe: Recipe, split: str, first_id: int, count: int) -> NDArray[np.int64]:
    """The class folders that these samples would lie in with one sample a file, so that all formats agree."""
    files = split_names(recipe, split)
    if not files.folders:
        return np.full(count, 0 if recipe.write.dlio_layout else -1, np.int64)
    least, fuller = divmod(files.count * recipe.num_samples_per_file, files.folders)
    ids = np.arange(first_id, first_id + count, dtype=np.int64)
    return np.maximum(ids // (least + 1), (ids - fuller) // least if least else 0)


def missing_end(root: str, names: NumberedNames) -> str | None:
    """The first or the last file if it is gone: as much of a check as takes constant time."""
    ends = (os.path.join(root, names[position]) for position in (0, len(names) - 1) if len(names))
    return next((path for path in ends if not is_file(path)), None)


def recipe_digest(recipe: Recipe) -> str:
    lengths = {name: float(getattr(recipe, name)) for name in ("record_length_bytes", "record_length_bytes_stdev")}
    text = json.dumps({**dataclasses.asdict(recipe), **lengths}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def spec_to_json(spec: SampleSpec | None) -> dict[str, Any] | None:
    return None if spec is None else {"dtype": spec.dtype.name, "shape": list(spec.shape), "encoded": spec.encoded}


def spec_from_json(stored: dict[str, Any] | None) -> SampleSpec | None:
    return None if stored is None else SampleSpec(np.dtype(stored["dtype"]), tuple(stored["shape"]), stored["encoded"])


def _recipe_from_json(stored: dict[str, Any]) -> Recipe:
    def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

    return Recipe(**{**with_tuples(stored), "write": WriteOptions(**with_tuples(stored["write"]))})


def _manifest_from_json(stored: dict[str, Any]) -> Manifest:
    recipe = _recipe_from_json(stored["recipe"])
    return Manifest(
        recipe,
        float(stored["generated_at"]),
        {split: int(stored["stored_bytes"][split]) for split in SPLITS},
        int(stored["written_bytes"]),
        float(stored["write_seconds"]),
        ReadOptions(stored["key"], stored["label_key"], stored["sample_axis"]),
        spec_from_json(stored["sample"]),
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
        with open(path, "rb") as file:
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
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} is damaged ({error!r}). Remove it to have the folder read as any other.") from error


def write_unfinished(folder: str, recipe: Recipe) -> None:
    _write(folder, UNFINISHED_NAME, {"recipe": dataclasses.asdict(recipe)})


def write_manifest(folder: str, manifest: Manifest) -> None:
    stored = {
        "recipe": dataclasses.asdict(manifest.recipe),
        "generated_at": manifest.generated_at,
        "stored_bytes": manifest.stored_bytes,
        "written_bytes": manifest.written_bytes,
        "write_seconds": manifest.write_seconds,
        "key": manifest.options.key,
        "label_key": manifest.options.label_key,
        "sample_axis": manifest.options.sample_axis,
        "sample": spec_to_json(manifest.spec),
    }
    _write(folder, MANIFEST_NAME, stored)


def temporary_path(path: str) -> str:
    """Hidden, so that no scan takes it for a sample, and always the same, so that a resumed run leaves none."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.partial")


def _write(folder: str, name: str, stored: dict[str, Any]) -> None:
    path = os.path.join(folder, name)
    with open(temporary_path(path), "w", encoding="utf-8") as file:
        file.write(json.dumps({"version": VERSION, **stored}, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(temporary_path(path), path)
