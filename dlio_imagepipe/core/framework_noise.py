"""Keeps the frameworks' start-up notices off the command's standard error, and lets everything else through.

TensorFlow's libraries log while they load, before they read TF_CPP_MIN_LOG_LEVEL, so no setting silences them.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_FRAMEWORKS = ("tensorflow", "nvidia.dali")
_NOISE = "|".join(
    (
        r"WARNING: All log messages before absl::InitializeLog",
        r"[IW]\d{4} [\d:.]+ +\d+ \S+:\d+\] ",  # absl's information and warnings
        r"[\d-]+ [\d:.]+: [IW] \S+:\d+\] ",  # the same from older TensorFlow
        r"To enable the following instructions: ",
        r".*\] Unable to register cu\w+ factory",  # logged as an error by every import of some releases
    )
)
_FILTER = """
import os, re, sys
for line in sys.stdin.buffer:
    if not re.match(sys.argv[1].encode(), line):
        os.write(2, line)
"""
_DRAIN_SECONDS = 2.0


def silence_frameworks() -> None:
    """Filter their import, whether a loader, a model or a plug-in makes it. TF_CPP_MIN_LOG_LEVEL=0 turns this off."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0" and _QuietImports not in sys.meta_path:
        sys.meta_path.insert(0, _QuietImports)


class _QuietImports:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _FRAMEWORKS else None
        if spec and spec.loader:
            spec.loader.exec_module = _without_noise()(spec.loader.exec_module)  # type: ignore[method-assign]
        return spec


@contextmanager
def _without_noise() -> Iterator[None]:
    """The filter is a process of its own, so that the output of an import that crashes is not lost."""
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", _FILTER, _NOISE]
    # In its own session, Ctrl-C does not end it before the message about the interruption has passed.
    line_filter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    assert line_filter.stdin
    standard_error = os.dup(2)
    os.dup2(line_filter.stdin.fileno(), 2)
    line_filter.stdin.close()
    try:
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        with suppress(subprocess.TimeoutExpired):  # a child that the import started may hold the pipe open
            line_filter.wait(_DRAIN_SECONDS)
