"""The S3 store and ImagePipe on it, against a real server and the same files on a disk."""

import math
import os
import random
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import s3_proxy
from backend_helpers import require
from s3_fixtures import keys_below, uploads_below
from s3_server import BUCKET, SECRET_KEY

from dlio_imagepipe import ImagePipe, storage
from dlio_imagepipe.core.errors import ConfigError, DataError, StorageError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.manifest import MANIFEST_NAME, read_manifest
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import WriteOptions
from dlio_imagepipe.storage.requests import READS
from dlio_imagepipe.storage.s3 import S3Storage, listing

slow = pytest.mark.slow
PART = 5 << 20


def use(**settings):
    storage.use_stores(store := S3Storage(**settings))
    return store


def put(path, content):
    with storage.storage_for(path).publish(path) as file:
        np.save(file, content) if isinstance(content, np.ndarray) else file.write(content)
    return path


def get(path):
    with storage.open_file(path) as file:
        return file.read()


def epoch(source, loader="python", **arguments):
    with ImagePipe(source, 2, loader=loader, **arguments) as pipe:
        batches = [[np.array(each) for each in (batch.data, batch.labels, batch.ids)] for batch in pipe.epoch(0)]
    assert batches
    return batches


def recipe_of(format):
    samples = 1 if format in ("jpeg", "png") else 3
    return Recipe(format, "photo", 4, 0, samples, 2, record_dims=(16, 16), write=WriteOptions())


@slow
@pytest.mark.filterwarnings("ignore:.*is read as 3 samples")
@pytest.mark.parametrize("format", ["jpeg", "png", "npy", "npz", "hdf5", "tfrecord"])
def test_order_and_pixels_are_those_of_a_disk(s3, tmp_path, format):
    disk = tmp_path / "data"
    assert ensure_dataset(recipe_of(format), s3) == s3 and ensure_dataset(recipe_of(format), disk)
    for listed in (False, True):
        if listed:
            storage.storage_for(s3).remove(f"{s3}/{MANIFEST_NAME}")
            (disk / MANIFEST_NAME).unlink()
        for loader in ("python", "native"):
            np.testing.assert_equal(epoch(s3, loader), epoch(disk, loader))


@slow
@pytest.mark.parametrize("loader", ["pytorch", "tensorflow", "tf_native", "dali"])
def test_every_other_loader_reads_objects(s3, tmp_path, loader):
    require(loader)
    folders = [ensure_dataset(recipe_of("png"), folder) for folder in (s3, tmp_path)]
    np.testing.assert_equal(*(epoch(folder, loader, threads=1) for folder in folders))


@slow
def test_odd_keys_folder_markers_and_a_label_file(s3, s3_server):
    names = ["a b+c.npy", "é%2F&=?#.npy"]
    for number, name in enumerate(names):
        put(f"{s3}/data/{name}", np.full((4, 4), number))
    s3_server.client.put_object(Bucket=BUCKET, Key=s3.split("/", 3)[3] + "/data/", Body=b"")
    labels = put(f"{s3}/labels.csv", f"{names[0]},5\n{names[1]},7\n".encode())
    for loader in ("python", "native"):
        [(data, found, _)] = epoch(f"S3{s3[2:]}/data/", loader, sample_axis=None, shuffle=False, label_file=labels)
        assert (data[:, 0, 0].tolist(), found.tolist()) == ([0, 1], [5, 7])
    assert get(put(f"{s3}/empty", b"")) == b"" and storage.is_file(f"{s3}/empty")


NAMINGS = {
    "padded": lambda number, _: f"img_{number:09}_of_500000.jpg",
    "unpadded": lambda number, _: f"{number}.jpg",
    "hashes": lambda _, bits: f"{bits(64):016x}",
    "classes": lambda _, bits: f"n0{1440764 + bits(6) ** 2}_{bits(30)}.JPEG",
    "folders too": lambda number, _: f"{number}{'/' if number % 3 else '-é'}",
}


@pytest.mark.parametrize("naming", NAMINGS.values(), ids=NAMINGS)
def test_one_flat_prefix_is_listed_in_parallel_and_each_key_once(naming, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_KEYS", 100)
    bits = random.Random(0).getrandbits
    keys = sorted({"p/" + naming(number, bits) for number in range(50_000)})
    depths = []  # of each request: the pages of its range that came before it

    def request(MaxKeys, StartAfter="", ContinuationToken=None):
        first, depth = ContinuationToken or (bisect_right(keys, StartAfter), 0)
        depths.append(depth)
        page = keys[first : first + MaxKeys]
        return {
            "Contents": [{"Key": key} for key in page if key[-1] != "/"],
            "CommonPrefixes": [{"Prefix": key} for key in page if key[-1] == "/"],
            "IsTruncated": first + MaxKeys < len(keys),
            "NextContinuationToken": (first + MaxKeys, depth + 1),
        }

    assert sorted(key for key, _ in listing.list_keys(request, "p/")) == keys
    pages = len(keys) / 100
    assert max(depths) < pages / 5 and len(depths) < 3 * pages


@slow
def test_the_real_server_lists_in_ranges(s3, s3_server, proxy, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_KEYS", 5)
    monkeypatch.setattr(listing, "_PROBE_KEYS", 2)
    names = [f"{number:03}" for number in range(120)] + ["05/x", "05-", "1/y"]
    prefix = s3.split("/", 3)[3]
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda name: s3_server.client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=b"1"), names)
        )
    assert sorted(each.name for each in use(endpoint_url=proxy.url).list(s3)) == sorted(n.split("/")[0] for n in names)
    assert any("start-after" in request.target for request in proxy.requests)


