"""`soak.py FOLDER SUFFIX EPOCHS` prints the process's bytes, threads and open files after each tenth of the epochs."""

import ctypes
import gc
import os
import sys
import warnings
from itertools import islice
from pathlib import Path

from dlio_imagepipe import ImagePipe, transforms

EPOCHS_A_PIPE = 25


def holdings():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # free memory that forty threads' arenas keep comes and goes by megabytes
    anonymous = int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) << 10
    return anonymous, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def soak(paths, epochs):
    def make_pipe(access):
        crop = [transforms.RandomResizedCrop(64)]
        return ImagePipe(paths, 6, transforms=crop, access=access, on_error="skip", threads=2)

    with make_pipe("random") as lasting:
        for epoch in range(epochs):
            # Every third epoch is abandoned with its queue full.
            sum(batch.data.size for batch in islice(lasting.epoch(epoch), None if epoch % 3 else 2))
            if epoch % EPOCHS_A_PIPE == 0:
                with make_pipe("sequential") as passing:
                    next(passing.epoch(epoch))
            if (epoch + 1) % (epochs // 10) == 0:
                print(*holdings())


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of the damaged file
    soak(sorted(Path(sys.argv[1]).glob(f"*{sys.argv[2]}")), int(sys.argv[3]))
