"""DLIO's keys for S3, and that no credential is ever shown."""

import pytest

from dlio_imagepipe.config import parse_command, to_yaml

SECRET = "dummy/secret+value"
S3 = "workload=resnet50 ++workload.storage.storage_type=s3"
OPTIONS = "++workload.storage.storage_options"
UPSTREAM = f"""\
defaults: [resnet50]
dataset: {{data_folder: "s3://bucket/prefix"}}
storage:
  storage_type: s3
  storage_root: another
  storage_options:
    access_key_id: 007
    secret_access_key: {SECRET}
    endpoint_url: http://127.0.0.1:9
    region: eu-west-1
    s3_force_path_style: true
    s3_max_attempts: 5
"""


def test_upstreams_file(parse, own):
    config = parse(own(UPSTREAM), "storage=s3", "storage.region=eu-west-2")
    assert (config.workload.dataset.data_folder, config.credentials) == ("s3://bucket/prefix", ("007", SECRET))
    wanted = {"endpoint_url": "http://127.0.0.1:9", "region": "eu-west-2", "path_style": True, "max_attempts": 5}
    assert config.storage.items() >= wanted.items() and not config.warnings
    again = parse(own(to_yaml(config), "workload/saved.yaml"))
    assert (again.storage, again.credentials) == (config.storage, ())


def test_the_forks_keys(parse):
    config = parse(
        S3,
        "++workload.storage.storage_root=bucket",
        "++workload.storage.storage_library=s3dlio",
        "workload.dataset.data_folder=./data/unet3d",
        f"{OPTIONS}={{endpoint_url:'127.0.0.1:9',secure:false,use_full_object_uri:true,prefetch_window:8}}",
    )
    assert config.workload.dataset.data_folder == "s3://bucket/data/unet3d"
    assert config.workload.checkpoint.checkpoint_folder == "s3://bucket/checkpoints"
    assert (config.storage["endpoint_url"], config.storage["whole_uri_keys"]) == ("http://127.0.0.1:9", True)
    assert ["prefetch_window" in config.warnings[0], "storage_library" in config.warnings[1]] == [True, True]


def test_credentials_may_refer_to_variables(parse, monkeypatch):
    monkeypatch.setenv("MINE", SECRET)
    config = parse(S3, "data=s3://b/p", f"{OPTIONS}={{access_key_id:key,secret_access_key:${{oc.env:MINE}}}}")
    assert config.credentials == ("key", SECRET) and SECRET not in to_yaml(config) + repr(config)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (S3, "needs a bucket"),
        ("workload=resnet50 storage=s3_local workload.dataset.node_local=true", "All hosts share"),
        (f"{S3} data=s3://b/p {OPTIONS}.uri_scheme=az", "must be s3"),
        ("workload=resnet50 output=s3://b/results", "mounted file system"),
        ("workload=resnet50 hydra.run.dir=s3://b/results", "mounted file system"),
        ("task=report results=s3://b/results", "mounted file system"),
    ],
)
def test_what_would_become_a_local_path_is_refused(error_of, words, message):
    assert message in error_of(words)


@pytest.mark.parametrize("flag", ["--cfg=job", "--cfg=all", "--info=config"])
@pytest.mark.slow
def test_no_page_shows_a_secret(own, flag):
    page = parse_command([*own(UPSTREAM).split(), f"{OPTIONS}.session_token=typed-{SECRET}", flag]).text
    assert "127.0.0.1:9" in page and SECRET not in page


@pytest.mark.parametrize(
    "word",
    [
        f"data=s3://key:{SECRET}@bucket/prefix",
        f"s3://key:{SECRET}@bucket/prefix",
        f"storage.endpoint_url=https://key:{SECRET}@127.0.0.1",
        f"storage.endpoint_url=[http://127.0.0.1,key:{SECRET}@127.0.0.1]",
        f"storage.endpoint_url=https://127.0.0.1/?signature={SECRET}",
        "storage.endpoint_url=${oc.env:ENDPOINT}",
        f"storage.secret_access_key={SECRET}",
        f"{OPTIONS}={{secret_access_key:{SECRET},region:[}}",
        f"++workload.storage.secret_access_key={SECRET},",
    ],
)
def test_no_refusal_shows_a_secret(error_of, monkeypatch, word):
    monkeypatch.setenv("ENDPOINT", f"http://key:{SECRET}@127.0.0.1")
    assert SECRET not in error_of("workload=resnet50 storage=s3", word)


def test_a_login_in_a_files_endpoint_is_refused(error_of, own):
    message = error_of(own(UPSTREAM.replace("http://", f"http://key:{SECRET}@")))
    assert "mine.yaml" in message and "credentials" in message and SECRET not in message
