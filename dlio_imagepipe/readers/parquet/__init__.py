"""Parquet, through Arrow. Only `reader` is imported until a file is touched, since Arrow is slow to import."""

from .reader import ParquetReader

__all__ = ["ParquetReader"]
