"""The loaders. Each is a module or folder here, named by a file in conf/loader, and is imported when it is chosen."""

from ..core import registry
from .base import Loader
from .common.thread_limits import check_can_start
from .job import Job

LOADER_NAMES = registry.names("loader")


def loader_class(name: str) -> type[Loader]:
    return registry.target("loader", name)


def make_loader(name: str, job: Job) -> Loader:
    chosen = loader_class(name)
    check_can_start(job, chosen.threads_needed(job))
    return chosen(job)
