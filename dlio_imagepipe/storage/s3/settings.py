"""Where an S3 store is and how to talk to it. conf/storage/s3.yaml describes each setting."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.errors import ConfigError

_BUCKET = re.compile(r"[\w.-]+", re.ASCII)
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?/?", re.ASCII)
_RANGES = {
    "max_attempts": (1, 100),
    "timeout_seconds": (0.001, 86400),
    "part_bytes": (5 << 20, 256 << 20),
    "parts_in_flight": (1, 256),
}


@dataclass(frozen=True)
class S3Settings:
    endpoint_url: str | Sequence[str] | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    path_style: bool | None = None
    whole_uri_keys: bool = False
    ca_bundle: str | None = None
    max_attempts: int = 10
    timeout_seconds: float = 20
    part_bytes: int = 16 << 20
    parts_in_flight: int = 4
    listings: str | None = None
    credentials: tuple[str, ...] = field(default=(), repr=False)  # key, secret and token, in place of the AWS chain

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if not isinstance(value, type(least) | int) or not least <= value <= most:
                raise ConfigError(f"storage.{name}={value} is not valid. Give a number from {least} to {most}.")
        for name in ("anonymous", "path_style", "whole_uri_keys"):
            if getattr(self, name) not in (None, True, False):
                raise ConfigError(f"storage.{name}={getattr(self, name)} is not valid. Give true or false.")

    @property
    def is_anonymous(self) -> bool:
        return self.anonymous or os.environ.get("AWS_NO_SIGN_REQUEST", "").lower() in ("1", "yes", "true")

    @property
    def endpoints(self) -> list[str]:
        """Empty if the choice is left to botocore, which reads AWS_ENDPOINT_URL and ~/.aws/config."""
        given = self.endpoint_url or os.environ.get("S3_ENDPOINT_URIS") or ()
        if given == "s3_local":
            raise ConfigError("storage=s3_local needs its server. `scripts/run storage=s3_local` starts one.")
        return [checked_endpoint(str(each).strip()) for each in (given.split(",") if isinstance(given, str) else given)]

    def locate(self, path: str) -> tuple[str, str]:
        """The bucket and the key."""
        bucket, _, key = path[len("s3://") :].partition("/")
        if "@" in bucket or ":" in bucket:  # it may be a part of a secret, so it is not shown
            raise ConfigError(
                "An S3 path is s3://BUCKET/PREFIX, with no host, port or credentials. "
                "Give those in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if not _BUCKET.fullmatch(bucket):
            raise ConfigError(f"{path} names no valid bucket. Write s3://BUCKET/PREFIX.")
        return bucket, f"s3://{bucket}/{key}" if self.whole_uri_keys else key


def checked_endpoint(url: str) -> str:
    """A refused URL is not shown, since it may hold a secret."""
    if not _ENDPOINT.fullmatch(url):
        raise ConfigError(
            "An S3 endpoint is http://HOST[:PORT] or https://HOST[:PORT], with no bucket, path or credentials in it. "
            "Check storage.endpoint_url, AWS_ENDPOINT_URL and S3_ENDPOINT_URIS."
        )
    return url.rstrip("/")
