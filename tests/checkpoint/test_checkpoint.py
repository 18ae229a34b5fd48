import json
import os
import shutil
import tracemalloc
import zlib
from pathlib import Path

import pytest

from dlio_imagepipe.checkpoint.checkpointer import Checkpointer, checkpoint_only
from dlio_imagepipe.checkpoint.folder import CheckpointFolder
from dlio_imagepipe.checkpoint.shard import BLOCK_BYTES
from dlio_imagepipe.config.schema import Checkpoint, Model
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.mpi.world import World
from dlio_imagepipe.results.wording import per_second

SIZE = 5 * BLOCK_BYTES + 13
ALONE = {"workflow__train": False, "workflow__checkpoint": True}


def checkpointer(folder, size=SIZE, training=False, **settings):
    settings = Checkpoint(checkpoint_folder=str(folder), **settings)
    return Checkpointer(settings, Model(model_size_bytes=size), World(), training=training, epochs=10)


def run_alone(folder, size=SIZE, **settings):
    return checkpoint_only(Checkpoint(checkpoint_folder=str(folder), **settings), Model(model_size_bytes=size), World())


def test_two_ranks_write_unique_incompressible_shares_and_read_each_others_cold(job, cold):
    job.run(
        ranks=2,
        **ALONE,
        model__model_size_bytes=SIZE,
        checkpoint__num_checkpoints_write=2,
        checkpoint__num_checkpoints_read=3,
        checkpoint__recovery_rank_shift=True,
        checkpoint__keep_files=True,
    )
    section = job.summary()["checkpoint"]
    contents = [path.read_bytes() for path in sorted(job.folder.glob("checkpoints/*/*.ckpt"))]
    assert [len(content) for content in contents] == [SIZE // 2 + 1, SIZE // 2] * 2
    pages = [content[at : at + 4096] for content in contents for at in range(0, len(content) - 4096, 4096)]
    assert len(set(pages)) == len(pages)
    assert len(zlib.compress(contents[0][: 1 << 20])) > 1 << 20
    assert [read["label"] for read in section["per_read"]] == ["checkpoint-2", "checkpoint-1", "checkpoint-2"]
    assert all(read["storage_bytes_read"] >= SIZE for read in section["per_read"])
    assert (section["cache"], section["read_by_another_rank"], section["training_seconds_lost"]) == ("cold", True, None)
    assert section["write_bytes_per_second"] == pytest.approx(2 * SIZE / section["write_seconds"])
    assert "were written at" in (job.output / "report.html").read_text()


def test_training_counts_the_lost_time_and_leaves_only_what_was_there(job, photos):
    theirs = job.folder / "checkpoints" / "step-20-rank0.ckpt"
    theirs.parent.mkdir()
    theirs.write_text("a user's")
    settings = {"model__model_size_bytes": 1 << 20, "checkpoint__steps_between_checkpoints": 20}
    job.run(data=photos, train__epochs=2, workflow__checkpoint=True, **settings)
    summary = job.summary()
    section = summary["checkpoint"]
    assert [write["label"] for write in section["per_write"]] == ["step-20", "step-40", "step-60", "step-80"]
    assert section["write_seconds"] <= section["training_seconds_lost"] <= summary["result"]["checkpoint_seconds"]
    assert summary["metric"]["checkpoint_size_GB"] == 2**-10
    assert list(theirs.parent.iterdir()) == [theirs]
    assert theirs.read_text() == "a user's"


def test_a_full_disk_on_one_rank_ends_all_and_keeps_the_finished_epoch(job, photos, slow_io):
    env = slow_io(job.folder / "checkpoints", writes_left=1, rank=1)
    done = job.run(ranks=2, env=env, status=1, data=photos, workflow__checkpoint=True, model__model_size_bytes=SIZE)
    assert "Rank 1" in done.stderr and "epoch-1-rank1.ckpt cannot be written: No space left" in done.stderr
    assert (job.summary()["status"], len(job.summary()["per_epoch"])) == ("failed", 1)
    assert not list((job.folder / "checkpoints").iterdir())


@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_write_and_recovery_is_told_once_with_its_own_rate(tmp_path, asynchronous):
    lines, counts = [], {"num_checkpoints_write": 2, "num_checkpoints_read": 1}
    settings = Checkpoint(checkpoint_folder=str(tmp_path), asynchronous=asynchronous, **counts)
    done = checkpoint_only(settings, Model(model_size_bytes=1000), World(), lines.append)
    assert [line[:13] for line in lines] == ["Write 1/2    ", "Write 2/2    ", "Read 1/1     "]
    for line, entry in zip(lines, done.per_write + done.per_read, strict=True):
        assert f": {per_second(entry.bytes_per_second)}" in line


def test_epochs_are_due_as_in_dlio(tmp_path):
    settings = {"checkpoint_after_epoch": 5, "epochs_between_checkpoints": 2}
    by_epochs = checkpointer(tmp_path, training=True, **settings).schedule
    by_steps = checkpointer(tmp_path, training=True, steps_between_checkpoints=4, **settings).schedule
    assert [n for n in range(1, 11) if by_epochs.due_after_epoch(n) or by_epochs.due_after_step(n)] == [5, 7, 9]
    assert [n for n in range(1, 11) if by_steps.due_after_epoch(n) or by_steps.due_after_step(n)] == [4, 8]
    assert checkpointer(tmp_path, training=True).finish().write_bytes_per_second is None
    assert not list(tmp_path.iterdir())


def flip_last_bit(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def swap_blocks(path):
    content = path.read_bytes()
    path.write_bytes(content[BLOCK_BYTES : 2 * BLOCK_BYTES] + content[:BLOCK_BYTES] + content[2 * BLOCK_BYTES :])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_last_bit, f"block at byte {5 * BLOCK_BYTES:,} differs"),
        (swap_blocks, "block at byte 0 differs"),
        (lambda path: os.truncate(path, 7), "it has 7 bytes"),
        (os.unlink, "No such file"),
    ],
)
def test_a_later_job_recovers_kept_files_and_notices_damage(tmp_path, damage, message):
    run_alone(tmp_path, keep_files=True)
    reading = {"num_checkpoints_write": 0, "num_checkpoints_read": 1}
    assert run_alone(tmp_path, **reading).reads == 1
    damage(next(tmp_path.glob("*/*.ckpt")))
    with pytest.raises(OSError, match=message):
        run_alone(tmp_path, **reading)


