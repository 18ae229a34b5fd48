"""format=tfrecord."""

from .reader import GzipTfRecordReader, TfRecordReader, framed_example

__all__ = ["GzipTfRecordReader", "TfRecordReader", "framed_example"]
