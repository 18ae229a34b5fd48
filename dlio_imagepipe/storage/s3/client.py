"""Sends requests through botocore. Retrying is done here, so that every attempt is counted."""

import errno
import itertools
import os
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import botocore
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp
from urllib3.exceptions import HTTPError

from ...core.errors import ConfigError, StorageError
from ..requests import READS, WRITES, RequestLog
from .settings import S3Settings, checked_endpoint

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.05, 5.0
_MAX_CONNECTIONS = 1024
_MISSING = ("NoSuchKey", "404")  # the answer to a HEAD has no body, so its code is only the status
_TRANSIENT = ("RequestTimeout", "InternalError", "SlowDown", "IncompleteBody")
_BROKEN_TRANSFER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    HTTPError,
    ResponseParserError,
)
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile"
_ADVICE = {
    "NoSuchBucket": "The bucket does not exist. Check its name and the endpoint, or create it",
    "InvalidAccessKeyId": f"The server does not know the access key. {_CREDENTIALS}",
    "SignatureDoesNotMatch": f"The secret key is wrong. {_CREDENTIALS}",
    "ExpiredToken": "The credentials have expired. Renew them",
    "InvalidToken": "The session token is wrong. Check AWS_SESSION_TOKEN",
    "RequestTimeTooSkewed": "This host's clock differs from the server's by more than 15 minutes. Set the clock",
    "AccessDenied": "These credentials may not do that. Check them, and the bucket's policy",
    "403": "These credentials may not do that. Check them, and the bucket's policy",
    "404": "That is not how S3 answers a listing. Check that the endpoint and its port are those of an S3 server",
    "NoSuchUpload": "The upload was aborted by another process",
}
_WRONG_REGION = ("PermanentRedirect", "TemporaryRedirect", "AuthorizationHeaderMalformed", "301", "307")
_jitter = random.SystemRandom()  # the global generator may be seeded by the user, and alike on all ranks


class Refused(StorageError):
    """The server answered with an error that no retry can mend."""

    code = ""


