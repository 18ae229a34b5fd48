"""The files and the peers of the row on WebDataset shards. The peers do the work that peers.py describes."""

import io
import itertools
import os
from pathlib import Path

from inputs import STEPS, Inputs, once
from interleave import Measure
from peers import BATCH, CORES, QUEUED_BATCHES, dali_crop, files_of, pillow_crop, steady_rate

_SHARDS = 8
_SHUFFLE_BUFFER = 256  # about as many photos as our shuffle window holds


@once
def photo_shards(inputs: Inputs, folder: Path) -> None:
    """One shard is written, and the others are hard links to it."""
    import webdataset

    with webdataset.TarWriter(str(folder / "000000.tar")) as shard:
        for number, photo in zip(range(STEPS * BATCH // _SHARDS), itertools.cycle(inputs.photo_files())):
            shard.write({"__key__": f"{number:06}", "jpg": photo.read_bytes(), "cls": number})
    for number in range(1, _SHARDS):
        os.link(folder / "000000.tar", folder / f"{number:06}.tar")


def library_images(folder: Path, seconds: float) -> Measure:
    """Each worker makes whole batches, and hands them over in shared memory. The shards never run out."""
    import webdataset

    samples = webdataset.WebDataset(files_of(folder), resampled=True, shardshuffle=False).shuffle(_SHUFFLE_BUFFER)
    batches = (
        samples.to_tuple("jpg", "cls").map_tuple(lambda stored: pillow_crop(io.BytesIO(stored)), int).batched(BATCH)
    )
    loader = webdataset.WebLoader(batches, batch_size=None, num_workers=CORES, multiprocessing_context="fork")
    return steady_rate(iter(loader), BATCH, seconds, QUEUED_BATCHES)


def dali_images(folder: Path, seconds: float, antialias: bool) -> Measure:
    """DALI indexes the shards before it is timed."""
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, CORES, device_id=None) as pipeline:
        stored, labels = fn.readers.webdataset(
            paths=files_of(folder), ext=["jpg", "cls"], random_shuffle=True, initial_fill=_SHUFFLE_BUFFER
        )
        pipeline.set_outputs(dali_crop(stored, antialias), labels)
    return steady_rate((pipeline.run() for _ in itertools.count()), BATCH, seconds, QUEUED_BATCHES)
