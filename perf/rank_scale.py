"""A SIMULATION of rank 0's work after each epoch of a very large job: python perf/rank_scale.py [RANKS ...]

No MPI runs. Made-up figures stand for what the gather and the sums would deliver, and the real code then adds them
up, finds the verdict and writes summary.json. The network's share of the time is not measured.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from dlio_imagepipe.loaders.base import LATENCY_BUCKETS
from dlio_imagepipe.results import timeline
from dlio_imagepipe.results.folder import SUMMARY, write_json
from dlio_imagepipe.results.rank import SPANS_A_PASS, RankRecord, as_table
from dlio_imagepipe.results.summarise import add_pass, summarise
from dlio_imagepipe.results.summary import Dataset, Evicted, Host, HostWitness, Setup, Summary
from dlio_imagepipe.results.totals import Totals

RANKS_A_HOST = 8
EPOCHS, STEPS, BATCH, STEP_SECONDS, SAMPLE_BYTES = 20, 500, 64, 0.2, 110_000


def made_up_summary(ranks: int) -> Summary:
    samples, memory = ranks * STEPS * BATCH, 512 << 30
    hosts = [
        Host(
            f"host{number}",
            "6.0",
            "lustre",
            count,
            8 * count,
            64,
            memory,
            HostWitness("read_bytes", ("cold",), in_pages=True),
            64,
            memory,
        )
        for number, count in enumerate(np.bincount(np.arange(ranks) // RANKS_A_HOST).tolist())
    ]
    setup = Setup(
        workload="made up", accelerator=None, loader="native", uses_engine=True, route="", bytes_counted="reads",
        access="random", decode=True, checksum=False, cache="keep", feed="host", compute="emulated", batch_size=BATCH,
        step_seconds=STEP_SECONDS, ranks=ranks, accelerators_per_rank=1, read_threads=None, computation_threads=None,
        prefetch_size=None, transfer_size=None, cores=8 * ranks, au_threshold_percent=90, changes={},
    )  # fmt: skip
    dataset = Dataset(
        "", "jpeg", samples, samples, samples * SAMPLE_BYTES, False, SAMPLE_BYTES, {"type": "lustre"}, False
    )
    return Summary(
        start="", setup=setup, dataset=dataset, hosts=hosts, versions={}, num_accelerators=ranks, num_hosts=len(hosts),
        host_memory_GB=[512] * len(hosts), host_cpu_count=[64] * len(hosts), num_files_train=samples, num_files_eval=0,
        num_samples_per_file=1,
    )  # fmt: skip


def made_up_epoch(ranks: int, epoch: int) -> Totals:
    compute, samples = STEPS * STEP_SECONDS, STEPS * BATCH
    wall, read = 1.5 * compute, samples * SAMPLE_BYTES
    usual = RankRecord(cores=8, wall=wall, running=wall, compute=compute, running_compute=compute, samples=samples)
    table = as_table(np.tile(usual.row(), (ranks, 1)))
    table.host = np.arange(ranks) // RANKS_A_HOST * RANKS_A_HOST
    table.wait = np.random.default_rng(epoch).uniform(0.4, 0.5, ranks) * compute
    table.barrier = table.running_barrier = wall - compute - table.wait
    table.bytes_read, table.storage_bytes, table.io, table.cpu, table.queued = read, read, 8 * wall, wall, 0
    table.least_fetched = read
    histograms = np.ones((4, LATENCY_BUCKETS), np.int64)
    spans = np.tile(np.array([samples, compute, wall]) * ranks / SPANS_A_PASS, (SPANS_A_PASS, 1))
    return Totals(STEPS, table, histograms, timeline.of_epoch(spans, epoch))


def simulate(ranks: int, folder: Path) -> str:
    summary, epochs, seconds = made_up_summary(ranks), None, []
    for epoch in range(1, EPOCHS + 1):
        done = made_up_epoch(ranks, epoch)
        if epoch == EPOCHS:  # tracing slows this epoch, and the median leaves it out
            tracemalloc.start()
        start = time.perf_counter()
        add_pass(summary, done, epoch, summary.dataset.samples, Evicted(), training=True)
        epochs = epochs + done if epochs else done
        write_json(folder / SUMMARY, summarise(summary, epochs))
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
