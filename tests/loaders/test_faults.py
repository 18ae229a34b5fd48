"""Bad data is named, reads stay inside the epoch, and nothing outlives its loader."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from backend_helpers import (
    BACKENDS,
    FRAMEWORKS,
    SAMPLES,
    by_id,
    epoch_of,
    loader_of,
    read,
    require,
    tags,
    write_arrays,
    write_images,
    write_tfrecords,
)
from files import encoded_image, numbers, write_records

from dlio_imagepipe import DataError
from dlio_imagepipe import transforms as T
from dlio_imagepipe.core.errors import ConfigError

JPEG, PNG = (encoded_image(format, size=(200, 200))[0] for format in ("JPEG", "PNG"))
DAMAGED = {
    "JPEG without its last rows": JPEG[:-100],
    "JPEG without its end marker": JPEG[:-2],
    "PNG without its end": PNG[:-12],
    "PNG with other bytes": PNG[:500] + b"xx" + PNG[502:],
    "no image": encoded_image("BMP")[0],
    "an image that only TensorFlow decodes": encoded_image("GIF")[0],
    "empty": b"",
}


@pytest.mark.parametrize(
    ("name", "decode", "stated"), [("native", True, 777), ("python", False, 777), ("python", True, None)]
)
def test_a_transfer_size_is_stated_only_where_reads_keep_to_it(name, decode, stated, tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEG)
    with loader_of(name, tmp_path, 1, decode=decode, transfer_bytes=777) as loader:
        epoch_of(loader)
        assert loader.transfer_bytes == stated
        assert (loader.take_tally().reads >= len(JPEG) / 777) == bool(stated)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_damaged_image_is_named_whatever_the_crop(name, tmp_path):
    write_images(tmp_path, "JPEG")
    path = tmp_path / "class1" / "12.jpeg"
    with loader_of(name, tmp_path, transforms=(T.RandomResizedCrop(8, scale=(0.01, 0.02)),)) as loader:
        for data in (*DAMAGED.values(), None):
            path.unlink() if data is None else path.write_bytes(data)
            with pytest.raises(DataError, match=f"^{path} (is|cannot)"):
                epoch_of(loader)
        path.write_bytes(JPEG)
        assert len(by_id(epoch_of(loader))) == SAMPLES


def test_labels_without_decoding_are_the_same_when_python_helps_the_engine(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image": JPEG, "label": 7}] * 4, compress=True)
    assert tags(read("native", tmp_path, decode=False)) == tags(read("python", tmp_path, decode=False))


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("format", ["png", "npy"])
def test_two_shapes_are_named(format, name, tmp_path):
    for number, side in enumerate((8, 9)):
        if format == "png":
            (tmp_path / f"{number}.png").write_bytes(encoded_image("PNG", size=(side, 8))[0])
        else:
            np.save(tmp_path / f"{number}.npy", numbers((1, side, 8)))
    with pytest.raises(DataError, match=rf"1.{format} gives .* but .*0.{format} gives"):
        read(name, tmp_path, shuffle_files=False, shuffle_samples=False)
    assert [sample.shape[0] for sample in by_id(read(name, tmp_path, 1))] == [8, 9]


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("checksum", [False, True])
def test_a_damaged_record_file_is_named(checksum, name, tmp_path):
    write_tfrecords(tmp_path)
    path = tmp_path / "part02.tfrecord"
    whole, modified = path.read_bytes(), path.stat().st_mtime_ns
    cut = (whole[:-900], "has changed since it was indexed")
    flipped = (whole[:-1] + bytes([whole[-1] ^ 1]), "is damaged")
    with loader_of(name, tmp_path, access="sequential", options={"checksum": checksum}) as loader:
        for data, cause in (cut, flipped) if checksum else (cut,):
            path.write_bytes(data)
            os.utime(path, ns=(modified, modified))  # bit rot leaves the time as it was
            with pytest.raises(DataError, match=f"^{path} {cause}"):
                epoch_of(loader)


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("settings", [{"decode": False}, {"access": "sequential", "shuffle_window": 7}])
def test_a_vanished_file_is_named_at_any_step_of_a_resumed_epoch(name, settings, tmp_path):
    write_images(tmp_path, "PNG")
    with loader_of(name, tmp_path, 5, **settings) as loader:
        for sample_id in [id for ids, _ in tags(epoch_of(loader, start_step=1)) for id in ids][::4]:
            data = (path := Path(loader.job.index.path(sample_id))).read_bytes()
            path.unlink()
            with pytest.raises(DataError, match=f"^{path} cannot"):
                epoch_of(loader, start_step=1)
            path.write_bytes(data)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_truncated_array_is_named(name, tmp_path):
    write_arrays(tmp_path, "npy", counts=[1] * SAMPLES)
    os.truncate(tmp_path / "part07.npy", 200)
    with pytest.raises(DataError, match=r"part07.npy is damaged"):
        read(name, tmp_path, options={"sample_axis": None})


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_file_that_fails_while_reading_ahead_is_named(name, tmp_path):
    write_arrays(tmp_path, "npy", counts=[1] * SAMPLES)
    in_order = {"shuffle_files": False, "shuffle_samples": False, "options": {"sample_axis": None}}
    with loader_of(name, tmp_path, 2, **in_order) as loader:
        for number in (22, 9, 4, 1):
            os.truncate(tmp_path / f"part{number:02}.npy", 200)
            with pytest.raises(DataError, match=f"part{number:02}.npy (is damaged|has changed)"):
                epoch_of(loader)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_file_names_of_any_bytes(name, tmp_path):
    data, pixels = encoded_image("PNG")
    for file_name in ("a b*[é].png".encode(), b"latin\xe9.png"):
        (tmp_path / os.fsdecode(file_name)).write_bytes(data)
        assert all(np.array_equal(sample, pixels) for sample in by_id(read(name, tmp_path)))


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_skipping_and_direct_reads_are_refused(name, tmp_path):
    write_images(tmp_path, "PNG")
    for settings, cause in (({"on_error": "skip"}, "cannot skip"), ({"direct": True}, "O_DIRECT")):
        with pytest.raises(ConfigError, match=cause):
            read(name, tmp_path, **settings)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_files_shorter_than_their_handed_bytes(name, tmp_path):
    contents = [JPEG, b"", b"abc"]
    for number, data in enumerate(contents):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    found = by_id(read(name, tmp_path, decode=False, handed_bytes=8))
    assert [bytes(sample) for sample in found] == [data[:8].ljust(8, b"\0") for data in contents]


def rchar():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize(
    ("name", "format"),
    [("dali", "file"), ("dali", "numpy"), ("dali", "tfrecord"), ("tensorflow", "file"), ("tensorflow", "tfrecord")],
)
def test_own_readers_read_each_sample_once_and_no_further(name, format, tmp_path):
    size, sample = 1 << 19, numbers(1 << 19, "u1")
    if format == "tfrecord":
        one = write_records(tmp_path / "all.tfrecord", [{"image": sample.tobytes()}]).read_bytes()
        (tmp_path / "all.tfrecord").write_bytes(one * 11)
    else:
        for number in range(11):
            np.save(tmp_path / f"{number}.npy", sample)
    options = {"checksum": False, "sample_axis": "auto" if format == "tfrecord" else None}
    settings = {"drop_last": True, "access": "sequential", "decode": format == "numpy", "options": options}
    with loader_of(name, tmp_path, **settings) as loader:
        assert format in loader.route.lower() and "fed by" not in loader.route and loader.bytes_counted == "rchar"
        epoch_of(loader)  # which also finishes any imports
        before = rchar()
        stream = loader.stream(1, 0)
        time.sleep(0.2)  # for reading ahead to show
        assert len(list(stream)) == 2
        stream.close()
        assert 8 <= (rchar() - before) / size < 8.5


@pytest.mark.slow
def test_pytorch_counts_its_workers_reads_and_survives_leaving_early(tmp_path):
    write_images(tmp_path, "PNG")
    with loader_of("pytorch", tmp_path, 2, cores=2, decode=False, handed_bytes=4) as loader:
        pids, whole = loader.worker_pids(), epoch_of(loader)
        tally = loader.take_tally()
        assert (tally.opens, tally.bytes_read) == (SAMPLES, sum(path.stat().st_size for path in tmp_path.glob("*/*")))
        assert {bytes(sample) for sample in by_id(whole)} == {b"\x89PNG"}
        left, kept = loader.stream(1, 0), loader.stream(2, 0)
        next(left), next(kept)
        left.close()
        assert tags(epoch_of(loader)) == tags(whole)
        assert len(list(kept)) == 11
        kept.close()
        assert len(pids) == 2 and loader.worker_pids() == pids
        last = loader.stream(0, 0)
        next(last)
    assert next(last, None) is None
    assert not loader.worker_pids() and not any(Path(f"/proc/{pid}").exists() for pid in pids)


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("format", ["png", "npz"])
def test_leaving_early_ends_all_threads(format, name, tmp_path):
    write_images(tmp_path, "PNG") if format == "png" else write_arrays(tmp_path, "npz")

    def leave_early():
        with loader_of(name, tmp_path, 1, cores=2) as loader:
            stream = loader.stream(0, 0)
            next(stream)
        assert next(stream, None) is None

    def threads():
        return len(os.listdir("/proc/self/task"))

    leave_early()  # the framework starts its global pools
    before = threads()
    for _ in range(3):
        leave_early()
    deadline = time.monotonic() + 20
    while threads() > before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert threads() <= before
    assert not [thread for thread in threading.enumerate() if thread.name == "dlio-prefetch"]


UNGUARDED_SCRIPT = """
import signal, sys
from dlio_imagepipe import ImagePipe

print("started", flush=True)
pipe = ImagePipe(sys.argv[1], 1, loader=sys.argv[2], threads=1, shuffle=False)
abandoned = pipe.epoch(0)
next(abandoned)
try:
    print("reading", flush=True)
    while True:
        list(pipe.epoch(1))
except KeyboardInterrupt:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print("interrupted", flush=True)
    print(len(list(pipe.epoch(2))))
"""


@pytest.mark.parametrize("name", BACKENDS)
def test_a_script_without_a_main_guard_survives_ctrl_c_and_exits_within_an_epoch(name, tmp_path):
    require(name)
    write_images(tmp_path / "data", "PNG")
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "data", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["started\n", "reading\n"]
            time.sleep(0.2)
            for _ in range(5):  # Python drops a Ctrl-C that lands in a destructor
                os.killpg(process.pid, signal.SIGINT)
                if select.select([process.stdout], [], [], 5)[0]:
                    break
            assert process.communicate(timeout=60)[0] == f"interrupted\n{SAMPLES}\n"
        finally:
            process.kill()
    assert process.returncode == 0
