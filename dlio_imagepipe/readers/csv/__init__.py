"""format=csv."""

from .reader import CsvReader

__all__ = ["CsvReader"]
