import json
import os
import pickle
import threading
from dataclasses import replace

import pytest
from memory_storage import MemoryStorage
from s3_fixtures import keys_below

from dlio_imagepipe import storage
from dlio_imagepipe.checkpoint import checkpointer
from dlio_imagepipe.checkpoint.checkpointer import Checkpointer, checkpoint_only
from dlio_imagepipe.checkpoint.shard import BLOCK_BYTES
from dlio_imagepipe.config.schema import Checkpoint, Model, Parallelism, Transformer
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.storage.posix import PosixStorage

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

MODEL = Model(num_layers=2, transformer=Transformer(999, 128, 701, 4, 2), parallelism=Parallelism(zero_stage=3))
PARAMETERS = 2 * 999 * 128 + 128 + 2 * (2 * 128 + 128 * 256 + 128 * 128 + 3 * 128 * 701)
SIZE = 2 * PARAMETERS + 3 * 4 * (PARAMETERS + 5 * 128)
READING = {"num_checkpoints_write": 0, "num_checkpoints_read": 1}
WRITERS = ["raw", *(pytest.param(name, marks=pytest.mark.slow) for name in ("torch_save", "torch_distributed"))]
MLPERF_STYLE = """
model:
  name: mine
  type: transformer
  num_layers: 126
  model_datatype: fp16
  optimizer_datatype: fp32
  parallelism: {tensor: 8, pipeline: 32, zero_stage: 1}
  transformer: {vocab_size: 128256, hidden_size: 16384, ffn_hidden_size: 53248, num_attention_heads: 128}
framework: pytorch
workflow: {generate_data: False, train: False, checkpoint: True}
checkpoint: {time_between_checkpoints: 5, num_checkpoints_write: 2, num_checkpoints_read: 2, fsync: True}
"""


def run(folder, model=MODEL, **settings):
    return checkpoint_only(Checkpoint(checkpoint_folder=str(folder), **settings), model, World())


