"""Contenders that read whole objects from one SeaweedFS server on loopback, and the server with their objects.

The server shares the two cores, so it bounds every rate. Only a client's own CPU time is free of that.
"""

import io
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import boto3
import numpy as np
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from interleave import Contender, Measure

from dlio_imagepipe import ImagePipe

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("scripts/lib", "tests")]

import s3_server
from s3_proxy import Proxy

URL = f"s3://{s3_server.BUCKET}/objects"


class Objects(NamedTuple):
    count: int
    size: int
    by_cpu: bool  # the figure is objects a CPU-second of the client, and else bytes a second

    @property
    def keys(self) -> list[str]:
        """Named as images, so that no header is looked for."""
        return [f"objects/{number:05}.jpg" for number in range(self.count)]

    def measure(self, read_all: Callable[[], int]) -> Measure:
        """`read_all` returns the bytes that it read. Its first call opens the connections, and is not timed."""

        def figure() -> float:
            cpu, began = time.process_time(), time.perf_counter()
            size = read_all()
            cpu, seconds = time.process_time() - cpu, time.perf_counter() - began
            if size != self.count * self.size:
                raise RuntimeError(f"{size:,} bytes were read, not {self.count * self.size:,}.")
            return self.count / cpu if self.by_cpu else size / seconds

        figure()
        return figure


@contextmanager
def serving(objects: Objects, folder: Path) -> Iterator[str]:
    """Gives the endpoint. Meanwhile the environment leads every new process to it."""

    def put(number: int, key: str) -> None:
        content = np.random.SFC64(number).random_raw(objects.size // 8).tobytes()
        client.upload_fileobj(io.BytesIO(content), s3_server.BUCKET, key, Config=TransferConfig(use_threads=False))

    own = {name: value for name, value in os.environ.items() if not s3_server.is_aws_setting(name)}
    with (
        tempfile.TemporaryDirectory(dir=folder) as data,
        s3_server.running(Path(data)) as server,
        mock.patch.dict(os.environ, own | server.environment, clear=True),
    ):
        client = boto3.Session().client("s3")  # it retries while the new server adds its volumes
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, itertools.count(), objects.keys))
        os.sync()
        yield server.endpoint


@contextmanager
def delayed(endpoint: str, seconds: float) -> Iterator[dict[str, str]]:
    """Gives the environment of a process whose every request takes that much longer."""
    with Proxy(endpoint, latency=seconds) as proxy:
        yield {"AWS_ENDPOINT_URL": proxy.url}


def native(objects: Objects) -> Measure:
    """With the default threads."""
    pipe, epochs = ImagePipe(URL, 64 if objects.by_cpu else 1, decode=False, drop_last=False), itertools.count()

    def read_all() -> int:
        for _ in pipe._loader.stream(next(epochs), 0):  # `epoch` would take the tally itself
            pass
        return pipe._loader.take_tally().bytes_read or 0

    return objects.measure(read_all)


def _on_threads(objects: Objects, threads: int, read: Callable[[Any], int], items: list[Any]) -> Measure:
    pool = ThreadPoolExecutor(threads)
    shares = [items[first::threads] for first in range(threads)]
    return objects.measure(lambda: sum(pool.map(lambda share: sum(map(read, share)), shares)))


def boto3_threads(objects: Objects, threads: int) -> Measure:
    """In ranges of 8 MiB, as boto3's own downloads are, with no HEAD and no checksums."""
    config = Config(
        max_pool_connections=threads, parameter_validation=False, response_checksum_validation="when_required"
    )
    client, part = boto3.client("s3", config=config), 8 << 20

    def read(item: tuple[str, int]) -> int:
        wanted = {"Range": f"bytes={item[1]}-{item[1] + part - 1}"} if objects.size > part else {}
        return len(client.get_object(Bucket=s3_server.BUCKET, Key=item[0], **wanted)["Body"].read())

    return _on_threads(objects, threads, read, list(itertools.product(objects.keys, range(0, objects.size, part))))


def connector_threads(objects: Objects, threads: int) -> Measure:
    """Sizes come from the listing, which spares its HEADs. Threads cost it less than a DataLoader's processes."""
    from s3torchconnector import S3ClientConfig, S3MapDataset

    dataset = S3MapDataset.from_prefix(
        f"{URL}/",
        region=os.environ["AWS_REGION"],
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        s3client_config=S3ClientConfig(force_path_style=True),
    )

    def read(number: int) -> int:
        reader = dataset[number]
        reader.prefetch()
        return sum(map(len, reader._stream))  # its `read` would copy every part twice more

    return _on_threads(objects, threads, read, list(range(len(dataset))))


def contenders(
    objects: Objects, boto3_counts: tuple[int, ...], connector_counts: tuple[int, ...]
) -> dict[str, Contender]:
    return {
        "native": partial(native, objects),
        **{f"boto3 x {n}": partial(boto3_threads, objects, n) for n in boto3_counts},
        **{f"s3torchconnector x {n}": partial(connector_threads, objects, n) for n in connector_counts},
    }
