"""Ranges such as a-{00..09}.tar as a source. The oracle is bash."""

import json
import subprocess

import pytest
from files.shards import JPEG, labelled, pack
from launch import run_command

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.core.braces import expand_braces, with_braces
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.index import open_index


@pytest.mark.parametrize(
    "pattern",
    ["a-{000098..000101}.tar", "{8..11}", "{0..10}", "{9..011}x", "{a,b,}/{1..2}.tar", "{a}{1,3}", "{1..1}{,0}"],
)
def test_braces_expand_as_in_bash(pattern):
    expected = subprocess.check_output(["bash", "-c", f"echo {pattern}"], text=True).split()
    assert expand_braces(pattern) == expected
    assert expected[0][0] == "{" or expand_braces(with_braces(expected)) == expected


def test_brace_ranges_as_the_source(tmp_path):
    for number in range(4):
        pack(tmp_path / f"a-{number:02}.tar", labelled(number + 1))
    for source in (tmp_path / "a-{01..03}.tar", [f"{tmp_path}/a-{{03..02}}.tar", tmp_path / "a-01.tar"]):
        with ImagePipe(source, 1) as pipe:
            assert len(pipe) == 9 and pipe.locate(2) == (f"{tmp_path}/a-02.tar", 0)
    with pytest.raises(DataError, match=r"a-04\.tar does not exist"):
        ImagePipe(tmp_path / "a-{00..09}.tar")
    with pytest.raises(ConfigError, match="more than 1,000,000 files"):
        ImagePipe(tmp_path / "a-{0..999999999999}.tar")
    assert open_index(pack(tmp_path / "a-{01..03}.tar", labelled(1)), cache=False).sample_count == 1


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["data=/a-{08..10}.tar"], ["/a-{08..10}.tar"]),
        (["data=/a-08.tar", "data=/a-09.tar", "data=/a-10.tar"], ["/a-{08..10}.tar"]),
        (["data=/a-10.tar", "data=/a-20.tar"], ["/a-{10,20}.tar"]),
        (["-m", "data=/{a,b}-{0..9}.tar,/c-{0,1}.tar"], ["/{a,b}-{0..9}.tar", "/c-{0,1}.tar"]),
        (["data=/run1", "data=/run2"], ["/run2"]),
    ],
)
@pytest.mark.slow
def test_brace_ranges_on_the_command_line(words, expected):
    configs = [point.config for point in parse_command(["workload=resnet50", *words]).points]
    assert [config.data for config in configs] == expected
    assert ("only the last counts" in str(configs[0].warnings)) == (expected == ["/run2"])


@pytest.mark.slow
def test_the_command_takes_a_range_that_the_shell_has_expanded(tmp_path):
    for number in range(4):
        pack(tmp_path / f"a-{number}.tar", labelled(8, JPEG + bytes(50_000)))
    words = [f"data=a-{number}.tar" for number in range(3)]
    settings = ("workload=resnet50", "loader=native", "accelerator=none", "workload.reader.batch_size=4", "output=out")
    done = run_command(*settings, *words, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["dataset"]["format"], summary["dataset"]["samples"]) == ("webdataset", 24)
    assert summary["dataset"]["needed_bytes_per_sample"] == len(JPEG) + 50_000
    assert 1 <= summary["result"]["read_amplification"] < 1.05
