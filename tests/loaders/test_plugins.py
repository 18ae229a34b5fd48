"""The example reader and loader, from outside the package."""

import importlib
import json
import threading
from functools import partial
from pathlib import Path

import pytest
from backend_helpers import FRAMEWORKS, LOADERS, SAMPLES, assert_close, by_id, read, require, write_images
from files import numbers
from launch import run_command

from dlio_imagepipe import transforms as T
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.loaders import make_loader
from dlio_imagepipe.plugins import ConfigError, Job

PLUGINS = Path(__file__).resolve().parents[2] / "examples" / "plugins"
SMALL_JOB = ("workload.reader.batch_size=2", "workload.train.epochs=1", "workload.train.computation_time=0.002")


@pytest.fixture
def frames(tmp_path):
    frames = numbers((12, 64, 64), "u2")
    (tmp_path / "data").mkdir()
    frames[:5].tofile(tmp_path / "data" / "a.raw")
    frames[5:].tofile(tmp_path / "data" / "b.raw")
    return frames


@pytest.fixture
def reader(monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS / "format")
    return partial(importlib.import_module("raw_frames").RawFramesReader, shape=(64, 64), dtype="<u2")


def summary_of(folder, output, *overrides, ranks=1):
    arguments = ("--config-dir", PLUGINS, "data=data", f"output={output}", *SMALL_JOB, *overrides)
    done = run_command(*arguments, ranks=ranks, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / output / "summary.json").read_text())


@pytest.mark.parametrize("name", [name for name in LOADERS if name != "pytorch"])
def test_an_outside_reader_gives_its_values(name, frames, reader, tmp_path):
    found = by_id(read(name, tmp_path / "data", reader=reader, transforms=(T.CenterCrop(60),)))
    for sample, frame in zip(found, frames, strict=True):
        assert_close(sample, frame[2:62, 2:62])


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_reader_need_not_know_its_samples_type(name, frames, reader, tmp_path):
    class Unspecified(reader.func):
        def describe(self, path):
            return type(told := super().describe(path))(told.layout)

        def open(self, *arguments):
            return reader(self.options).open(*arguments)

    def unspecified(options):
        made = Unspecified(options, **reader.keywords)
        made.spec = None
        return made

    for sample, frame in zip(by_id(read(name, tmp_path / "data", reader=unspecified)), frames, strict=True):
        assert_close(sample, frame)


def test_a_reader_that_workers_cannot_get_is_refused(frames, reader, tmp_path):
    require("pytorch")
    index = open_index(tmp_path / "data", reader=reader)
    index.reader.lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot send the reader raw_frames to its workers"):
        make_loader("pytorch", Job(index, 2))


@pytest.mark.slow
def test_the_reader_runs_in_pytorch_workers_under_mpi(frames, tmp_path):
    require("pytorch")
    job = ("workload=detector", "format=raw_frames", "workload.reader.transforms=[]")
    ours, theirs = (summary_of(tmp_path, name, *job, f"loader={name}", ranks=2) for name in ("native", "pytorch"))
    (epoch,) = theirs["per_epoch"]
    assert (epoch["samples"], epoch["bytes_read"]) == (12, frames.nbytes)
    assert epoch["order_digest"] == ours["per_epoch"][0]["order_digest"]


@pytest.mark.slow
def test_the_loader_gets_the_plan_and_the_metrics(tmp_path):
    write_images(tmp_path / "data", "JPEG")
    job = ("workload=resnet50", "workload.reader.decode=false")
    ours, theirs = (summary_of(tmp_path, name, *job, f"loader={name}") for name in ("native", "whole_files"))
    (epoch,), (expected,) = theirs["per_epoch"], ours["per_epoch"]
    assert (epoch["samples"], epoch["order_digest"]) == (SAMPLES - 1, expected["order_digest"])
    assert epoch["bytes_read"] >= expected["bytes_read"] > 0
    assert theirs["setup"]["route"] == "whole files, 65536 bytes a read"
