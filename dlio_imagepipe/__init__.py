"""A storage benchmark and a training input pipeline.

Public are the names below, and those in `__all__` of `transforms`, `tf_ops` and `plugins`. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.build_check import check_engine_is_built
from .core.errors import DataError, GateError

if TYPE_CHECKING:
    from . import transforms
    from .command.embedded import run_benchmark
    from .loaders.base import Batch
    from .pipe import ImagePipe
    from .results.study_results import StudyResults
    from .results.summary import ShortSummary, Summary

__version__ = "0.1.0"  # as in pyproject.toml. Asking importlib.metadata would slow every start
__all__ = [
    "Batch",
    "DataError",
    "GateError",
    "ImagePipe",
    "ShortSummary",
    "StudyResults",
    "Summary",
    "run_benchmark",
    "transforms",
]

_MODULE_OF = {
    "Batch": "loaders.base",
    "ImagePipe": "pipe",
    "ShortSummary": "results.summary",
    "StudyResults": "results.study_results",
    "Summary": "results.summary",
    "run_benchmark": "command.embedded",
}


def __getattr__(name: str) -> Any:
    """NumPy and the engine load on first use, so that `--help` and a mistyped key are answered at once."""
    if name == "_engine":  # every `from . import _engine` comes here first
        check_engine_is_built()
    if name in ("_engine", "transforms", "tf_ops"):
        return importlib.import_module(f".{name}", __name__)
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
