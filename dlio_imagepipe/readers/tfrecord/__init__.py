"""format=tfrecord."""

from .reader import GzipTfRecordReader, TfRecordReader, framed_example, index_lines

__all__ = ["GzipTfRecordReader", "TfRecordReader", "framed_example", "index_lines"]
