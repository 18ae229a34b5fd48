"""One rank's share of the files. A file gets its name only once its bytes are on storage, so a resumed run can
trust every name that it finds, even after a power cut."""

import contextlib
import errno
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from numpy.typing import NDArray

from ...core.errors import DataError
from ...readers import reader_class
from ...readers.tfrecord import index_lines
from ...storage.durable import sync_file, sync_file_system, sync_folder, syncfs_commits
from ..manifest import SPLITS, sample_labels, split_names, temporary_path
from ..recipe import Recipe
from .content import Content
from .content.base import sample_key

_FLUSH_SECONDS = 0.1
_STOP_SECONDS = 3.0
_BUFFER_BYTES = 2 << 20  # gathers records into large writes


@contextlib.contextmanager
def writing_to(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(  # a failure of the work, where a DataError would mean bad input
                f"The disk or the quota is full ({error.strerror}) at {path}. "
                "Free some space and run the same command again: generation resumes."
            ) from error
        raise DataError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Mend that, or choose another workload.dataset.data_folder."
        ) from error


def has_record_indexes(recipe: Recipe) -> bool:
    return recipe.format == "tfrecord" and recipe.write.dlio_layout and recipe.write.compression == "none"


def index_folders(recipe: Recipe, folder: str) -> list[str]:
    splits = [split for split in SPLITS if len(split_names(recipe, split))] if has_record_indexes(recipe) else []
    return [os.path.join(folder, "index", split) for split in splits]


def folders_of(recipe: Recipe, folder: str) -> Iterator[str]:
    """All below the dataset's folder, each after its parent."""
    for split in SPLITS:
        if len(names := split_names(recipe, split)):
            yield os.path.join(folder, split)
            yield from (os.path.join(folder, split, names.folder_name(number)) for number in range(names.folders))
    if has_record_indexes(recipe):
        yield os.path.join(folder, "index")
        yield from index_folders(recipe, folder)


def sync_folders(recipe: Recipe, folder: str) -> None:
    """Commit the names of all files and folders."""
    if _one_syncfs_serves(folder):
        sync_file_system(folder)
        return
    for path in (folder, *folders_of(recipe, folder)):
        sync_folder(path)


def _one_syncfs_serves(folder: str) -> bool:
    """A split's folder may be a link to another file system."""
    paths = filter(os.path.exists, (os.path.join(folder, name) for name in ("", *SPLITS, "index")))
    return len({os.stat(path).st_dev for path in paths}) == 1 and syncfs_commits(folder)


@dataclass(frozen=True)
class Task:
    split: str
    position: int
    path: str


def share_of(recipe: Recipe, folder: str, rank: int, ranks: int) -> Iterator[Task]:
    for split in SPLITS:
        names = split_names(recipe, split)
        for position in range(rank, len(names), ranks):
            yield Task(split, position, os.path.join(folder, split, names[position]))


@dataclass
class Progress:
    files: int = 0
    stored_bytes: Counter[str] = field(default_factory=Counter)  # by split, of files that were found too
    written_bytes: int = 0
    finished: bool = False


class _Stopped(Exception):
    pass


class Writing:
    """Threads that make files, and one that names them meanwhile.

    On a local file system one `syncfs` commits all files since the last, where an `fsync` each would cost
    milliseconds a file. Anywhere else each file gets its `fsync`.
    """

    def __init__(self, content: Content, folder: str, tasks: Iterator[Task], threads: int) -> None:
        self._content, self._recipe, self._folder, self._tasks = content, content.recipe, folder, tasks
        self._reader = reader_class(self._recipe.format)()
        self._fsync_each = not _one_syncfs_serves(folder)
        self._lock = threading.Lock()  # over the tasks and the progress
        self._progress = Progress()
        self._unnamed: queue.SimpleQueue[str] = queue.SimpleQueue()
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
            now = self._progress
            return Progress(now.files, now.stored_bytes.copy(), now.written_bytes, finished)

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in (*self._makers, self._flusher):
            thread.join(max(deadline - time.monotonic(), 0))
        for path in self._take_unnamed():
            _discard(path)

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
                self._stop.set()

        thread = threading.Thread(target=guarded, name="generate", daemon=True)  # a hung write must not hold the exit
        thread.start()
        return thread

    def _make_files(self) -> None:
        while not self._stop.is_set():
            with self._lock:
                task = next(self._tasks, None)
            if task is None:
                return
            with writing_to(task.path):
                found = os.path.exists(task.path)
                size = os.path.getsize(task.path) if found else self._make(task)
            with self._lock:
                self._progress.files += 1
                self._progress.stored_bytes[task.split] += size
                self._progress.written_bytes += 0 if found else size

    def _make(self, task: Task) -> int:
        count = self._recipe.num_samples_per_file
        labels = sample_labels(self._recipe, task.split, task.position * count, count)
        samples = self._samples(sample_key(task.split, task.position * count), count)
        try:
            with open(temporary_path(task.path), "w+b", _BUFFER_BYTES) as file:
                self._reader.write(file, samples, labels, self._recipe.write)
                size = file.seek(0, os.SEEK_END)
                if self._fsync_each:
                    sync_file(file)
            if has_record_indexes(self._recipe):
                self._write_record_index(task)
        except BaseException:
            _discard(task.path)
            raise
        self._unnamed.put(task.path)
        return size

    def _samples(self, first_key: int, count: int) -> Iterator[NDArray | bytes]:
        for key in range(first_key, first_key + count):
            if self._stop.is_set():
                raise _Stopped
            yield self._content.sample(key, first_key)

    def _write_record_index(self, task: Task) -> None:
        """Its record file has no name yet, so a resumed run writes both again."""
        path = os.path.join(self._folder, "index", task.split, os.path.basename(task.path) + ".idx")
        with open(path, "w", encoding="ascii") as file:
            file.write(index_lines(temporary_path(task.path)))
            if self._fsync_each:
                sync_file(file)

    def _flush_files(self) -> None:
        with writing_to(self._folder):
            while not self._stop.is_set():
                making = [maker for maker in self._makers if maker.is_alive()]
                if paths := self._take_unnamed():
                    self._name(paths)
                if not making:
                    return
                making[0].join(_FLUSH_SECONDS)

    def _name(self, paths: list[str]) -> None:
        try:
            if self._fsync_each:
                for folder in index_folders(self._recipe, self._folder):
                    sync_folder(folder)
            else:
                sync_file_system(self._folder)
        except OSError:
            for path in paths:
                _discard(path)
            raise
        for path in paths:
            os.rename(temporary_path(path), path)

    def _take_unnamed(self) -> list[str]:
        return [self._unnamed.get() for _ in range(self._unnamed.qsize())]


def _discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(temporary_path(path))
