"""One real S3 server for each test process, started by the first test that asks for it."""

import os
import uuid

import pytest
import s3_server as local
from s3_proxy import Proxy

from dlio_imagepipe import storage
from dlio_imagepipe.storage.s3 import S3Storage


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if local.find_program() is None:
        pytest.skip(local.MISSING)
    with local.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An unused s3://bucket/prefix. This process and its children find the server by their environment."""
    for name in filter(local.is_aws_setting, list(os.environ)):
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(storage, "_stores", storage._stores | {"s3": S3Storage()})
    return f"s3://{local.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def proxy(s3_server):
    with Proxy(s3_server.endpoint) as proxy:
        yield proxy


def keys_below(server, folder):
    prefix = folder.split("/", 3)[3] + "/"
    found = server.client.list_objects_v2(Bucket=local.BUCKET, Prefix=prefix).get("Contents", [])
    return [each["Key"].removeprefix(prefix) for each in found]


def uploads_below(server, folder):
    found = server.client.list_multipart_uploads(Bucket=local.BUCKET).get("Uploads", [])
    return [each["Key"] for each in found if folder.split("/", 3)[3] in each["Key"]]
