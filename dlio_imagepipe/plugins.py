"""What a reader or a loader outside the package builds on. docs/loaders.md shows how."""

from .core.errors import ConfigError, DataError
from .loaders.base import Batch, Loader
from .loaders.common.rebatching import IteratorStream, rebatch
from .loaders.job import Job
from .loaders.plan import blocks
from .readers.base import Description, Reader, ReadOptions, Samples, SampleSpec
from .readers.layout import OpaqueLayout, RecordLayout

__all__ = [
    "Batch",
    "ConfigError",
    "DataError",
    "Description",
    "IteratorStream",
    "Job",
    "Loader",
    "OpaqueLayout",
    "ReadOptions",
    "Reader",
    "RecordLayout",
    "SampleSpec",
    "Samples",
    "blocks",
    "rebatch",
]
