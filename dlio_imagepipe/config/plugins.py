"""Load the reader, loader or store that a `_target_` names, which may lie outside the package."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError
from ..storage import use_stores
from ..storage.s3 import S3Storage


def instantiate_partial(plugin: Mapping[str, Any]) -> Callable[..., Any]:
    """The class that `_target_` names, with the other keys bound as its keyword arguments."""
    arguments = dict(plugin)
    target = str(arguments.pop("_target_"))
    folder = arguments.pop("_folder_", None)
    folders = [*([Path(folder), Path(folder).parent] if folder else []), Path.cwd()]
    if "." not in target or not all(part.isidentifier() for part in target.split(".")):
        raise ConfigError(f"_target_: {target} must be a file's name without .py, a dot and a class: my_file.MyClass.")
    arguments |= {"_target_": _make_importable(target, folders), "_partial_": True, "_convert_": "all"}
    try:
        bound: functools.partial[Any] = instantiate(arguments)
        inspect.signature(bound.func).bind_partial(**bound.keywords)
    except (InstantiationException, OmegaConfBaseException, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ConfigError(f"The plug-in {target} cannot be loaded. {_describe(cause, target)}") from None
    return bound


def use_storage(store: Mapping[str, Any] | None, credentials: tuple[str, ...] = ()) -> None:
    """Puts `Config.storage` into effect in this process. An earlier run's settings of S3 end."""
    chosen = instantiate_partial(store)() if store else S3Storage()
    if credentials:
        chosen.use_credentials(credentials)
    use_stores(S3Storage(), chosen)


def _describe(cause: BaseException, target: str) -> str:
    module, _, name = target.rpartition(".")
    if isinstance(cause, ModuleNotFoundError) and str(cause.name).endswith(target):
        return f"{module} has no {name}."
    return f"{type(cause).__name__}: {str(cause).partition(chr(10))[0]}"


def _make_importable(target: str, folders: list[Path]) -> str:
    """The target's name for import. Its folder joins `sys.path`, so that worker processes can import it too."""
    module = target.partition(".")[0]
    for folder in folders:
        file = folder / f"{module}.py"
        if file.is_file() or (folder / module).is_dir():
            _add_to_path(folder)
            spec = importlib.util.find_spec(module)
            if not file.is_file() or (spec and spec.origin and Path(spec.origin).resolve() == file.resolve()):
                return target
            if folder.name not in ("format", "loader"):
                raise ConfigError(f"{file} has the name of another Python module. Rename it, and its _target_.")
            _add_to_path(folder.parent)  # the name is taken, as when format/mine.py and loader/mine.py both exist
            return f"{folder.name}.{target}"
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f"The plug-in {target} needs {module}.py, which is neither installed nor in "
            f"{', '.join(map(str, folders))}. Put it beside its YAML file."
        )
    return target


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a user's files hide no library
    importlib.invalidate_caches()
