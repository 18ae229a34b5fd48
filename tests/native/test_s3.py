"""The engine's own S3 client, against a real server behind a proxy that records requests and injects faults."""

import io
import math
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from urllib.parse import quote

import h5py
import numpy as np
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from s3_proxy import Proxy, error, hang, reset, short_body, slow_down
from s3_server import ACCESS_KEY, BUCKET, SECRET_KEY

from dlio_imagepipe.core.errors import DataError, StorageError
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.loaders.job import Job
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.storage import storage_for, use_stores
from dlio_imagepipe.storage.s3 import S3Storage, engine

pytestmark = pytest.mark.slow

SAMPLES = np.random.default_rng(0).integers(0, 256, (8, 30_000), np.uint8)


def by_engine(request):
    return request.headers.get("user-agent") == "dlio_imagepipe"


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class Bucket:
    """Objects under one prefix. The index is made at the server itself, so the proxy sees only the engine."""

    def __init__(self, server, root, stack):
        self.server, self.root, self._stack = server, root, stack
        self.proxy = self.new_proxy()

    def new_proxy(self, **settings):
        return self._stack.enter_context(Proxy(self.server.endpoint, **settings))

    def key(self, name):
        return f"{self.root.split('/', 3)[3]}/{name}"

    def put(self, name, content):
        self.server.client.put_object(Bucket=BUCKET, Key=self.key(name), Body=content)

    def index(self, samples=SAMPLES, names=None):
        """One sample an object, so the index holds no layouts."""
        for name, sample in zip(names or (f"{n:03}" for n in range(len(samples))), samples, strict=True):
            self.put(f"{name}.npy", npy(sample))
        return open_index(self.root, options=ReadOptions(sample_axis=None), one_sample_a_file=True, cache=False)

    def loader(self, index, store=None, **job):
        settings = {"endpoint_url": self.proxy.url, **(store or {})}
        credentials, storage = settings.pop("credentials", ()), S3Storage(**settings)
        storage.use_credentials(credentials)
        use_stores(storage)
        job = {"batch_size": 1, "shuffle_files": False, "shuffle_samples": False, "read_threads": 2, **job}
        loader = make_loader("native", Job(index, **job))
        self._stack.callback(loader.close)
        return loader


@pytest.fixture
def bucket(s3_server, s3):
    with ExitStack() as stack:
        yield Bucket(s3_server, s3, stack)


def epoch(loader):
    return np.concatenate([batch.data for batch in loader.stream(0, 0)])


def botocore_signature(request, credentials, region):
    signed = re.search(r"SignedHeaders=([^,]+)", request.headers["authorization"])[1].split(";")
    url = request.target if "://" in request.target else f"http://{request.headers['host']}{request.target}"
    oracle = AWSRequest("GET", url, {name: request.headers[name] for name in signed if name != "host"})
    oracle.context["timestamp"] = request.headers["x-amz-date"]
    auth = S3SigV4Auth(Credentials(*credentials), "s3", region)
    auth._inject_signature_to_request(
        oracle, auth.signature(auth.string_to_sign(oracle, auth.canonical_request(oracle)), oracle)
    )
    assert {name for name in request.headers if name.startswith("x-amz-")} < set(signed)
    return oracle.headers["Authorization"]


def test_each_object_takes_one_ranged_get_on_a_kept_connection(bucket):
    loader = bucket.loader(bucket.index())
    np.testing.assert_array_equal(epoch(loader), SAMPLES)
    sent = [(request.method, request.headers["range"], by_engine(request)) for request in bucket.proxy.requests]
    assert sent == [("GET", f"bytes=0-{(4 << 20) - 1}", True)] * 8
    assert bucket.proxy.connections <= 2
    tally = loader.take_tally()
    assert (tally.requests, tally.reads, tally.retries, tally.throttled, tally.backoff_seconds) == (8, 8, 0, 0, 0)
    assert tally.bytes_read == tally.received_bytes == 8 * len(npy(SAMPLES[0]))


def test_the_time_to_first_byte_is_the_servers_delay(bucket):
    bucket.proxy.latency = 0.1
    loader = bucket.loader(bucket.index(), read_threads=8, batch_size=8)
    epoch(loader)
    histogram = loader.take_tally().first_byte_latency
    assert histogram.sum() == histogram[int(8 * math.log2(0.1e9)) :].sum() == 8


