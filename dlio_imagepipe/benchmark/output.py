"""Chooses and locks a results folder that no other job has used or is using, and writes the report into it."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..config.schema import Config
from ..core.errors import ConfigError, DataError
from ..mpi.world import World
from ..results.folder import ALL_FILES, REPORT, SUMMARY
from ..storage.lock import Held, Lock
from . import hydra_folder

USUAL_FOLDER = "results"

_LOCK_NAME = ".dlio_imagepipe.results.lock"  # generation has another name, since `output` may be its folder too
_claims: dict[Path, Lock] = {}  # the folders that this process holds, on rank 0
_chosen: list[Path] = []


def new_folder(config: Config, world: World) -> Path:
    """An existing, writable folder without results, the same on all ranks. A study that resumes gets its own back.

    It is this job's alone until `removed_if_refused` or `holding_claims` ends.
    """
    folder = world.on_rank_0(lambda: hydra_folder.write(_choose(config, world), config))
    _chosen.append(folder)
    return folder


@contextmanager
def holding_claims(world: World) -> Iterator[list[Path]]:
    """Release the command's folders however it ends, so that the next job need not wait for a stale lock.

    Yields a list that receives each folder which `new_folder` chooses meanwhile.
    """

    def release_all(_: object = None) -> None:
        for folder in list(_claims):
            _release(folder)

    _chosen.clear()
    with world.on_abort(release_all):
        try:
            yield _chosen
        finally:
            release_all()


def check_claim(folder: Path) -> None:
    """Raises `OSError` if another job has taken the folder over."""
    if lock := _claims.get(folder):
        lock.check()


def asked_folder(config: Config) -> Path:
    """The folder that will hold the results, or their subfolder. Nothing is made."""
    parent = Path(config.output or USUAL_FOLDER).absolute()
    if config.data and parent.resolve().is_relative_to(Path(config.data).resolve()):
        raise ConfigError(
            f"The results folder {parent} lies inside data={config.data}, which is never written to. "
            "Give another with output=FOLDER."
        )
    return parent


def _choose(config: Config, world: World) -> Path:
    parent = asked_folder(config)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if config.output is None:
            return _fresh_subfolder(parent, config)
        if not os.access(parent, os.W_OK | os.X_OK):
            raise ConfigError(f"The results folder {parent} is not writable. Give another with output=FOLDER.")
        if obstacle := _claim_if_free(parent, config, world):
            folder = _fresh_subfolder(parent, config)
            world.say(f"{parent} {obstacle}. These go to {folder}.")
            return folder
    except OSError as error:
        raise ConfigError(
            f"The results folder {parent} cannot be made: {error.strerror}. Give another with output=FOLDER."
        ) from error
    return parent


def _claim_if_free(folder: Path, config: Config, world: World) -> str | None:
    """Returns why the folder is not free, if it is not."""
    taken = {SUMMARY} if config.resume else set(ALL_FILES)
    if not any((folder / name).exists() for name in taken):
        try:
            _claim(folder, world.say if config.resume else None)
        except Held as holder:
            if config.resume:
                raise ConfigError(
                    f"Another job ({holder}) is running in {folder}, so this one cannot resume it. "
                    "Wait for that job, or give another output=FOLDER."
                ) from None
            return f"is in use by another job ({holder}), whose results are kept"
        # A job may have come and gone since the first look. A listing also gets past NFS's cache of missing names.
        if taken.isdisjoint(os.listdir(folder)):
            return None
        _release(folder)
    return "already holds results, which are kept"


def _claim(folder: Path, waiting: Callable[[str], None] | None) -> None:
    lock = Lock(folder / _LOCK_NAME)
    lock.acquire(waiting)
    _claims[folder] = lock


def _release(folder: Path) -> None:
    if lock := _claims.pop(folder, None):
        lock.release()


def _fresh_subfolder(parent: Path, config: Config) -> Path:
    name = config.workload.name if config.task == "run" else config.task
    stem = re.sub(r"[^\w-]", "_", name or "run")[:64] + time.strftime("-%Y%m%d-%H%M%S")
    folder, numbers = parent / stem, itertools.count(2)
    while True:
        try:
            folder.mkdir()
            _claim(folder, None)
            return folder
        except (FileExistsError, Held):
            folder = parent / f"{stem}-{next(numbers)}"


@contextmanager
def removed_if_refused(folder: Path, config: Config, world: World) -> Iterator[None]:
    """Refused work leaves no empty folder behind, except the one that `output` names. Any outcome ends the claim."""
    try:
        yield
    except (ConfigError, DataError):
        _release(folder)
        if world.rank == 0:
            hydra_folder.withdraw(folder, config)
        if world.rank == 0 and folder != Path(config.output or "").absolute():
            with suppress(OSError):
                folder.rmdir()
        raise
    finally:
        _release(folder)


def write_report(sources: Sequence[Path], folder: Path, world: World) -> None:
    def write() -> None:
        from ..results import report  # matplotlib is slow to import, and only rank 0 needs it

        report.write_report(sources, folder / REPORT)

    world.on_rank_0(write)
