"""What every writer provides. A writer knows neither the other ranks nor the clock that times it."""

import errno
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from ...config.schema import Checkpoint
from ...core.errors import StorageError
from ...storage.base import Storage
from ..shard import Shard

T = TypeVar("T")

FOLDER_KEY = "workload.checkpoint.checkpoint_folder"


class Writer(ABC):
    """Each call takes all shards of one rank. A failure is an `OSError` that names the file."""

    needs_snapshot: ClassVar[bool] = True

    def __init__(self, settings: Checkpoint, storage: Storage) -> None:
        self._storage, self._streams = storage, settings.streams
        self.progressed = threading.Event()  # set whenever some bytes have been written
        self.stopped = False  # once it is set, calls on other threads give up soon

    @abstractmethod
    def paths(self, shards: Sequence[Shard]) -> list[str]:
        """All the files that `write` makes."""

    @abstractmethod
    def write(self, shards: Sequence[Shard]) -> float:
        """Returns once all is durable, with the seconds that the mean stream waited for content."""

    @abstractmethod
    def read(self, shards: Sequence[Shard]) -> Callable[[], None]:
        """Returns the check of what was read, which is made outside the timing."""

    def _advance(self) -> None:
        if self.stopped:
            raise OSError("the job is ending")
        self.progressed.set()

    def _in_streams(self, work: Callable[[Shard], T], shards: Sequence[Shard]) -> list[T]:
        """The first failure stops the other streams."""
        with ThreadPoolExecutor(self._streams, "checkpoint") as pool:
            try:
                futures = [pool.submit(work, shard) for shard in shards]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self.stopped = True
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]


@contextmanager
def naming_failure(participle: str, path: str) -> Iterator[None]:
    try:
        yield
    except StorageError as error:  # An object store names the cause itself. As a DataError it would mean bad input.
        raise OSError(str(error)) from error
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = f"Make room there, or choose another {FOLDER_KEY}." if full else "Check that file system."
        raise OSError(f"The checkpoint {path} cannot be {participle}: {error.strerror or error}. {fix}") from error
