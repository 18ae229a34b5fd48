"""Moved to tfrecord/example.py."""

from .tfrecord.example import example_pieces, varint_bytes

__all__ = ["example_pieces", "varint_bytes"]
