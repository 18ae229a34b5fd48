"""The backends, one a module. Each is imported when it is chosen."""

import importlib
from collections.abc import Callable

from ..core.errors import ConfigError, suggestion
from .base import Loader
from .common.thread_limits import check_can_start
from .job import Job

# name: (class, the package that it needs, how to get that)
_LOADERS = {
    "tf_native": ("TfNativeLoader", "tensorflow", "pip install tensorflow"),
    "native": ("NativeLoader", None, None),
    "dali": ("DaliLoader", "nvidia.dali", 'pip install ".[dali]" in the checkout'),
    "python": ("PythonLoader", None, None),
    "tensorflow": ("TensorflowLoader", "tensorflow", "pip install tensorflow"),
    "pytorch": ("PytorchLoader", "torch", 'pip install ".[torch]" in the checkout, or scripts/setup'),
    "synthetic": ("SyntheticLoader", None, None),
}
LOADER_NAMES = tuple(_LOADERS)


def make_loader(name: str, job: Job, plugin: Callable[[Job], Loader] | None = None) -> Loader:
    if plugin:
        return plugin(job)
    if name not in _LOADERS:
        raise ConfigError(f"The loader {name!r} is unknown. {suggestion(name, LOADER_NAMES)}")
    class_name, package, remedy = _LOADERS[name]
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        if not package or error.name not in (package, package.partition(".")[0]):
            raise
        raise ConfigError(f"The loader {name} needs {package}, which is not installed. Run {remedy}.") from None
    loader_class: type[Loader] = getattr(module, class_name)
    check_can_start(job, loader_class.threads_needed(job))
    return loader_class(job)