def data_files(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in (".ckpt", ".pt", ".distcp"))


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setitem(storage._stores, "memory", store := MemoryStorage())
    return store


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_later_job_recovers_each_writers_files_and_notices_damage(tmp_path, writer, asynchronous):
    settings = {"writer": writer, "streams": 2, "asynchronous": asynchronous}
    done = run(tmp_path, keep_files=True, num_checkpoints_write=2, **settings)
    stored = sum(path.stat().st_size for path in data_files(tmp_path))
    assert done.bytes == SIZE and 2 * SIZE <= stored < 2.01 * SIZE
    assert 2 * done.files == sum(path.is_file() for path in tmp_path.rglob("*")) - 1
    assert run(tmp_path, **READING | {"num_checkpoints_read": 2}, **settings).reads == 2
    with pytest.raises(DataError, match="streams=2"):
        run(tmp_path, **READING, **settings | {"streams": 3})
    with pytest.raises(DataError, match="model_datatype=fp16"):
        run(tmp_path, replace(MODEL, model_datatype="bf16"), **READING, **settings)

    content = bytearray((last := data_files(tmp_path)[-1]).read_bytes())
    content[len(content) // 2] ^= 1
    for damaged, message in ((content, "differs from what was written"), (content[:1000], "cannot be recovered")):
        last.write_bytes(damaged)
        with pytest.raises(OSError, match=f"checkpoint-2-.*{message}"):
            run(tmp_path, **READING, **settings)


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_works_on_an_object_store_and_leaves_nothing(tmp_path, store, writer):
    for folder in ("memory://bucket/checkpoints", tmp_path):
        assert run(folder, writer=writer, streams=3, num_checkpoints_read=1).reads == 1
    assert store.published and not store.objects and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_works_on_s3(s3, s3_server, writer):
    assert run(s3, writer=writer, streams=2, asynchronous=True, num_checkpoints_read=1).reads == 1
    assert not keys_below(s3_server, s3)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_named_whichever_stream_meets_it(store, monkeypatch, writer, asynchronous):
    def write(file, content):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(28, os.strerror(28))
        return len(content)

    monkeypatch.setattr("memory_storage.Upload.write", write)
    with pytest.raises(OSError, match=r"checkpoint-1-.* cannot be written: No space left"):
        run("memory://bucket/checkpoints", writer=writer, streams=2, asynchronous=asynchronous)
    assert not any(path.endswith(".metadata") for path in store.objects)


@pytest.mark.slow
def test_pytorch_itself_opens_what_its_writers_kept(tmp_path):
    import torch
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    run(tmp_path / "a", writer="torch_save", keep_files=True)
    weights, optimizer = map(torch.load, data_files(tmp_path / "a"))
    assert sum(tensor.numel() for tensor in weights.values()) == PARAMETERS
    assert [{tensor.dtype for tensor in each.values()} for each in (weights, optimizer)] == [
        {torch.half},
        {torch.float},
    ]
    run(tmp_path / "b", writer="torch_distributed", streams=2, keep_files=True)
    [folder] = tmp_path.glob("b/*/*.dcp")
    dcp_to_torch_save(folder, tmp_path / "whole.pt")
    assert torch.load(tmp_path / "whole.pt").keys() == (weights | optimizer).keys()

    (folder / ".metadata").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(OSError, match=r"its metadata names posix\.getcwd"):
        run(tmp_path / "b", writer="torch_distributed", streams=2, **READING)


def test_streams_and_snapshots_change_no_byte(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 7)
    contents = set()
    for name, settings in enumerate(({}, {"streams": 2}, {"streams": 9, "asynchronous": True})):
        run(tmp_path / str(name), keep_files=True, **settings)
        contents.add(b"".join(path.read_bytes() for path in data_files(tmp_path / str(name))))
    [content] = contents
    assert len({content[at : at + 512] for at in range(0, SIZE, 512)}) == -(-SIZE // 512)


def test_direct_writes_and_reads_leave_the_cache_empty(tmp_path, cold, store, monkeypatch):
    """Without eviction, a buffered write or read would leave the pages for the next read."""
    monkeypatch.setattr(PosixStorage, "evict", lambda self, path: (0, 0))
    model = Model(model_size_bytes=2 * BLOCK_BYTES + 5000)
    done = run(tmp_path, model, direct=True, streams=2, keep_files=True, num_checkpoints_read=2)
    assert done.cache == "bypassed"
    assert run(tmp_path, model, streams=2, **READING).cache == "cold"
    with pytest.raises(ConfigError, match="takes no direct writes: memory:// has no cache"):
        run("memory://bucket/checkpoints", direct=True)
    assert not store.objects


def test_only_a_plain_layout_keeps_the_first_manifest_version(tmp_path):
    for version, model in enumerate((Model(model_size_bytes=100), MODEL), 1):
        folder = run(tmp_path, model, keep_files=True).folder
        assert json.loads((tmp_path / folder / "checkpoints.json").read_text())["version"] == version


def test_a_snapshot_that_outgrows_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "memory_of_host", lambda world: SIZE - 1)
    assert run(tmp_path).writes == 1
    with pytest.raises(ConfigError, match="in memory"):
        run(tmp_path, asynchronous=True)
    assert not list(tmp_path.iterdir())


def test_training_goes_on_until_the_next_checkpoint_must_wait(store, monkeypatch):
    opened, publish = threading.Event(), store.publish
    monkeypatch.setattr(store, "publish", lambda *given, **named: opened.wait() and publish(*given, **named))
    writer = Checkpointer(Checkpoint("memory://bucket/checkpoints", asynchronous=True), MODEL, World())
    writer.write("first")
    assert not store.published
    threading.Timer(0.3, opened.set).start()
    writer.write("second")
    first, second = writer.finish().per_write
    assert first.seconds >= 0.3 and first.durable_seconds == pytest.approx(first.stall_seconds + first.seconds)
    assert second.stall_seconds - second.snapshot_seconds > 0.2 > first.stall_seconds - first.snapshot_seconds


@pytest.mark.slow
def test_steps_beside_an_asynchronous_write_are_told_from_the_others(job, photos, slow_io):
    settings = {"checkpoint__asynchronous": True, "checkpoint__steps_between_checkpoints": 12}
    settings |= {"workflow__checkpoint": True, "model__model_size_bytes": 1000, "train__computation_time": 0.05}
    env = slow_io(job.folder / "checkpoints", open_us=150_000, rank=1)
    assert "Meanwhile" in job.run(ranks=2, env=env, data=photos, **settings).stdout
    section = job.summary()["checkpoint"]
    during, between, first = section["steps_during_writes"], section["steps_between_writes"], section["per_write"][0]
    assert during["steps"] + between["steps"] == 23 and between["steps"] >= 11 and during["steps"] >= 1
    assert first["seconds"] > 0.15 and during["steps"] <= first["seconds"] / 0.045 + 1
    assert first["stall_seconds"] < first["durable_seconds"] and during["mean_seconds"] > 0.04


@pytest.mark.slow
def test_an_asynchronous_write_that_hangs_ends_the_job(job, slow_io):
    settings = {"workflow__train": False, "workflow__checkpoint": True, "model__model_size_bytes": 1000}
    env = slow_io(job.folder / "checkpoints", hang_at_write=1)
    done = job.run(env=env, status=1, checkpoint__asynchronous=True, reader__timeout=2, **settings)
    assert "while writing a checkpoint" in done.stderr and not list((job.folder / "checkpoints").iterdir())


@pytest.mark.slow
def test_a_file_as_mlperf_writes_them_runs_on_two_ranks_and_says_what_it_left_out(job):
    (job.folder / "mine.yaml").write_text(MLPERF_STYLE)
    settings = {"workload": "mine", "size": "quick", "checkpoint__recovery_rank_shift": True}
    done = job.run("--config-dir", ".", ranks=2, **settings)
    section = job.summary()["checkpoint"]
    assert [section[key] for key in ("writes", "reads", "files", "ranks", "full_ranks")] == [2, 2, 12, 2, 256]
    assert section["bytes"] <= 64 << 20 and section["full_bytes"] > 5e12
    for text in (" ".join(done.stdout.split()), (job.output / "report.html").read_text()):
        assert "a subset, 2 of 256 ranks and shrunk" in text
