"""The files of a results folder. Each is written whole or not at all, and is checked when it is read."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ..core.errors import DataError
from .summary import SCHEMA_VERSION, ShortSummary, Summary

if TYPE_CHECKING:
    from .study_results import StudyResults

SUMMARY, SETTINGS, LOG, REPORT, TRACE = "summary.json", "config.yaml", "dlio.log", "report.html", "trace.json"
RESULTS, RESULTS_CSV = "results.json", "results.csv"  # of a study
COMPARISON = "comparison.json"
ALL_FILES = (SUMMARY, SETTINGS, LOG, REPORT, TRACE, RESULTS, RESULTS_CSV, COMPARISON)


def write_text(path: Path, text: str) -> None:
    """Replace a file atomically. After a failure the earlier file stands, and the `OSError` names this one."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        if partial.exists():
            partial.unlink()


def as_json(content: Any, indent: int | None = None) -> str:
    # msgspec's own JSON refuses the surrogates that stand for a file name's bytes where they are not UTF-8.
    plain = msgspec.to_builtins(content, enc_hook=lambda numpy_number: numpy_number.item())
    return json.dumps(plain, indent=indent, allow_nan=False)


def write_json(path: Path, content: Any) -> None:
    write_text(path, as_json(content, indent=1) + "\n")


def unwritable(path: Path, error: OSError) -> OSError:
    return OSError(f"Cannot write {path}: {error.strerror}. Make room there, or give another output=FOLDER.")


def read_summary(folder: Path) -> ShortSummary:
    """A `Summary`, if the run opened a dataset."""
    return read_record(folder / SUMMARY, lambda content: Summary if "setup" in content else ShortSummary)


def read_results(folder: Path) -> "StudyResults":
    from .study_results import RESULTS_OF_KIND, StudyResults

    return read_record(folder / RESULTS, lambda content: RESULTS_OF_KIND.get(str(content.get("kind")), StudyResults))


def read_record(path: Path, record_type: Callable[[dict[str, Any]], Any]) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Restore it, or leave its folder out.") from error
    version = content.get("schema_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise DataError(f"{path} was not written by dlio_imagepipe. Leave its folder out, or give DLIO's as baseline=.")
    if version > SCHEMA_VERSION:
        raise DataError(f"{path} has schema_version {version}, newer than {SCHEMA_VERSION}. Upgrade dlio_imagepipe.")
    try:
        return msgspec.convert(content, record_type(content))
    except msgspec.ValidationError as error:
        raise DataError(f"{path} is damaged ({error}). Restore it, or leave its folder out.") from error
