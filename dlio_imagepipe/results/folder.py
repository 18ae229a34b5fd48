"""The files of a results folder, and how they get there: whole or not at all."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

SUMMARY, SETTINGS, LOG, REPORT, TRACE = "summary.json", "config.yaml", "dlio.log", "report.html", "trace.json"
RESULTS, RESULTS_CSV = "results.json", "results.csv"  # of a study
ALL_FILES = (SUMMARY, SETTINGS, LOG, REPORT, TRACE, RESULTS, RESULTS_CSV)


def write_text(path: Path, text: str) -> None:
    """Replace a file atomically. After a failure the earlier file stands, and the `OSError` names this one."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(6)}.partial")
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


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def unwritable(path: Path, error: OSError) -> OSError:
    return OSError(f"Cannot write {path}: {error.strerror}. Make room there, or give another output=FOLDER.")