@slow
@pytest.mark.parametrize("loader", ["python", "native"])
def test_a_saved_listing_spares_the_next_and_a_changed_object_is_found(s3, proxy, tmp_path, loader):
    use(endpoint_url=proxy.url, listings=str(tmp_path / "listings"))
    for number in range(4):
        put(f"{s3}/{number % 2}/{number}.npy", np.full((4, 4), number))
    first = epoch(s3, loader, sample_axis=None)
    put(f"{s3}/0/added.npy", np.full((4, 4), 9))
    with pytest.warns(UserWarning, match=r"listing saved on .* remove .*listings/s3_local_"):
        np.testing.assert_equal(epoch(s3, loader, sample_axis=None), first)
    put(f"{s3}/1/3.npy", np.full((4, 4), 8))  # of the same size, and maybe within the same second
    with (
        pytest.raises(DataError, match=r"3\.npy.* changed.* remove the saved listing") as raised,
        pytest.warns(UserWarning),
    ):
        epoch(s3, loader, sample_axis=None)
    assert not isinstance(raised.value, StorageError)
    [saved] = (tmp_path / "listings").iterdir()
    saved.write_bytes(saved.read_bytes()[:300])
    with pytest.raises(DataError, match=r"saved listing .* Remove it"):
        epoch(s3, loader, sample_axis=None)


@slow
def test_a_large_write_is_multipart_and_an_aborted_one_leaves_no_parts(s3, s3_server, proxy):
    store, content = use(endpoint_url=proxy.url, part_bytes=PART, parts_in_flight=2), os.urandom(3 * PART + 1)
    put(f"{s3}/whole", content)
    assert sum("partNumber" in request.target for request in proxy.requests) == 4
    with store.open_raw(f"{s3}/whole") as file:
        file.expect_whole()
        assert file.readall() == content
    assert [entry.status for entry in store.list(s3)] == [file.status]
    with pytest.raises(KeyboardInterrupt), store.publish(f"{s3}/cut", streaming=True) as file:
        file.write(content)
        assert uploads_below(s3_server, s3)
        raise KeyboardInterrupt
    proxy.inject(s3_proxy.error(403, "AccessDenied"), when=lambda request: "partNumber=2" in request.target)
    with pytest.raises(StorageError, match=r"refused cannot be written .* AccessDenied"):
        put(f"{s3}/refused", content)
    assert not uploads_below(s3_server, s3) and keys_below(s3_server, s3) == ["whole"]


@slow
@pytest.mark.parametrize("fault", ["slow_down", "short_body", "reset", "hang"])
def test_a_passing_failure_is_retried_and_counted_until_the_attempts_are_spent(s3, proxy, fault):
    path = put(f"{s3}/file", content := os.urandom(5000))
    use(endpoint_url=proxy.url, max_attempts=3, timeout_seconds=0.5 if fault == "hang" else 20)
    READS.take()
    proxy.inject(getattr(s3_proxy, fault), 2)
    assert get(path) == content
    counts = READS.take()
    assert (counts.requests, counts.retries, counts.throttled) == (len(proxy.requests), 2, 2 * (fault == "slow_down"))
    assert counts.received_bytes == 5000 and counts.backoff_seconds > 0 and len(proxy.requests) == 3
    proxy.inject(getattr(s3_proxy, fault), math.inf)
    with pytest.raises(StorageError, match=r"in 3 attempts: .*storage\.max_attempts"):
        get(path)


@slow
def test_a_dead_endpoint_is_passed_over(s3, s3_server, proxy):
    path = put(f"{s3}/file", b"content")
    proxy.inject(s3_proxy.reset, math.inf)
    use(endpoint_url=[proxy.url, s3_server.endpoint], max_attempts=2)
    assert [get(path) for _ in range(4)] == 4 * [b"content"] and len(proxy.requests) == 2


@slow
@pytest.mark.parametrize("size", [1_000_000, 10])
def test_an_object_that_is_replaced_while_open_is_never_mixed(s3, size):
    with storage.open_file(put(f"{s3}/file", bytes(1_000_000))) as file:
        put(f"{s3}/file", b"x" * size)
        with pytest.raises(DataError, match="replaced while it was read"):
            file.read()


