"""A fingerprint of the code that builds an index, so that no cached result outlives a change to it."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ....readers.base import Reader
from .fingerprint import fingerprint_paths

PACKAGE = __name__.partition(".")[0]
_OUR_FOLDER = Path(__file__).parents[3]
_CODECS = (f"{PACKAGE}._engine", "PIL")  # Any reader may use these.
_LIBRARY_FOLDERS = frozenset(("site-packages", "dist-packages"))
_IMPORT = re.compile(rb"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)


def code_fingerprint(kind: type[Reader] | None) -> str:
    """Covers our sources, the codecs, and the plug-in `kind` with the modules that it imports."""
    files = [_OUR_FOLDER / "core/limits.py", *_sources(_OUR_FOLDER / "dataset"), *_sources(_OUR_FOLDER / "readers")]
    files += _installed(_CODECS)
    modules = {base.__module__ for base in kind.__mro__} if kind else set()
    if "__main__" in modules:
        if not os.path.isfile(script := getattr(sys.modules["__main__"], "__file__", "")):
            return os.urandom(16).hex()  # A class that was typed into a notebook has no file that shows its changes.
        files.append(Path(script))
        modules |= set(_imported_by(Path(script)))
    files += _plug_in_files({module.partition(".")[0] for module in modules})
    return f"{fingerprint_paths({str(file) for file in files}).digest} {sys.version} {np.__version__}"


def library_fingerprint(kind: type[Reader]) -> object:
    """Covers the libraries that a built-in format imports. Installing one again changes its files' times."""
    sources: set[Path] = set()
    for module in (sys.modules[base.__module__] for base in kind.__mro__ if base.__module__.startswith(PACKAGE + ".")):
        file = Path(module.__file__ or "")
        sources.update([file] if module.__package__ == f"{PACKAGE}.readers" else _sources(file.parent))
    libraries = {name for file in sources for name in _imported_by(file)} - sys.stdlib_module_names
    return fingerprint_paths(map(str, _installed(libraries))).digest, kind.library_versions()


def _installed(modules: Iterable[str]) -> list[Path]:
    return [Path(spec.origin) for name in modules if (spec := importlib.util.find_spec(name)) and spec.origin]


def _sources(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
        yield from (Path(parent, name) for name in names if name.endswith((".py", ".so")))


def _plug_in_files(own: set[str]) -> Iterator[Path]:
    """Every file of the plug-in's packages and of the user's modules that they import, and one of each library."""
    waiting, seen = set(own), {PACKAGE, "__main__", *sys.stdlib_module_names}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        try:
            spec = importlib.util.find_spec(name)
        except ValueError:  # a module that was made at run time
            continue
        if spec is None:
            continue
        files = [Path(spec.origin)] if spec.origin else []
        folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
        if name in own or not any(_LIBRARY_FOLDERS.intersection(path.parts) for path in files + folders):
            files += [file for folder in folders for file in _sources(folder)]
            waiting.update(module for file in files if file.suffix == ".py" for module in _imported_by(file))
        yield from files


def _imported_by(file: Path) -> Iterator[str]:
    """The source text is searched, since an import inside a function may not have run yet."""
    for package, modules in _IMPORT.findall(file.read_bytes() if file.is_file() else b""):
        yield from (name.decode() for name in re.findall(rb"(?:^|,) *(\w+)", package or modules))
