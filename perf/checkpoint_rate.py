"""The raw writer's rate against fio's for the same writes: new files, the same blocks and streams, and one fsync.

A disk's speed drifts, so the two take many short turns, and each ratio is of two neighbouring turns.

python perf/checkpoint_rate.py [--folder FOLDER] [--megabytes 256] [--rounds 20]
"""

import argparse
import math
import os
import statistics
import tempfile

from fio import run_fio

from dlio_imagepipe.checkpoint.checkpointer import checkpoint_only
from dlio_imagepipe.checkpoint.shard import BLOCK_BYTES
from dlio_imagepipe.config.schema import Checkpoint, Model
from dlio_imagepipe.core.usage import peak_rss_bytes
from dlio_imagepipe.mpi.world import World

TARGET = 0.9
CASES = {"buffered, 1 stream": (False, 1), "direct, 1 stream": (True, 1), "direct, 4 streams": (True, 4)}


def ours(folder: str, size: int, direct: bool, streams: int) -> float:
    settings = Checkpoint(checkpoint_folder=folder, direct=direct, streams=streams)
    return checkpoint_only(settings, Model(model_size_bytes=size), World()).write_bytes_per_second


def fio(folder: str, size: int, direct: bool, streams: int) -> float:
    """fio writes one buffer again and again, so it pays nothing for its content."""
    options = f"rw=write bs={BLOCK_BYTES} end_fsync=1 fallocate=none unlink=1"
    options += f" direct={int(direct)} numjobs={streams} size={size // streams}"
    return run_fio("\n".join(["[checkpoint]", *options.split(), f"directory={folder}"]), "write")


def median_interval(values: list[float]) -> tuple[float, float]:
    """It holds the true median with 95% confidence, whatever the distribution. Fewer than six values bound nothing."""
    count, chance, outside = len(values), 0.0, 0
    while (chance := chance + math.comb(count, outside) / 2**count) <= 0.025:
        outside += 1
    bounds = [0.0, *sorted(values), math.inf]
    return bounds[outside], bounds[-1 - outside]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".")
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    size = max(arguments.megabytes * 10**6 // (4 * BLOCK_BYTES), 1) * 4 * BLOCK_BYTES
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for name, case in CASES.items():
            rates = {ours: [], fio: []}
            for number in range(arguments.rounds):
                for writer in (ours, fio) if number % 2 else (fio, ours):
                    os.sync()  # or this turn would pay for the removal of the last one's files
                    rates[writer].append(writer(folder, size, *case))
            ratios = [one / other for one, other in zip(rates[ours], rates[fio], strict=True)]
            low, high = median_interval(ratios)
            verdict = "met" if low >= TARGET else "MISSED" if high < TARGET else "undecided: give more --rounds"
            print(
                f"  {name}: ours {statistics.median(rates[ours]) / 1e6:,.0f} MB/s, "
                f"fio {statistics.median(rates[fio]) / 1e6:,.0f} MB/s, ratio {statistics.median(ratios):.2f} "
                f"(95% interval {low:.2f} to {high:.2f}), target {TARGET} {verdict}",
                flush=True,
            )
    print(f"  Peak memory: {peak_rss_bytes([]) / 1e6:.0f} MB for checkpoints of {size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
