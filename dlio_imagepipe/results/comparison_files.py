"""Reading results back: a run's summary.json, and a study's results.json."""

import json
from pathlib import Path
from typing import Any

from ..core.errors import DataError
from .folder import RESULTS, SUMMARY
from .summary import SCHEMA_VERSION

RESULTS_VERSION = 1


def read_summary(folder: Path) -> dict[str, Any]:
    return _read(folder / SUMMARY, SCHEMA_VERSION, {"status": str, "result": dict, "per_epoch": list})


def read_results(folder: Path) -> dict[str, Any]:
    return _read(folder / RESULTS, RESULTS_VERSION, {"status": str, "kind": str, "points": list})


def _read(path: Path, known_version: int, needed: dict[str, type]) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Restore it, or leave its folder out.") from error
    version = content.get("schema_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > known_version:
        raise DataError(f"{path} has schema_version {version}, newer than {known_version}. Upgrade dlio_imagepipe.")
    if not isinstance(version, int) or not all(isinstance(content.get(key), kind) for key, kind in needed.items()):
        raise DataError(f"{path} was not written by dlio_imagepipe. Leave its folder out.")
    return content
