"""Moved to tfrecord/frames.py."""

from .tfrecord.frames import framed

__all__ = ["framed"]
