"""Chooses and locks a results folder that no other job has used or is using, and writes the report into it."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.errors import ConfigError, DataError
from ..mpi.world import World
from ..results.folder import ALL_FILES, REPORT, SUMMARY, write_text
from ..storage.lock import Held, Lock

USUAL_FOLDER = "results"

_LOCK_NAME = ".dlio_imagepipe.results.lock"  # generation has another name, since `output` may be its folder too
_claims: dict[Path, Lock] = {}  # the folders that this process holds, on rank 0
_chosen: list[Path] = []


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


@contextmanager
def new_folder(
    world: World, output: str | None, name: str, hydra_files: Mapping[str, str], *, resume: bool
) -> Iterator[Path]:
    """A writable folder without results, the same on all ranks, and this job's alone during the block.

    It is `output` if that is free or is resumed, and else a subfolder that starts with `name`. Refused work leaves no
    empty folder behind, except `output`.
    """
    folder = world.on_rank_0(lambda: _choose(world, output, name, resume))
    _chosen.append(folder)
    files = {folder / path: text for path, text in hydra_files.items()}
    try:
        world.on_rank_0(lambda: _write_unless_present(files))
        yield folder
    except (ConfigError, DataError):
        _release(folder)
        if world.rank == 0:
            with suppress(OSError):
                _remove_if_alone(files, folder)
                if folder != Path(output or "").absolute():
                    folder.rmdir()
        raise
    finally:
        _release(folder)


def check_claim(folder: Path) -> None:
    """Raises `OSError` if another job has taken the folder over."""
    if lock := _claims.get(folder):
        lock.check()


def write_report(sources: Sequence[Path], folder: Path, world: World) -> None:
    def write() -> None:
        from ..results import report  # matplotlib is slow to import, and only rank 0 needs it

        report.write_report(sources, folder / REPORT)

    world.on_rank_0(write)


def _choose(world: World, output: str | None, name: str, resume: bool) -> Path:
    parent = Path(output or USUAL_FOLDER).absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if output is None:
            return _fresh_subfolder(parent, name)
        if not os.access(parent, os.W_OK | os.X_OK):
            raise ConfigError(f"The results folder {parent} is not writable. Give another with output=FOLDER.")
        if obstacle := _claim_if_free(parent, world, resume):
            folder = _fresh_subfolder(parent, name)
            world.say(f"{parent} {obstacle}. These go to {folder}.")
            return folder
    except OSError as error:
        raise ConfigError(
            f"The results folder {parent} cannot be made: {error.strerror}. Give another with output=FOLDER."
        ) from error
    return parent


def _claim_if_free(folder: Path, world: World, resume: bool) -> str | None:
    """Returns why the folder is not free, if it is not."""
    taken = {SUMMARY} if resume else set(ALL_FILES)
    if not any((folder / name).exists() for name in taken):
        try:
            _claim(folder, world.say if resume else None)
        except Held as holder:
            if resume:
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


def _fresh_subfolder(parent: Path, name: str) -> Path:
    stem = re.sub(r"[^\w-]", "_", name or "run")[:64] + time.strftime("-%Y%m%d-%H%M%S")
    folder, numbers = parent / stem, itertools.count(2)
    while True:
        try:
            folder.mkdir()
            _claim(folder, None)
            return folder
        except (FileExistsError, Held):
            folder = parent / f"{stem}-{next(numbers)}"


def _claim(folder: Path, waiting: Callable[[str], None] | None) -> None:
    lock = Lock(folder / _LOCK_NAME)
    lock.acquire(waiting)
    _claims[folder] = lock


def _release(folder: Path) -> None:
    if lock := _claims.pop(folder, None):
        lock.release()


def _write_unless_present(files: Mapping[Path, str]) -> None:
    """An earlier job's .hydra, or another program's, is kept."""
    if not any(path.exists() for path in files):
        try:
            for path, text in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_text(path, text)
        except OSError as error:
            raise ConfigError(str(error)) from error


def _remove_if_alone(files: Mapping[Path, str], folder: Path) -> None:
    """Removes .hydra only if it holds this job's texts, and the folder holds nothing else."""
    is_alone = files and set(folder.iterdir()) == {path.parent for path in files}
    if is_alone and all(path.read_bytes() == text.encode(errors="backslashreplace") for path, text in files.items()):
        for path in files:
            path.unlink()
        next(folder.iterdir()).rmdir()
