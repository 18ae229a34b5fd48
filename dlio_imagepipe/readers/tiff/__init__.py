"""format=tiff."""

from .reader import TiffReader

__all__ = ["TiffReader"]
