"""Explains an import from a checkout whose engine was never compiled."""

import importlib.util
from pathlib import Path

from .errors import ConfigError


class NotBuiltError(ConfigError, ImportError):
    """The command reports it as bad input, and a program can catch it as a failed import."""


def check_engine_is_built() -> None:
    if importlib.util.find_spec("dlio_imagepipe._engine") is None:
        raise NotBuiltError(
            f"Python found the sources in {Path(__file__).parents[1]}, which hold no compiled engine. After pip "
            "install, run from another directory. To work in the checkout, use scripts/run."
        )
