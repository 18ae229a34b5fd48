"""Only storage/ may touch a dataset's or a checkpoint's files, or an object store would not work."""

import ast
from pathlib import Path

import dlio_imagepipe

PACKAGE = Path(dlio_imagepipe.__file__).parent
LAYERS = ("readers", "dataset", "loaders", "checkpoint", "pipe.py")

OS = """open stat lstat fstat statvfs access scandir listdir walk readlink mkdir makedirs rmdir remove unlink rename
    replace link symlink utime fsync pread pwrite posix_fadvise"""
OS_PATH = "exists lexists isfile isdir islink getsize getmtime realpath abspath samefile"
PATH_METHODS = """stat lstat exists is_file is_dir is_symlink iterdir glob rglob resolve mkdir rmdir unlink touch
    read_text read_bytes write_text write_bytes"""
FUNCTIONS = {
    *("open", "io.open", "io.FileIO", "numpy.memmap", "glob.glob", "glob.iglob"),
    *(f"os.{name}" for name in OS.split()),
    *(f"os.path.{name}" for name in OS_PATH.split()),
}

# By module, the start of the calls that it may make.
EXCEPTIONS = {
    "dataset/index/cache/__init__.py": "",  # the index cache is in the user's own folder on each host
    "dataset/index/cache/code.py": "",  # it hashes Python source files
    "dataset/generate/content/pictures.py": "open",  # of a memfd, which is no file of a store
    "loaders/dali/readers.py": ".write_",  # temporary files that steer DALI's readers
    "readers/hdf5/links.py": "os.path.abspath",  # as HDF5 resolves links, which needs a mounted store anyway
}


def file_calls(source):
    """Also a function that is imported under its own name, or handed to `map`."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = "." * node.level + f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = ast.unparse(node).partition(".")
            if (name := imported.get(first, first) + dot + rest) in FUNCTIONS or name.startswith("shutil."):
                yield f"{name}, line {node.lineno}"
        method = node.func if isinstance(node, ast.Call) else None
        if getattr(method, "attr", "") in PATH_METHODS.split() and ast.unparse(method.value) not in imported:
            yield f".{method.attr}(), line {node.lineno}"


def test_no_other_layer_touches_files():
    modules = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    found = {str(one): list(file_calls((PACKAGE / one).read_text())) for one in modules if one.parts[0] in LAYERS}
    calls = ((name, call) for name, calls in found.items() for call in calls)
    assert [(name, call) for name, call in calls if not call.startswith(EXCEPTIONS.get(name, ()))] == []
    assert [name for name in EXCEPTIONS if not found.get(name)] == [], "These exceptions are no longer needed."


def test_the_search_finds_what_it_should():
    touching = ["open(p)", "import os; map(os.path.exists, ps)", "from io import FileIO as F; F(p)", "p.read_bytes()"]
    clean = ["store.open(p)", "from ..storage import exists; exists(p)", "import os; os.path.join(a, b)"]
    assert [any(file_calls(source)) for source in touching + clean] == [True] * 4 + [False] * 3