def test_keys_of_any_characters_are_signed_as_botocore_signs_them(bucket):
    names = ["a b", "a+b", "a%20b", "a?b=c&d", "a#b", "a=b", "é漢😀", "a~*'()!$,;:@[]{}|^`\"<>"]
    names = [f"{number}_{name}" for number, name in enumerate(names)]
    np.testing.assert_array_equal(epoch(bucket.loader(bucket.index(names=names))), SAMPLES)
    targets = {f"/{BUCKET}/{quote(bucket.key(name), safe='/~')}.npy" for name in names}
    assert {request.target for request in bucket.proxy.requests} == targets
    for request in bucket.proxy.requests:
        assert request.headers["authorization"] == botocore_signature(request, (ACCESS_KEY, SECRET_KEY), "us-east-1")


def test_a_virtual_host_and_a_token_are_signed_and_go_through_the_environments_proxy(bucket, monkeypatch):
    index, credentials = bucket.index(), ("key", "se/cr+et", "to/ken+=")
    monkeypatch.setenv("http_proxy", bucket.proxy.url)
    bucket.proxy.inject(error(403, "AccessDenied"), math.inf)
    store = {"endpoint_url": "http://store.localhost:80", "path_style": False, "region": "eu-north-1"}
    with pytest.raises(StorageError, match="through the proxy"):
        epoch(bucket.loader(index, {**store, "credentials": credentials}))
    request = bucket.proxy.requests[0]
    assert request.target.startswith(f"http://{BUCKET}.store.localhost/{bucket.key('00')}")
    assert request.headers["x-amz-security-token"] == credentials[2]
    assert request.headers["authorization"] == botocore_signature(request, credentials, "eu-north-1")


def test_a_proxy_is_not_used_for_a_host_that_the_environment_exempts(bucket, monkeypatch):
    index, unused = bucket.index(), bucket.new_proxy()
    monkeypatch.setenv("http_proxy", unused.url)
    np.testing.assert_array_equal(epoch(bucket.loader(index)), SAMPLES)
    assert unused.connections == 0


@pytest.mark.parametrize("decode", [True, False])
def test_a_large_object_comes_in_parallel_parts_and_no_byte_twice(bucket, decode):
    bucket.proxy.latency = 0.05
    loader = bucket.loader(bucket.index(SAMPLES.reshape(1, -1)), transfer_bytes=16384, decode=decode)
    content = npy(SAMPLES.ravel())
    assert epoch(loader).tobytes() == (SAMPLES.tobytes() if decode else content[:4096])
    assert (loader.take_tally().received_bytes, len(bucket.proxy.requests)) == (len(content), 15)
    assert 1 < bucket.proxy.most_in_flight <= 8
    assert all("if-match" in request.headers for request in bucket.proxy.requests[1:])


@pytest.mark.parametrize("decode", [True, False])
def test_the_chunks_of_one_sample_are_in_flight_together(bucket, decode):
    samples, file = np.random.default_rng(1).integers(0, 256, (16, 4, 40_000), np.uint8), io.BytesIO()
    with h5py.File(file, "w") as hdf5:
        stored = hdf5.create_dataset("x", samples.shape, np.uint8, chunks=(1, 1, 40_000))
        for row in range(4):  # a sample's chunks then lie far apart
            for sample in range(16):
                stored[sample, row] = samples[sample, row]
                hdf5.flush()
    bucket.put("a.h5", file.getvalue())
    bucket.proxy.latency = 0.05
    loader = bucket.loader(open_index(bucket.root, cache=False), read_threads=1, max_steps=2, decode=decode)
    np.testing.assert_array_equal(epoch(loader), samples[:2] if decode else samples[:2, 0, :4096])
    assert len(bucket.proxy.requests) == 8 and bucket.proxy.most_in_flight > 1


def test_an_empty_object_is_damaged_data(bucket):
    bucket.put("zzz.npy", b"")
    loader = bucket.loader(bucket.index(), on_error="skip")
    assert len(epoch(loader)) == 9
    assert [sample for sample, _ in loader.take_tally().skipped] == [8]


def test_endpoints_take_turns_and_a_retry_goes_to_the_next(bucket):
    index, other = bucket.index(), bucket.new_proxy()
    loader = bucket.loader(index, {"endpoint_url": [bucket.proxy.url, other.url]})
    epoch(loader)
    assert len(bucket.proxy.requests) == len(other.requests) == 4
    other.inject(slow_down, math.inf)
    np.testing.assert_array_equal(epoch(loader), SAMPLES)
    assert loader.take_tally().retries == 4


