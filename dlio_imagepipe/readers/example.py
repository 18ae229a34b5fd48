"""Moved to tfrecord/example.py."""

from .tfrecord.example import example_pieces

__all__ = ["example_pieces"]
