"""WebDataset shards: tar archives in which the members NAME.FIELD are the fields of the sample NAME."""

from .reader import WebDatasetReader

__all__ = ["WebDatasetReader"]