@pytest.mark.parametrize("warm", [False, True], ids=["new connection", "kept connection"])
@pytest.mark.parametrize("fault", [slow_down, short_body, reset, hang, error(500, "InternalError")])
def test_a_passing_fault_is_retried_and_every_attempt_is_counted(bucket, fault, warm):
    loader = bucket.loader(bucket.index(), {"timeout_seconds": 0.5} if fault is hang else {}, read_threads=1)
    bucket.proxy.inject(fault, 2, lambda request: request.target.endswith("003.npy" if warm else "000.npy"))
    np.testing.assert_array_equal(epoch(loader), SAMPLES)
    tally = loader.take_tally()
    assert tally.requests == len(bucket.proxy.requests) == 8 + tally.retries
    assert tally.retries >= 2 and tally.throttled == 2 * (fault is slow_down) and tally.backoff_seconds > 0
    assert tally.bytes_read == 8 * len(npy(SAMPLES[0]))
    assert tally.received_bytes - tally.bytes_read == (fault is short_body) * len(npy(SAMPLES[0]))


def ignore_range(exchange):
    head, body = exchange.ask_server()
    exchange.client.sendall(head.replace(b"bytes 0-", b"bytes 1-") + body)


@pytest.mark.parametrize(
    ("fault", "attempts", "message"),
    [
        (slow_down, 2, "in 2 attempts .503 SlowDown.*lower reader.read_threads"),
        (short_body, 2, "in 2 attempts.*after 15064 of 30128 bytes"),
        (reset, 2, "in 2 attempts.*never skipped"),
        (ignore_range, 1, "other bytes than the range"),
        (error(400, "ExpiredToken", details=f"<Token-0>{SECRET_KEY}</Token-0>"), 2, "have expired"),
        (error(404, "NoSuchBucket"), 1, "no such bucket"),
        (error(404, ""), 1, "names an S3 server"),
        (error(403, "RequestTimeTooSkewed", {"Date": "Tue, 01 Jan 2030 00:00:00 GMT"}), 1, "clock.*01 Jan 2030"),
        (error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}), 1, "set AWS_REGION=eu-west-1"),
        (error(400, "AuthorizationHeaderMalformed", details="<Region>eu-west-2</Region>"), 1, "AWS_REGION=eu-west-2"),
    ],
)
def test_a_lasting_fault_is_a_storage_error_and_never_skipped(bucket, fault, attempts, message):
    loader = bucket.loader(bucket.index(SAMPLES[:1]), {"max_attempts": 2}, on_error="skip")
    bucket.proxy.inject(fault, math.inf)
    with pytest.raises(StorageError, match=f"^{bucket.root}/000.npy: .*{message}") as raised:
        epoch(loader)
    assert SECRET_KEY not in str(raised.value)
    assert (len(bucket.proxy.requests), loader.take_tally().skipped_count) == (attempts, 0)


@pytest.mark.parametrize(
    ("store", "message"),
    [
        ({"credentials": ("unknown-key", SECRET_KEY)}, "InvalidAccessKeyId.*AWS_ACCESS_KEY_ID"),
        ({"credentials": (ACCESS_KEY, "wrong-secret")}, "SignatureDoesNotMatch.*AWS_SECRET_ACCESS_KEY"),
        ({"anonymous": True}, "AccessDenied.*was anonymous"),
    ],
)
def test_the_real_servers_refusals_name_the_fix(bucket, store, message):
    with pytest.raises(StorageError, match=message) as raised:
        epoch(bucket.loader(bucket.index(SAMPLES[:1]), store))
    assert not any(secret in str(raised.value) for secret in store.get("credentials", ()))
    assert ["authorization" in request.headers for request in bucket.proxy.requests] == ["anonymous" not in store]


def test_a_missing_object_and_one_that_changed_since_indexing_are_named(bucket):
    for name in "abc":
        bucket.put(f"{name}.npy", npy(SAMPLES[:2]))
    loader = bucket.loader(open_index(bucket.root, options=ReadOptions(sample_axis=0), cache=False), on_error="skip")
    bucket.server.client.delete_object(Bucket=BUCKET, Key=bucket.key("a.npy"))
    bucket.put("b.npy", npy(SAMPLES[2:4]))  # the size stays
    assert {row.tobytes() for row in epoch(loader)} <= {row.tobytes() for row in SAMPLES[:2]}
    reasons = dict(loader.take_tally().skipped)
    assert "no such object" in reasons[0] and "changed since it was indexed" in reasons[2]


