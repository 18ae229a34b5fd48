"""A SIMULATION of rank 0's work after each epoch of a very large job: python perf/rank_scale.py [RANKS ...]

No MPI runs. Made-up figures stand for what the gather and the sums would deliver, and the real code then enters them
in the ledger, finds the verdict and writes summary.json. The network's share of the time is not measured.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from dlio_imagepipe.loaders.base import LATENCY_BUCKETS
from dlio_imagepipe.results.figures import HISTOGRAMS, SPANS_A_PASS, Pass, RankFigures, as_table
from dlio_imagepipe.results.folder import SUMMARY, write_json
from dlio_imagepipe.results.ledger import Context, Ledger
from dlio_imagepipe.results.summary import Course, summarise

RANKS_A_HOST = 8
EPOCHS, STEPS, BATCH, STEP_SECONDS, SAMPLE_BYTES = 20, 500, 64, 0.2, 110_000


def made_up_context(ranks: int) -> Context:
    host_of_rank = np.arange(ranks) // RANKS_A_HOST
    host = {"cpu_count": 64, "memory_bytes": 512 << 30, "file_system": "lustre"}
    samples = ranks * STEPS * BATCH
    return Context(
        setup={
            **dict.fromkeys(("prefetch_size", "read_threads", "computation_threads")),
            **{"loader": "native", "cache": "keep", "access": "random", "bytes_counted": "reads", "decode": True},
            **{"ranks": ranks, "accelerators_per_rank": 1, "cores": 8 * ranks, "au_threshold_percent": 90},
            "batch_size": BATCH,
        },
        dataset={
            "files": samples,
            "samples": samples,
            "stored_bytes": samples * SAMPLE_BYTES,
            "stored_bytes_per_sample": SAMPLE_BYTES,
            "freshly_generated": False,
        },
        hosts=[
            {**host, "name": f"host{number}", "ranks": count, "cores": 8 * count}
            for number, count in enumerate(np.bincount(host_of_rank).tolist())
        ],
        host_of_rank=host_of_rank,
        cores_of_rank=np.full(ranks, 8.0),
        versions={},
    )


def made_up_epoch(ranks: int, epoch: int) -> Pass:
    compute, samples = STEPS * STEP_SECONDS, STEPS * BATCH
    wall, read = 1.5 * compute, samples * SAMPLE_BYTES
    usual = RankFigures(wall=wall, running=wall, compute=compute, running_compute=compute, samples=samples)
    table = as_table(np.tile(usual.row(), (ranks, 1)))
    table.wait = np.random.default_rng(epoch).uniform(0.4, 0.5, ranks) * compute
    table.barrier = table.running_barrier = wall - compute - table.wait
    table.bytes_read, table.storage_bytes, table.io, table.cpu, table.queued = read, read, 8 * wall, wall, 0
    histograms = np.ones((len(HISTOGRAMS), LATENCY_BUCKETS), np.int64)
    spans = np.tile(np.array([samples, compute, wall]) * ranks / SPANS_A_PASS, (SPANS_A_PASS, 1))
    return Pass(epoch, STEPS, ranks * samples, table, 0, histograms, spans)


def simulate(ranks: int, folder: Path) -> str:
    ledger, seconds = Ledger(made_up_context(ranks)), []
    for epoch in range(1, EPOCHS + 1):
        done = made_up_epoch(ranks, epoch)
        if epoch == EPOCHS:  # tracing slows this epoch, and the median leaves it out
            tracemalloc.start()
        start = time.perf_counter()
        ledger.add_epoch(done)
        write_json(folder / SUMMARY, summarise(Course(), ledger))
        seconds.append(time.perf_counter() - start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        f"{ranks:>9,} {1e3 * np.median(seconds):>12.0f} {done.ranks.nbytes / 1e6:>12.2f} {peak / 1e6:>13.1f} "
        f"{(folder / SUMMARY).stat().st_size / 1e6:>11.2f}"
    )


if __name__ == "__main__":
    print(f"Simulation, without MPI: rank 0's work after an epoch, with {RANKS_A_HOST} ranks a host")
    print(f"{'ranks':>9} {'ms an epoch':>12} {'gathered MB':>12} {'allocated MB':>13} {'summary MB':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        for count in map(int, sys.argv[1:] or (1_000, 10_000)):
            print(simulate(count, Path(scratch)))
