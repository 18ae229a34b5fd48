"""A storage benchmark and a training input pipeline.

Public are the names below, and those in `__all__` of `transforms`, `tf_ops` and `plugins`. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.build_check import check_engine_is_built
from .core.errors import DataError

if TYPE_CHECKING:
    from . import transforms
    from .command.embedded import run_benchmark
    from .loaders.base import Batch
    from .pipe import ImagePipe

__all__ = ["Batch", "DataError", "ImagePipe", "run_benchmark", "transforms"]


def __getattr__(name: str) -> Any:
    """NumPy and the engine load on first use, so that `--help` and a mistyped key are answered at once."""
    if name == "_engine":  # every `from . import _engine` comes here first
        check_engine_is_built()
    if name in ("_engine", "transforms", "tf_ops"):
        return importlib.import_module(f".{name}", __name__)
    if name in ("Batch", "ImagePipe"):
        return getattr(importlib.import_module(".pipe", __name__), name)
    if name == "run_benchmark":
        return importlib.import_module(".command.embedded", __name__).run_benchmark
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
