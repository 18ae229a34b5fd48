"""Errors that a user can fix. Any other exception is a bug in this package."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class DataError(Exception):
    """A dataset, or one file of it, cannot be used. The message names the file."""


class StorageError(DataError):
    """The storage failed on a file that may be sound. It is never skipped. The message names the file and the errno."""


class ConfigError(ValueError):
    """A setting is invalid, or settings cannot work together. The message gives the value, the rule and the fix."""


class GateError(Exception):
    """`run_benchmark` did its work, and found a regression under `fail_on_regression`, or a dry run that does not fit.

    `record` is what the call would have returned.
    """

    record: Any = None


@contextmanager
def errors_from(source: object) -> Iterator[None]:
    """Starts the message of a `ConfigError` with `source`, such as a file's path, unless that is None."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}" if source else str(error)) from None


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """The sentence that ends a message about an unknown name: the nearest valid one, or all of them."""
    import difflib

    known = sorted(choices)
    nearest = difflib.get_close_matches(typed.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known)}."
