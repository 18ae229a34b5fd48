"""The checkpoint's write rate against fio's for the same writes, interleaved.

python perf/checkpoint_rate.py [--folder FOLDER] [--megabytes 2000] [--rounds 7]
"""

import argparse
import statistics
import tempfile
import time

from fio import run_fio

from dlio_imagepipe.checkpoint.checkpointer import checkpoint_only
from dlio_imagepipe.checkpoint.shard import BLOCK_BYTES
from dlio_imagepipe.config.schema import Checkpoint
from dlio_imagepipe.core.usage import peak_rss_bytes
from dlio_imagepipe.mpi.world import World

SETTLE_SECONDS = 1.0  # for the file system to finish removing the last file


def ours(folder: str, size: int) -> float:
    return checkpoint_only(Checkpoint(checkpoint_folder=folder), size, World())["write_bytes_per_second"]


def fio(folder: str, size: int) -> float:
    """fio writes one buffer again and again, so it pays nothing for its content."""
    options = f"rw=write ioengine=sync bs={BLOCK_BYTES} size={size} end_fsync=1 fallocate=none unlink=1"
    return run_fio("\n".join(["[checkpoint]", *options.split(), f"directory={folder}"]), "write")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".")
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    size = max(arguments.megabytes * 10**6 // BLOCK_BYTES, 1) * BLOCK_BYTES
    ratios = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for number in range(arguments.rounds):
            rates = {}
            for writer in (ours, fio) if number % 2 else (fio, ours):
                time.sleep(SETTLE_SECONDS)
                rates[writer] = writer(folder, size)
            ratios.append(rates[ours] / rates[fio])
            print(f"ours {rates[ours] / 1e6:6.0f} MB/s   fio {rates[fio] / 1e6:6.0f} MB/s", flush=True)
    print(f"Median ratio to fio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"Peak memory: {peak_rss_bytes([]) / 1e6:.0f} MB for checkpoints of {size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
