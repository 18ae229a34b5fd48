"""DLIO's own command, run by DLIO's interpreter, which waits for a line of input before each epoch.

After each epoch it prints a line "EPOCH [steps, seconds, CPU seconds]". So DLIO's start-up is not counted.
"""

import json
import sys
import time

import psutil
from dlio_benchmark.main import DLIOBenchmark, main

train = DLIOBenchmark._train


def cpu_seconds() -> float:
    """With the workers of PyTorch's DataLoader, which last from one epoch to the next."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))


def timed_train(benchmark: DLIOBenchmark, epoch: int) -> int:
    if not sys.stdin.readline():
        sys.exit()
    cpu, began = cpu_seconds(), time.perf_counter()
    steps = train(benchmark, epoch)
    seconds = time.perf_counter() - began
    print("\nEPOCH", json.dumps([len(benchmark.stats.output[epoch]["proc"]["block1"]), seconds, cpu_seconds() - cpu]))
    sys.stdout.flush()
    return steps


if __name__ == "__main__":
    DLIOBenchmark._train = timed_train
    main()
