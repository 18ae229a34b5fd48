"""Writing one rank's share of the files. A file appears only when it is whole, so a resumed run keeps all it finds."""

import contextlib
import errno
import itertools
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from numpy.typing import NDArray

from ...core.errors import DataError
from ...storage import status_of, storage_for
from ...storage.base import BulkWriter
from ..recipe import SPLITS, Recipe
from .content import Content
from .content.base import sample_key

_FLUSH_SECONDS = 0.1
_STOP_SECONDS = 3.0


@contextlib.contextmanager
def writing_to(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(  # A DataError would mean bad input, but this is a failure of the work.
                f"The disk or the quota is full ({error.strerror}) at {path}. "
                "Free some space and run the same command again: generation resumes."
            ) from error
        raise DataError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Mend that, or choose another workload.dataset.data_folder."
        ) from error


def folders_of(recipe: Recipe, folder: str) -> Iterator[str]:
    """The dataset's folder and all below it."""
    yield folder
    for split in SPLITS:
        if len(names := recipe.names(split)):
            yield os.path.join(folder, split)
            yield from (os.path.join(folder, split, names.folder_name(number)) for number in range(names.folders))
            if any(name.startswith("index/") for name in recipe.side_files(split)):
                yield from (os.path.join(folder, "index"), os.path.join(folder, "index", split))
        elif recipe.write.dlio_layout:
            yield os.path.join(folder, split)  # DLIO lists both splits, even without evaluation


def bulk_writer(folder: str) -> BulkWriter:
    """A split's folder may be a link to another file system, so the store is told of each."""
    return storage_for(folder).bulk_writer([folder, *(os.path.join(folder, name) for name in (*SPLITS, "index"))])


@dataclass(frozen=True)
class Task:
    """One file to write."""

    split: str
    position: int
    path: str


def share_of(recipe: Recipe, folder: str, rank: int, ranks: int) -> Iterator[Task]:
    for split in SPLITS:
        names = recipe.names(split)
        for position in range(rank, len(names), ranks):
            yield Task(split, position, os.path.join(folder, split, names[position]))


@dataclass
class Progress:
    files: int = 0
    stored_bytes: Counter[str] = field(default_factory=Counter)  # by split, with the files of an earlier run
    written_bytes: int = 0
    finished: bool = False


class _Stopped(Exception):
    pass


class WriterThreads:
    """Several threads make files, while one flushes those that are finished."""

    def __init__(self, content: Content, folder: str, tasks: Iterator[Task], threads: int, resuming: bool) -> None:
        self._content, self._recipe, self._folder, self._tasks = content, content.recipe, folder, tasks
        self._reader, self._writer, self._resuming = self._recipe.reader(), bulk_writer(folder), resuming
        self._lock = threading.Lock()  # guards the tasks and the progress
        self._progress = Progress()
        self._errors: list[BaseException] = []
        self._stop = threading.Event()
        self._makers = [self._start(self._make_files) for _ in range(threads)]
        self._flusher = self._start(self._flush_files)

    def wait(self, seconds: float) -> Progress:
        """Raises what a thread raised."""
        self._flusher.join(seconds)
        finished = not self._flusher.is_alive()
        if self._errors:
            raise self._errors[0]
        with self._lock:
            return replace(self._progress, stored_bytes=self._progress.stored_bytes.copy(), finished=finished)

    def close(self) -> None:
        self._stop.set()
        self._writer.abandon()  # Also before the wait, since a signal may end the process during it.
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in (*self._makers, self._flusher):
            thread.join(max(deadline - time.monotonic(), 0))
        self._writer.abandon()

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self._stop.set()

        thread = threading.Thread(target=guarded, name="generate", daemon=True)  # A hung write must not hold the exit.
        thread.start()
        return thread

    def _make_files(self) -> None:
        while not self._stop.is_set():
            with self._lock:
                task = next(self._tasks, None)
            if task is None:
                return
            with writing_to(task.path):
                found = status_of(task.path) if self._resuming else None
                size = found.size + self._data_bytes(task) if found else self._make(task)
            with self._lock:
                self._progress.files += 1
                self._progress.stored_bytes[task.split] += size
                self._progress.written_bytes += 0 if found else size

    def _make(self, task: Task) -> int:
        count = self._recipe.num_samples_per_file
        labels = self._recipe.labels(task.split, task.position * count, count)
        samples = self._samples(sample_key(task.split, task.position * count), count)
        with self._writer.create(task.path) as file:
            if data_files := self._recipe.data_files(task.path):
                self._make_data_files(data_files, samples, labels)
                self._reader.write_master(file, list(map(os.path.basename, data_files)), labels)
            else:
                contents = self._reader.write(file, samples, labels, self._recipe.write) or ()
                for name, content in zip(self._recipe.side_files(task.split, task.position), contents, strict=True):
                    with self._writer.create(os.path.join(self._folder, name), sidecar=True) as side_file:
                        side_file.write(content)
            return file.seek(0, os.SEEK_END) + self._data_bytes(task)

    def _make_data_files(self, paths: list[str], samples: Iterator[NDArray | bytes], labels: NDArray) -> None:
        each = self._recipe.write.samples_per_data_file or 0
        for number, path in enumerate(paths):
            own_labels = labels[number * each : (number + 1) * each]
            with self._writer.create(path, sidecar=True) as file:
                self._reader.write(file, itertools.islice(samples, each), own_labels, self._recipe.write)

    def _data_bytes(self, task: Task) -> int:
        return sum(status.size for status in map(status_of, self._recipe.data_files(task.path)) if status)

    def _samples(self, first_key: int, count: int) -> Iterator[NDArray | bytes]:
        for key in range(first_key, first_key + count, self._content.samples_at_once):
            if self._stop.is_set():
                raise _Stopped
            yield self._content.sample(key, first_key)

    def _flush_files(self) -> None:
        with writing_to(self._folder):
            while not self._stop.is_set():
                making = [maker for maker in self._makers if maker.is_alive()]
                self._writer.flush()
                if not making:
                    return
                making[0].join(_FLUSH_SECONDS)
