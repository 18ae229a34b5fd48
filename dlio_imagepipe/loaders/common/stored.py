"""Samples as they are stored, for a backend that decodes and transforms them but cannot read their files."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from ...readers.base import IMAGE_SPEC, SampleSpec
from ..base import Batch
from ..job import Job
from ..plan import Block
from .counting import Counter
from .fetching import Fetcher


def stored_spec(job: Job) -> SampleSpec:
    """What goes into the backend. Where the reader does not say, its first sample does."""
    if not job.decode:
        return SampleSpec(np.dtype(np.uint8), (job.handed_bytes,))
    if job.index.reader.spec:
        return job.index.reader.spec
    with closing(Fetcher(job, Counter())) as fetcher:
        sample = fetcher.stored(*job.index.locate(0), 1).data[0]
    return IMAGE_SPEC if isinstance(sample, bytes) else SampleSpec(sample.dtype, (None,) * sample.ndim)


@contextmanager
def stored_reader(job: Job, spec: SampleSpec, counter: Counter) -> Iterator[Callable[[Block], Batch]]:
    """For one thread."""
    plain = replace(job, transforms=(), layout="NHWC", dtype=None if job.transforms else job.dtype)

    def read(block: Block) -> Batch:
        if not spec.encoded:
            return fetcher.load(block, epoch=0)  # only transforms depend on the epoch
        counter.preprocess(job.preprocess_seconds, len(block.ids))
        spans = [fetcher.stored(*span) for span in block.spans.tolist()]
        images = [image for span in spans for image in span.data]
        labels = np.concatenate([np.asarray(span.labels) for span in spans])
        return Batch([images[source] for source in block.sources.tolist()], labels[block.sources], block.ids)

    with closing(Fetcher(plain, counter)) as fetcher:
        yield read
