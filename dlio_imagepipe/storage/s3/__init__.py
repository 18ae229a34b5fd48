"""Amazon S3 and the object stores that speak its protocol. botocore is imported at the first request."""

from .store import S3Storage

__all__ = ["S3Storage"]