@pytest.mark.parametrize("honours_if_match", [True, False])
def test_an_object_that_is_replaced_between_two_parts_is_refused(bucket, honours_if_match):
    def replace_object(exchange):
        bucket.put("000.npy", npy(SAMPLES[1]))
        if not honours_if_match:
            exchange.sent = exchange.sent.replace(b"If-Match", b"No-Match")
        exchange.client.sendall(b"".join(exchange.ask_server()))

    loader = bucket.loader(bucket.index(SAMPLES[:1]), transfer_bytes=16384)
    bucket.proxy.inject(replace_object, when=lambda request: "if-match" in request.headers)
    with pytest.raises(DataError, match="ETag differs"):
        epoch(loader)


def test_certificates_are_verified(bucket, tmp_path, monkeypatch):
    index, secure = bucket.index(), bucket.new_proxy(tls_folder=tmp_path)
    with pytest.raises(StorageError, match=r"certificate.*AWS_CA_BUNDLE"):
        epoch(bucket.loader(index, {"endpoint_url": secure.url}))
    monkeypatch.setenv("AWS_CA_BUNDLE", secure.ca_bundle)
    with pytest.raises(StorageError, match="host name"):
        epoch(bucket.loader(index, {"endpoint_url": secure.url.replace("127.0.0.1", "localhost")}))
    assert not secure.requests
    np.testing.assert_array_equal(epoch(bucket.loader(index, {"endpoint_url": secure.url})), SAMPLES)
    (tmp_path / "ca.pem").write_text("no certificate")
    with pytest.raises(StorageError, match="holds no PEM certificates"):
        bucket.loader(index, {"endpoint_url": secure.url})


def test_renewed_credentials_reach_a_running_loader(bucket, monkeypatch):
    monkeypatch.setattr(engine, "_RENEWAL_SECONDS", 0.02)
    loader = bucket.loader(bucket.index(), {"credentials": ("old-key", "old-secret", "old-token")})

    def expire(exchange):
        storage_for(bucket.root).client.credentials = lambda: (ACCESS_KEY, SECRET_KEY, "")
        error(400, "ExpiredToken")(exchange)

    bucket.proxy.inject(expire, math.inf, lambda request: "x-amz-security-token" in request.headers)
    np.testing.assert_array_equal(epoch(loader), SAMPLES)
    assert loader.take_tally().retries > 0


@pytest.mark.parametrize("fault", [hang, slow_down])
def test_the_watchdog_sees_a_slow_request_and_close_ends_it(bucket, fault):
    before = set(os.listdir("/proc/self/task"))
    loader = bucket.loader(bucket.index(SAMPLES[:1]), {"max_attempts": 100})
    ours = set(os.listdir("/proc/self/task")) - before - {str(thread.native_id) for thread in threading.enumerate()}
    bucket.proxy.inject(fault, math.inf)
    stream = loader.stream(0, 0)
    while not bucket.proxy.requests:
        time.sleep(0.01)
    time.sleep(0.3)
    activity = loader.oldest_activity()
    assert (activity.phase, activity.path) == ("read", f"{bucket.root}/000.npy") and activity.seconds >= 0.3
    stream.close()
    assert loader.oldest_activity() is None
    loader.close()
    time.sleep(0.1)
    assert ours and not ours & set(os.listdir("/proc/self/task"))  # none was left behind as stuck


_AFTER_TENSORFLOW_AND_A_FORK = """
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import tensorflow
from dlio_imagepipe import ImagePipe

def total(pipe):
    return sum(int(batch.data.sum()) for batch in pipe.epoch(0))

def new_pipe():
    return ImagePipe(sys.argv[1], 4, sample_axis=None, read_threads=1)

pipe = new_pipe()
print(total(pipe), flush=True)
if (child := os.fork()) == 0:
    pipe.close()
    del pipe
    print(total(new_pipe()), flush=True)
    os._exit(0)
os.waitpid(child, 0)
print(total(pipe), pipe._loader.take_tally().retries)
"""


def test_tls_works_beside_tensorflows_own_curl_and_in_a_forked_child(bucket, tmp_path):
    bucket.index()
    secure = bucket.new_proxy(tls_folder=tmp_path)
    environment = os.environ | {"AWS_ENDPOINT_URL": secure.url, "AWS_CA_BUNDLE": secure.ca_bundle}
    command = [sys.executable, "-c", _AFTER_TENSORFLOW_AND_A_FORK, bucket.root]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == [str(SAMPLES.sum())] * 3 + ["0"], done.stderr
