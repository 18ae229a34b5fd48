"""Only a reader knows its format, so that a new format needs no change in another layer."""

import ast
from pathlib import Path

import dlio_imagepipe
from dlio_imagepipe.readers import FORMATS, reader_class

PACKAGE = Path(dlio_imagepipe.__file__).parent
READERS = [reader_class(name) for name in FORMATS]
SUFFIXES = {suffix for kind in READERS for suffix in kind.suffixes}
WORDS = {*FORMATS, *SUFFIXES, *(suffix[1:] for suffix in SUFFIXES)}
MODULES = {kind.__module__.split(".")[2] for kind in READERS}

# By the start of a module's path, what it may name.
EXCEPTIONS = {
    "config/": WORDS,  # DLIO's keys and their values are named after formats
    "loaders/dali/": {"tfrecord", "tar"},  # values of `Reader.framework_reader`; DALI has a reader for each
    "loaders/tensorflow/": {"tfrecord"},
}


def formats_named(source):
    """Strings that are a format's name or suffix, also within an f-string, and imports of a format's module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            text = node.value if isinstance(node.value, str) else node.value.decode("latin-1")
            yield from {text} & WORDS
            yield from (name for name in FORMATS if f"format={name}" in text)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".split(".")
                yield from MODULES.intersection(path[path.index("readers") + 1 :][:1] if "readers" in path else ())


def test_no_other_layer_names_a_format():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        module = str(path.relative_to(PACKAGE))
        allowed = next((words for start, words in EXCEPTIONS.items() if module.startswith(start)), set())
        if not module.startswith("readers/") and (named := set(formats_named(path.read_text())) - allowed):
            found[module] = named
    assert found == {}


def test_the_search_finds_what_it_should():
    naming = ['counts.get("tiff")', 'f"{path}.bin"', 'b".tif"', '"Give format=npz."']
    naming += ["from ..readers.hdf5.parts import x", "from ...readers import npy", "import dlio_imagepipe.readers.csv"]
    clean = ["import csv", "from ..readers.base import Reader", '"results.csv"', 'f"format={name}"']
    assert [any(formats_named(source)) for source in naming + clean] == [True] * len(naming) + [False] * len(clean)