@slow
@pytest.mark.parametrize(
    ("variable", "fault", "message"),
    [
        ("AWS_SECRET_ACCESS_KEY", None, "secret key is wrong"),
        ("AWS_ACCESS_KEY_ID", None, "does not know the access key"),
        (None, s3_proxy.error(403, "RequestTimeTooSkewed"), "Set the clock"),
        (None, s3_proxy.error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-3"}), "region to eu-west-3"),
        (None, s3_proxy.error(400, "AuthorizationHeaderMalformed", details="<Region>eu-2</Region>"), "region to eu-2"),
    ],
    ids=["secret", "key", "clock", "redirect", "region"],
)
def test_a_lasting_failure_names_its_fix_and_is_not_retried(s3, proxy, monkeypatch, variable, fault, message):
    monkeypatch.setenv(variable, f"wrong-{SECRET_KEY}") if variable else proxy.inject(fault, math.inf)
    use(endpoint_url=proxy.url)
    with pytest.raises(StorageError, match=message) as raised:
        ImagePipe(s3, 1, on_error="skip")
    assert SECRET_KEY not in str(raised.value) and [request.method for request in proxy.requests] == ["HEAD", "GET"]


@slow
def test_a_missing_bucket_prefix_or_credential(s3, monkeypatch):
    with pytest.raises(StorageError, match="bucket does not exist"):
        ImagePipe("s3://no-such-bucket/data", 1)
    with pytest.raises(DataError, match=f"{s3} does not exist"):
        ImagePipe(s3, 1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY + "\r")
    with pytest.raises(ConfigError, match="line break"):
        use().status(s3)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(ConfigError, match="S3 needs credentials"):
        use().status(s3)


@slow
def test_https_needs_a_trusted_certificate(s3, s3_server, tmp_path):
    path = put(f"{s3}/file", b"content")
    with s3_proxy.Proxy(s3_server.endpoint, tls_folder=tmp_path) as proxy:
        with pytest.raises(StorageError, match=r"certificate is not trusted.*AWS_CA_BUNDLE"):
            use(endpoint_url=proxy.url).status(path)
        use(endpoint_url=proxy.url, ca_bundle=proxy.ca_bundle)
        assert get(put(path, b"other")) == b"other"


@slow
def test_whole_uris_as_keys(s3, proxy):
    """The server is not asked, since it stores two slashes as one."""
    proxy.inject(s3_proxy.error(404, "NoSuchKey"))
    with pytest.raises(FileNotFoundError):
        use(endpoint_url=proxy.url, whole_uri_keys=True).open(f"{s3}/file")
    assert storage.status_of(s3) is None and "prefix=s3%3A%2F%2Flocal%2F" in proxy.requests[-1].target
    assert proxy.requests[0].target == f"/{BUCKET}/s3%3A{s3[3:]}/file"


@slow
@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "S3_ENDPOINT_URIS"])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_login_in_an_endpoint_is_refused_and_not_shown(s3, s3_server, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, s3_server.endpoint.replace("http://", f"{scheme}key:{SECRET_KEY}@"))
    with pytest.raises(ConfigError, match="credentials in it") as raised:
        use().status(s3)
    assert SECRET_KEY not in f"{raised.value}{raised.value.__context__}"


def test_wrong_settings_are_not_blamed_on_the_manifest_or_the_credentials(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    with storage.restoring_stores(), pytest.raises(ConfigError, match="needs its server"):
        use(endpoint_url="s3_local")
        read_manifest("s3://bucket/data")


@slow
def test_a_new_pipe_takes_up_a_changed_secret_and_endpoint(s3, proxy, monkeypatch):
    ensure_dataset(recipe_of("png"), s3)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match="secret key is wrong"):
        epoch(s3)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    first, client = epoch(s3), storage.storage_for(s3).client
    assert epoch(s3) and storage.storage_for(s3).client is client
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    with pytest.warns(UserWarning, match=f"endpoint has changed from .* to {proxy.url}"):
        np.testing.assert_equal(epoch(s3, "native"), first)
    assert len({each.target for each in proxy.requests if each.method == "GET" and each.target.endswith(".png")}) == 4


@slow
def test_a_saved_listing_inside_the_dataset_is_neither_a_sample_nor_a_class(s3):
    for number, name in enumerate(("cat", "zebra")):
        put(f"{s3}/{name}/{number}.npy", np.full((4, 4), number))
    use(listings=f"{s3}/saved/listings")
    first = epoch(s3, sample_axis=None)
    use()
    assert storage.is_folder(f"{s3}/saved")
    np.testing.assert_equal(epoch(s3, sample_axis=None), first)


@slow
def test_an_endpoint_that_is_not_s3_is_named(s3, proxy):
    proxy.inject(lambda each: each.client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"), math.inf)
    use(endpoint_url=proxy.url)
    with pytest.raises(StorageError, match=f"at {proxy.url}: .* those of an S3 server"):
        ImagePipe(s3, 1)
