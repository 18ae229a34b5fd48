"""O_DIRECT on a system whose pages, or whose file system's blocks, are larger than 4 KiB."""

from pathlib import Path

import numpy as np
import pytest
from backend_helpers import by_id, epoch_of, loader_of
from storage_helpers import pixels, read_direct, write

ALIGNMENT = 64 << 10


@pytest.mark.slow
@pytest.mark.parametrize("told_by", ["statx", "page"])
def test_reads_keep_to_the_alignment(told_by, strict_process, tmp_path):
    if told_by == "statx" and "STATX_DIOALIGN" not in Path("/usr/include/linux/stat.h").read_text():
        pytest.skip("the kernel's headers are older than 6.1")
    samples = pixels(3, 480)
    with strict_process(alignment=ALIGNMENT, **({"page": 1} if told_by == "page" else {})) as call:
        for kind in ("npy", "npz", "hdf5", "gzip hdf5", "tfrecord", "png"):
            path = write(tmp_path / "strict", kind, kind, samples)
            for asked, rounded in ((5000, ALIGNMENT), (1_000_000, 16 * ALIGNMENT)):
                found, transfer_bytes, batch_bytes = call(read_direct, path, True, asked)
                np.testing.assert_array_equal(found, samples[: 1 if kind == "png" else 3])
                assert transfer_bytes == rounded
                with loader_of("native", path, 1, decode=False) as loader:
                    np.testing.assert_array_equal(call(read_direct, path, False, asked)[0], by_id(epoch_of(loader)))
    assert told_by == "statx" or batch_bytes == ALIGNMENT  # page-locking needs whole pages
