"""Targets inside WebDataset shards."""

import io
import json
import random

import numpy as np
import pytest
from files.shards import npy, pack
from library_helpers import assert_same, batches
from PIL import Image

from dlio_imagepipe import DataError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_shards(folder, scattered, without=None):
    """Sample n holds n in its pixels and in each kind of target."""
    for shard, numbers in enumerate((range(5), range(5, 12))):
        members = [
            (f"{number}.{field}", data)
            for number in numbers
            for field, data in {
                "png": png(np.full((6, 8, 3), number, "u1")),
                "mask.png": png(np.full((6, 8), number, "u1")),
                "depth.npy": npy(np.full((6, 8), number, ">f4")),
                "txt": b"%d.0" % number,
                "caption": b"a cat",
                "json": json.dumps({"dose": number, "beam": {"xy": [number] * 2, "energy": number}}).encode(),
            }.items()
        ]
        if scattered:
            random.Random(shard).shuffle(members)
        pack(folder / f"{shard}.tar", [member for member in members if member[0] != without])


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize(
    ("target_key", "shape", "dtype"),
    [
        ("mask.png", (6, 8), "u1"),
        ("depth.npy", (6, 8), "f4"),
        ("txt", (), "f8"),
        ("dose", (), "f8"),
        ("json.beam.xy", (2,), "f8"),
        (["dose", "energy"], (2,), "f8"),
    ],
)
@pytest.mark.slow
def test_a_shards_targets_pair_by_name(tmp_path, scattered, target_key, shape, dtype):
    write_shards(tmp_path, scattered)
    (batch,) = batches(tmp_path, batch_size=12, target_key=target_key, label_key="")
    numbers = batch.data[:, 0, 0, 0]
    assert sorted(numbers) == list(range(12))
    assert_same(batch.targets, np.stack([np.full(shape, number, dtype) for number in numbers]))


def test_a_sample_without_its_target_in_a_shard_stops_or_is_skipped(tmp_path):
    write_shards(tmp_path, False, without="7.mask.png")
    options = {"batch_size": 12, "target_key": "mask.png", "label_key": "", "shuffle": False}
    with pytest.raises(DataError, match=r"1\.tar has no 'mask\.png' for its sample 2"):
        batches(tmp_path, **options)
    with pytest.warns(UserWarning, match="replaced 1 damaged"):
        (batch,) = batches(tmp_path, **options, on_error="skip")
    assert batch.targets[:, 0, 0].tolist() == batch.data[:, 0, 0, 0].tolist() == [*range(7), 8, *range(8, 12)]


@pytest.mark.parametrize(
    ("target_key", "message"),
    [
        ("png", "has its samples in 'png' too"),
        ("caption", "has no numbers in 'caption'"),
        ("doze", "has no 'doze'"),
        (["dose", "txt"], "only the values of one JSON field"),
    ],
)
def test_a_shards_field_that_is_no_target_is_refused(tmp_path, target_key, message):
    write_shards(tmp_path, False)
    with pytest.raises(DataError, match=message):
        batches(tmp_path, batch_size=12, key="png", target_key=target_key, label_key="")


@pytest.mark.parametrize(
    ("sample", "mask"),
    [("jpg", "png"), ("image.png", "mask.png"), ("npy", "png"), ("x.npy", "y.npy"), ("png", "label.png")],
)
def test_a_shards_mask_is_taken_neither_for_its_sample_nor_for_its_label(tmp_path, sample, mask):
    def member(number, field, array):
        return f"{number}.{field}", npy(array) if field.endswith("npy") else png(array)

    images = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
    pairs = [(member(n, mask, image[..., 1]), member(n, sample, image)) for n, image in enumerate(images)]
    pack(tmp_path / "0.tar", [one for pair in pairs for one in pair])
    (batch,) = batches(tmp_path, batch_size=4, target_key=mask)
    assert_same(batch.data, images[batch.ids])
    assert_same(batch.targets, images[batch.ids, ..., 1])


def test_a_mask_never_stands_in_for_a_missing_image(tmp_path):
    members = [(name, png(np.full((6, 8), at, "u1"))) for at, name in enumerate(["0.png", "1.jpg", "1.png"])]
    pack(tmp_path / "0.tar", members)
    with pytest.warns(UserWarning, match="has samples without"):
        (batch,) = batches(tmp_path, batch_size=1, target_key="png")
    assert (batch.data.max(), batch.targets.max()) == (1, 2)


@pytest.mark.parametrize("target_key", ["json.label", "label", ["label", "target"]])
def test_a_json_value_that_is_named_like_a_label_can_be_a_float_target(tmp_path, target_key):
    members = []
    for number in range(4):
        values = {"label": number / 2, "target": 0.5, "class": number + 7}
        members += [(f"{number}.png", png(np.zeros((6, 8), "u1"))), (f"{number}.json", json.dumps(values).encode())]
    pack(tmp_path / "0.tar", members)
    (batch,) = batches(tmp_path, batch_size=4, target_key=target_key)
    assert_same(batch.targets.reshape(4, -1)[:, 0], batch.ids / 2)
    assert_same(batch.labels, batch.ids + 7)


def test_a_float_target_in_a_shard_needs_no_label_beside_it(tmp_path):
    fields = [{"png": png(np.zeros((6, 8), "u1")), "json": b'{"target": %.1f}' % (number / 2)} for number in range(4)]
    pack(tmp_path / "0.tar", [(f"{n}.{name}", each[name]) for n, each in enumerate(fields) for name in each])
    (batch,) = batches(tmp_path, batch_size=4, target_key="target")
    assert_same(batch.targets, batch.ids / 2)
    assert batch.labels.tolist() == [-1] * 4
