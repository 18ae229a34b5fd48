"""Python threads that answer the engine about files which only a reader's library understands."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import ConfigError, DataError, StorageError
from ...readers.layout import OpaqueLayout
from ..common.counting import Counter
from ..common.open_files import OpenFiles
from ..common.prefetch import join_all
from ..job import Job


class Assistants:
    """The threads, which run until the pipeline closes.

    They close their cached files whenever a stream starts or ends. The time between two such events is a round.
    """

    def __init__(self, pipeline: _engine.Pipeline, job: Job, counter: Counter, count: int) -> None:
        self._pipeline, self._job, self._counter = pipeline, job, counter
        self.were_asked = False
        self._rounds: list[int] = []  # one entry for each thread that may have files open
        self._round_left = threading.Condition()
        self._threads = [threading.Thread(target=self._serve, name="dlio-assist", daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._pipeline.close()
        join_all(self._threads)

    def _serve(self) -> None:
        index = self._job.index
        while (current := self._pipeline.request_round()) is not None:
            with self._in_round(current), closing(OpenFiles(index, self._counter, index.reader.buffer_bytes)) as files:
                while request := self._pipeline.next_request(current):
                    self.were_asked = True
                    _answer(request, files, self._job)
                    del request

    @contextmanager
    def _in_round(self, current: int) -> Iterator[None]:
        """HDF5 shares open files among threads, so one left open from an earlier round would hide a replaced file."""
        with self._round_left:
            if self._job.index.reader.may_link:
                self._round_left.wait_for(lambda: min(self._rounds, default=current) >= current)
            self._rounds.append(current)
        try:
            yield
        finally:
            with self._round_left:
                self._rounds.remove(current)
                self._round_left.notify_all()


def _answer(request: _engine.Request, files: OpenFiles, job: Job) -> None:
    path = job.index.path(request.span[0])
    try:
        if not (request.wants_layout and _give_layout(request, files, job)):
            _give_samples(request, files, job)
    except DataError as error:
        give = request.give_storage_error if isinstance(error, StorageError) else request.give_data_error
        text = str(error).rstrip(".")  # the engine puts the path in front again
        give("it " + text.removeprefix(path).lstrip(": ") if text.startswith(path) else text)
    except Exception as error:  # such as a plug-in's bug, which the consumer must get or it would wait for ever
        cause = str(error) if isinstance(error, ConfigError) else traceback.format_exc()
        request.give_failure(f"Reading {path} failed: {cause}")


def _give_layout(request: _engine.Request, files: OpenFiles, job: Job) -> bool:
    description = files.describe(request.span[0])
    layout = description.layout
    if isinstance(layout, OpaqueLayout) or getattr(layout, "by_library", False) or layout.count != 1:
        return False
    request.give_layout(layout.words(), _own_labels(description.labels, job))
    return True


def _give_samples(request: _engine.Request, files: OpenFiles, job: Job) -> None:
    if job.direct:
        raise ConfigError("only its library can read it, which cannot use O_DIRECT. Use reader.cache=evict")
    samples = files.read(*request.span, request.stored)
    is_block = isinstance(samples.data, np.ndarray)
    items = [samples.data] if isinstance(samples.data, np.ndarray) else samples.data
    request.give_samples(
        [item if isinstance(item, bytes) else np.asarray(item, order="C") for item in items],
        is_block,
        _own_labels(samples.labels, job),
    )


def _own_labels(labels: NDArray[np.int64] | None, job: Job) -> list[int]:
    """Without decoding, every loader gives the labels that the index knows."""
    return labels.tolist() if labels is not None and job.decode else []