class Client:
    """For one process, and any number of its threads. Requests go to the endpoints in turn."""

    def __init__(self, settings: S3Settings) -> None:
        self.settings, self._times = settings, threading.local()
        endpoints = settings.endpoints  # a wrong one is named before the search for credentials, which may ask AWS
        try:
            self._session = session = botocore.session.Session(profile=settings.profile)
            session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
            if settings.credentials:
                session.set_credentials(*settings.credentials)
            region = settings.region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
            self.region = str(region or "us-east-1")
            self.ca_bundle = os.path.expanduser(settings.ca_bundle or session.get_config_variable("ca_bundle") or "")
            if self.ca_bundle and not os.path.isfile(self.ca_bundle):
                raise ConfigError(f"There is no file {self.ca_bundle}. Check storage.ca_bundle and AWS_CA_BUNDLE.")
            self.credentials()
            self._clients = [self._connect(endpoint) for endpoint in endpoints] or [self._connect(None)]
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise ConfigError(f"The AWS settings cannot be used. {_describe(error)}") from None
        self.endpoints: list[str] = [client.meta.endpoint_url.rstrip("/") for client in self._clients]
        host = urlsplit(self.endpoints[0]).hostname or ""
        is_address = ":" in host or host.replace(".", "").isdigit()  # no bucket's name can stand before it
        self.path_style = is_address or (
            ".amazonaws." not in host if settings.path_style is None else settings.path_style
        )
        self._turns = itertools.count(_jitter.randrange(len(self._clients)))

    def credentials(self) -> tuple[str, str, str]:
        """The key, the secret and the token, renewed if they are about to expire. Empty for anonymous access."""
        if self.settings.is_anonymous:
            return "", "", ""
        try:
            found = self._session.get_credentials()
            frozen = found and found.get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise ConfigError(f"The AWS credentials cannot be loaded. {_describe(error)}") from None
        if not frozen:
            raise ConfigError(
                "S3 needs credentials, and there are none. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "AWS_PROFILE. For a public bucket, set AWS_NO_SIGN_REQUEST=true."
            )
        keys = frozen.access_key, frozen.secret_key, frozen.token or ""
        if not all(re.fullmatch(r"[!-~]*", key) for key in keys):  # an HTTP library's refusal would quote them
            raise ConfigError(f"An AWS credential holds a space or a line break. {_CREDENTIALS}.")
        return keys

    def read(self, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        return self.send(READS, operation, path, **arguments)

    def write(self, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        return self.send(WRITES, operation, path, **arguments)

    def send(self, log: RequestLog, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        """Returns botocore's answer, with an object's `Body` as bytes. For a listing, `path` is the prefix."""
        bucket, key = self.settings.locate(path)
        arguments = {"Bucket": bucket, "Prefix" if operation.startswith("list") else "Key": key} | arguments
        turn, verb = next(self._turns), "read" if log is READS else "written"
        for attempt in itertools.count(1):
            client, throttled = self._clients[(turn + attempt) % len(self._clients)], False
            failed = f"{path} cannot be {verb} at {client.meta.endpoint_url}"
            try:
                return self._attempt(log, getattr(client, operation), arguments)
            except exceptions.ClientError as error:
                status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], _code(error.response)
                if code in _MISSING and (code, operation) != ("404", "list_objects_v2"):
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
                if not (status == 429 or (status >= 500 and status != 501) or code in _TRANSIENT):
                    refusal = Refused(f"{failed}: {code} (HTTP {status}). {self._advice(error.response)}.")
                    refusal.code = code
                    raise refusal from None
                cause, throttled = f"{code} (HTTP {status})", status in (429, 503)
            except _BROKEN_TRANSFER as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise StorageError(
                        f"{failed}: its certificate is not trusted, or names another host. Give its authority's "
                        "certificate in AWS_CA_BUNDLE or storage.ca_bundle."
                    ) from None
                cause = _transfer_failure(error)
            except (exceptions.BotoCoreError, UnicodeError) as error:
                raise StorageError(f"{failed}. {_describe(error)}") from None
            finally:
                log.count_attempt(throttled=throttled)
            if attempt == self.settings.max_attempts:
                break
            pause = _jitter.uniform(0.5, 1) * min(_FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1), _LONGEST_BACKOFF_SECONDS)
            log.count_retry(pause)
            time.sleep(pause)
        advice = "The server throttles: use fewer threads" if throttled else "Check the endpoint and the network"
        raise StorageError(f"{failed} in {attempt} attempts: {cause}. {advice}, or raise storage.max_attempts.")

    def _attempt(self, log: RequestLog, call: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = call(**arguments)
        if stream := answer.get("Body"):
            answer["Body"] = stream.read()  # it raises if the body is short
            log.count_body(len(answer["Body"]), self._times.answered - self._times.sent)
        return answer

    def _connect(self, endpoint: str | None) -> Any:
        settings = self.settings
        style = {None: "auto", True: "path", False: "virtual"}[settings.path_style]
        config = Config(
            signature_version=botocore.UNSIGNED if settings.is_anonymous else "s3v4",
            s3={"addressing_style": style, "payload_signing_enabled": False},
            retries={"total_max_attempts": 1},
            connect_timeout=settings.timeout_seconds,
            read_timeout=settings.timeout_seconds,
            max_pool_connections=_MAX_CONNECTIONS,
            # Several servers refuse the checksums that botocore adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            verify = self.ca_bundle or None
            client = self._session.create_client("s3", self.region, endpoint_url=endpoint, verify=verify, config=config)
        except ValueError as error:  # it quotes the endpoint, which may hold a secret
            if isinstance(error, exceptions.BotoCoreError):
                raise
            client = None
        checked_endpoint(client.meta.endpoint_url if client else "")
        assert client
        client.meta.events.register("before-call.s3", _forbid_redirect)
        client.meta.events.register_first("before-parse.s3.ListObjectsV2", _parse_keys)
        client.meta.events.register("before-send.s3", lambda **_: setattr(self._times, "sent", time.monotonic()))
        client.meta.events.register("before-parse.s3", lambda **_: setattr(self._times, "answered", time.monotonic()))
        return client

    def _advice(self, answer: dict[str, Any]) -> str:
        """The server's own message is left out where it may quote a key."""
        code, error = _code(answer), answer.get("Error", {})
        region = error.get("Region") or answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region")
        if code in _WRONG_REGION or (code == "400" and region not in (None, self.region)):
            return f"The bucket is not in the region {self.region}. Set AWS_REGION or storage.region" + (
                f" to {region}" if region else ""
            )
        message = str(error.get("Message") or "Check that the endpoint is an S3 server")[:300].rstrip(".")
        return _ADVICE.get(code) or ("" if any(key and key in message for key in self.credentials()) else message)


def _code(answer: dict[str, Any]) -> str:
    return str(answer.get("Error", {}).get("Code") or answer["ResponseMetadata"]["HTTPStatusCode"])


def _forbid_redirect(context: dict[str, Any], **_: object) -> None:
    """botocore would find the right region with uncounted requests, and leave the engine with the wrong one."""
    context.setdefault("s3_redirect", {})["redirected"] = True


def _parse_keys(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Takes the keys out of a page before botocore parses the rest, since its general parser is slow for millions."""
    try:
        page = ElementTree.fromstring(response_dict["body"])
    except ElementTree.ParseError:
        return
    space = page.tag[: page.tag.find("}") + 1]
    contents, key, size, tag, modified = (space + name for name in ("Contents", "Key", "Size", "ETag", "LastModified"))
    customized_response_dict["Contents"] = [
        {
            "Key": each.findtext(key),
            "Size": int(each.findtext(size, "0")),
            "ETag": each.findtext(tag, ""),
            "LastModified": _parse_time(each.findtext(modified, "0")),
        }
        for each in page.findall(contents)
    ]
    page[:] = [each for each in page if each.tag != contents]
    response_dict["body"] = ElementTree.tostring(page)


def _transfer_failure(error: Exception) -> str:
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        return "the server did not answer within storage.timeout_seconds"
    if isinstance(error, exceptions.SSLError):
        return "TLS failed, as it does if the server speaks plain http"
    if isinstance(error, exceptions.ConnectionError):
        return "no connection could be made"
    return "the connection was reset, or the answer was cut short"


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).rstrip('.')}."


def _parse_time(text: Any) -> datetime:
    """botocore's own parser is far slower than this first try."""
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(text)
    return parse_timestamp(text)  # type: ignore[no-any-return]
