import pytest
import yaml

from dlio_imagepipe import storage
from dlio_imagepipe.config import to_yaml
from dlio_imagepipe.config.plugins import use_storage

STORE = """\
from dlio_imagepipe.storage.posix import PosixStorage

class Bucket(PosixStorage):
    scheme = "bucket"

    def __init__(self, endpoint, retries):
        self.settings = (endpoint, retries)
"""


def test_a_store_gets_its_files_settings_and_the_typed_ones(parse, own, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_stores", dict(storage._stores))
    monkeypatch.syspath_prepend(tmp_path / "storage")
    own("_target_: bucket_store.Bucket\nendpoint: here\nretries: 3", "storage/bucket.yaml")
    own(STORE, "storage/bucket_store.py")
    config = parse(f"workload=resnet50 storage=Bucket storage.retries=5 data=bucket://a/b -cd {tmp_path}")
    use_storage(config.storage)
    assert storage.storage_for(config.data).settings == ("here", 5)
    assert parse(own(to_yaml(config))).storage == config.storage


def test_settings_need_a_store(parse, error_of):
    assert parse("workload=resnet50").storage is None
    assert "storage=posix" in error_of("workload=resnet50 storage.endpoint=here")


@pytest.mark.parametrize("value", ["dummy-value", "${oc.env:DUMMY}"])
def test_a_store_takes_no_credentials(error_of, monkeypatch, value):
    monkeypatch.setenv("DUMMY", "dummy-value")
    message = error_of(f"workload=resnet50 storage=posix storage.secret_access_key={value}")
    assert "no credentials" in message and "dummy-value" not in message


@pytest.mark.parametrize("typed", [".secret_access_key=dummy-value", "={access_key_id:dummy-value}"])
def test_credentials_among_dlios_storage_options_are_never_saved(parse, typed):
    config = parse(f"workload=resnet50 ++workload.storage.storage_options{typed}")
    assert "storage_options is ignored" in config.warnings[0]
    assert yaml.safe_load(config.hydra_files[".hydra/overrides.yaml"])[1].endswith("=HIDDEN")
    assert not any("dummy-value" in text for text in (to_yaml(config), *config.hydra_files.values()))
