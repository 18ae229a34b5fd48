"""The storage interface over S3. A folder is a prefix that some key has."""

import errno
import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from ...core.errors import ConfigError, DataError, StorageError, suggestion
from ...core.threads import in_threads
from ..base import BulkWriter, Entry, File, Status, Storage, Witness
from ..requests import READS, WRITES
from .settings import S3Settings

if TYPE_CHECKING:
    from .client import Client
    from .objects import Upload

_FIRST_BYTES = 256 << 10  # most photos then take one request
_WHOLE_URIS = "Read those with storage=s3 storage.whole_uri_keys=true."
_connecting = threading.Lock()


def _environment_hash() -> int:
    """Covers the variables and the files that botocore reads only once."""
    variables = sorted(each for each in os.environ.items() if each[0].startswith(("AWS_", "S3_")))
    defaults = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    files = (os.path.expanduser(os.environ.get(name, default)) for name, default in defaults.items())
    return hash((*variables, *(os.path.getmtime(file) for file in files if os.path.isfile(file))))


class _Responses(Witness):
    def fetched_bytes(self, pid: int) -> float:
        return READS.all_received_bytes if pid == os.getpid() else math.nan


class S3Storage(Storage):
    scheme = "s3"
    least_read_threads = 128  # an H100 needs 36 requests of 20 ms in flight, and more when some are slower
    counts_requests = True

    def __init__(self, **settings: Any) -> None:
        known = [each.name for each in fields(S3Settings) if each.repr]
        for name in settings.keys() - known:
            raise ConfigError(f"There is no key storage.{name}. {suggestion(name, known)}")
        self.settings = S3Settings(**settings)
        self._clients: dict[int, Client] = {}  # by process, since a forked child must not share the connections
        self._environment = 0  # as it was at the last connection
        self._endpoints: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}}

    def use_credentials(self, credentials: tuple[str, ...]) -> None:
        self.settings, self._clients = replace(self.settings, credentials=credentials), {}

    @property
    def client(self) -> "Client":
        if os.getpid() not in (clients := self._clients):
            return self._connect()
        return clients[os.getpid()]

    def _connect(self) -> "Client":
        from .client import Client

        with _connecting:
            if existing := self._clients.get(os.getpid()):
                return existing
            self._environment = _environment_hash()
            self._clients[os.getpid()] = client = Client(self.settings)
            before, self._endpoints = self._endpoints, client.endpoints
        if before and before != client.endpoints:
            warnings.warn(
                f"The S3 endpoint has changed from {','.join(before)} to {','.join(client.endpoints)}. A process has "
                "one at a time, so close any pipe that was made before: it may now read from the new one.",
                stacklevel=1,
            )
        return client

    def refresh_settings(self) -> None:
        if self._environment != _environment_hash():
            self._clients = {}

    @property
    def saved_listings(self) -> str | None:
        return self.settings.listings or os.environ.get("DLIO_IMAGEPIPE_LISTINGS")

    def absolute(self, path: str) -> str:
        self.settings.locate(path)
        return "s3" + path[len("s3") :].rstrip("/")

    def status(self, path: str) -> Status | None:
        from .client import Refused
        from .objects import status_from

        refusal = None
        if path.count("/") > 2 and not path.endswith("/"):
            try:
                answer = self.client.read("head_object", path)
                if answer["ContentLength"] or not self._has_keys_below(path):  # an empty object may mark a folder
                    return status_from(answer, answer["ContentLength"])
            except FileNotFoundError:
                pass
            except Refused as error:  # the answer to a HEAD gives no reason, but the listing's will
                refusal = error
        if self._has_keys_below(path) or path.rstrip("/").count("/") == 2:
            return Status("folder")
        if refusal:
            raise refusal
        return None

    def advice_if_missing(self, path: str) -> str | None:
        with suppress(StorageError):
            if self.client.read("list_objects_v2", path, Prefix=os.path.join(path, ""), MaxKeys=1).get("Contents"):
                return f"The bucket has keys that begin with that whole URI, as DLIO writes them. {_WHOLE_URIS}"
        return None

    def _has_keys_below(self, path: str) -> bool:
        answer = self.client.read("list_objects_v2", os.path.join(path, ""), Delimiter="/", MaxKeys=1)
        return bool(answer.get("Contents") or answer.get("CommonPrefixes") or answer.get("IsTruncated"))

    def list(self, folder: str) -> Iterator[Entry]:
        from .listing import list_keys
        from .objects import status_from

        folder, found = os.path.join(folder, ""), folder.rstrip("/").count("/") == 2  # a bucket may be empty
        prefix = self.settings.locate(folder)[1]
        for key, facts in list_keys(partial(self.client.read, "list_objects_v2", folder, Delimiter="/"), prefix):
            name, found = key[len(prefix) :], True
            if name == "/":
                raise DataError(
                    f"{folder} holds keys with two slashes in a row, which no path can name. DLIO writes keys that "
                    f"are whole URIs. {_WHOLE_URIS}"
                )
            if name and facts:
                yield Entry(name, "file", status_from(facts, facts["Size"]))
            elif name:
                yield Entry(name[:-1], "folder", Status("folder"))
        if not found:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)

    def open_raw(self, path: str) -> File:
        return self.open_at(path, 0, _FIRST_BYTES)

    def open_at(self, path: str, offset: int, size: int) -> File:
        from .objects import Object

        return Object(self.client, path, offset, size)

    def engine_settings(self) -> Mapping[str, object]:
        from .engine import engine_client

        return {"kind": "s3", "client": engine_client(self.client)}

    def publish(self, path: str, *, streaming: bool = False) -> AbstractContextManager[BinaryIO]:
        return _Uploads(self).create(path, streaming=streaming)

    def bulk_writer(self, folders: Sequence[str]) -> BulkWriter:
        return _Uploads(self)

    def append(self, path: str, content: bytes) -> None:
        with suppress(FileNotFoundError):
            content = self.client.write("get_object", path)["Body"] + content  # a part of writing, and counted so
        self.client.write("put_object", path, Body=content)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.client.write("delete_object", path)

    def discard(self, path: str) -> None:
        self._abort_uploads(path, exactly=True)

    def discard_below(self, folder: str) -> None:
        self._abort_uploads(os.path.join(folder, ""), exactly=False)

    def _abort_uploads(self, path: str, *, exactly: bool) -> None:
        from .objects import abort_upload

        def abort(upload: dict[str, Any]) -> None:
            if not exactly or upload["Key"] == self.settings.locate(path)[1]:
                abort_upload(self.client, path, upload["UploadId"], Key=upload["Key"])

        markers: dict[str, str] = {}
        with suppress(OSError, StorageError):  # the credentials may lack the right to list uploads
            while True:
                answer = self.client.send(WRITES, "list_multipart_uploads", path, **markers)
                tuple(in_threads(abort, answer.get("Uploads", ())))
                if not answer.get("IsTruncated"):
                    return
                markers = {name: answer.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}

    def check_writable(self, folder: str) -> None:
        probe = os.path.join(folder, ".dlio_imagepipe.probe")
        self.client.write("put_object", probe, Body=b"")
        self.remove(probe)

    def describe(self, path: str) -> dict[str, str]:
        return {
            "type": "s3",
            "mount_point": "s3://" + self.settings.locate(path)[0],
            "source": ",".join(self.client.endpoints),
            "options": f"region={self.client.region}",
        }

    def witness(self, path: str) -> Witness:
        return _Responses("responses", frozenset({"cold"}))


class _Uploads(BulkWriter):
    def __init__(self, store: S3Storage) -> None:
        self._store = store
        self._open: set[Upload] = set()
        self._abandoned = False

    @contextmanager
    def create(self, path: str, *, sidecar: bool = False, streaming: bool = False) -> Iterator[BinaryIO]:
        """A writer that may seek gets a temporary file on this host."""
        import shutil
        import tempfile

        from .objects import Upload

        self._open.add(upload := Upload(self._store.client, path))
        try:
            if self._abandoned:
                upload.abort()
            if streaming:
                yield cast(BinaryIO, upload)
            else:
                with tempfile.TemporaryFile() as file:
                    yield file
                    file.seek(0)
                    shutil.copyfileobj(file, upload, 1 << 20)
            upload.finish()
        finally:
            upload.abort()
            self._open.discard(upload)

    def abandon(self) -> None:
        self._abandoned = True
        for upload in self._open.copy():
            upload.abort()
