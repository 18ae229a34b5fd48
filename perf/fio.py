"""fio on the same files, in bytes a second."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from interleave import Measure

_HUGE_PAGES = "glibc.malloc.hugetlb=1"


def run_fio(jobs: str, direction: str) -> float:
    with tempfile.NamedTemporaryFile("w") as file:
        # fio gets buffers like ours. With its default, unaligned ones the kernel's copy is five times slower on some
        # processors. Without huge pages, which glibc gives since 2.35, direct I/O needs several times the requests.
        file.write(f"[global]\nioengine=psync\nmem=malloc\niomem_align=2m\nthread\ngroup_reporting\n{jobs}")
        file.flush()
        command, env = ["fio", "--output-format=json", file.name], {**os.environ, "GLIBC_TUNABLES": _HUGE_PAGES}
        answer = subprocess.run(command, env=env, check=True, capture_output=True).stdout
    return json.loads(answer)["jobs"][0][direction]["bw_bytes"]


def fio_reads(folder: Path, threads: int, transfer: int, cache: str, passes: int) -> Measure:
    """Each thread reads its share of the files whole, one after another."""
    paths = sorted(folder.iterdir())
    jobs = [
        f"rw=read\nbs={min(transfer, paths[0].stat().st_size)}\ndirect={int(cache == 'direct')}\nloops={passes}",
        f"invalidate=0\nfadvise_hint=0\nopenfiles=1\nfile_service_type=sequential\ndirectory={folder}",
    ]
    for thread in range(threads):
        jobs += [f"[thread{thread}]", *(f"filename={path.name}" for path in paths[thread::threads])]

    def measure() -> float:
        for path in paths if cache == "evict" else ():
            with open(path) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return run_fio("\n".join(jobs), "read")

    return measure


def fio_writes(folder: Path, threads: int, files: int, file_bytes: int) -> Measure:
    """fio writes one buffer again and again, so it pays nothing for its content."""

    def measure() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as target:
            jobs = (
                f"[write]\nrw=write\nbs=4m\nnumjobs={threads}\nnrfiles={files // threads}\nfilesize={file_bytes}\n"
                f"file_service_type=sequential\nfallocate=none\ncreate_on_open=1\nfsync_on_close=1\nend_fsync=1\n"
                f"directory={target}"
            )
            rate = run_fio(jobs, "write")
        os.sync()
        return rate

    return measure
