"""Indexing through the command, on real ranks."""

import os

import h5py
import numpy as np

from dlio_imagepipe.benchmark.splits import index_split
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.world import World


def test_ranks_index_masters_and_evict_their_data_files(bench, tmp_path):
    (tmp_path / "masters").mkdir()
    for name in ("train_1", "train_2", "test_1"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as part, h5py.File(tmp_path / f"masters/{name}.h5", "w") as master:
            part["data"] = np.ones((8, 64, 64), np.uint32)
            master["data"] = h5py.ExternalLink(part.filename, "data")
    summary = bench.measure("workload=detector", f"data={tmp_path / 'masters'}", ranks=2, reader__cache="evict")
    assert summary["dataset"]["stored_bytes"] == sum(map(os.path.getsize, tmp_path.rglob("*.h5")))
    assert "different splits" in bench.done.stdout and "different splits" in str(summary)


def test_evaluation_keeps_the_labels_of_training(tmp_path):
    for folder in ("train/ant", "train/cat", "val/cat"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.jpg").touch()
    config = parse_command(["workload=resnet50", f"data={tmp_path}"]).points[0].config
    index = index_split(config.workload, World(), str(tmp_path), "eval")
    assert (index.classes, index.folder_label(0), index.guesses) == (("ant", "cat"), 1, ())


def test_every_rank_uses_the_chosen_store(bench, photos):
    (bench.folder / "marking.py").write_text("""
import os, pathlib
from dlio_imagepipe.storage.posix import PosixStorage

class Marking(PosixStorage):
    def evict(self, path):
        pathlib.Path(f"evicted-by-{os.getpid()}").touch()
        return super().evict(path)
""")
    (bench.folder / "conf" / "storage").mkdir(parents=True)
    (bench.folder / "conf" / "storage" / "marking.yaml").write_text("_target_: marking.Marking\n")
    bench.measure(f"data={photos}", "--config-dir=conf", "storage=marking", ranks=2, reader__cache="evict")
    assert len(list(bench.folder.glob("evicted-by-*"))) == 2