def test_kept_files_must_exist_match_and_have_a_known_version(tmp_path):
    reading = {"num_checkpoints_write": 0, "num_checkpoints_read": 1}
    with pytest.raises(DataError, match="holds no checkpoints"):
        run_alone(tmp_path, **reading)
    run_alone(tmp_path, 100, keep_files=True)
    with pytest.raises(DataError, match="of 100 bytes by 1 rank"):
        run_alone(tmp_path, 101, **reading)
    manifest = next(tmp_path.glob("*/checkpoints.json"))
    manifest.write_text(json.dumps({"version": 3}))
    with pytest.raises(DataError, match="newer"):
        run_alone(tmp_path, 100, **reading)


def test_jobs_in_one_folder_keep_apart_and_spare_foreign_files(tmp_path):
    first, second = (checkpointer(tmp_path, 100, num_checkpoints_read=1) for _ in range(2))
    first.write("same")
    second.write("same")
    one, other = tmp_path.glob("*/*.ckpt")
    assert one.read_bytes() != other.read_bytes()
    (one.parent / "notes.txt").touch()
    assert first.finish().reads == second.finish().reads == 1
    assert [path.name for path in tmp_path.glob("*/*")] == ["notes.txt"]


def test_impossible_folders_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ConfigError, match="The checkpoints need"):
        checkpointer(tmp_path, 1 << 60)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="Not a directory"):
        checkpointer(tmp_path / "file")


def test_no_block_is_allocated_on_the_way(tmp_path):
    tracemalloc.start()
    run_alone(tmp_path, num_checkpoints_read=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BLOCK_BYTES / 2


def test_checkpoints_are_listed_without_rewriting_the_manifest(tmp_path):
    folder = CheckpointFolder.new(str(tmp_path), 100, 1, {})
    os.mkdir(folder.path)
    manifest = tmp_path / folder.path / "checkpoints.json"
    for number in range(5):
        folder.labels.append(f"step-{number}")
        folder.record_newest()
        assert CheckpointFolder.kept(str(tmp_path), 100, 1, {}) == folder
    assert json.loads(manifest.read_text())["labels"] == ["step-0"]
    folder.labels.append("unfinished")
    manifest.with_name(".unfinished-rank0.ckpt.partial").touch()
    folder.clean_up([str(manifest.with_name("unfinished-rank0.ckpt"))], [], is_rank_0=True)
    assert json.loads(manifest.read_text())["labels"] == folder.labels[:-1]
    assert os.listdir(folder.path) == [manifest.name]


def test_checkpoints_that_the_first_release_wrote_are_recovered(tmp_path):
    shutil.copytree(Path(__file__).with_name("released"), tmp_path / "kept")
    assert run_alone(tmp_path / "kept", 100, num_checkpoints_write=0, num_checkpoints_read=2).reads == 2
