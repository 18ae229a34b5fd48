"""Python threads that answer the engine about files which only a reader's library understands."""

import traceback
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...core.errors import ConfigError, DataError, StorageError
from ...readers.layout import ArrayLayout
from ..common.counting import Counter
from ..common.open_files import OpenFiles
from ..job import Job


def serve_requests(pipeline: _engine.Pipeline, job: Job, counter: Counter) -> None:
    """Runs until the pipeline closes. Open files are closed after each round, when a stream starts or ends."""
    while (current := pipeline.request_round()) is not None:
        with closing(OpenFiles(job.index, counter, job.index.reader.buffer_bytes)) as files:
            while request := pipeline.next_request(current):
                _answer(request, files, job)
                del request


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
    if not isinstance(layout, ArrayLayout) or layout.by_library or layout.count != 1:
        return False
    request.give_layout(layout.words(), _own_labels(description.labels, job))
    return True


def _give_samples(request: _engine.Request, files: OpenFiles, job: Job) -> None:
    if job.direct:
        raise ConfigError("only its library can read it, which cannot use O_DIRECT. Use reader.cache=evict")
    samples = files.read(*request.span)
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
